//! The settings of a spec that go straight to the applier, without making a new candidate.

use std::sync::Arc;

use relsync_api::{ClusterReleaseSpec, DriftPolicy, HealthRule, Override, Rollout, TakeOver};
use relsync_payload::{ContentHash, ObjectId};

/// How to treat the accepted release. A change takes effect at once, whatever the loader is doing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ApplyPolicy {
    /// The pace of a rollout.
    pub rollout: Rollout,
    /// Whether drift is repaired or only reported.
    pub drift: DriftPolicy,
    /// The site's health rules.
    pub health_rules: Arc<[HealthRule]>,
    /// Whether every write is stopped.
    pub suspend: bool,
    /// What this release may take from other releases.
    pub take_over: Vec<TakeOver>,
    /// Whether the ClusterRelease is being deleted along with its objects.
    pub teardown: bool,
    /// A new value asks for whatever has failed to be tried again.
    pub retry_token: Option<String>,
    overrides: Vec<Override>,
}

impl ApplyPolicy {
    /// The policy in `spec`. Once the ClusterRelease `is_deleted`, its objects are either pruned or left alone.
    pub fn new(spec: &ClusterReleaseSpec, is_deleted: bool) -> Self {
        let teardown = is_deleted && spec.deletion_policy == relsync_api::DeletionPolicy::Delete;
        Self {
            rollout: spec.rollout,
            drift: spec.drift,
            health_rules: spec.health_rules.as_slice().into(),
            // A change to `Orphan` in the middle of a teardown must not recreate the deleted objects.
            suspend: spec.suspend || (is_deleted && !teardown),
            take_over: spec.take_over.clone(),
            retry_token: spec.retry_token.clone(),
            overrides: spec.overrides.clone(),
            teardown,
        }
    }

    /// The overrides in force.
    pub fn overrides(&self) -> &[Override] {
        &self.overrides
    }

    fn overrides_of<'a>(&'a self, id: &'a ObjectId) -> impl Iterator<Item = &'a Override> {
        Override::of(&self.overrides, id_parts(id))
    }

    /// Whether an override says to neither write, prune nor wait for `id`.
    pub fn is_unmanaged(&self, id: &ObjectId) -> bool {
        self.overrides_of(id).any(|o| o.unmanaged)
    }

    /// The JSON pointers of the fields of `id` that keep their live values.
    pub fn ignored_fields(&self, id: &ObjectId) -> Vec<String> {
        self.overrides_of(id)
            .flat_map(|o| o.ignore_fields.clone())
            .collect()
    }

    /// Identifies the ignored fields of `id`. An object that matched while fields were ignored may not match without.
    pub fn ignored_fields_hash(&self, id: &ObjectId) -> Option<ContentHash> {
        let ignored = self.ignored_fields(id);
        (!ignored.is_empty()).then(|| ContentHash::of(ignored.join("\0").as_bytes()))
    }

    /// Whether an edit of `id` may stay in the cluster unrepaired.
    pub fn tolerates_drift(&self, id: &ObjectId) -> bool {
        self.suspend
            || self.drift == DriftPolicy::Report
            || self
                .overrides_of(id)
                .any(|it| it.unmanaged || !it.ignore_fields.is_empty())
    }

    /// Whether the health of `id` counts.
    pub fn waits_for_health(&self, id: &ObjectId) -> bool {
        self.rollout.wait_for_health && !self.ignores_health(id)
    }

    /// Whether an override says to count `id` as healthy.
    pub fn ignores_health(&self, id: &ObjectId) -> bool {
        self.overrides_of(id).any(|o| o.ignore_health)
    }
}

/// `id` as the API's selectors take it: group, kind, namespace and name.
pub fn id_parts(id: &ObjectId) -> [&str; 4] {
    [&id.group, &id.kind, &id.namespace, &id.name]
}

/// Whether `id` is of a built-in kind that runs Pods.
pub fn is_workload(id: &ObjectId) -> bool {
    matches!(&*id.group, "apps" | "batch") || id.is("", "Pod") || id.is("", "ReplicationController")
}
