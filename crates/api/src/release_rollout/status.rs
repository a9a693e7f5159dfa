//! What relsync reports about a ReleaseRollout.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Condition, Time};

/// How far the rollout has come. If it is wiped, the rollout starts again with the preflight.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseRolloutStatus {
    /// The `metadata.generation` that this status is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The state in a word. `Completed` and `RolledBack` are final.
    #[serde(default)]
    pub phase: RolloutPhase,
    /// The `spec.desiredUpdate` that is being rolled out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<RolloutRequest>,
    /// The release's version, once a member has loaded it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The payload that every member gets, by digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// When the preflight passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_time: Option<Time>,
    /// When the rollback began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback_time: Option<Time>,
    /// The members, by state.
    #[serde(default)]
    pub members: MemberCounts,
    /// The waves, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waves: Vec<WaveStatus>,
    /// The failed members by cause, the most frequent first: at most 10 causes. From a rollback
    /// on, those that led to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<FailureGroup>,
    /// PreflightPassed, Ready, Reconciling and Stalled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl ReleaseRolloutStatus {
    /// The condition of that type.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|it| it.type_ == type_)
    }
}

/// The state of a ReleaseRollout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutPhase {
    /// The members check the release, and none is updated.
    #[default]
    Preflight,
    /// Members are being updated or rolled back.
    Progressing,
    /// It is suspended, or too many members fail.
    Paused,
    /// Every member is updated, apart from the failures that are allowed.
    Completed,
    /// The updated members were taken back.
    RolledBack,
}

impl RolloutPhase {
    /// Whether the rollout has ended.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::RolledBack)
    }
}

/// The release that a rollout was asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RolloutRequest {
    /// As in the spec.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// As in the spec.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The `metadata.generation` at which the rollout began to work on it.
    pub generation: i64,
}

/// How many members are in each state. Each is in one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MemberCounts {
    /// All of them.
    #[schemars(range(max = u32::MAX))]
    pub total: u32,
    /// Those that have not answered the preflight.
    #[schemars(range(max = u32::MAX))]
    pub checking: u32,
    /// Those that have passed it, and are not updated yet.
    #[schemars(range(max = u32::MAX))]
    pub pending: u32,
    /// Those that were asked for a release, and are not healthy on it yet.
    #[schemars(range(max = u32::MAX))]
    pub updating: u32,
    /// Those that run the release and are healthy.
    #[schemars(range(max = u32::MAX))]
    pub updated: u32,
    /// Those whose preflight or update fails.
    #[schemars(range(max = u32::MAX))]
    pub failed: u32,
    /// Those whose cluster cannot be reached, or that no operator serves.
    #[schemars(range(max = u32::MAX))]
    pub unreachable: u32,
    /// Those with `spec.suspend`.
    #[schemars(range(max = u32::MAX))]
    pub suspended: u32,
    /// Those whose update waits for a maintenance window.
    #[schemars(range(max = u32::MAX))]
    pub waiting_for_window: u32,
    /// Those that another rollout is moving.
    #[schemars(range(max = u32::MAX))]
    pub waiting_for_rollout: u32,
    /// Those that are back on their earlier release.
    #[schemars(range(max = u32::MAX))]
    pub rolled_back: u32,
}

/// The state of one wave.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WaveStatus {
    /// Its name.
    pub name: String,
    /// Its members, by state.
    #[serde(flatten)]
    pub members: MemberCounts,
    /// When its members began to be updated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_time: Option<Time>,
    /// Since when it and the waves before it have been healthy, while the next wave waits for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub healthy_since: Option<Time>,
}

/// Members that fail for one reason.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FailureGroup {
    /// A check's name, a load step, or the reason of the members' `Failing` condition.
    pub reason: String,
    /// What the first of them says.
    pub message: String,
    /// How many there are.
    #[schemars(range(max = u32::MAX))]
    pub count: u32,
    /// The names of the first 5.
    pub members: Vec<String>,
}
