//! What each worker is asked, as a pure function of the spec and the other workers' states.

use std::sync::Arc;

use relsync_api::ClusterReleaseSpec;
use relsync_applier::{ApplyState, Steering};
use relsync_loader::{LoadState, Request};
use relsync_payload::parse_version;

use super::Snapshot;
use crate::channel::{self, ChannelState, Question};

pub(super) struct Inputs {
    pub request: Request,
    pub steering: Steering,
    pub question: Option<Question>,
}

pub(super) fn inputs(
    snapshot: &Snapshot,
    load: Option<&LoadState>,
    apply: Option<&ApplyState>,
    channel: Option<&ChannelState>,
) -> Inputs {
    let spec: Arc<ClusterReleaseSpec> = snapshot.spec.clone().unwrap_or_default();
    let shown = &snapshot.status;
    let overdue = apply
        .filter(|apply| apply.overdue)
        .and_then(|apply| apply.revision);
    let question = Question::new(&spec, accepted_version(snapshot, load));
    let history = apply.map_or(&shown.history, |apply| &apply.history);
    let guidance = question
        .as_ref()
        .map(|question| channel::guidance(&spec, shown, history, question, channel));
    Inputs {
        request: Request::new(&spec, overdue)
            .guided_by(guidance)
            .rendered_with(snapshot.rendering.clone()),
        steering: Steering::new(&spec, snapshot.is_deleted),
        question,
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
