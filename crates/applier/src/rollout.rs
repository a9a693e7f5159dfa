//! The rollout of one accepted release, and its upkeep afterwards, as a synchronous state machine.
//!
//! The task feeds it news and carries out the visits that it asks for.

mod object_state;
mod outcomes;
mod phases;
mod summary;
#[cfg(test)]
mod tests;
mod watch_events;
mod work_queue;

use std::{sync::Arc, time::Duration};

use relsync_api::{HistoryEntry, InstallOrder, ObjectNote};
use relsync_cluster::Priority;
use relsync_model::{ApplierRecord, ApplyPolicy, Suspension};
use relsync_payload::Release;
use relsync_store::AcceptedRelease;
use tokio::time::Instant;

use crate::{
    ApplyEvent,
    order::ApplyOrder,
    reconcile::{Intent, ReconcileRequest, ReleaseObject, Wanted},
};
use object_state::{Lifecycle, ObjectState, object_states};
use phases::Phase;
use work_queue::WorkQueue;

/// How long routine changes to the inventory may stay unsaved.
const SAVE_WITHIN: Duration = Duration::from_secs(5);
/// A summary walks every object, so a burst of news shares one.
const SUMMARY_GAP: Duration = Duration::from_millis(50);
/// The size of release that those two are meant for.
const USUAL_OBJECTS: u32 = 5000;

pub(crate) struct Rollout {
    /// None during a teardown.
    accepted: Option<Arc<AcceptedRelease>>,
    /// The objects to have; none during a teardown.
    release: Arc<Release>,
    policy: Arc<ApplyPolicy>,
    phase: Phase,
    order: ApplyOrder,
    /// The release's objects, at the same indexes, and then the dropped ones.
    object_states: Vec<ObjectState>,
    work_queue: WorkQueue,
    wanted: Arc<Wanted>,
    default_namespace: Arc<str>,
    history: Vec<HistoryEntry>,
    /// The history as the store has it, which is all that status may show.
    saved_history: Vec<HistoryEntry>,
    left_behind: Vec<ObjectNote>,
    save_at: Option<Instant>,
    suspension: Option<Suspension>,
    events: Vec<ApplyEvent>,
}

/// What a rollout starts from.
pub(crate) struct Start {
    pub accepted: Option<Arc<AcceptedRelease>>,
    pub release: Arc<Release>,
    /// The releases before it, newest first.
    pub earlier: Vec<Arc<Release>>,
    pub applier_record: ApplierRecord,
    /// The history in the store, which may lag behind the ledger's.
    pub saved_history: Vec<HistoryEntry>,
    pub policy: Arc<ApplyPolicy>,
}

impl Rollout {
    pub fn new(start: Start) -> Self {
        let Start {
            accepted,
            release,
            earlier,
            applier_record,
            saved_history,
            policy,
        } = start;
        let object_states = object_states(&release, &earlier, applier_record.inventory);
        let mut rollout = Self {
            order: ApplyOrder::new(release.clone()),
            work_queue: WorkQueue::new(object_states.len()),
            default_namespace: release.info.default_namespace.as_str().into(),
            phase: Phase::Waiting,
            wanted: Arc::default(),
            history: applier_record.history,
            left_behind: applier_record.left_behind,
            save_at: None,
            suspension: applier_record.suspension,
            events: Vec::new(),
            accepted,
            release,
            policy,
            object_states,
            saved_history,
        };
        rollout.note_wanted();
        rollout.resume_phase();
        rollout.note_suspension(Instant::now());
        rollout.enqueue_all();
        rollout
    }

    /// All that the next rollout, or the next process, needs to carry on.
    pub fn applier_record(&self) -> ApplierRecord {
        let kept = self.object_states.iter().filter(|object_state| {
            object_state.lifecycle != Lifecycle::Pruned
                || object_state.entry.may_return_for().is_some()
        });
        ApplierRecord {
            history: self.history.clone(),
            inventory: kept
                .map(|object_state| object_state.entry.clone())
                .collect(),
            left_behind: self.left_behind.clone(),
            suspension: self.suspension,
        }
    }

    /// The ledger, if it is time to save it.
    pub fn take_save(&mut self, now: Instant) -> Option<ApplierRecord> {
        self.save_at
            .take_if(|due| *due <= now)
            .map(|_| self.applier_record())
    }

    pub fn is_teardown(&self) -> bool {
        self.policy.teardown
    }

    pub fn has_unsaved_changes(&self) -> bool {
        self.save_at.is_some()
    }

    /// Notes that a ledger with this history is in the store.
    pub fn saved(&mut self, history: Vec<HistoryEntry>) {
        self.saved_history = history;
    }

    pub fn saved_history(&self) -> &[HistoryEntry] {
        &self.saved_history
    }

    pub fn save_by(&mut self, due: Instant) {
        self.save_at = Some(self.save_at.map_or(due, |earlier| earlier.min(due)));
    }

    fn save_soon(&mut self, now: Instant) {
        self.save_by(now + self.scaled(SAVE_WITHIN));
    }

