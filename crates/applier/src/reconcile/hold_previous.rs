//! Repairs an object that the rollout has not reached, without moving it forwards or backwards.

use relsync_cluster::CacheLookup;

use super::{ObjectReconciler, ReconcileError, ReconcileOutcome, ReleaseObject};

impl ObjectReconciler<'_> {
    pub(super) async fn hold_previous(
        &mut self,
        manifests: &[ReleaseObject],
    ) -> Result<ReconcileOutcome, ReconcileError> {
        let find = |hash| {
            manifests
                .iter()
                .find(|manifest| Some(manifest.hash) == hash)
        };
        let entry = &self.request.entry;
        let recorded = find(
            entry
                .applied
                .as_ref()
                .map(|applied| applied.manifest)
                .or(entry.finished),
        );
        let Some(likely) = recorded.or(manifests.last()) else {
            return Ok(ReconcileOutcome::Untouched);
        };
        let watched = match self.locate(&likely.version).await {
            Ok(watched) => watched,
            // It was never applied, or the rollout has retired its API version already.
            Err(relsync_cluster::ApiError::NotServed(_)) => return Ok(ReconcileOutcome::Untouched),
            Err(error) => return Err(error.into()),
        };
        watched.informer.listed().await?;
        let since = entry
            .applied
            .as_ref()
            .map(|applied| &*applied.resource_version);
        match watched.informer.lookup(&watched.address, since) {
            CacheLookup::Present(seen) => self.seen = Some(seen),
            CacheLookup::Absent => {}
            // The watch has yet to show the last rollout's write, which must not be undone.
            CacheLookup::Behind => drop(self.read(&watched.address).await?),
        }
        // The object knows better than the record, which lags behind after a crash.
        let stamped = self.seen.as_ref().and_then(|seen| seen.applied_hash);
        let is_alias = stamped.is_some_and(|hash| self.request.wanted.manifests.contains(&hash));
        match find(stamped).or(recorded.filter(|_| !is_alias)) {
            Some(manifest) => self.sync(manifest).await,
            None => Ok(ReconcileOutcome::Untouched),
        }
    }
}
