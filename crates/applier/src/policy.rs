//! The settings that reach the applier directly.

use relsync_api::{ClusterReleaseSpec, DriftPolicy, Override, Rollout, TakeOver};
use relsync_cluster::id_parts;
use relsync_payload::ObjectId;

/// How to treat the accepted release. A change takes effect at once, whatever the loader is doing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ApplyPolicy {
    pub(crate) rollout: Rollout,
    pub(crate) drift: DriftPolicy,
    pub(crate) suspend: bool,
    pub(crate) take_over: Vec<TakeOver>,
    pub(crate) teardown: bool,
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

    pub(crate) fn is_unmanaged(&self, id: &ObjectId) -> bool {
        self.overrides_of(id).any(|o| o.unmanaged)
    }

    pub(crate) fn ignored_fields(&self, id: &ObjectId) -> Vec<String> {
        self.overrides_of(id)
            .flat_map(|o| o.ignore_fields.clone())
            .collect()
    }

    pub(crate) fn waits_for_health(&self, id: &ObjectId) -> bool {
        self.rollout.wait_for_health && !self.overrides_of(id).any(|o| o.ignore_health)
    }
}
