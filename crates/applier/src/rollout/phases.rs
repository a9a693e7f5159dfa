//! The life of a rollout: record, clear the way, apply, prune, complete.

use std::{cmp::Reverse, time::Duration};

use relsync_api::Time;
use relsync_cluster::Lane;
use tokio::time::Instant;

use super::{Rollout, slot::Fate};
use crate::{
    ApplyEvent,
    ledger::{self, Entry, Suspension},
};

/// How long pruning waits for finalizers before it goes on to the next wave.
const WAVE_PATIENCE: Duration = Duration::from_secs(30);

pub(super) enum Phase {
    /// It has not begun: it was only just accepted, or is suspended.
    Waiting,
    /// Its history entry and inventory are being saved. Nothing is created before they are.
    Recording,
    /// Dropped admission policies and webhooks go, since they might refuse what comes next.
    Clearing(Wave),
    Applying,
    /// Dropped objects go, in reverse order.
    Pruning(Wave),
    /// Its completion is being saved.
    Completing,
    /// Only upkeep remains.
    Completed,
}

/// Objects that are pruned together.
pub(super) struct Wave {
    unsettled: Vec<usize>,
    until: Instant,
}

impl Phase {
    pub fn wake_at(&self) -> Option<Instant> {
        match self {
            Self::Clearing(wave) | Self::Pruning(wave) => Some(wave.until),
            _ => None,
        }
    }
}

fn guards_admission(entry: &Entry) -> bool {
    &*entry.id.group == "admissionregistration.k8s.io"
}

impl Rollout {
    fn is_newest(&self, history: &[relsync_api::HistoryEntry]) -> bool {
        let revision = self
            .accepted
            .as_ref()
            .map(|accepted| accepted.verdict().revision);
        history
            .first()
            .is_some_and(|newest| Some(newest.revision) == revision)
    }

    /// Picks up where an earlier process left off.
    pub(super) fn resume_phase(&mut self) {
        if self.is_newest(&self.history) && self.history[0].is_completed() {
            self.gates.open_all();
            self.phase = Phase::Completed;
            self.doom(|_| true, Instant::now());
        }
    }

    /// Moves on as far as things allow.
    pub(super) fn advance(&mut self, now: Instant) {
        while let Some(next) = self.next_phase(now) {
            self.phase = next;
        }
    }

    fn next_phase(&mut self, now: Instant) -> Option<Phase> {
        let version = || self.release.info.version.to_string();
        match &mut self.phase {
            Phase::Waiting => {
                if let Some(accepted) = self
                    .accepted
                    .as_ref()
                    .filter(|_| !self.is_newest(&self.history))
                {
                    self.events.push(ApplyEvent::Started(version()));
                    ledger::begin(&mut self.history, accepted, Time::now());
                    self.left_behind.clear();
                }
                if self.saved_history != self.history {
                    self.save_by(now);
                }
                Some(Phase::Recording)
            }
            Phase::Recording => (self.saved_history == self.history).then(|| {
                Phase::Clearing(self.doom(|entry| guards_admission(entry) && entry.prune, now))
            }),
            Phase::Clearing(wave) | Phase::Pruning(wave) => {
                while wave
                    .unsettled
                    .pop_if(|index| self.slots[*index].is_pruning_settled())
                    .is_some()
                {}
                if !wave.unsettled.is_empty() && now < wave.until {
                    return None;
                }
                Some(match self.phase {
                    Phase::Clearing(_) => self.begin_applying(),
                    _ => self.next_wave(now),
                })
            }
            Phase::Applying => {
                for index in self.gates.advance() {
                    self.agenda.push(index, Lane::Bulk);
                }
                self.gates.is_all_healthy().then(|| {
                    self.note_wanted();
                    self.next_wave(now)
                })
            }
            Phase::Completing if self.saved_history == self.history => {
                self.events.extend(
                    self.accepted
                        .is_some()
                        .then(|| ApplyEvent::Completed(version())),
                );
                self.slots
                    .iter_mut()
                    .for_each(|slot| slot.earlier = Vec::new());
                self.doom(|_| true, now);
                Some(Phase::Completed)
            }
            Phase::Completing | Phase::Completed => None,
        }
    }

    fn begin_applying(&mut self) -> Phase {
        let objects = self.release.objects.iter().enumerate();
        for (index, _) in objects.filter(|(_, object)| object.directives.early) {
            self.agenda.push(index, Lane::Bulk);
        }
        Phase::Applying
    }

    /// Prunes the dropped objects that were applied last. Old versioned config outlasts the rollout.
    fn next_wave(&mut self, now: Instant) -> Phase {
        let order =
            |entry: &Entry| (!entry.versioned).then_some(Reverse((entry.level, entry.step)));
        let dropped = self.slots[self.dropped()]
            .iter()
            .filter(|slot| slot.fate == Fate::Dropped);
        if let Some(last) = dropped.filter_map(|slot| order(&slot.entry)).min() {
            return Phase::Pruning(self.doom(|entry| order(entry) == Some(last), now));
        }
        if self.accepted.is_some() {
            ledger::complete(&mut self.history, Time::now());
            self.save_by(now);
        }
        Phase::Completing
    }

    fn doom(&mut self, chosen: impl Fn(&Entry) -> bool, now: Instant) -> Wave {
        let is_chosen = |index: &usize| {
            self.slots[*index].fate == Fate::Dropped && chosen(&self.slots[*index].entry)
        };
        let unsettled: Vec<_> = self.dropped().filter(is_chosen).collect();
        for &index in &unsettled {
            let slot = &mut self.slots[index];
            (slot.fate, slot.failure, slot.remark, slot.drifted) = (Fate::Doomed, None, None, None);
            // Once a rollout has completed, every process knows that what it dropped is to go.
            if !std::mem::replace(&mut slot.entry.doomed, true)
                && !matches!(self.phase, Phase::Completing | Phase::Completed)
            {
                self.save_by(now);
            }
            self.agenda.push(index, Lane::Bulk);
        }
        Wave {
            unsettled,
            until: now + WAVE_PATIENCE,
        }
    }

    /// When the rollout passes its progress deadline, if it is under way.
    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        if self.steering.suspend
            || self.steering.teardown
            || !matches!(self.phase, Phase::Clearing(_) | Phase::Applying)
        {
            return None;
        }
        let started = self.history.first()?.started_time;
        let from = match self.suspension {
            Some(Suspension::Ended(resumed)) => resumed.max(started),
            _ => started,
        };
        // Those times are stored in whole seconds, rounded down.
        let allowed = self.steering.rollout.progress_deadline.get() + Duration::from_secs(1);
        Some(now + allowed.saturating_sub(from.elapsed()))
    }

    pub(super) fn note_suspension(&mut self, now: Instant) {
        let suspension = match self.suspension {
            _ if matches!(self.phase, Phase::Completed) => return,
            _ if self.steering.suspend => Some(Suspension::Ongoing),
            Some(Suspension::Ongoing) => Some(Suspension::Ended(Time::now())),
            unchanged => unchanged,
        };
        if std::mem::replace(&mut self.suspension, suspension) != suspension {
            self.save_by(now);
        }
    }
}
