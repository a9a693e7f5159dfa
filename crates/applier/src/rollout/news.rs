//! What the rollout makes of a watch's news.

use relsync_cluster::{Change, Lane, View};
use tokio::time::Instant;

use super::{Rollout, slot::Fate};

impl Rollout {
    /// Takes in a watch's news.
    pub fn notice(&mut self, change: Change, now: Instant) {
        let index = change.token;
        if let Some(last) = &change.last {
            self.remember_job(index, last, now);
        }
        if change.rewound {
            self.slots[index].distrust_versions();
            self.agenda.push(index, Lane::Bulk);
        } else if self.agenda.is_under_way(index) {
            self.slots[index].has_news = true;
        } else {
            self.consider_news(index, now);
        }
    }

    /// Asks for a visit unless the watch shows only what the last one saw.
    pub(super) fn consider_news(&mut self, index: usize, now: Instant) {
        let slot = &self.slots[index];
        let Some(place) = &slot.place else { return };
        let since = slot.seen.as_ref().map(|seen| &*seen.resource_version);
        let current = match place.watch.view(&place.address, since) {
            View::Present(current) => Some(current),
            View::Absent if slot.seen.is_some() => None,
            View::Absent | View::Behind => return,
        };
        if let Some(current) = &current {
            self.remember_job(index, current, now);
        }
        let slot = &mut self.slots[index];
        if slot.fate == Fate::Forgotten {
            slot.fate = Fate::Doomed;
        }
        if let Some((current, last)) = current.as_ref().zip(slot.seen.as_ref()) {
            let only_status = current.outline.is_some() && current.outline == last.outline;
            // A busy status is no reason to retry a failed write before its time.
            if current == last || (only_status && slot.failure.is_some()) {
                return;
            }
        }
        match slot
            .repairs
            .as_ref()
            .map(|repairs| repairs.next_at())
            .filter(|at| *at > now)
        {
            Some(at) => self.agenda.schedule(index, at),
            None => self.agenda.push(index, Lane::Repair),
        }
    }
}
