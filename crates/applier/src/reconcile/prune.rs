//! Prunes or orphans one object that the release has dropped.

use relsync_cluster::{ApiError, Live, ObjectRef, Patch};
use relsync_model::{Action, Intent, Reason, WaitCause};
use relsync_payload::{HASH_ANNOTATION, RELEASE_LABEL};
use relsync_store::Observed;
use serde_json::json;

use super::{ObjectReconciler, ReconcileError, ReconcileOutcome, Removal, being_deleted};

impl ObjectReconciler<'_> {
    pub(super) async fn prune(&mut self) -> Result<ReconcileOutcome, ReconcileError> {
        let Some((address, live)) = self.find().await? else {
            return Ok(ReconcileOutcome::Removed(Removal::NotOurs));
        };
        let terminating = |live: &Live| ReconcileOutcome::PruneBlocked {
            reason: Reason::Terminating,
            message: being_deleted(live),
        };
        let (target, intent) = (
            &self.context.target,
            Intent::Prune(&self.request.desired_objects),
        );
        Ok(match self.decide(intent, Observed::Read(&live)).await? {
            Action::Prune => {
                target.delete(&address, &live.meta).await?;
                match self.read(&address).await? {
                    Some(left) if left.meta.uid == live.meta.uid => terminating(&left),
                    _ => ReconcileOutcome::Removed(Removal::Deleted),
                }
            }
            Action::Orphan(cause) => {
                // Without the label, any release may adopt the object.
                let metadata = json!({
                    "resourceVersion": live.meta.resource_version,
                    "labels": {RELEASE_LABEL: null},
                    "annotations": {HASH_ANNOTATION: null},
                });
                target
                    .patch(&address, Patch::Merge(&json!({"metadata": metadata})))
                    .await?;
                ReconcileOutcome::Removed(Removal::Orphaned(cause))
            }
            Action::Wait(WaitCause::Terminating) => terminating(&live),
            Action::Wait(cause) => ReconcileOutcome::PruneBlocked {
                reason: cause.reason(),
                message: cause.to_string(),
            },
            _ => ReconcileOutcome::Removed(Removal::NotOurs),
        })
    }

    /// The object, in whichever version it is served. An error in discovery never means "gone".
    async fn find(&mut self) -> Result<Option<(ObjectRef, Live)>, ApiError> {
        let entry = &self.request.entry;
        let tried = match self.locate(&entry.version).await {
            Ok(watched) => match self.read(&watched.address).await? {
                Some(live) => return Ok(Some((watched.address, live))),
                None if entry.id.group.is_empty() => return Ok(None),
                None => Some(watched.address.resource),
            },
            Err(ApiError::NotServed(_)) => None,
            Err(error) => return Err(error),
        };
        // A 404 may also say that the version which we knew has been retired.
        let served = self
            .context
            .target
            .resolve_any_version(&entry.id.group, &entry.id.kind)
            .await?;
        let Some(resource) = served.filter(|resource| Some(resource) != tried.as_ref()) else {
            return Ok(None);
        };
        let named = Some(&entry.id.namespace).filter(|namespace| !namespace.is_empty());
        let address = resource.at(
            named.unwrap_or(&self.request.default_namespace),
            &entry.id.name,
        );
        Ok(self.read(&address).await?.map(|live| (address, live)))
    }
}
