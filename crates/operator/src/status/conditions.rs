//! The list of conditions, and those that sum up the others. Each is decided in one function.

use relsync_api::{ConditionStatus, LoadStep, Progress, Time, conditions as names};
use relsync_applier::Blocked;

use super::{
    StatusInput,
    acceptance::{release_accepted, signer_trusted},
    rollout::{available, failing, progressing, upgradeable},
    updates::retrieved_updates,
};

/// A condition, less its bookkeeping.
#[derive(Clone)]
pub(super) struct ConditionDraft {
    pub type_: &'static str,
    pub status: ConditionStatus,
    pub reason: String,
    pub message: String,
    /// When it came about, if a record knows.
    pub since: Option<Time>,
}

pub(super) fn draft(
    type_: &'static str,
    status: impl Into<ConditionStatus>,
    reason: &str,
    message: impl Into<String>,
) -> ConditionDraft {
    ConditionDraft {
        type_,
        status: status.into(),
        reason: reason.to_owned(),
        message: message.into(),
        since: None,
    }
}

impl ConditionDraft {
    pub fn since(self, since: Option<Time>) -> Self {
        Self { since, ..self }
    }

    fn holds(&self) -> bool {
        self.status == ConditionStatus::True
    }
}

pub(super) fn all(input: &StatusInput, progress: Option<&Progress>) -> Vec<ConditionDraft> {
    let (accepted, progressing, failing) = (
        release_accepted(input),
        progressing(input, progress),
        failing(input),
    );
    let ready = ready(&accepted, &progressing, &failing);
    let [reconciling, stalled] = kstatus(&ready);
    let mut all = vec![
        accepted,
        available(input),
        progressing,
        failing,
        upgradeable(input),
        retrieved_updates(input),
    ];
    all.extend(
        signer_trusted(input)
            .into_iter()
            .chain([ready, reconciling, stalled]),
    );
    all
}

pub(super) fn while_blocked(blocked: &Blocked) -> [ConditionDraft; 5] {
    let ready = draft(names::READY, false, "Failing", &blocked.message);
    let [reconciling, stalled] = kstatus(&ready);
    let accepted = draft(
        names::RELEASE_ACCEPTED,
        false,
        &LoadStep::PreconditionChecks.to_string(),
        &blocked.message,
    );
    [
        accepted,
        draft(names::FAILING, true, blocked.reason, &blocked.message),
        ready,
        reconciling,
        stalled,
    ]
}

fn ready(
    accepted: &ConditionDraft,
    progressing: &ConditionDraft,
    failing: &ConditionDraft,
) -> ConditionDraft {
    let not = |reason, cause: &ConditionDraft| draft(names::READY, false, reason, &cause.message);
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
            draft(names::READY, true, "Completed", &progressing.message).since(progressing.since)
        }
        (_, "Suspended") => not("Suspended", progressing),
        _ => not("Progressing", progressing),
    }
}

fn kstatus(ready: &ConditionDraft) -> [ConditionDraft; 2] {
    let says = |type_, holds: bool| match holds {
        true => draft(type_, true, &ready.reason, &ready.message),
        false => draft(type_, false, "AsExpected", ""),
    };
    let is_stalled = matches!(&*ready.reason, "Failing" | "ReleaseNotAccepted");
    [
        says(names::RECONCILING, !ready.holds() && !is_stalled),
        says(names::STALLED, is_stalled),
    ]
}