    /// The least time between two summaries.
    pub fn summary_gap(&self) -> Duration {
        self.scaled(SUMMARY_GAP)
    }

    /// Spaces out work that grows with the release, so that its share of a rollout does not.
    fn scaled(&self, pause: Duration) -> Duration {
        let objects = u32::try_from(self.object_states.len()).unwrap_or(u32::MAX);
        pause * (objects / USUAL_OBJECTS).max(1)
    }

    pub fn take_events(&mut self) -> Vec<ApplyEvent> {
        std::mem::take(&mut self.events)
    }

    pub fn set_policy(&mut self, policy: Arc<ApplyPolicy>, now: Instant) {
        if self.policy.suspend && !policy.suspend {
            self.object_states
                .iter_mut()
                .for_each(|object_state| object_state.failed_job = None);
        }
        self.policy = policy;
        self.note_suspension(now);
        self.enqueue_all();
    }

    fn enqueue_all(&mut self) {
        let is_install = !self.history.iter().any(HistoryEntry::is_completed);
        if is_install && self.policy.rollout.install_order == InstallOrder::Parallel {
            self.order.go_parallel();
        }
        for index in 0..self.object_states.len() {
            self.work_queue.push(index, Priority::Bulk);
        }
    }

    /// The visits to start now.
    pub fn requests(&mut self, now: Instant) -> Vec<ReconcileRequest> {
        let mut requests = Vec::new();
        if self.policy.suspend {
            return requests;
        }
        self.work_queue.release_due(now);
        loop {
            self.advance(now);
            let mut settled_here = false;
            while let Some((index, priority)) = self.work_queue.next() {
                match self.intent(index) {
                    Some(intent) => requests.push(self.request(index, intent, priority)),
                    None => {
                        self.leave_alone(index, now);
                        settled_here = true;
                    }
                }
            }
            if !settled_here {
                return requests;
            }
        }
    }

    /// When something falls due although no news comes.
    pub fn wake_at(&self, now: Instant) -> Option<Instant> {
        let work = [self.work_queue.next_due(), self.phase.wake_at()]
            .into_iter()
            .flatten();
        work.filter(|_| !self.policy.suspend)
            .chain(self.save_at.filter(|due| *due > now))
            .min()
    }

    /// Whether every object has had its first look, so that a summary tells the whole story.
    pub fn is_idle(&self) -> bool {
        self.policy.suspend || self.work_queue.is_idle()
    }

    fn intent(&self, index: usize) -> Option<Intent> {
        let object_state = &self.object_states[index];
        let own = || ReleaseObject {
            release: self.release.clone(),
            index,
        };
        match object_state.lifecycle {
            _ if self.policy.is_unmanaged(&object_state.entry.id) => None,
            Lifecycle::Desired if self.order.is_reached(index) || self.is_due_early(index) => {
                Some(Intent::Apply(own()))
            }
            Lifecycle::Desired
                if object_state.earlier.is_empty() && object_state.entry.applied.is_none() =>
            {
                None
            }
            Lifecycle::Desired => Some(Intent::HoldPrevious(
                [own()]
                    .into_iter()
                    .chain(object_state.earlier.clone())
                    .collect(),
            )),
            Lifecycle::Obsolete if object_state.entry.pruning => None,
            Lifecycle::Obsolete => Some(Intent::HoldPrevious(object_state.earlier.clone())),
            Lifecycle::Pruning => Some(Intent::Prune),
            Lifecycle::Pruned => None,
        }
    }

    fn is_due_early(&self, index: usize) -> bool {
        matches!(self.phase, Phase::Applying) && self.release.objects[index].directives.early
    }

    fn request(&mut self, index: usize, intent: Intent, priority: Priority) -> ReconcileRequest {
        let object_state = &mut self.object_states[index];
        object_state.has_watch_event = false;
        object_state.is_reached = !matches!(intent, Intent::HoldPrevious(_));
        let went_to = object_state
            .entry
            .namespace
            .as_ref()
            .filter(|_| object_state.lifecycle != Lifecycle::Desired);
        ReconcileRequest {
            token: index,
            intent,
            entry: object_state.entry.clone(),
            watched: object_state.watched.clone(),
            default_namespace: went_to.unwrap_or(&self.default_namespace).clone(),
            is_needed: object_state.is_reached && !matches!(self.phase, Phase::Completed),
            failed_job: object_state.failed_job.clone(),
            policy: self.policy.clone(),
            wanted: self.wanted.clone(),
            priority,
        }
    }

    fn obsolete(&self) -> std::ops::Range<usize> {
        self.release.objects.len()..self.object_states.len()
    }

    fn note_wanted(&mut self) {
        if !self.obsolete().is_empty() {
            let own = self.object_states[..self.obsolete().start].iter();
            self.wanted = Arc::new(Wanted {
                manifests: self
                    .release
                    .objects
                    .iter()
                    .map(|object| object.hash)
                    .collect(),
                uids: own
                    .filter_map(|object_state| Some(object_state.seen.as_ref()?.uid.clone()))
                    .collect(),
            });
        }
    }
}
