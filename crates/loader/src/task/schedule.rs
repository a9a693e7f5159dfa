//! What may still hold an update once it has been checked: the channel, and the time of day.

use jiff::Timestamp;
use relsync_api::{Check, CheckResult, HistoryEntry, LoadStep};
use relsync_model::{CheckName, Pin, Transition};
use relsync_store::StoreError;

use super::{LoaderLoop, Next};
use crate::{
    Pending,
    attempt::{LoadResult, LoadTarget},
    window,
};

const WINDOW: &str = "MaintenanceWindow";

impl LoaderLoop<'_> {
    /// A candidate that status shows waiting stays so while it is checked again, as after a restart.
    pub(super) fn observed_wait_for(&self, load_target: &LoadTarget) -> Option<Pending> {
        let candidate = self.loader.reported.borrow().candidate.clone()?;
        let is_same = candidate.image == Some(load_target.image.to_string())
            || (load_target.version.is_some() && candidate.version == load_target.version);
        (is_same && candidate.starts_at?.timestamp() > Timestamp::now()).then_some(
            Pending::Waiting {
                candidate,
                is_automatic: load_target.automatic,
            },
        )
    }

    /// What follows instead of a verdict, if the update may not start now. A hold that does not
    /// end by itself turns `outcome` into a refusal.
    pub(super) async fn check_window(
        &mut self,
        load_target: &LoadTarget,
        outcome: &mut LoadResult,
        history: &[HistoryEntry],
        pin: &Option<Pin>,
    ) -> Result<Option<Next>, StoreError> {
        let (Some(accepted), Some(loaded)) =
            (self.loader_store.accepted.clone(), outcome.loaded.clone())
        else {
            return Ok(None);
        };
        let (request, from) = (self.request.clone(), accepted.version());
        let transition = Transition::new(
            Some((from, &accepted.info().image)),
            &loaded.image.to_string(),
            history,
        );
        if transition.update_from().is_err() {
            return Ok(None);
        }
        if request.awaits_channel(Some(from)) {
            self.publish_loading(LoadStep::PreconditionChecks, &outcome.candidate);
            return Ok(Some(Next::Idle));
        }
        if outcome.failure.is_some() {
            return Ok(None);
        }
        // Until something has completed, any release is still the first install.
        let windows = match history.iter().any(HistoryEntry::is_completed) {
            true => &*request.spec.maintenance_windows,
            false => &[],
        };
        let spec = request.spec_for(load_target);
        let is_waived = CheckName::MaintenanceWindow
            .is_waived(spec.desired_update.as_ref(), &loaded.release.info.version);
        match window::next_opening(windows, Timestamp::now()) {
            Ok(None) => {}
            _ if is_waived => add(
                outcome,
                WINDOW,
                CheckResult::Waived,
                "no window is open".into(),
            ),
            Err(cause) => add(outcome, WINDOW, CheckResult::Failed, cause),
            Ok(Some(opening)) => {
                let mut candidate = outcome.candidate.clone();
                candidate.starts_at = Some(opening.into());
                (self.unaccepted_since, self.failures) = (None, 0);
                self.record(None, pin.clone()).await?;
                self.publish_state(Some(Pending::Waiting {
                    candidate,
                    is_automatic: load_target.automatic,
                }));
                return Ok(Some(Next::At(opening)));
            }
        }
        if load_target.automatic && request.automatic(from).is_some_and(|it| it.is_stale) {
            let cause = "the channel cannot be read, so it may no longer recommend this update; see RetrievedUpdates";
            add(outcome, "Channel", CheckResult::CouldNotCheck, cause.into());
        }
        Ok(None)
    }
}

fn add(outcome: &mut LoadResult, name: &str, result: CheckResult, message: String) {
    if result.refuses() {
        outcome.failure = Some((LoadStep::PreconditionChecks, format!("{name}: {message}")));
    }
    let check = Check {
        name: name.into(),
        result,
        message,
    };
    outcome.candidate.checks.push(check.clone());
    outcome.report.checks.push(check);
}
