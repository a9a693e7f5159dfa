//! Conditions, and the fixed names of their types and reasons.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Time;

/// The condition types of a ClusterRelease.
pub mod conditions {
    /// Whether the requested release passed every load step.
    pub const RELEASE_ACCEPTED: &str = "ReleaseAccepted";
    /// Whether any release has completed.
    pub const AVAILABLE: &str = "Available";
    /// Whether a rollout is under way.
    pub const PROGRESSING: &str = "Progressing";
    /// Whether the accepted release cannot be applied, is unhealthy or is past its deadline.
    pub const FAILING: &str = "Failing";
    /// Whether every object exists and is healthy now, with no grace period.
    pub const HEALTHY: &str = "Healthy";
    /// Whether minor and major updates may start.
    pub const UPGRADEABLE: &str = "Upgradeable";
    /// Whether the signed channel has recalled the accepted release.
    pub const RECALLED: &str = "Recalled";
    /// Whether a rollback would restore every object.
    pub const ROLLBACK_POSSIBLE: &str = "RollbackPossible";
    /// Whether the release in `spec.preflight` would be accepted. On a ReleaseRollout, whether
    /// enough members would accept its release.
    pub const PREFLIGHT_PASSED: &str = "PreflightPassed";
    /// Whether the channel could be read.
    pub const RETRIEVED_UPDATES: &str = "RetrievedUpdates";
    /// Whether the requested release is accepted, completed, not failing and lacks no object.
    pub const READY: &str = "Ready";
    /// kstatus: work is under way.
    pub const RECONCILING: &str = "Reconciling";
    /// kstatus: reconciling cannot continue until something changes.
    pub const STALLED: &str = "Stalled";
    /// Whether the accepted release's signer is still one that the policy trusts.
    pub const SIGNER_TRUSTED: &str = "SignerTrusted";
    /// The reason of `ReleaseAccepted=Unknown` while a checked update waits for its window.
    pub const WAITING_FOR_WINDOW: &str = "WaitingForWindow";
}

/// A step of loading a release. The step that failed is the reason of `ReleaseAccepted=False`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum LoadStep {
    /// Finding the image and downloading it.
    RetrievePayload,
    /// Checking its signature.
    VerifyPayload,
    /// Parsing and rendering its manifests.
    LoadPayload,
    /// Comparing its version with the requested one.
    VerifyPayloadVersion,
    /// Running the preflight checks against the cluster.
    PreconditionChecks,
}

impl fmt::Display for LoadStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// One aspect of the current state, in the shape of `metav1.Condition`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    pub type_: String,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// The cause, in CamelCase, for programs.
    #[serde(default)]
    #[schemars(!default)]
    pub reason: String,
    /// The cause, for people.
    #[serde(default)]
    #[schemars(!default)]
    pub message: String,
    /// When `status` last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
    /// The `metadata.generation` that the condition is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs, reason = "the values explain themselves")]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

impl From<bool> for ConditionStatus {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}
