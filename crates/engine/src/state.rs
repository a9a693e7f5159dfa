//! What the engine publishes about a release.

use std::sync::Arc;

use relsync_api::{ClusterReleaseSpec, PreflightStatus};
use relsync_applier::ApplyState;
use relsync_loader::LoadState;
use relsync_model::Reason;
use relsync_store::StoreError;

use crate::{ChannelState, ReleaseInput};

/// Where a release stands.
#[derive(Clone)]
pub struct ReleaseState {
    /// The input that this state answers.
    pub input: ReleaseInput,
    /// What the workers are doing.
    pub phase: Phase,
    /// Whether a teardown has deleted every object.
    pub torn_down: bool,
}

impl ReleaseState {
    pub(crate) fn blocked(input: ReleaseInput, blocked: Blocked) -> Self {
        Self {
            input,
            phase: Phase::Blocked(blocked),
            torn_down: false,
        }
    }
}

/// What a release's workers are doing.
#[derive(Clone)]
pub enum Phase {
    /// A worker has yet to answer the input.
    Pending,
    /// No worker runs.
    Blocked(Blocked),
    /// Both workers have answered the input, and about the same accepted release.
    Running(Arc<WorkerStates>),
}

/// What the workers say of themselves.
pub struct WorkerStates {
    /// The spec that they run under, with the last good value of each unreadable field.
    pub spec: Arc<ClusterReleaseSpec>,
    /// Whether the accepted release was taken over from a deleted release of the same name.
    pub is_resumed: bool,
    /// The host and port of the API server that the spec's target leads to.
    pub target_address: Option<String>,
    /// The loader's state.
    pub load: LoadState,
    /// The applier's state.
    pub apply: ApplyState,
    /// What is known of the spec's channel.
    pub channel: Option<Arc<ChannelState>>,
    /// How `spec.preflight` stands. Status does not wait for it.
    pub preflight: PreflightState,
}

/// How `spec.preflight` stands.
#[derive(Clone, Debug)]
pub enum PreflightState {
    /// The spec asks for none, or for what the channel offers while it offers nothing.
    Idle,
    /// There is no answer yet for this spec and for what is installed now.
    Checking,
    /// The latest answer.
    Answered(Arc<PreflightStatus>),
}

/// Why no worker runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Blocked {
    /// The reason for the `Failing` condition.
    pub reason: Reason,
    /// The cause, and what to do.
    pub message: String,
}

impl Blocked {
    pub(crate) fn new(reason: Reason, message: impl ToString) -> Self {
        Self {
            reason,
            message: message.to_string(),
        }
    }
}

impl From<StoreError> for Blocked {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::NewerFormat { .. } => Self::new(Reason::StoreFormatTooNew, error),
            _ => Self::new(Reason::StoreUnavailable, error),
        }
    }
}
