//! What the channel's state means for one spec.

use std::collections::BTreeSet;

use relsync_api::{AutoUpdate, AvailableUpdate, ClusterReleaseSpec, HistoryEntry};
use relsync_applier::ApplyState;
use relsync_loader::{AutoUpdateTarget, ChannelInput, LoadState, Pending};
use relsync_model::{CheckName, UpgradeBlocker};
use relsync_payload::parse_version;
use semver::Version;

use super::{ChannelQuery, ChannelState, UpdateCandidate, update_candidate::EvaluatedRisk};

/// The loader's part of `state`, which may answer an earlier query than `query`.
pub(crate) fn channel_input(
    spec: &ClusterReleaseSpec,
    reach: Option<AutoUpdate>,
    history: &[HistoryEntry],
    query: &ChannelQuery,
    state: Option<&ChannelState>,
    unreachable: &UnreachableVersions,
) -> ChannelInput {
    let from = query.from.as_ref();
    let is_answered = state.is_some_and(|it| it.query == *query && it.outcome.is_some());
    let state = state.filter(|it| it.query.source == query.source);
    let recalls = state.map(|it| it.recalls.clone()).unwrap_or_default();
    let state = state.filter(|it| it.query.from == query.from);
    let candidates = state.map_or(&[][..], |state| &state.candidates);
    let wanted = ChannelQuery::wanted_by(spec);
    let wanted = wanted.as_ref().filter(|wanted| Some(*wanted) != from);
    let automatic = reach.and_then(|reach| automatic(reach, history, from?, state?, unreachable));

    let desired = spec.desired_update.as_ref();
    let named = desired.and_then(|it| parse_version(it.version.as_ref()?).ok());
    let digest = desired.and_then(|it| Some(it.image.as_ref()?.rsplit_once('@')?.1));
    let by_digest = candidates
        .iter()
        .find(|candidate| digest.is_some_and(|it| candidate.release.image.ends_with(it)));
    // An image that the channel does not list may turn out to have any version.
    let may_be_requested = |candidate: &&UpdateCandidate| match (&named, by_digest) {
        (Some(version), _) | (None, Some(UpdateCandidate { version, .. })) => {
            candidate.version == *version
        }
        (None, None) => desired.is_some(),
    };
    let risky = candidates
        .iter()
        .filter(may_be_requested)
        .chain(automatic)
        .filter(|candidate| !candidate.risks.is_empty());

    ChannelInput {
        from: from.cloned(),
        // A first install by image waits only for a channel that can recall it.
        is_awaited: !is_answered
            && (from.is_some() || wanted.is_some() || query.source.signed_name().is_some()),
        recalls,
        image: wanted.map(|wanted| resolve(spec, history, query, state, wanted)),
        risks: risky
            .map(|candidate| {
                (
                    candidate.version.clone(),
                    candidate.risks.iter().map(EvaluatedRisk::known).collect(),
                )
            })
            .collect(),
        automatic: automatic.map(|candidate| AutoUpdateTarget {
            version: candidate.version.clone(),
            image: candidate.release.image.clone(),
            is_stale: state.is_some_and(|state| matches!(state.outcome, Some(Err(_)))),
        }),
    }
}

/// The update that `autoUpdate` would take next, or else the newest that is recommended.
pub(crate) fn next_offered<'a>(
    reach: Option<AutoUpdate>,
    history: &[HistoryEntry],
    query: &ChannelQuery,
    state: &'a ChannelState,
    unreachable: &UnreachableVersions,
) -> Option<&'a AvailableUpdate> {
    if (&state.query.source, &state.query.from) != (&query.source, &query.from) {
        return None;
    }
    let automatic =
        reach.and_then(|reach| automatic(reach, history, query.from.as_ref()?, state, unreachable));
    let update = automatic.or_else(|| state.offered().find(|it| it.is_recommended()));
    update.map(|it| &it.release)
}

fn has_version(entry: &HistoryEntry, version: &Version) -> bool {
    parse_version(&entry.version).is_ok_and(|it| it == *version)
}

/// How far an automatic update may go now; none until the applier has reported on the components.
pub(crate) fn auto_update_reach(
    spec: &ClusterReleaseSpec,
    apply: Option<&ApplyState>,
) -> Option<AutoUpdate> {
    let (reach, apply) = (spec.auto_update.filter(|_| !spec.suspend)?, apply?);
    let components = apply
        .components
        .iter()
        .map(|it| (&*it.name, &*it.conditions));
    // A minor update that the Upgradeable check would reject must not keep patches out.
    let is_blocked =
        apply.has_unread_components || !UpgradeBlocker::all(components, &spec.overrides).is_empty();
    Some(if is_blocked { AutoUpdate::Patch } else { reach })
}

