//! The applier's settings. They take effect at once, also while a candidate is rejected.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Duration, Time, is_default, time};

/// The order and deadlines of a rollout.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Rollout {
    /// Whether a run level waits until the lower ones are healthy, or only until they are applied.
    pub wait_for_health: bool,
    /// The order of the first install. Updates always go by run level.
    pub install_order: InstallOrder,
    /// How long a rollout may take before the release counts as failing.
    pub progress_deadline: Duration,
    /// How long each run level that a rollout changes must stay healthy, with no container restart,
    /// before it is done. This time is added to `progressDeadline`. The default is 0s.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "time::zero_or_more"
    )]
    #[schemars(schema_with = "time::zero_or_more_schema")]
    pub min_healthy_time: Duration,
    /// Rolls back to the last completed release when the deadline passes, and stays there until
    /// `desiredUpdate` changes.
    pub auto_rollback: bool,
}

impl Default for Rollout {
    fn default() -> Self {
        Self {
            wait_for_health: true,
            install_order: InstallOrder::default(),
            progress_deadline: Duration::minutes(30),
            min_healthy_time: Duration::default(),
            auto_rollback: false,
        }
    }
}

/// The order of a first install.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum InstallOrder {
    /// One run level after the other.
    #[default]
    RunLevels,
    /// All components at once. The namespaces and CRDs that their objects need go first.
    Parallel,
}

/// What happens to an object that someone edits or deletes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DriftPolicy {
    /// The object is restored to its manifest.
    #[default]
    Repair,
    /// The object is listed in `status.drift` and left alone.
    Report,
}

/// What happens to a release's objects when its ClusterRelease is deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    /// The objects stay in the cluster.
    #[default]
    Orphan,
    /// The objects are pruned, in reverse apply order.
    Delete,
}

/// How to judge the objects of one kind, in CEL over the object, `self`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.ready) || has(self.failed)").message("set ready, failed or both"))]
pub struct HealthRule {
    /// The kind's API group; empty for the core group.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    /// The kind.
    #[schemars(length(min = 1))]
    pub kind: String,
    /// An object is healthy when this holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4096))]
    pub ready: Option<String>,
    /// An object has failed when this holds, whatever `ready` says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4096))]
    pub failed: Option<String>,
}

/// An exception for one object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct Override {
    /// Its API group; empty for the core group.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    /// Its kind.
    #[schemars(length(min = 1))]
    pub kind: String,
    /// Its namespace; empty if it is cluster-scoped.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// Its name.
    #[schemars(length(min = 1))]
    pub name: String,
    /// Neither write, prune nor wait for it. This blocks minor and major updates.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unmanaged: bool,
    /// Fields that keep their live values, as JSON pointers such as `/spec/replicas`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(regex(pattern = "^/.+")))]
    pub ignore_fields: Vec<String>,
    /// Count it as healthy once it is applied.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore_health: bool,
    /// When it expires. It then has no effect, and may be removed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
    /// Why it is there, for whoever finds it in status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub reason: Option<String>,
}

impl Override {
    /// Whether it has yet to expire.
    pub fn is_in_force(&self, now: Time) -> bool {
        self.until.is_none_or(|until| now < until)
    }

    /// Those of `overrides` that are for the object `[group, kind, namespace, name]`. All of them apply.
    pub fn of<'a>(overrides: &'a [Self], object: [&'a str; 4]) -> impl Iterator<Item = &'a Self> {
        (overrides.iter())
            .filter(move |it| [&*it.group, &it.kind, &it.namespace, &it.name] == object)
    }
}

impl std::fmt::Display for Override {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let fields = self.ignore_fields.join(", ");
        let effects = [
            self.unmanaged.then(|| "is unmanaged".to_owned()),
            (!fields.is_empty()).then(|| format!("keeps its live {fields}")),
            self.ignore_health.then(|| "counts as healthy".to_owned()),
        ];
        let effects = Vec::from_iter(effects.into_iter().flatten()).join(", and ");
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(
            f,
            "{} {}{slash}{} {effects}",
            self.kind, self.namespace, self.name
        )?;
        self.until
            .iter()
            .try_for_each(|until| write!(f, " until {until}"))?;
        self.reason
            .iter()
            .try_for_each(|reason| write!(f, " ({reason})"))
    }
}
