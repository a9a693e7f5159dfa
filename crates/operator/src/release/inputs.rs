//! What each worker is asked, as a pure function of the spec and the other workers' states.

use std::sync::Arc;

use relsync_api::ClusterReleaseSpec;
use relsync_applier::ApplyState;
use relsync_loader::{LoadState, Request};
use relsync_model::ApplyPolicy;
use relsync_payload::parse_version;

use super::Snapshot;
use crate::channel::{self, ChannelQuery, ChannelState};

pub(super) struct Inputs {
    pub request: Request,
    pub policy: ApplyPolicy,
    pub channel_query: Option<ChannelQuery>,
}

pub(super) fn inputs(
    snapshot: &Snapshot,
    load: Option<&LoadState>,
    apply: Option<&ApplyState>,
    channel: Option<&ChannelState>,
) -> Inputs {
    let spec: Arc<ClusterReleaseSpec> = snapshot.spec.clone().unwrap_or_default();
    let observed_status = &snapshot.status;
    let overdue = apply
        .filter(|apply| apply.overdue)
        .and_then(|apply| apply.revision);
    let channel_query = ChannelQuery::new(&spec, accepted_version(snapshot, load));
    let history = apply.map_or(&observed_status.history, |apply| &apply.history);
    let channel_input = channel_query.as_ref().map(|channel_query| {
        channel::channel_input(&spec, observed_status, history, channel_query, channel)
    });
    Inputs {
        request: Request::new(&spec, overdue)
            .with_channel(channel_input)
            .rendered_with(snapshot.rendering.clone()),
        policy: ApplyPolicy::new(&spec, snapshot.is_deleted),
        channel_query,
    }
}

/// Until the loader has read the store, status knows best.
pub(super) fn accepted_version(
    snapshot: &Snapshot,
    load: Option<&LoadState>,
) -> Option<semver::Version> {
    match load.and_then(|load| load.accepted.as_ref()) {
        Some(accepted) => Some(accepted.version.clone()),
        None => parse_version(&snapshot.status.desired.as_ref()?.version).ok(),
    }
}
