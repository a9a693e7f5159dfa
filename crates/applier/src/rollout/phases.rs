//! The life of a rollout: record, clear the way, apply, prune, complete.

use std::{cmp::Reverse, time::Duration};

use relsync_api::Time;
use relsync_cluster::Priority;
use relsync_model::{InventoryEntry, Suspension, begin_rollout, complete_rollout};
use tokio::time::Instant;

use super::{Rollout, object_state::Lifecycle};
use crate::ApplyEvent;

/// How long pruning waits for finalizers before it goes on to the next wave.
const FINALIZER_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) enum Phase {
    /// It has not begun: it was only just accepted, or is suspended.
    Waiting,
    /// Its history entry and inventory are being saved. Nothing is created before they are.
    Recording,
    /// Dropped admission policies and webhooks go, since they might refuse what comes next.
    Clearing(PruneBatch),
    Applying,
    /// Dropped objects go, in reverse order.
    Pruning(PruneBatch),
    /// Its completion is being saved.
    Completing,
    /// Only upkeep remains.
    Completed,
}

/// Objects that are pruned together.
pub(super) struct PruneBatch {
    unsettled: Vec<usize>,
    until: Instant,
}

impl Phase {
    pub fn wake_at(&self) -> Option<Instant> {
        match self {
            Self::Clearing(batch) | Self::Pruning(batch) => Some(batch.until),
            _ => None,
        }
    }
}

fn guards_admission(entry: &InventoryEntry) -> bool {
    &*entry.id.group == "admissionregistration.k8s.io"
}

impl Rollout {
    fn is_newest(&self, history: &[relsync_api::HistoryEntry]) -> bool {
        let revision = self
            .accepted
            .as_ref()
            .map(|accepted| accepted.info().revision);
        history
            .first()
            .is_some_and(|newest| Some(newest.revision) == revision)
    }

    /// Picks up where an earlier process left off.
    pub(super) fn resume_phase(&mut self) {
        if self.is_newest(&self.history) && self.history[0].is_completed() {
            self.order.open_all();
            self.phase = Phase::Completed;
            self.start_pruning(|_| true, Instant::now());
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
                    begin_rollout(
                        &mut self.history,
                        accepted.version(),
                        accepted.info(),
                        Time::now(),
                    );
                    self.left_behind.clear();
                }
                if self.saved_history != self.history {
                    self.save_by(now);
                }
                Some(Phase::Recording)
            }
            Phase::Recording => (self.saved_history == self.history).then(|| {
                Phase::Clearing(
                    self.start_pruning(|entry| guards_admission(entry) && entry.prune, now),
                )
            }),
            Phase::Clearing(batch) | Phase::Pruning(batch) => {
                while batch
                    .unsettled
                    .pop_if(|index| self.object_states[*index].is_pruning_settled())
                    .is_some()
                {}
                if !batch.unsettled.is_empty() && now < batch.until {
                    return None;
                }
                Some(match self.phase {
                    Phase::Clearing(_) => self.begin_applying(),
                    _ => self.next_prune_batch(now),
                })
            }
            Phase::Applying => {
                for index in self.order.advance() {
                    self.work_queue.push(index, Priority::Bulk);
                }
                self.order.is_all_healthy().then(|| {
                    self.note_wanted();
                    self.next_prune_batch(now)
                })
            }
            Phase::Completing if self.saved_history == self.history => {
                self.events.extend(
                    self.accepted
                        .is_some()
                        .then(|| ApplyEvent::Completed(version())),
                );
                self.object_states
                    .iter_mut()
                    .for_each(|object_state| object_state.earlier = Vec::new());
                self.start_pruning(|_| true, now);
                Some(Phase::Completed)
            }
            Phase::Completing | Phase::Completed => None,
        }
    }

    fn begin_applying(&mut self) -> Phase {
        let objects = self.release.objects.iter().enumerate();
        for (index, _) in objects.filter(|(_, object)| object.directives.early) {
            self.work_queue.push(index, Priority::Bulk);
        }
        Phase::Applying
    }

    /// Prunes the dropped objects that were applied last. Old versioned config outlasts the rollout.
    fn next_prune_batch(&mut self, now: Instant) -> Phase {
        let order = |entry: &InventoryEntry| {
            (!entry.versioned).then_some(Reverse((entry.level, entry.step)))
        };
        let obsolete = self.object_states[self.obsolete()]
            .iter()
            .filter(|object_state| object_state.lifecycle == Lifecycle::Obsolete);
        if let Some(last) = obsolete
            .filter_map(|object_state| order(&object_state.entry))
            .min()
        {
            return Phase::Pruning(self.start_pruning(|entry| order(entry) == Some(last), now));
        }
        if self.accepted.is_some() {
            complete_rollout(&mut self.history, Time::now());
            self.save_by(now);
        }
        Phase::Completing
    }

    fn start_pruning(
        &mut self,
        chosen: impl Fn(&InventoryEntry) -> bool,
        now: Instant,
    ) -> PruneBatch {
        let is_chosen = |index: &usize| {
            self.object_states[*index].lifecycle == Lifecycle::Obsolete
                && chosen(&self.object_states[*index].entry)
        };
        let unsettled: Vec<_> = self.obsolete().filter(is_chosen).collect();
        for &index in &unsettled {
            let object_state = &mut self.object_states[index];
            (
                object_state.lifecycle,
                object_state.failure,
                object_state.issue,
                object_state.drifted,
            ) = (Lifecycle::Pruning, None, None, None);
            // Once a rollout has completed, every process knows that what it dropped is to go.
            if !std::mem::replace(&mut object_state.entry.pruning, true)
                && !matches!(self.phase, Phase::Completing | Phase::Completed)
            {
                self.save_by(now);
            }
            self.work_queue.push(index, Priority::Bulk);
        }
        PruneBatch {
            unsettled,
            until: now + FINALIZER_TIMEOUT,
        }
    }

    /// When the rollout passes its progress deadline, if it is under way.
    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        if self.policy.suspend
            || self.policy.teardown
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
        let allowed = self.policy.rollout.progress_deadline.get() + Duration::from_secs(1);
        Some(now + allowed.saturating_sub(from.elapsed()))
    }

    pub(super) fn note_suspension(&mut self, now: Instant) {
        let suspension = match self.suspension {
            _ if matches!(self.phase, Phase::Completed) => return,
            _ if self.policy.suspend => Some(Suspension::Ongoing),
            Some(Suspension::Ongoing) => Some(Suspension::Ended(Time::now())),
            unchanged => unchanged,
        };
        if std::mem::replace(&mut self.suspension, suspension) != suspension {
            self.save_by(now);
        }
    }
}
