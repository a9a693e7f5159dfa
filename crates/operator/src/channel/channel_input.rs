//! What the channel's state means for one spec.

use relsync_api::{
    AutoUpdate, ClusterReleaseSpec, ClusterReleaseStatus, HistoryEntry, conditions::UPGRADEABLE,
};
use relsync_loader::{AutoUpdateTarget, ChannelInput};
use relsync_payload::parse_version;
use semver::Version;

use super::{
    ChannelQuery, ChannelState, UpdateCandidate, UpdateIndex, update_candidate::EvaluatedRisk,
};

/// The loader's part of `state`, which may answer an earlier question than `channel_query`.
pub(crate) fn channel_input(
    spec: &ClusterReleaseSpec,
    observed_status: &ClusterReleaseStatus,
    history: &[HistoryEntry],
    channel_query: &ChannelQuery,
    state: Option<&ChannelState>,
) -> ChannelInput {
    let from = channel_query.from.as_ref();
    let is_answered =
        state.is_some_and(|it| it.channel_query == *channel_query && it.outcome.is_some());
    let state = state.filter(|it| {
        it.channel_query.source == channel_query.source
            && it.channel_query.from == channel_query.from
    });
    let candidates = state.map_or(&[][..], |state| &state.candidates);
    let wanted = channel_query
        .wanted
        .as_ref()
        .filter(|wanted| Some(*wanted) != from);
    let automatic = automatic(spec, observed_status, history, from, candidates);

    let desired = spec.desired_update.as_ref();
    let named = desired.and_then(|it| parse_version(it.version.as_ref()?).ok());
    let digest = desired.and_then(|it| Some(it.image.as_ref()?.rsplit_once('@')?.1));
    let by_digest = candidates.iter().find(|update_candidate| {
        digest.is_some_and(|it| update_candidate.release.image.ends_with(it))
    });
    // An image that the channel does not list may turn out to have any version.
    let may_be_requested = |update_candidate: &&UpdateCandidate| match (&named, by_digest) {
        (Some(version), _) | (None, Some(UpdateCandidate { version, .. })) => {
            update_candidate.version == *version
        }
        (None, None) => desired.is_some(),
    };
    let risky = candidates
        .iter()
        .filter(may_be_requested)
        .chain(automatic)
        .filter(|update_candidate| !update_candidate.risks.is_empty());

    ChannelInput {
        from: from.cloned(),
        // A first install by image has no use for the channel, whose answer would restart it.
        is_awaited: !is_answered && (from.is_some() || wanted.is_some()),
        image: wanted.map(|wanted| resolve(spec, history, channel_query, state, wanted)),
        risks: risky
            .map(|update_candidate| {
                (
                    update_candidate.version.clone(),
                    update_candidate
                        .risks
                        .iter()
                        .map(EvaluatedRisk::known)
                        .collect(),
                )
            })
            .collect(),
        automatic: automatic.map(|update_candidate| AutoUpdateTarget {
            version: update_candidate.version.clone(),
            image: update_candidate.release.image.clone(),
            is_stale: state.is_some_and(|state| matches!(state.outcome, Some(Err(_)))),
        }),
    }
}

fn has_version(entry: &HistoryEntry, version: &Version) -> bool {
    parse_version(&entry.version).is_ok_and(|it| it == *version)
}

fn automatic<'a>(
    spec: &ClusterReleaseSpec,
    observed_status: &ClusterReleaseStatus,
    history: &[HistoryEntry],
    from: Option<&Version>,
    candidates: &'a [UpdateCandidate],
) -> Option<&'a UpdateCandidate> {
    let (reach, from) = (spec.auto_update.filter(|_| !spec.suspend)?, from?);
    history
        .first()
        .filter(|newest| newest.is_completed() && has_version(newest, from))?;
    // A minor update that is bound to be refused must not keep patches out.
    let is_blocked = observed_status
        .condition(UPGRADEABLE)
        .is_some_and(|it| it.status == false.into());
    let any_minor = reach == AutoUpdate::Minor && !is_blocked;
    candidates.iter().find(|update_candidate| {
        let to = &update_candidate.version;
        update_candidate.is_recommended()
            && to.cmp_precedence(from).is_gt()
            && to.pre.is_empty()
            && to.major == from.major
            && (any_minor || to.minor == from.minor)
            // A newer version in history is one that somebody rolled back.
            && !history.iter().any(|entry| has_version(entry, to))
    })
}

/// The image of `wanted`, or what to do instead.
fn resolve(
    spec: &ClusterReleaseSpec,
    history: &[HistoryEntry],
    channel_query: &ChannelQuery,
    state: Option<&ChannelState>,
    wanted: &Version,
) -> Result<String, String> {
    let channel = &channel_query.source.channel;
    let candidates = state.map_or(&[][..], |state| &state.candidates);
    let offered = candidates
        .iter()
        .find(|update_candidate| update_candidate.version == *wanted);
    let ran_here = history
        .iter()
        .find(|entry| entry.is_completed() && has_version(entry, wanted));
    if let Some(image) = ran_here
        .map(|entry| &entry.image)
        .or(offered.map(|update_candidate| &update_candidate.release.image))
    {
        return Ok(image.clone());
    }
    let update_index = state.and_then(|state| state.update_index.as_deref()).ok_or_else(|| {
        format!("channel {channel} cannot be read, so {wanted} cannot be looked up; see RetrievedUpdates, or set spec.desiredUpdate.image")
    })?;
    let image = update_index.image(wanted).ok_or_else(|| {
        format!("channel {channel} has no version {wanted}; choose one of status.availableUpdates, or set spec.desiredUpdate.image")
    })?;
    let is_forced = spec.desired_update.as_ref().is_some_and(|it| it.force);
    let (UpdateIndex::Graph(graph), Some(from), false) =
        (update_index, &channel_query.from, is_forced)
    else {
        return Ok(image.to_owned());
    };
    let evaluated_risks = || {
        candidates
            .iter()
            .flat_map(|update_candidate| &update_candidate.risks)
    };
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