fn automatic<'a>(
    reach: AutoUpdate,
    history: &[HistoryEntry],
    from: &Version,
    state: &'a ChannelState,
    unreachable: &UnreachableVersions,
) -> Option<&'a UpdateCandidate> {
    history
        .first()
        .filter(|newest| newest.is_completed() && has_version(newest, from))?;
    let eligible = state.offered().filter(|candidate| {
        let to = &candidate.version;
        candidate.is_recommended()
            && to.cmp_precedence(from).is_gt()
            && to.pre.is_empty()
            && to.major == from.major
            && (reach == AutoUpdate::Minor || to.minor == from.minor)
            // A newer version in history is one that somebody rolled back.
            && !history.iter().any(|entry| has_version(entry, to))
    });
    let eligible: Vec<_> = eligible.collect();
    let knows_paths = state
        .index
        .as_ref()
        .is_some_and(|index| index.graph().is_some());
    let untried = eligible
        .iter()
        .find(|it| knows_paths || !unreachable.versions.contains(&it.version));
    untried.or(eligible.first()).copied()
}

/// The versions that the UpdatePath check has rejected from the accepted one. Tags say nothing of
/// paths, so an automatic update tries older tags in turn until it finds the required step.
#[derive(Default)]
pub(crate) struct UnreachableVersions {
    from: Option<Version>,
    versions: BTreeSet<Version>,
}

impl UnreachableVersions {
    pub fn observe(&mut self, load: &LoadState) {
        let from = load.accepted.as_ref().map(|accepted| &accepted.version);
        if self.from.as_ref() != from {
            *self = Self {
                from: from.cloned(),
                ..Self::default()
            };
        }
        if let Some(Pending::Rejected(rejection)) = &load.pending
            && let candidate = &rejection.candidate
            && (candidate.checks.iter())
                .any(|it| it.result.refuses() && it.name == CheckName::UpdatePath.to_string())
        {
            self.versions.extend(
                candidate
                    .version
                    .as_deref()
                    .and_then(|it| parse_version(it).ok()),
            );
        }
    }
}

/// The image of `wanted`, or what to do instead.
fn resolve(
    spec: &ClusterReleaseSpec,
    history: &[HistoryEntry],
    query: &ChannelQuery,
    state: Option<&ChannelState>,
    wanted: &Version,
) -> Result<String, String> {
    let channel = &query.source.channel;
    let candidates = state.map_or(&[][..], |state| &state.candidates);
    let offered = candidates
        .iter()
        .find(|candidate| candidate.version == *wanted);
    let ran_here = history
        .iter()
        .find(|entry| entry.is_completed() && has_version(entry, wanted));
    if let Some(image) = ran_here
        .map(|entry| &entry.image)
        .or(offered.map(|candidate| &candidate.release.image))
    {
        return Ok(image.clone());
    }
    let index = state.and_then(|state| state.index.as_deref()).ok_or_else(|| {
        format!("channel {channel} cannot be read, so {wanted} cannot be looked up; see RetrievedUpdates, or set spec.desiredUpdate.image")
    })?;
    let image = index.image(wanted).ok_or_else(|| {
        format!("channel {channel} has no version {wanted}; choose one of status.availableUpdates, or set spec.desiredUpdate.image")
    })?;
    let is_forced = spec.desired_update.as_ref().is_some_and(|it| it.force);
    // The check Recalled rejects a recalled version, and gives the publisher's reason.
    let is_recalled =
        state.is_some_and(|it| it.recalls.iter().any(|it| it.version == wanted.to_string()));
    let (Some(graph), Some(from), false) = (index.graph(), &query.from, is_forced || is_recalled)
    else {
        return Ok(image.to_owned());
    };
    let evaluated_risks = || candidates.iter().flat_map(|candidate| &candidate.risks);
    let directions = graph.directions(from, wanted, |risk| {
        evaluated_risks().any(|it| it.risk == *risk && it.applies == Ok(false))
    });
    Err(match directions {
        Some(directions) => {
            format!("channel {channel} has no direct update from {from} to {wanted}; {directions}")
        }
        None => format!(
            "no updates lead from {from} to {wanted} in channel {channel}; to go there all the same, set spec.desiredUpdate.image"
        ),
    })
}

#[cfg(test)]
mod tests {
    use relsync_applier::ComponentReport;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_blocker_limits_automatic_updates_to_patches_without_waiting_for_status() {
        let mut spec: ClusterReleaseSpec = from_value(json!({"autoUpdate": "Minor"})).unwrap();
        let healthy = ApplyState::default();
        let component = ComponentReport {
            name: "db".into(),
            conditions: from_value(json!([{"type": "Upgradeable", "status": "False"}])).unwrap(),
        };
        let objecting = ApplyState {
            components: vec![component],
            ..ApplyState::default()
        };
        assert_eq!(auto_update_reach(&spec, None), None);
        assert_eq!(
            auto_update_reach(&spec, Some(&healthy)),
            Some(AutoUpdate::Minor)
        );
        assert_eq!(
            auto_update_reach(&spec, Some(&objecting)),
            Some(AutoUpdate::Patch)
        );
        spec.overrides =
            from_value(json!([{"kind": "A", "name": "a", "unmanaged": true}])).unwrap();
        assert_eq!(
            auto_update_reach(&spec, Some(&healthy)),
            Some(AutoUpdate::Patch)
        );
    }
}
