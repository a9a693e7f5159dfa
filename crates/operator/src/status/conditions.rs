//! The list of conditions, and those that sum up the others. Each is decided in one function.

use relsync_api::{ConditionStatus, LoadStep, Progress, Time, conditions as names};
use relsync_applier::Hold;

use super::{
    Facts,
    acceptance::{release_accepted, signer_trusted},
    rollout::{available, failing, progressing, upgradeable},
    updates::retrieved_updates,
};

/// A condition, less its bookkeeping.
#[derive(Clone)]
pub(super) struct Finding {
    pub type_: &'static str,
    pub status: ConditionStatus,
    pub reason: String,
    pub message: String,
    /// When it came about, if a record knows.
    pub since: Option<Time>,
}

pub(super) fn finding(
    type_: &'static str,
    status: impl Into<ConditionStatus>,
    reason: &str,
    message: impl Into<String>,
) -> Finding {
    Finding {
        type_,
        status: status.into(),
        reason: reason.to_owned(),
        message: message.into(),
        since: None,
    }
}

impl Finding {
    pub fn since(self, since: Option<Time>) -> Self {
        Self { since, ..self }
    }

    fn holds(&self) -> bool {
        self.status == ConditionStatus::True
    }
}

pub(super) fn all(facts: &Facts, progress: Option<&Progress>) -> Vec<Finding> {
    let (accepted, progressing, failing) = (
        release_accepted(facts),
        progressing(facts, progress),
        failing(facts),
    );
    let ready = ready(&accepted, &progressing, &failing);
    let [reconciling, stalled] = kstatus(&ready);
    let mut all = vec![
        accepted,
        available(facts),
        progressing,
        failing,
        upgradeable(facts),
        retrieved_updates(facts),
    ];
    all.extend(
        signer_trusted(facts)
            .into_iter()
            .chain([ready, reconciling, stalled]),
    );
    all
}

pub(super) fn held(hold: &Hold) -> [Finding; 5] {
    let ready = finding(names::READY, false, "Failing", &hold.message);
    let [reconciling, stalled] = kstatus(&ready);
    let accepted = finding(
        names::RELEASE_ACCEPTED,
        false,
        &LoadStep::PreconditionChecks.to_string(),
        &hold.message,
    );
    [
        accepted,
        finding(names::FAILING, true, hold.reason, &hold.message),
        ready,
        reconciling,
        stalled,
    ]
}

fn ready(accepted: &Finding, progressing: &Finding, failing: &Finding) -> Finding {
    let not = |reason, cause: &Finding| finding(names::READY, false, reason, &cause.message);
    match (accepted.status, progressing.reason.as_str()) {
        (_, "Deleting") if !failing.holds() => not("Deleting", progressing),
        // While a way out of a failing release loads, that failure is old news.
        (ConditionStatus::Unknown, _) if accepted.reason != names::WAITING_FOR_WINDOW => {
            not("Loading", accepted)
        }
        _ if failing.holds() => not("Failing", failing),
        (ConditionStatus::Unknown, _) => not(names::WAITING_FOR_WINDOW, accepted),
        (ConditionStatus::False, _) => not("ReleaseNotAccepted", accepted),
        (_, "Completed") => {
            finding(names::READY, true, "Completed", &progressing.message).since(progressing.since)
        }
        (_, "Suspended") => not("Suspended", progressing),
        _ => not("Progressing", progressing),
    }
}

fn kstatus(ready: &Finding) -> [Finding; 2] {
    let says = |type_, holds: bool| match holds {
        true => finding(type_, true, &ready.reason, &ready.message),
        false => finding(type_, false, "AsExpected", ""),
    };
    let is_stalled = matches!(&*ready.reason, "Failing" | "ReleaseNotAccepted");
    [
        says(names::RECONCILING, !ready.holds() && !is_stalled),
        says(names::STALLED, is_stalled),
    ]
}
