//! The desired state of a ClusterRelease.

mod channel;
mod parameters;
mod rollout;
mod selectors;
mod source;

pub use channel::*;
pub use parameters::ParameterSource;
pub use rollout::*;
pub use selectors::*;
pub use source::*;

use std::collections::BTreeMap;

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ClusterReleaseStatus, Duration, Preflight, Time, is_default};

pub(crate) const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$";
const DNS_NAME: &str = "^[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?$";
pub(crate) const VERSION: &str =
    r"^v?(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?$";
pub(crate) const IMAGE: &str = r"^([A-Za-z0-9.-]+(:[0-9]+)?/|\[[0-9A-Fa-f:]+\](:[0-9]+)?/)?[a-z0-9][a-z0-9._/-]*(:[A-Za-z0-9_][A-Za-z0-9._-]{0,127})?(@sha256:[0-9a-f]{64})?$";

/// The release to run, whom to trust for it, and how to roll it out.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(
    group = "relsync.dev",
    version = "v1",
    kind = "ClusterRelease",
    status = "ClusterReleaseStatus",
    category = "relsync",
    doc = "ClusterRelease installs a signed, versioned release, keeps it in place, and moves to the next one only once that has proved acceptable.",
    validation = Rule::new("size(self.metadata.name) <= 63").message("the name has at most 63 characters, since it becomes a label value"),
    printcolumn(name = "Version", type_ = "string", json_path = ".status.desired.version"),
    printcolumn(name = "Accepted", type_ = "string", json_path = r#".status.conditions[?(@.type=="ReleaseAccepted")].status"#),
    printcolumn(name = "Progressing", type_ = "string", json_path = r#".status.conditions[?(@.type=="Progressing")].status"#),
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(name = "Reason", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].reason"#),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Message", type_ = "string", priority = 1, json_path = r#".status.conditions[?(@.type=="Ready")].message"#)
)]
#[x_kube(validation = Rule::new("has(self.target) == has(oldSelf.target)").message("target cannot be added or removed; create another ClusterRelease"))]
#[x_kube(validation = Rule::new("!has(self.channel) || has(self.upstream)").message("channel needs upstream, the place to read it from"))]
#[serde(rename_all = "camelCase")]
pub struct ClusterReleaseSpec {
    /// The release to move to. Without it the accepted release stays.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub desired_update: Option<DesiredUpdate>,
    /// A release to check, and to keep checking, without accepting it. The answer is in `status.preflight`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preflight: Option<Preflight>,
    /// The channel to read updates from: its name or, to follow the tags of an `oci://`
    /// upstream, a semver range such as `>=1.2 <2`. Without it, the upstream is not contacted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub channel: Option<String>,
    /// The URL of a Cincinnati update graph, or `oci://registry/repository` for that repository's
    /// signed channels or its tags.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^(https?|oci)://\S+$"), length(max = 2048))]
    pub upstream: Option<String>,
    /// Applies the channel's recommended patch or minor updates automatically.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auto_update: Option<AutoUpdate>,
    /// If there are any, an update starts only while one of them is open.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub maintenance_windows: Vec<MaintenanceWindow>,
    /// Whose signature makes a release acceptable.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verification: Verification,
    /// How to reach the registry.
    #[serde(default, skip_serializing_if = "is_default")]
    pub registry: Registry,
    /// How long one attempt to fetch, verify and check a release may take.
    #[serde(default = "default_load_timeout")]
    pub load_timeout: Duration,
    /// The namespace of namespaced objects that name none.
    #[serde(default = "default_namespace")]
    #[schemars(regex(pattern = DNS_LABEL))]
    pub default_namespace: String,
    /// Selects among the manifests that are marked with profiles.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// The optional capabilities to enable; all of them if unset. One that is in use stays enabled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<Vec<String>>,
    /// Values for the parameters that the release declares; `relsync parameters` lists them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "parameters::any_values")]
    pub parameters: BTreeMap<String, serde_json::Value>,
    /// Values from Secrets in the operator's namespace. A change of such a Secret makes a new candidate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 500))]
    pub parameters_from: Vec<ParameterSource>,
    /// Raising the number of a generated parameter makes its value anew. `relsync rotate` does that.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parameter_rotations: BTreeMap<String, u16>,
    /// This cluster's differences from the payload, applied in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patches: Vec<Patch>,
    /// Rewrites the images of the release's workloads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_mirrors: Vec<Mirror>,
    /// Adds the preflight check Images: each of the candidate's container images must be in its
    /// registry, for every platform among the nodes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub check_images: bool,

