//! The rollout of one accepted release, and its upkeep afterwards, as a synchronous state machine.
//!
//! The task feeds it news and carries out the visits that it asks for.

mod agenda;
mod news;
mod outcomes;
mod phases;
mod slot;
mod summary;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use relsync_api::{HistoryEntry, InstallOrder, ObjectNote};
use relsync_cluster::{Lane, store::AcceptedRelease};
use relsync_payload::Release;
use tokio::time::Instant;

use crate::{
    ApplyEvent, Steering,
    gates::Gates,
    ledger::{Ledger, Suspension},
    visit::{Errand, Manifest, Visit, Wanted},
};
use agenda::Agenda;
use phases::Phase;
use slot::{Fate, Slot, slots};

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
    steering: Arc<Steering>,
    phase: Phase,
    gates: Gates,
    /// The release's objects, at the same indexes, and then the dropped ones.
    slots: Vec<Slot>,
    agenda: Agenda,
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
    pub ledger: Ledger,
    /// The history in the store, which may lag behind the ledger's.
    pub saved_history: Vec<HistoryEntry>,
    pub steering: Arc<Steering>,
}

impl Rollout {
    pub fn new(start: Start) -> Self {
        let Start {
            accepted,
            release,
            earlier,
            ledger,
            saved_history,
            steering,
        } = start;
        let slots = slots(&release, &earlier, ledger.inventory);
        let mut rollout = Self {
            gates: Gates::new(release.clone()),
            agenda: Agenda::new(slots.len()),
            default_namespace: release.info.default_namespace.as_str().into(),
            phase: Phase::Waiting,
            wanted: Arc::default(),
            history: ledger.history,
            left_behind: ledger.left_behind,
            save_at: None,
            suspension: ledger.suspension,
            events: Vec::new(),
            accepted,
            release,
            steering,
            slots,
            saved_history,
        };
        rollout.note_wanted();
        rollout.resume_phase();
        rollout.note_suspension(Instant::now());
        rollout.revisit_all();
        rollout
    }

    /// All that the next rollout, or the next process, needs to carry on.
    pub fn ledger(&self) -> Ledger {
        let kept = self
            .slots
            .iter()
            .filter(|slot| slot.fate != Fate::Forgotten || slot.entry.may_return_for().is_some());
        Ledger {
            history: self.history.clone(),
            inventory: kept.map(|slot| slot.entry.clone()).collect(),
            left_behind: self.left_behind.clone(),
            suspension: self.suspension,
        }
    }

    /// The ledger, if it is time to save it.
    pub fn take_save(&mut self, now: Instant) -> Option<Ledger> {
        self.save_at
            .take_if(|due| *due <= now)
            .map(|_| self.ledger())
    }

    pub fn is_teardown(&self) -> bool {
        self.steering.teardown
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
        let objects = u32::try_from(self.slots.len()).unwrap_or(u32::MAX);
        pause * (objects / USUAL_OBJECTS).max(1)
    }

    pub fn take_events(&mut self) -> Vec<ApplyEvent> {
        std::mem::take(&mut self.events)
    }

    pub fn steer(&mut self, steering: Arc<Steering>, now: Instant) {
        if self.steering.suspend && !steering.suspend {
            self.slots
                .iter_mut()
                .for_each(|slot| slot.failed_job = None);
        }
        self.steering = steering;
        self.note_suspension(now);
        self.revisit_all();
    }

    fn revisit_all(&mut self) {
        let is_install = !self.history.iter().any(HistoryEntry::is_completed);
        if is_install && self.steering.rollout.install_order == InstallOrder::Parallel {
            self.gates.go_parallel();
        }
        for index in 0..self.slots.len() {
            self.agenda.push(index, Lane::Bulk);
        }
    }

    /// The visits to start now.
    pub fn visits(&mut self, now: Instant) -> Vec<Visit> {
        let mut visits = Vec::new();
        if self.steering.suspend {
            return visits;
        }
        self.agenda.release_due(now);
        loop {
            self.advance(now);
            let mut settled_here = false;
            while let Some((index, lane)) = self.agenda.next() {
                match self.errand(index) {
                    Some(errand) => visits.push(self.visit(index, errand, lane)),
                    None => {
                        self.leave_alone(index, now);
                        settled_here = true;
                    }
                }
            }
            if !settled_here {
                return visits;
            }
        }
    }

    /// When something falls due although no news comes.
    pub fn wake_at(&self, now: Instant) -> Option<Instant> {
        let work = [self.agenda.next_due(), self.phase.wake_at()]
            .into_iter()
            .flatten();
        work.filter(|_| !self.steering.suspend)
            .chain(self.save_at.filter(|due| *due > now))
            .min()
    }

    /// Whether every object has had its first look, so that a summary tells the whole story.
    pub fn is_idle(&self) -> bool {
        self.steering.suspend || self.agenda.is_idle()
    }

    fn errand(&self, index: usize) -> Option<Errand> {
        let slot = &self.slots[index];
        let own = || Manifest {
            release: self.release.clone(),
            index,
        };
        match slot.fate {
            _ if self.steering.is_unmanaged(&slot.entry.id) => None,
            Fate::Wanted if self.gates.is_reached(index) || self.is_due_early(index) => {
                Some(Errand::Apply(own()))
            }
            Fate::Wanted if slot.earlier.is_empty() && slot.entry.applied.is_none() => None,
            Fate::Wanted => Some(Errand::Keep(
                [own()].into_iter().chain(slot.earlier.clone()).collect(),
            )),
            Fate::Dropped if slot.entry.doomed => None,
            Fate::Dropped => Some(Errand::Keep(slot.earlier.clone())),
            Fate::Doomed => Some(Errand::Remove),
            Fate::Forgotten => None,
        }
    }

    fn is_due_early(&self, index: usize) -> bool {
        matches!(self.phase, Phase::Applying) && self.release.objects[index].directives.early
    }

    fn visit(&mut self, index: usize, errand: Errand, lane: Lane) -> Visit {
        let slot = &mut self.slots[index];
        slot.has_news = false;
        slot.errand_counts = !matches!(errand, Errand::Keep(_));
        let went_to = slot
            .entry
            .namespace
            .as_ref()
            .filter(|_| slot.fate != Fate::Wanted);
        Visit {
            token: index,
            errand,
            entry: slot.entry.clone(),
            place: slot.place.clone(),
            default_namespace: went_to.unwrap_or(&self.default_namespace).clone(),
            is_needed: slot.errand_counts && !matches!(self.phase, Phase::Completed),
            failed_job: slot.failed_job.clone(),
            steering: self.steering.clone(),
            wanted: self.wanted.clone(),
            lane,
        }
    }

    fn dropped(&self) -> std::ops::Range<usize> {
        self.release.objects.len()..self.slots.len()
    }

    fn note_wanted(&mut self) {
        if !self.dropped().is_empty() {
            let own = self.slots[..self.dropped().start].iter();
            self.wanted = Arc::new(Wanted {
                manifests: self
                    .release
                    .objects
                    .iter()
                    .map(|object| object.hash)
                    .collect(),
                uids: own
                    .filter_map(|slot| Some(slot.seen.as_ref()?.uid.clone()))
                    .collect(),
            });
        }
    }
}
