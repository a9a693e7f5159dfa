//! ReleaseRollout, which moves many ClusterReleases to one release.

mod selector;
mod status;

pub use selector::*;
pub use status::*;

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{DesiredUpdate, Duration, is_default, spec::DNS_LABEL};

/// The name of the wave of those members that no listed wave takes.
pub const LAST_WAVE: &str = "rest";

/// Which ClusterReleases to move, to what, and in which order.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(
    group = "relsync.dev",
    version = "v1",
    kind = "ReleaseRollout",
    status = "ReleaseRolloutStatus",
    category = "relsync",
    doc = "ReleaseRollout checks a release on a set of ClusterReleases, and then updates them in waves.",
    printcolumn(name = "Version", type_ = "string", json_path = ".status.version"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(
        name = "Members",
        type_ = "integer",
        json_path = ".status.members.total"
    ),
    printcolumn(
        name = "Updated",
        type_ = "integer",
        json_path = ".status.members.updated"
    ),
    printcolumn(
        name = "Failed",
        type_ = "integer",
        json_path = ".status.members.failed"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].reason"#
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    ),
    printcolumn(
        name = "Message",
        type_ = "string",
        priority = 1,
        json_path = r#".status.conditions[?(@.type=="Ready")].message"#
    )
)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseRolloutSpec {
    /// Selects the members among the ClusterReleases.
    pub selector: LabelSelector,
    /// What each member is asked for. A tag, or a version alone, is pinned to the first digest that
    /// a member loads. Changing `image` or `version` starts the rollout again.
    pub desired_update: DesiredUpdate,
    /// A member is in the first wave that takes it. The others form a last wave, `rest`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub waves: Vec<Wave>,
    /// How many members of a wave may update at once, unless the wave says. All of them, if unset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = u32::MAX))]
    pub max_concurrent: Option<u32>,
    /// How long every updated member must have been healthy before the next wave starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_healthy_time: Option<Duration>,
    /// How many members may fail, in preflight or in their update, without stopping the rollout.
    #[serde(default)]
    #[schemars(range(max = u32::MAX))]
    pub max_failures: u32,
    /// How many members that are unreachable, suspended or waiting for a maintenance window the
    /// rollout may go on without. They are updated when they are back.
    #[serde(default)]
    #[schemars(range(max = u32::MAX))]
    pub max_unavailable: u32,
    /// Whether too many failures stop further updates (`Pause`), or also take the updated members
    /// back (`Rollback`).
    #[serde(default)]
    pub on_failure: FailurePolicy,
    /// Stops every write to the members. Updates that have begun go on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspend: bool,
}

/// Members that are updated together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("self.name != 'rest'").message("rest is the name of the last wave, which needs no entry"))]
#[serde(rename_all = "camelCase")]
pub struct Wave {
    /// Its name.
    #[schemars(regex(pattern = DNS_LABEL), length(max = 63))]
    pub name: String,
    /// Takes only members with these labels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// Takes at most this share of all members, rounded up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub percent: Option<u8>,
    /// How many of its members may update at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = u32::MAX))]
    pub max_concurrent: Option<u32>,
}

/// What a rollout does when too many members fail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FailurePolicy {
    /// No further member is updated until few enough fail.
    #[default]
    Pause,
    /// Every updated member is asked for the release that it ran before.
    Rollback,
}
