//! Status, as a pure function of the spec and the two workers' states.

mod acceptance;
mod conditions;
mod rollout;
#[cfg(test)]
mod tests;
mod updates;

use relsync_api::{
    Capabilities, ClusterReleaseSpec, ClusterReleaseStatus, Condition, DesiredRelease, Progress,
    Time,
};
use relsync_applier::{ApplyState, Hold};
use relsync_cluster::clip;
use relsync_loader::{LoadState, Pending};

use crate::channel::{self, ChannelState};
use conditions::Finding;

/// All that status follows from.
pub(crate) struct Facts<'a> {
    pub generation: i64,
    pub spec: &'a ClusterReleaseSpec,
    pub tearing_down: bool,
    /// The status in the cluster. While the store is lost, it alone knows the accepted release.
    pub shown: &'a ClusterReleaseStatus,
    pub load: &'a LoadState,
    pub apply: &'a ApplyState,
    /// What is known of the spec's channel.
    pub channel: Option<&'a ChannelState>,
}

/// The status that `facts` call for. `previous` lends its transition times and its progress.
pub(crate) fn derive(
    facts: &Facts,
    previous: &ClusterReleaseStatus,
    now: Time,
) -> ClusterReleaseStatus {
    let Facts { load, apply, .. } = facts;
    let desired = load.accepted.as_ref().map(|accepted| DesiredRelease {
        version: accepted.version.to_string(),
        image: accepted.image.clone(),
        revision: accepted.revision,
        shaping: Some(accepted.shaping.to_string()),
    });
    let capabilities = match load
        .accepted
        .as_ref()
        .map(|accepted| &accepted.capabilities)
    {
        Some(all) => (!all.known.is_empty()).then(|| Capabilities {
            known: all.known.iter().cloned().collect(),
            enabled: all.enabled.iter().cloned().collect(),
        }),
        None => facts.shown.capabilities.clone(),
    };
    // A new process counts from zero again, which is no step back.
    let earlier = previous
        .progress
        .as_ref()
        .filter(|_| previous.desired == desired)
        .map_or(0, |earlier| earlier.done);
    let progress = apply.revision.map(|_| Progress {
        done: apply.progress.done.max(earlier).min(apply.progress.total),
        ..apply.progress.clone()
    });
    let version = load.accepted.as_ref().map(|accepted| &accepted.version);
    let (available_updates, conditional_updates) = (facts.channel)
        .filter(|state| version.is_none() || state.question.from.as_ref() == version)
        .map(|state| channel::for_status(&state.offers))
        .unwrap_or_default();
    let findings = conditions::all(facts, progress.as_ref());
    ClusterReleaseStatus {
        observed_generation: Some(facts.generation),
        desired: desired.or_else(|| facts.shown.desired.clone()),
        candidate: match &load.pending {
            Some(Pending::Loading { candidate, .. } | Pending::Waiting { candidate, .. }) => {
                Some(candidate.clone())
            }
            Some(Pending::Refused(refusal)) => Some(refusal.candidate.clone()),
            Some(Pending::Held(_)) | None => None,
        }
        .filter(|candidate| candidate.image.is_some() || candidate.version.is_some()),
        progress,
        failures: apply.failures.first.clone(),
        drift: apply
            .contested
            .first
            .iter()
            .chain(&apply.drifted.first)
            .take(20)
            .cloned()
            .collect(),
        left_behind: apply.left_behind.first.clone(),
        capabilities,
        history: apply.history.clone(),
        available_updates,
        conditional_updates,
        conditions: findings
            .into_iter()
            .map(|finding| stamp(finding, facts.generation, previous, now))
            .collect(),
    }
}

/// `previous`, with conditions that say why no worker runs.
pub(crate) fn held(
    hold: &Hold,
    generation: i64,
    previous: &ClusterReleaseStatus,
    now: Time,
) -> ClusterReleaseStatus {
    let mut status = ClusterReleaseStatus {
        observed_generation: Some(generation),
        ..previous.clone()
    };
    for finding in conditions::held(hold) {
        let condition = stamp(finding, generation, previous, now);
        match status
            .conditions
            .iter_mut()
            .find(|old| old.type_ == condition.type_)
        {
            Some(old) => *old = condition,
            None => status.conditions.push(condition),
        }
    }
    status
}

fn stamp(
    finding: Finding,
    generation: i64,
    previous: &ClusterReleaseStatus,
    now: Time,
) -> Condition {
    let unchanged = previous
        .condition(finding.type_)
        .filter(|earlier| earlier.status == finding.status);
    let since = unchanged
        .and_then(|earlier| earlier.last_transition_time)
        .or(finding.since);
    Condition {
        type_: finding.type_.to_owned(),
        status: finding.status,
        reason: finding.reason,
        message: clip(&finding.message, 8000),
        last_transition_time: Some(since.unwrap_or(now)),
        observed_generation: Some(generation),
    }
}
