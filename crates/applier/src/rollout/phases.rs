//! The phases of a rollout: record it, remove dropped admission rules, apply, prune, complete.

use std::time::Duration;

use relsync_cluster::{Priority, clock};
use relsync_model::{InventoryEntry, begin_rollout, complete_rollout};
use relsync_payload::HookEvent;
use tokio::time::Instant;

use super::{Rollout, deadline::ProgressClock, object_state::Lifecycle, prune_order::PruneKey};
use crate::ApplyEvent;

/// How long pruning waits for finalizers before it goes on to the next batch.
const FINALIZER_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) enum Phase {
    /// It has not begun: it was only just accepted, or is suspended.
    Waiting,
    /// Its history entry and inventory are being saved. Nothing is created before they are.
    Recording,
    /// Dropped admission policies and webhooks go, since they might deny the rollout's writes.
    Clearing(PruneBatch),
    Applying,
    /// Dropped objects are pruned, a batch at a time.
    Pruning(PruneBatch),
    /// Its completion is being saved.
    Completing,
    /// Only repairs remain.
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

impl Rollout {
    pub(super) fn is_newest(&self, history: &[relsync_api::HistoryEntry]) -> bool {
        let revision = self.revision();
        history
            .first()
            .is_some_and(|newest| Some(newest.revision) == revision)
    }

    /// Picks up where an earlier process left off.
    pub(super) fn resume_phase(&mut self, now: Instant) {
        if self.is_newest(&self.history) && self.history[0].is_completed() {
            self.order.open_all();
            self.phase = Phase::Completed;
            self.start_pruning(|_| true, now);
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
                        clock::now(),
                    );
                    self.left_behind.clear();
                    self.progress_clock = ProgressClock::start(now);
                }
                if self.saved_history != self.history {
                    self.save_by(now);
                }
                Some(Phase::Recording)
            }
            Phase::Recording if !self.hooks.are_finished(|it| it == HookEvent::PreDelete) => None,
            Phase::Recording => (self.saved_history == self.history).then(|| {
                Phase::Clearing(
                    self.start_pruning(|entry| entry.id.is_admission_rule() && entry.prune, now),
                )
            }),
            Phase::Clearing(batch) | Phase::Pruning(batch) => {
                while batch
                    .unsettled
                    .pop_if(|index| self.objects[*index].is_pruning_settled())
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
                let has_stayed_healthy = self.has_stayed_healthy(now);
                self.order.hold_next_level(!has_stayed_healthy);
                self.enqueue_reached();
                if self.has_skipped_object() {
                    return None;
                }
                (has_stayed_healthy && self.order.is_all_healthy()).then(|| {
                    self.note_desired();
                    self.next_prune_batch(now)
                })
            }
            Phase::Completing if self.saved_history == self.history => {
                self.events.extend(
                    self.accepted
                        .is_some()
                        .then(|| ApplyEvent::Completed(version())),
                );
                self.objects
                    .iter_mut()
                    .for_each(|object| object.earlier = Vec::new());
                self.start_pruning(|_| true, now);
                Some(Phase::Completed)
            }
            Phase::Completing | Phase::Completed => None,
        }
    }

    fn begin_applying(&mut self) -> Phase {
        self.deferred_crds = self.crds_to_defer();
        let objects = self.release.objects.iter().enumerate();
        for (index, _) in objects.filter(|(_, object)| object.directives.early) {
            self.work_queue.push(index, Priority::Bulk);
        }
        Phase::Applying
    }

    /// Starts to prune the next batch. Old versioned config is pruned only after the rollout completes.
    fn next_prune_batch(&mut self, now: Instant) -> Phase {
        let order = |entry: &InventoryEntry| (!entry.versioned).then_some(PruneKey::of(entry));
        let obsolete = self.objects[self.obsolete()]
            .iter()
            .filter(|object| object.lifecycle == Lifecycle::Obsolete);
        if let Some(last) = obsolete.filter_map(|object| order(&object.entry)).min() {
            return Phase::Pruning(self.start_pruning(|entry| order(entry) == Some(last), now));
        }
        if self.accepted.is_some() {
            complete_rollout(&mut self.history, clock::now());
            self.save_by(now);
        }
        Phase::Completing
    }

    pub(super) fn start_pruning(
        &mut self,
        chosen: impl Fn(&InventoryEntry) -> bool,
        now: Instant,
    ) -> PruneBatch {
        let is_chosen = |index: &usize| {
            self.objects[*index].lifecycle == Lifecycle::Obsolete
                && chosen(&self.objects[*index].entry)
        };
        let unsettled: Vec<_> = self.obsolete().filter(is_chosen).collect();
        for &index in &unsettled {
            let object = &mut self.objects[index];
            (
                object.lifecycle,
                object.failure,
                object.issue,
                object.drifted,
            ) = (Lifecycle::Pruning, None, None, None);
            // Once a rollout has completed, a restart prunes what it dropped without this mark.
            if !std::mem::replace(&mut object.entry.pruning, true)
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
}
