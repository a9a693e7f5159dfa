//! Which objects to visit next: two bounded lanes, and timers.

use std::collections::{BTreeSet, VecDeque};

use relsync_cluster::Priority;
use tokio::time::Instant;

#[derive(Clone, Copy, Default)]
struct Item {
    queued: Option<Priority>,
    under_way: Option<Priority>,
    due: Option<Instant>,
}

struct Queue {
    waiting: VecDeque<usize>,
    free: usize,
}

/// An object is never visited twice at once, and a repair never waits behind bulk work.
pub(super) struct WorkQueue {
    items: Vec<Item>,
    bulk: Queue,
    repairs: Queue,
    under_way: usize,
    timers: BTreeSet<(Instant, usize)>,
}

impl WorkQueue {
    pub fn new(objects: usize) -> Self {
        let queue = |free| Queue {
            waiting: VecDeque::new(),
            free,
        };
        let items = vec![Item::default(); objects];
        Self {
            items,
            bulk: queue(16),
            repairs: queue(32),
            under_way: 0,
            timers: BTreeSet::new(),
        }
    }

    fn queue(&mut self, priority: Priority) -> &mut Queue {
        match priority {
            Priority::Bulk => &mut self.bulk,
            Priority::Repair => &mut self.repairs,
        }
    }

    /// Asks for a visit that starts after this call.
    pub fn push(&mut self, index: usize, priority: Priority) {
        self.cancel_timer(index);
        let item = &mut self.items[index];
        if item.queued != Some(Priority::Repair)
            && item.queued.replace(priority) != Some(priority)
            && item.under_way.is_none()
        {
            self.queue(priority).waiting.push_back(index);
        }
    }

    /// Asks for a visit at `due`, unless one comes sooner.
    pub fn schedule(&mut self, index: usize, due: Instant) {
        let item = self.items[index];
        if item.queued.is_none() && item.due.is_none_or(|earlier| due < earlier) {
            self.cancel_timer(index);
            self.items[index].due = Some(due);
            self.timers.insert((due, index));
        }
    }

    fn cancel_timer(&mut self, index: usize) {
        if let Some(due) = self.items[index].due.take() {
            self.timers.remove(&(due, index));
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub fn release_due(&mut self, now: Instant) {
        while let Some(&(_, index)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.push(index, Priority::Bulk);
        }
    }

    /// Starts the next visit, if one is wanted and its lane has room. [`Self::finish`] ends it.
    pub fn next(&mut self) -> Option<(usize, Priority)> {
        for priority in [Priority::Repair, Priority::Bulk] {
            while self.queue(priority).free > 0
                && let Some(index) = self.queue(priority).waiting.pop_front()
            {
                // An object that moved to the other lane leaves a stale place in this one.
                let item = &mut self.items[index];
                if item.queued == Some(priority) && item.under_way.is_none() {
                    item.under_way = item.queued.take();
                    self.queue(priority).free -= 1;
                    self.under_way += 1;
                    return Some((index, priority));
                }
            }
        }
        None
    }

    pub fn finish(&mut self, index: usize) {
        if let Some(priority) = self.items[index].under_way.take() {
            self.queue(priority).free += 1;
            self.under_way -= 1;
        }
        if let Some(priority) = self.items[index].queued {
            self.queue(priority).waiting.push_back(index);
        }
    }

    pub fn is_under_way(&self, index: usize) -> bool {
        self.items[index].under_way.is_some()
    }

    pub fn is_idle(&self) -> bool {
        self.under_way == 0 && self.bulk.waiting.is_empty() && self.repairs.waiting.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repair_overtakes_bulk_work_that_hangs() {
        let mut work_queue = WorkQueue::new(100);
        (0..100).for_each(|index| work_queue.push(index, Priority::Bulk));
        assert_eq!(std::iter::from_fn(|| work_queue.next()).count(), 16);
        work_queue.push(99, Priority::Repair);
        work_queue.push(0, Priority::Repair);
        assert_eq!(work_queue.next(), Some((99, Priority::Repair)));
        assert_eq!(work_queue.next(), None, "0 is still under way");
        work_queue.finish(0);
        assert_eq!(work_queue.next(), Some((0, Priority::Repair)));
    }
}
