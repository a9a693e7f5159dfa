//! ClusterComponent: how a component's own operator reports its status to relsync.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Condition;

/// What relsync tells the component.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "relsync.dev",
    version = "v1",
    kind = "ClusterComponent",
    status = "ClusterComponentStatus",
    category = "relsync",
    doc = "ClusterComponent is where one component of a release reports its versions and health. A rollout waits until it reports the versions that the payload expects.",
    printcolumn(
        name = "Version",
        type_ = "string",
        json_path = ".status.versions[0].version"
    ),
    printcolumn(
        name = "Available",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Available")].status"#
    ),
    printcolumn(
        name = "Progressing",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Progressing")].status"#
    ),
    printcolumn(
        name = "Degraded",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Degraded")].status"#
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterComponentSpec {
    /// The digest of the release that is being rolled out, set by relsync. It raises
    /// `metadata.generation` with every release, also with a rebuild under the same version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release_digest: Option<String>,
}

/// What the component's operator reports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterComponentStatus {
    /// The `metadata.generation` that this status is about. If set, it must be current.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The versions that have finished rolling out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub versions: Vec<OperandVersion>,
    /// Available, Progressing, Degraded and Upgradeable.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// The version of an operator or of one of its operands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OperandVersion {
    /// What has this version, such as `operator`.
    pub name: String,
    /// The version.
    pub version: String,
}