    /// How a release is rolled out.
    #[serde(default)]
    pub rollout: Rollout,
    /// Whether edited and deleted objects are repaired (`Repair`) or only listed in status (`Report`).
    #[serde(default)]
    pub drift: DriftPolicy,
    /// How to judge the health of objects, by kind. These outrank the release's own rules and the built-in ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100))]
    pub health_rules: Vec<HealthRule>,
    /// Exceptions for single objects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub overrides: Vec<Override>,
    /// Stops every write to the release's objects: rollout, repair and pruning.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspend: bool,
    /// Changing it, to any other text, tries at once whatever has failed: a rejected candidate, a
    /// write, or a Job, which is deleted and run again. `relsync retry` sets it to the time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128))]
    pub retry_token: Option<String>,
    /// How many earlier completed releases the store keeps, for `relsync rollback --to` and
    /// `relsync diff`; 2 if unset. A change takes effect at the next acceptance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 20))]
    pub revision_history_limit: Option<u8>,
    /// Whether deleting this ClusterRelease leaves its objects (`Orphan`) or prunes them (`Delete`).
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// When the PruneLimit check rejects a candidate that would prune too many objects.
    #[serde(default)]
    pub prune_limit: PruneLimit,
    /// Objects that this release may take from other releases.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub take_over: Vec<TakeOver>,
    /// Releases that must have completed before this one accepts a candidate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<Dependency>,
    /// The ServiceAccount, in the operator's namespace, as which objects are checked, applied and pruned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_account_ref: Option<NameRef>,
    /// Another cluster to install the release on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
}

impl Default for ClusterReleaseSpec {
    fn default() -> Self {
        Self {
            desired_update: None,
            preflight: None,
            channel: None,
            upstream: None,
            auto_update: None,
            maintenance_windows: Vec::new(),
            verification: Verification::default(),
            registry: Registry::default(),
            load_timeout: default_load_timeout(),
            default_namespace: default_namespace(),
            profile: None,
            capabilities: None,
            parameters: BTreeMap::new(),
            parameters_from: Vec::new(),
            parameter_rotations: BTreeMap::new(),
            patches: Vec::new(),
            check_images: false,
            image_mirrors: Vec::new(),
            rollout: Rollout::default(),
            drift: DriftPolicy::default(),
            health_rules: Vec::new(),
            overrides: Vec::new(),
            suspend: false,
            retry_token: None,
            revision_history_limit: None,
            deletion_policy: DeletionPolicy::default(),
            prune_limit: PruneLimit::default(),
            take_over: Vec::new(),
            depends_on: Vec::new(),
            service_account_ref: None,
            target: None,
        }
    }
}

impl ClusterReleaseSpec {
    /// The overrides that have not expired by `now`.
    pub fn overrides_in_force(&self, now: Time) -> Vec<Override> {
        self.overrides
            .iter()
            .filter(|it| it.is_in_force(now))
            .cloned()
            .collect()
    }
}

fn default_load_timeout() -> Duration {
    Duration::minutes(4)
}

fn default_namespace() -> String {
    "default".to_owned()
}

/// A requested release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.image) || has(self.version)").message("set image, version or both"))]
#[serde(rename_all = "camelCase")]
pub struct DesiredUpdate {
    /// The payload, by digest or by tag. A tag is pinned to the first digest that verifies and
    /// loads, until this field changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = IMAGE), length(max = 512))]
    pub image: Option<String>,
    /// With `image`, the version that the payload must have. Alone, it is looked up in the channel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = VERSION), length(max = 128))]
    pub version: Option<String>,
    /// Waives every preflight check but Ownership. It never waives the signature.
    #[serde(default, skip_serializing_if = "is_default")]
    pub force: bool,
    /// Counts a payload that has completed here before as a rollback, however long ago that was, so
    /// that the checks about moving forward are left out. The previous release counts as one anyway.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollback: bool,
    /// Waives single preflight checks, each for one version.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waive: Vec<Waiver>,
    /// Known risks, named by the update graph, that do not keep this update from being accepted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub accept_risks: Vec<AcceptedRisk>,
    /// Changing it asks for the same release again: it is tried at once, even after an automatic
    /// rollback, and status drops the earlier rejection. `relsync update` raises it for that.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = u32::MAX))]
    pub attempt: u32,
}

/// Lets one version pass one preflight check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Waiver {
    /// The name of a check or a gate, as in `status.candidate.checks`.
    #[schemars(length(min = 1))]
    pub check: String,
    /// The version that the waiver is for.
    #[schemars(regex(pattern = VERSION))]
    pub version: String,
}

/// The share of a release that one update may drop.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PruneLimit {
    /// The most that an update may drop, in percent of the accepted release's objects.
    #[schemars(range(max = 100))]
    pub percent: u8,
    /// Releases with fewer objects than this are exempt from `percent`.
    #[schemars(range(max = u32::MAX))]
    pub min_objects: u32,
}

impl Default for PruneLimit {
    fn default() -> Self {
        Self {
            percent: 50,
            min_objects: 10,
        }
    }
}

/// A release that another one needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Dependency {
    /// The name of a ClusterRelease.
    #[schemars(regex(pattern = DNS_NAME))]
    pub name: String,
    /// A semver range that its completed version must be in, such as `>=1.2 <2`. Any, if unset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

/// A cluster other than the operator's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    /// Its kubeconfig, by default under the key `kubeconfig`. Credentials must be inline: a
    /// kubeconfig that runs a program or reads a file is rejected.
    pub kubeconfig_secret_ref: SecretKeyRef,
}

/// An object in the operator's namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NameRef {
    /// Its name.
    #[schemars(regex(pattern = DNS_NAME))]
    pub name: String,
}

/// One value of a Secret in the operator's namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKeyRef {
    /// The Secret's name.
    #[schemars(regex(pattern = DNS_NAME))]
    pub name: String,
    /// The key. It may be left out if the Secret has only one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}
