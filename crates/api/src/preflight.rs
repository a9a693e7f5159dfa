//! Checking a release without accepting it.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    AcceptedRisk, Check, DesiredUpdate, Waiver, is_default,
    spec::{IMAGE, VERSION},
};

/// A release to check as if it were requested.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("(has(self.image) || has(self.version)) != (has(self.offered) && self.offered)").message("set either offered, or image, version or both"))]
#[serde(rename_all = "camelCase")]
pub struct Preflight {
    /// The payload, by digest or by tag. A tag is resolved again at each check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = IMAGE), length(max = 512))]
    pub image: Option<String>,
    /// With `image`, the version that the payload must have. Alone, it is looked up in the channel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = VERSION), length(max = 128))]
    pub version: Option<String>,
    /// Checks the update that `autoUpdate` would take next, or else the newest that the channel recommends.
    #[serde(default, skip_serializing_if = "is_default")]
    pub offered: bool,
    /// As in `desiredUpdate`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub force: bool,
    /// As in `desiredUpdate`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollback: bool,
    /// As in `desiredUpdate`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waive: Vec<Waiver>,
    /// As in `desiredUpdate`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub accept_risks: Vec<AcceptedRisk>,
}

impl From<DesiredUpdate> for Preflight {
    fn from(update: DesiredUpdate) -> Self {
        Self {
            image: update.image,
            version: update.version,
            offered: false,
            force: update.force,
            rollback: update.rollback,
            waive: update.waive,
            accept_risks: update.accept_risks,
        }
    }
}

impl From<Preflight> for DesiredUpdate {
    fn from(preflight: Preflight) -> Self {
        Self {
            image: preflight.image,
            version: preflight.version,
            force: preflight.force,
            rollback: preflight.rollback,
            attempt: 0,
            waive: preflight.waive,
            accept_risks: preflight.accept_risks,
        }
    }
}

/// What would become of a release, were it requested now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PreflightStatus {
    /// Its version, as requested or, once known, as in the payload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Its payload, as requested or, once known, by digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// Whether it would be accepted (`Passed`), would be rejected (`Failed`), or could not be
    /// fetched or checked (`CouldNotCheck`).
    pub result: PreflightResult,
    /// Unless it passed, the cause for programs: the first check that rejects it, or else the load step.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The result, for people.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Every check's result, once the payload has loaded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
    /// How many objects its rollout would change, if it passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<ChangeCounts>,
}

/// How a preflight ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PreflightResult {
    /// The release would be accepted.
    Passed,
    /// The release would be rejected.
    Failed,
    /// The release could not be fetched, or a check could not run.
    CouldNotCheck,
}

/// The size of a plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ChangeCounts {
    /// Objects that would be created.
    #[schemars(range(max = u32::MAX))]
    pub create: u32,
    /// Objects that would be updated or recreated.
    #[schemars(range(max = u32::MAX))]
    pub update: u32,
    /// Objects that would be deleted.
    #[schemars(range(max = u32::MAX))]
    pub prune: u32,
}

impl std::fmt::Display for ChangeCounts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            create,
            update,
            prune,
        } = self;
        write!(
            f,
            "{create} to create, {update} to update, {prune} to prune"
        )
    }
}
