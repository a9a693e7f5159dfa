//! The conditions that follow from the applier's state.

use relsync_api::{ConditionStatus, HistoryEntry, Progress, conditions as names};
use relsync_cluster::enumerate;
use relsync_loader::Pending;

use super::{
    Facts,
    conditions::{Finding, finding},
};

pub(super) fn available(facts: &Facts) -> Finding {
    let mut completed = facts
        .apply
        .history
        .iter()
        .filter(|entry| entry.is_completed());
    match (completed.clone().next(), completed.next_back()) {
        (Some(last), Some(first)) => finding(
            names::AVAILABLE,
            true,
            "Completed",
            format!("{} is installed.", last.version),
        )
        .since(first.completion_time),
        _ => finding(
            names::AVAILABLE,
            false,
            "NotInstalled",
            "No release has completed yet.",
        ),
    }
}

/// The history entry of the accepted release, once its rollout has begun.
fn current<'a>(facts: &Facts<'a>) -> Option<&'a HistoryEntry> {
    let revision = facts.load.accepted.as_ref()?.revision;
    facts
        .apply
        .history
        .first()
        .filter(|newest| newest.revision == revision)
}

fn waits(facts: &Facts) -> String {
    match facts.apply.waiting.count {
        0 => String::new(),
        _ => format!(", waiting for {}", facts.apply.waiting),
    }
}

pub(super) fn progressing(facts: &Facts, progress: Option<&Progress>) -> Finding {
    let says = |status: bool, reason, message: String| {
        finding(names::PROGRESSING, status, reason, message)
    };
    let (done, total) = progress.map_or((0, 0), |progress| (progress.done, progress.total));
    let version = facts
        .load
        .accepted
        .as_ref()
        .map(|accepted| &accepted.version);
    match (version, current(facts)) {
        _ if facts.tearing_down => {
            let way_out =
                "to leave the objects and finish at once, set spec.deletionPolicy to Orphan";
            let suspended = if facts.spec.suspend {
                " once spec.suspend is off"
            } else {
                ""
            };
            says(
                true,
                "Deleting",
                format!(
                    "Deleting the release's objects{suspended}{}; {way_out}.",
                    waits(facts)
                ),
            )
        }
        (None, _) => says(false, "NoRelease", "No release is accepted.".into()),
        (Some(version), Some(entry)) if entry.is_completed() => {
            says(false, "Completed", format!("{version} is rolled out."))
                .since(entry.completion_time)
        }
        (Some(version), _) if facts.spec.suspend => says(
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
                waits(facts)
            ),
        )
        .since(entry.map(|entry| entry.started_time)),
    }
}

pub(super) fn failing(facts: &Facts) -> Finding {
    let says = |reason: &str, message: String| finding(names::FAILING, true, reason, message);
    let apply = facts.apply;
    match (
        &apply.hold,
        &facts.load.pending,
        apply.failures.first.first(),
    ) {
        (Some(hold), ..) => says(hold.reason, hold.message.clone()),
        (_, Some(Pending::Held(error)), _) if facts.load.accepted.is_none() => {
            says(error.reason(), error.to_string())
        }
        _ if apply.overdue => {
            let deadline = facts.spec.rollout.progress_deadline;
            says(
                "ProgressDeadlineExceeded",
                format!(
                    "The rollout has not completed within {deadline}{}.",
                    waits(facts)
                ),
            )
        }
        (_, _, Some(first)) if facts.tearing_down => says(
            &first.reason,
            format!(
                "{}. To leave the objects, set spec.deletionPolicy to Orphan.",
                apply.failures
            ),
        ),
        (_, _, Some(first)) => says(&first.reason, apply.failures.to_string()),
        _ => finding(names::FAILING, false, "AsExpected", ""),
    }
}

pub(super) fn upgradeable(facts: &Facts) -> Finding {
    let overrides = facts.spec.overrides.iter().filter(|o| o.unmanaged);
    let by_override = overrides.map(|o| {
        (
            "UnmanagedOverride",
            format!("an override leaves {} {} unmanaged", o.kind, o.name),
        )
    });
    let by_component = facts.apply.components.iter().filter_map(|component| {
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
                relsync_cluster::clip(why, 400)
            ),
        ))
    });
    let blockers: Vec<_> = by_component.chain(by_override).collect();
    match blockers.first() {
        None if facts.apply.has_unread_components
            && let Some(shown) = facts
                .shown
                .condition(names::UPGRADEABLE)
                .filter(|it| it.reason == "ComponentNotUpgradeable") =>
        {
            finding(names::UPGRADEABLE, false, &shown.reason, &shown.message)
        }
        None => finding(names::UPGRADEABLE, true, "AsExpected", ""),
        Some((reason, _)) => {
            let list = enumerate(blockers.iter().map(|(_, why)| why), 5);
            finding(
                names::UPGRADEABLE,
                false,
                reason,
                format!("Minor and major updates are blocked: {list}"),
            )
        }
    }
}
