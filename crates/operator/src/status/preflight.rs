//! `status.preflight`, and the condition `PreflightPassed`.

use relsync_api::{
    ClusterReleaseStatus, ConditionStatus, Preflight, PreflightResult, PreflightStatus,
    conditions::PREFLIGHT_PASSED,
};
use relsync_engine::{Blocked, PreflightState};
use relsync_model::Reason;

use super::{
    StatusInput,
    draft::{ConditionDraft, draft},
};

/// The answer to `spec.preflight`, if there is one for this spec and for what is installed.
pub(super) fn answer(input: &StatusInput) -> Option<PreflightStatus> {
    let preflight = input.spec.preflight.as_ref()?;
    if let Some(cause) = input.invalid_spec() {
        return Some(could_not_check(preflight, Reason::InvalidSpec, &cause));
    }
    match input.preflight {
        PreflightState::Idle => None,
        PreflightState::Answered(status) => Some((**status).clone()),
        // After a restart the last answer stands until there is a new one.
        PreflightState::Checking => {
            let earlier = input.observed_status;
            let accepted = input.load.accepted.as_ref().map(|it| it.revision);
            let is_current = earlier.observed_generation == Some(input.generation)
                && earlier.desired.as_ref().map(|it| it.revision) == accepted
                && earlier.history == input.apply.history;
            earlier
                .preflight
                .clone()
                .filter(|it| is_current && it.result != PreflightResult::CouldNotCheck)
        }
    }
}

/// Replaces the answer in `status`, which may be to an earlier spec, while no worker runs.
pub(super) fn while_blocked(
    status: &mut ClusterReleaseStatus,
    preflight: Option<&Preflight>,
    blocked: &Blocked,
) -> Option<ConditionDraft> {
    status.preflight = preflight.map(|it| could_not_check(it, blocked.reason, &blocked.message));
    if status.preflight.is_none() {
        status.conditions.retain(|it| it.type_ != PREFLIGHT_PASSED);
    }
    status.preflight.as_ref().map(of_answer)
}

pub(super) fn passed(
    input: &StatusInput,
    answer: Option<&PreflightStatus>,
) -> Option<ConditionDraft> {
    let unknown =
        |reason, message| draft(PREFLIGHT_PASSED, ConditionStatus::Unknown, reason, message);
    let is_offered = input.spec.preflight.as_ref()?.offered;
    Some(match (answer, input.preflight) {
        (Some(answer), _) => of_answer(answer),
        (None, PreflightState::Idle) if is_offered && input.spec.channel.is_none() => unknown(
            Reason::NoChannel,
            "spec.preflight.offered needs spec.channel.",
        ),
        (None, PreflightState::Idle) if is_offered => unknown(
            Reason::NothingOffered,
            "The channel recommends no update to check.",
        ),
        (None, _) => unknown(
            Reason::Loading,
            "The release in spec.preflight is being checked.",
        ),
    })
}

fn of_answer(answer: &PreflightStatus) -> ConditionDraft {
    let status = match answer.result {
        PreflightResult::Passed => ConditionStatus::True,
        PreflightResult::Failed => ConditionStatus::False,
        PreflightResult::CouldNotCheck => ConditionStatus::Unknown,
    };
    draft(
        PREFLIGHT_PASSED,
        status,
        &*format!("{:?}", answer.result),
        &answer.message,
    )
}

fn could_not_check(preflight: &Preflight, reason: Reason, cause: &str) -> PreflightStatus {
    PreflightStatus {
        version: preflight.version.clone(),
        image: preflight.image.clone(),
        result: PreflightResult::CouldNotCheck,
        reason: reason.to_string(),
        message: format!("nothing can be checked: {cause}"),
        checks: Vec::new(),
        changes: None,
    }
}
