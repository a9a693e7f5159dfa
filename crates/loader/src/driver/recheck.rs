//! While checks reject a candidate, a change of one check's trigger runs that check alone.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::select_all};
use relsync_api::LoadStep;
use relsync_cluster::clock;
use relsync_model::CheckName;
use relsync_payload::Release;
use relsync_store::StoreError;
use tokio::time::{Instant, sleep};

use super::{Driver, Requests, changed};
use crate::{
    LoadEvent,
    candidate::{LoadResult, LoadTarget},
    checks::{RecheckTrigger, needs_objects},
    machine::{self, Wake},
    pipeline::{Checks, verdict},
};

/// A trigger that changes all the time must not turn rechecks into a hot loop.
const RECHECK_GAP: Duration = Duration::from_millis(250);

/// The last attempt, which the checks rejected.
pub(super) struct Rejected {
    target: LoadTarget,
    result: LoadResult,
    /// Otherwise the release in `result` has no objects, because they are too large to keep.
    has_objects: bool,
}

impl Rejected {
    pub fn of(target: &LoadTarget, result: &LoadResult, has_objects: bool) -> Option<Box<Self>> {
        result
            .failure
            .as_ref()
            .filter(|(step, _)| *step == LoadStep::PreconditionChecks)?;
        let mut result = result.clone();
        let loaded = result.loaded.as_mut()?;
        (loaded.payload, loaded.reservation) = (None, None);
        if !has_objects {
            loaded.release = Arc::new(Release {
                info: loaded.release.info.clone(),
                objects: Vec::new(),
                hooks: Vec::new(),
            });
        }
        Some(Box::new(Self {
            target: target.clone(),
            result,
            has_objects,
        }))
    }
}

/// Waits until one of `triggers` has changed, and returns its check.
pub(crate) async fn triggered(triggers: &[(CheckName, RecheckTrigger)]) -> CheckName {
    if triggers.is_empty() {
        return std::future::pending().await;
    }
    let changes = triggers.iter().map(|(check, it)| {
        Box::pin(
            it.cluster
                .changed(&it.address, it.resource_version.as_deref())
                .map(move |()| check),
        )
    });
    let ((check, ..), ()) = tokio::join!(select_all(changes), sleep(RECHECK_GAP));
    check.clone()
}

impl Driver<'_> {
    /// Runs `check` again. Says whether the candidate is still rejected, so that the wait goes on.
    /// A candidate is never accepted here: the other results may be out of date.
    pub(super) async fn recheck(
        &mut self,
        check: &CheckName,
        requests: &mut Requests,
    ) -> Result<bool, StoreError> {
        let Some(mut rejected) = self.rejected.take() else {
            return Ok(false);
        };
        let Some(loaded) = &rejected.result.loaded else {
            return Ok(false);
        };
        if needs_objects(check) && !rejected.has_objects {
            self.report.triggers.retain(|(name, _)| name != check);
            self.retry.due = self.retry.earliest;
            self.rejected = Some(rejected);
            return Ok(true);
        }
        let baseline = self.store.baseline(&self.loader.hint()).await?;
        let checks = Checks {
            context: &self.loader.context,
            state: &self.store.state,
            request: &self.request,
            target: &rejected.target,
            baseline: &baseline,
            deadline: Instant::now() + self.request.load_timeout.get(),
        };
        let began = Instant::now();
        let mut report = tokio::select! {
            report = checks.run(loaded, Some(check)) => report,
            () = changed(requests) => return Ok(false),
        };
        // The triggers of this check go last, so that a busy one cannot keep the others from being seen.
        self.report.triggers.retain(|(name, _)| name != check);
        self.report.triggers.append(&mut report.triggers);

        let results = &mut rejected.result.candidate.checks;
        let updated = report.checks.pop().filter(|new| !results.contains(new));
        if let Some(new) = updated {
            (results.iter_mut().filter(|old| old.name == new.name))
                .for_each(|old| *old = new.clone());
            let Err(error) = verdict(results) else {
                return Ok(false);
            };
            let (step, outcome) = (LoadStep::PreconditionChecks, Err(error.clone()));
            (self.loader.observer)(LoadEvent::Step {
                step,
                took: began.elapsed(),
                outcome,
            });
            rejected.result.failure = Some((step, error));
            let (target, result) = (&rejected.target, rejected.result.clone());
            let commit = machine::conclude(
                &self.store.state,
                &self.request,
                target,
                result,
                &baseline.history,
                clock::timestamp(),
            );
            if !matches!(
                self.commit(commit, &baseline.history).await?,
                Wake::Retry(_)
            ) {
                return Ok(false);
            }
        }
        self.rejected = Some(rejected);
        Ok(true)
    }
}
