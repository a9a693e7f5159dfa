//! What the rollout makes of a watch's news.

use relsync_cluster::{CacheLookup, Notification, Priority};
use tokio::time::Instant;

use super::{Rollout, object_state::Lifecycle};

impl Rollout {
    /// Takes in a watch's news.
    pub fn on_watch_event(&mut self, change: Notification, now: Instant) {
        let index = change.token;
        if let Some(last) = &change.last {
            self.remember_job(index, last, now);
        }
        if change.rewound {
            self.object_states[index].distrust_versions();
            self.work_queue.push(index, Priority::Bulk);
        } else if self.work_queue.is_under_way(index) {
            self.object_states[index].has_watch_event = true;
        } else {
            self.enqueue_if_changed(index, now);
        }
    }

    /// Asks for a visit unless the watch shows only what the last one saw.
    pub(super) fn enqueue_if_changed(&mut self, index: usize, now: Instant) {
        let object_state = &self.object_states[index];
        let Some(watched) = &object_state.watched else {
            return;
        };
        let since = object_state
            .seen
            .as_ref()
            .map(|seen| &*seen.resource_version);
        let current = match watched.informer.lookup(&watched.address, since) {
            CacheLookup::Present(current) => Some(current),
            CacheLookup::Absent if object_state.seen.is_some() => None,
            CacheLookup::Absent | CacheLookup::Behind => return,
        };
        if let Some(current) = &current {
            self.remember_job(index, current, now);
        }
        let object_state = &mut self.object_states[index];
        if object_state.lifecycle == Lifecycle::Pruned {
            object_state.lifecycle = Lifecycle::Pruning;
        }
        if let Some((current, last)) = current.as_ref().zip(object_state.seen.as_ref()) {
            let only_status =
                current.metadata_hash.is_some() && current.metadata_hash == last.metadata_hash;
            // A busy status is no reason to retry a failed write before its time.
            if current == last || (only_status && object_state.failure.is_some()) {
                return;
            }
        }
        match object_state
            .repairs
            .as_ref()
            .map(|repairs| repairs.next_at())
            .filter(|at| *at > now)
        {
            Some(at) => self.work_queue.schedule(index, at),
            None => self.work_queue.push(index, Priority::Repair),
        }
    }
}
