//! Keeps dropped workloads, and what they use, for as long as a pruned custom resource is being
//! finalized. The rollout may complete meanwhile.

use std::time::Duration;

use relsync_model::{Reason, is_workload};
use tokio::time::Instant;

use super::{
    Rollout,
    object_state::{Lifecycle, ObjectIssue, ObjectState},
};

/// Looking again costs no request.
const RECHECK: Duration = Duration::from_secs(1);

/// The positions of the dropped custom resources, if a workload that may finalize them is dropped too.
pub(super) fn needing_workloads(objects: &[ObjectState]) -> Vec<usize> {
    let is_dropped = |it: &ObjectState| it.lifecycle == Lifecycle::Obsolete && it.entry.prune;
    let dropped = || objects.iter().enumerate().filter(|(_, it)| is_dropped(it));
    if !dropped().any(|(_, it)| is_workload(&it.entry.id)) {
        return Vec::new();
    }
    let custom = dropped().filter(|(_, it)| !it.entry.id.is_built_in());
    custom.map(|(index, _)| index).collect()
}

impl Rollout {
    /// Puts `index` back in the queue if it is to be pruned, and a finalizer may still need it.
    pub(super) fn postpones_pruning(&mut self, index: usize, now: Instant) -> bool {
        let (objects, object) = (&self.objects, &self.objects[index]);
        if object.lifecycle != Lifecycle::Pruning || !object.entry.id.is_built_in() {
            return false;
        }
        self.unfinalized
            .retain(|it| objects[*it].lifecycle != Lifecycle::Pruned);
        let mut resources = self.unfinalized.iter().map(|it| &objects[*it]);
        let Some(resource) = resources.find(|it| !it.is_pruning_settled()) else {
            return false;
        };
        let message = format!("is kept until {} has been finalized", resource.entry.id);
        self.objects[index].issue = Some(Box::new(ObjectIssue::PruneBlocked {
            reason: Reason::InUse,
            message,
            attempts: 0,
        }));
        self.work_queue.finish(index);
        self.work_queue.schedule(index, now + RECHECK);
        true
    }
}
