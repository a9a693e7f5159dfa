//! The conditions that follow from the applier's state.

use relsync_api::{ConditionStatus, HistoryEntry, Progress, conditions as names};
use relsync_loader::Pending;
use relsync_model::join_limited;

use super::{
    StatusInput,
    conditions::{ConditionDraft, draft},
};

pub(super) fn available(input: &StatusInput) -> ConditionDraft {
    let mut completed = input
        .apply
        .history
        .iter()
        .filter(|entry| entry.is_completed());
    match (completed.clone().next(), completed.next_back()) {
        (Some(last), Some(first)) => draft(
            names::AVAILABLE,
            true,
            "Completed",
            format!("{} is installed.", last.version),
        )
        .since(first.completion_time),
        _ => draft(
            names::AVAILABLE,
            false,
            "NotInstalled",
            "No release has completed yet.",
        ),
    }
}

/// The history entry of the accepted release, once its rollout has begun.
fn current<'a>(input: &StatusInput<'a>) -> Option<&'a HistoryEntry> {
    let revision = input.load.accepted.as_ref()?.revision;
    input
        .apply
        .history
        .first()
        .filter(|newest| newest.revision == revision)
}

fn waits(input: &StatusInput) -> String {
    match input.apply.waiting.count {
        0 => String::new(),
        _ => format!(", waiting for {}", input.apply.waiting),
    }
}

pub(super) fn progressing(input: &StatusInput, progress: Option<&Progress>) -> ConditionDraft {
    let says =
        |status: bool, reason, message: String| draft(names::PROGRESSING, status, reason, message);
    let (done, total) = progress.map_or((0, 0), |progress| (progress.done, progress.total));
    let version = input
        .load
        .accepted
        .as_ref()
        .map(|accepted| &accepted.version);
    match (version, current(input)) {
        _ if input.tearing_down => {
            let way_out =
                "to leave the objects and finish at once, set spec.deletionPolicy to Orphan";
            let suspended = if input.spec.suspend {
                " once spec.suspend is off"
            } else {
                ""
            };
            says(
                true,
                "Deleting",
                format!(
                    "Deleting the release's objects{suspended}{}; {way_out}.",
                    waits(input)
                ),
            )
        }
        (None, _) => says(false, "NoRelease", "No release is accepted.".into()),
        (Some(version), Some(entry)) if entry.is_completed() => {
            says(false, "Completed", format!("{version} is rolled out."))
                .since(entry.completion_time)
        }
        (Some(version), _) if input.spec.suspend => says(
            false,
            "Suspended",
            format!(
                "The rollout of {version} is suspended at {done} of {total}; set spec.suspend to false."
            ),
        ),
        (Some(version), entry) => says(
            true,
            "RollingOut",
            format!(
                "Rolling out {version}: {done} of {total} done{}.",
                waits(input)
            ),
        )
        .since(entry.map(|entry| entry.started_time)),
    }
}

pub(super) fn failing(input: &StatusInput) -> ConditionDraft {
    let says = |reason: &str, message: String| draft(names::FAILING, true, reason, message);
    let apply = input.apply;
    match (
        &apply.blocked,
        &input.load.pending,
        apply.failures.first.first(),
    ) {
        (Some(blocked), ..) => says(blocked.reason, blocked.message.clone()),
        (_, Some(Pending::StoreUnavailable(error)), _) if input.load.accepted.is_none() => {
            says(error.reason(), error.to_string())
        }
        _ if apply.overdue => {
            let deadline = input.spec.rollout.progress_deadline;
            says(
                "ProgressDeadlineExceeded",
                format!(
                    "The rollout has not completed within {deadline}{}.",
                    waits(input)
                ),
            )
        }
        (_, _, Some(first)) if input.tearing_down => says(
            &first.reason,
            format!(
                "{}. To leave the objects, set spec.deletionPolicy to Orphan.",
                apply.failures
            ),
        ),
        (_, _, Some(first)) => says(&first.reason, apply.failures.to_string()),
        _ => draft(names::FAILING, false, "AsExpected", ""),
    }
}

pub(super) fn upgradeable(input: &StatusInput) -> ConditionDraft {
    let overrides = input.spec.overrides.iter().filter(|o| o.unmanaged);
    let by_override = overrides.map(|o| {
        (
            "UnmanagedOverride",
            format!("an override leaves {} {} unmanaged", o.kind, o.name),
        )
    });
    let by_component = input.apply.components.iter().filter_map(|component| {
        let blocks = |c: &&relsync_api::Condition| {
            c.type_ == names::UPGRADEABLE && c.status == ConditionStatus::False
        };
        let condition = component.conditions.iter().find(blocks)?;
        let why = if condition.message.is_empty() {
            &condition.reason
        } else {
            &condition.message
        };
        Some((
            "ComponentNotUpgradeable",
            format!(
                "{} is not upgradeable: {}",
                component.name,
                relsync_model::truncate(why, 400)
            ),
        ))
    });
    let blockers: Vec<_> = by_component.chain(by_override).collect();
    match blockers.first() {
        None if input.apply.has_unread_components
            && let Some(observed_status) = input
                .observed_status
                .condition(names::UPGRADEABLE)
                .filter(|it| it.reason == "ComponentNotUpgradeable") =>
        {
            draft(
                names::UPGRADEABLE,
                false,
                &observed_status.reason,
                &observed_status.message,
            )
        }
        None => draft(names::UPGRADEABLE, true, "AsExpected", ""),
        Some((reason, _)) => {
            let list = join_limited(blockers.iter().map(|(_, why)| why), 5);
            draft(
                names::UPGRADEABLE,
                false,
                reason,
                format!("Minor and major updates are blocked: {list}"),
            )
        }
    }
}
