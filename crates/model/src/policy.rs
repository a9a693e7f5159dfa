//! The settings that reach the applier directly.

use relsync_api::{ClusterReleaseSpec, DriftPolicy, Override, Rollout, TakeOver};
use relsync_payload::ObjectId;

/// How to treat the accepted release. A change takes effect at once, whatever the loader is doing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ApplyPolicy {
    /// The pace of a rollout.
    pub rollout: Rollout,
    /// Whether drift is repaired or only reported.
    pub drift: DriftPolicy,
    /// Whether every write is stopped.
    pub suspend: bool,
    /// What this release may take from other releases.
    pub take_over: Vec<TakeOver>,
    /// Whether the ClusterRelease is being deleted along with its objects.
    pub teardown: bool,
    overrides: Vec<Override>,
}

impl ApplyPolicy {
    /// The steering in `spec`. Once its release `is_deleted`, every object is pruned or left as it is.
    pub fn new(spec: &ClusterReleaseSpec, is_deleted: bool) -> Self {
        let teardown = is_deleted && spec.deletion_policy == relsync_api::DeletionPolicy::Delete;
        Self {
            rollout: spec.rollout,
            drift: spec.drift,
            // Giving up a teardown must not bring back what it has deleted.
            suspend: spec.suspend || (is_deleted && !teardown),
            take_over: spec.take_over.clone(),
            overrides: spec.overrides.clone(),
            teardown,
        }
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

    /// Whether the health of `id` counts.
    pub fn waits_for_health(&self, id: &ObjectId) -> bool {
        self.rollout.wait_for_health && !self.overrides_of(id).any(|o| o.ignore_health)
    }
}

/// `id` as the API's selectors take it: group, kind, namespace and name.
pub fn id_parts(id: &ObjectId) -> [&str; 4] {
    [&id.group, &id.kind, &id.namespace, &id.name]
}
