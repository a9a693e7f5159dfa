//! The `Healthy` condition, and `status.warnings`.

use relsync_api::{ConditionStatus::Unknown, Warning, conditions as names};
use relsync_applier::UnmatchedOverride;
use relsync_model::Reason;

use super::{
    StatusInput,
    draft::{ConditionDraft, draft},
};

const MAX_UNMATCHED_OVERRIDES: usize = 10;

pub(super) fn healthy(input: &StatusInput) -> ConditionDraft {
    let (apply, report) = (input.apply, &input.apply.health);
    let unknown = |reason, message: &str| draft(names::HEALTHY, Unknown, reason, message);
    let earlier = input.observed_status.condition(names::HEALTHY);
    match (&apply.blocked, report.unhealthy.first.first()) {
        (Some(blocked), _) => unknown(Reason::NotObserved, &blocked.message),
        _ if input.tearing_down => unknown(Reason::Deleting, "The release is being deleted."),
        _ if apply.revision.is_none() => unknown(Reason::NoRelease, "No release is accepted."),
        _ if report.missing.count > 0 => draft(
            names::HEALTHY,
            false,
            Reason::Missing,
            report.missing.to_string(),
        ),
        (_, Some(first)) => draft(
            names::HEALTHY,
            false,
            &*first.reason,
            report.unhealthy.to_string(),
        ),
        _ if report.unknown.count > 0 => unknown(Reason::NotObserved, &report.unknown.to_string()),
        _ if report.has_unread => match earlier {
            Some(earlier) => ConditionDraft::carried_over(names::HEALTHY, earlier),
            None => unknown(Reason::NotObserved, "Not every object has been read yet."),
        },
        _ if apply.history.is_empty() => unknown(Reason::NotInstalled, "No rollout has begun."),
        _ if report.unchecked > 0 => unknown(
            Reason::NotChecked,
            "Every object exists. Health is not checked, since spec.rollout.waitForHealth is false.",
        ),
        _ => draft(names::HEALTHY, true, Reason::AsExpected, ""),
    }
}

/// The warnings from the accepted release's checks, and those about the spec as it is now.
pub(super) fn warnings(input: &StatusInput) -> Vec<Warning> {
    let accepted = input.load.accepted.iter().flat_map(|it| &it.warnings);
    let unmatched = input.apply.unmatched_overrides.iter();
    let unmatched = unmatched.take(MAX_UNMATCHED_OVERRIDES).map(of_override);
    unmatched.chain(accepted.cloned()).collect()
}

fn of_override(UnmatchedOverride { entry, similar }: &UnmatchedOverride) -> Warning {
    let slash = if entry.namespace.is_empty() { "" } else { "/" };
    let advice = match similar {
        Some(id) => format!(
            "for {id}, write group: {:?}, kind: {}, namespace: {:?}",
            id.group, id.kind, id.namespace
        ),
        None => "correct it or remove it".to_owned(),
    };
    let (kind, namespace, name) = (&entry.kind, &entry.namespace, &entry.name);
    let message = format!(
        "the override for {kind} {namespace}{slash}{name} matches no object of the release, so it has no effect; {advice}"
    );
    Warning {
        source: "Overrides".into(),
        message: relsync_model::truncate(&message, 600),
    }
}
