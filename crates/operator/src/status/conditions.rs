//! The list of conditions, and those that sum up the others. Each is decided in one function.

use relsync_api::{ConditionStatus, DriftPolicy, LoadStep, Progress, conditions as names};
use relsync_engine::Blocked;
use relsync_model::{Reason, RollbackResult};

use super::{
    StatusInput,
    acceptance::{release_accepted, signer_trusted},
    draft::{ConditionDraft, draft},
    health::healthy,
    rollout::{available, failing, progressing, upgradeable},
    updates::{recalled, retrieved_updates},
};

pub(super) fn all(input: &StatusInput, progress: Option<&Progress>) -> Vec<ConditionDraft> {
    let (accepted, progressing, failing) = (
        release_accepted(input),
        progressing(input, progress),
        failing(input),
    );
    let healthy = healthy(input);
    // Otherwise the objects are about to be restored, or `Failing` says why not.
    let is_left_missing = input.apply.health.missing.count > 0
        && (input.spec.suspend || input.spec.drift == DriftPolicy::Report);
    let ready = ready(
        &accepted,
        &progressing,
        &failing,
        is_left_missing.then_some(&healthy),
    );
    let [reconciling, stalled] = kstatus(&ready);
    let mut all = vec![
        accepted,
        available(input),
        progressing,
        failing,
        healthy,
        upgradeable(input),
        retrieved_updates(input),
    ];
    all.extend(signer_trusted(input));
    all.extend(recalled(input));
    all.extend(rollback_possible(input));
    all.extend([ready, reconciling, stalled]);
    all
}

pub(super) fn while_blocked(Blocked { reason, message }: &Blocked) -> [ConditionDraft; 6] {
    let ready = draft(names::READY, false, Reason::Failing, message);
    let [reconciling, stalled] = kstatus(&ready);
    let step = LoadStep::PreconditionChecks;
    [
        draft(names::RELEASE_ACCEPTED, false, step, message),
        draft(names::FAILING, true, *reason, message),
        draft(
            names::HEALTHY,
            ConditionStatus::Unknown,
            Reason::NotObserved,
            message,
        ),
        ready,
        reconciling,
        stalled,
    ]
}

fn ready(
    accepted: &ConditionDraft,
    progressing: &ConditionDraft,
    failing: &ConditionDraft,
    missing: Option<&ConditionDraft>,
) -> ConditionDraft {
    let (reason, cause) = match accepted.status {
        _ if progressing.has_reason(Reason::Deleting) && !failing.holds() => {
            (Reason::Deleting, progressing)
        }
        // The candidate may be the fix for a failure, so `--wait` must not give up yet.
        _ if accepted.has_reason(Reason::Loading) => (Reason::Loading, accepted),
        _ if failing.holds() => (Reason::Failing, failing),
        ConditionStatus::Unknown => (Reason::WaitingForWindow, accepted),
        ConditionStatus::False => (Reason::ReleaseNotAccepted, accepted),
        _ if let Some(missing) = missing.filter(|_| progressing.has_reason(Reason::Completed)) => {
            (Reason::Missing, missing)
        }
        _ if progressing.has_reason(Reason::Completed) => {
            return draft(names::READY, true, Reason::Completed, &progressing.message)
                .since(progressing.since);
        }
        _ if progressing.has_reason(Reason::Suspended) => (Reason::Suspended, progressing),
        _ => (Reason::Progressing, progressing),
    };
    draft(names::READY, false, reason, &cause.message)
}

fn rollback_possible(input: &StatusInput) -> Option<ConditionDraft> {
    let outlook = input.apply.rollback.as_ref()?;
    let is_possible = outlook.result == RollbackResult::Complete;
    Some(draft(
        names::ROLLBACK_POSSIBLE,
        is_possible,
        outlook.result.reason(),
        &outlook.message,
    ))
}

/// `Reconciling` and `Stalled`, which tools that follow kstatus read.
fn kstatus(ready: &ConditionDraft) -> [ConditionDraft; 2] {
    let says = |type_, holds: bool| match holds {
        true => draft(type_, true, ready.reason.clone(), &ready.message),
        false => draft(type_, false, Reason::AsExpected, ""),
    };
    let is_stalled = [Reason::Failing, Reason::ReleaseNotAccepted, Reason::Missing]
        .into_iter()
        .any(|it| ready.has_reason(it));
    [
        says(names::RECONCILING, !ready.holds() && !is_stalled),
        says(names::STALLED, is_stalled),
    ]
}
