//! What the rollout makes of a finished visit.

use std::time::Duration;

use relsync_api::{ObjectNote, Time};
use relsync_cluster::{Backoff, CachedMeta, JobEnd};
use relsync_payload::ObjectId;
use tokio::time::Instant;

use super::{
    Rollout,
    object_state::{Failure, Lifecycle, ObjectIssue},
};
use crate::{
    ApplyEvent, Notes,
    health::Health,
    order::ApplyProgress,
    reconcile::{InPlace, ReconcileError, ReconcileOutcome, ReconcileResult, Removal},
    repair_backoff::RepairBackoff,
    state::note,
};

const TRANSIENT: Backoff = Backoff {
    initial: Duration::from_millis(50),
    max: Duration::from_secs(15),
};
const CRD_POLL: Duration = Duration::from_millis(400);
const LASTING: Backoff = Backoff {
    initial: Duration::from_secs(1),
    max: Duration::from_mins(2),
};
const PRUNE_BLOCKED: Backoff = Backoff {
    initial: Duration::from_millis(500),
    max: Duration::from_mins(1),
};
/// No watch covers an object that is meant to be absent.
const ABSENCE_CHECK: Backoff = Backoff {
    initial: Duration::from_mins(12),
    max: Duration::from_mins(12),
};

impl Rollout {
    pub fn finish(&mut self, report: ReconcileResult, now: Instant) {
        let index = report.token;
        self.work_queue.finish(index);
        if let Some(seen) = &report.seen {
            self.remember_job(index, seen, now);
        }
        let object_state = &mut self.object_states[index];
        (object_state.watched, object_state.seen) = (report.watched, report.seen);
        if let Some(watched) = object_state.watched.as_ref().filter(|watched| {
            object_state.entry.id.namespace.is_empty() && !watched.address.namespace.is_empty()
        }) {
            object_state.entry.namespace = Some(watched.address.namespace.clone());
        }
        let progress = match report.outcome {
            Ok(outcome) => self.succeed(index, outcome, now),
            Err(error) => self.fail(index, error, now),
        };
        if self.object_states[index].is_reached {
            self.order.set(index, progress);
        }
        if std::mem::take(&mut self.object_states[index].has_watch_event) {
            self.enqueue_if_changed(index, now);
        }
    }

    /// Takes the failures that an earlier process reported as standing, until a visit finds otherwise.
    pub fn inherit(&mut self, failures: &[ObjectNote], now: Instant) {
        let since = now.checked_sub(super::summary::RECOVERY).unwrap_or(now);
        for ObjectNote {
            group,
            kind,
            namespace,
            name,
            reason,
            message,
        } in failures
        {
            let id = ObjectId::new(group, kind, namespace, name);
            let Some(object_state) = self
                .object_states
                .iter_mut()
                .find(|object_state| object_state.entry.id == id)
            else {
                continue;
            };
            if reason == "Unhealthy" {
                let health = Health::Failed(message.as_str().into());
                object_state.issue = Some(Box::new(ObjectIssue::Unhealthy { health, since }));
            } else {
                let error = ReconcileError {
                    message: message.clone(),
                    transient: false,
                };
                object_state.failure = Some(Box::new(Failure {
                    error,
                    count: 0,
                    since,
                    confirmed: true,
                }));
            }
        }
    }

    /// Settles an object that needs no visit: it is unmanaged, or there is nothing to keep yet.
    pub(super) fn leave_alone(&mut self, index: usize, now: Instant) {
        self.work_queue.finish(index);
        if self.object_states[index].lifecycle == Lifecycle::Pruned {
            self.watch_for_return(index, now);
        }
        let object_state = &mut self.object_states[index];
        (
            object_state.failure,
            object_state.issue,
            object_state.repairs,
        ) = (None, None, None);
        (object_state.conditions, object_state.drifted) = (None, None);
        if object_state.lifecycle == Lifecycle::Pruning {
            let message = "is not pruned while an override marks it unmanaged".to_owned();
            object_state.issue = Some(Box::new(ObjectIssue::PruneBlocked {
                reason: "Unmanaged",
                message,
                requests: 0,
            }));
        }
        self.order.set(index, ApplyProgress::Healthy);
    }

    pub(super) fn remember_job(&mut self, index: usize, seen: &CachedMeta, now: Instant) {
        if let (Some(JobEnd::Failed(why)), Some(manifest)) = (&seen.job_end, seen.applied_hash) {
            self.object_states[index].failed_job = Some(Box::new((manifest, why.clone())));
        }
        let entry = &mut self.object_states[index].entry;
        if seen.job_end == Some(JobEnd::Complete) && entry.finished != seen.applied_hash {
            entry.finished = seen.applied_hash;
            self.save_by(now);
        }
    }

    fn succeed(&mut self, index: usize, outcome: ReconcileOutcome, now: Instant) -> ApplyProgress {
        let object_state = &mut self.object_states[index];
        (object_state.failure, object_state.drifted) = (None, None);
        let earlier = object_state.issue.take().map(|issue| *issue);
        let issue = match outcome {
            ReconcileOutcome::InPlace(found) => self.in_place(index, *found, earlier, now),

            ReconcileOutcome::Untouched => None,
            ReconcileOutcome::Removed(removal) => {
                self.mark_pruned(
                    index,
                    removal,
                    earlier.is_some_and(|issue| issue.is_terminating()),
                    now,
                );
                None
            }
            ReconcileOutcome::PruneBlocked { reason, message } => {
                let requests = match earlier {
                    Some(ObjectIssue::PruneBlocked { requests, .. }) => requests + 1,
                    _ => 1,
                };
                self.work_queue
                    .schedule(index, now + PRUNE_BLOCKED.after(requests));
                Some(ObjectIssue::PruneBlocked {
                    reason,
                    message,
                    requests,
                })
            }
        };
        let is_unhealthy = matches!(issue, Some(ObjectIssue::Unhealthy { .. }));
        self.object_states[index].issue = issue.map(Box::new);
        if is_unhealthy {
            ApplyProgress::Applied
        } else {
            ApplyProgress::Healthy
        }
    }

    fn in_place(
        &mut self,
        index: usize,
        found: InPlace,
        earlier: Option<ObjectIssue>,
        now: Instant,
    ) -> Option<ObjectIssue> {
        let object_state = &mut self.object_states[index];
        (object_state.conditions, object_state.drifted) =
            (found.conditions, found.drifted.map(Into::into));
        if let Some(cause) = found.repaired {
            self.events.push(ApplyEvent::Repaired {
                object: object_state.entry.id.clone(),
                cause: cause.clone(),
            });
            object_state.repairs = Some(Box::new(RepairBackoff::and_one(
                object_state.repairs.as_deref(),
                cause,
                now,
            )));
        }
        let manifest = |applied: &Option<relsync_model::Applied>| {
            applied.as_ref().map(|applied| applied.manifest)
        };
        let moved_on = manifest(&object_state.entry.applied) != manifest(&found.applied);
        object_state.entry.applied = found.applied;
        if moved_on {
            self.save_soon(now);
        }
        if self
            .release
            .objects
            .get(index)
            .is_some_and(|object| object.directives.delete)
        {
            self.work_queue
                .schedule(index, now + ABSENCE_CHECK.after(1));
        }
        let since = match earlier {
            Some(ObjectIssue::Unhealthy { since, .. }) => since,
            _ => now,
        };
        // The health of what an update has yet to replace is not that update's concern.
        (found.health != Health::Healthy && self.object_states[index].is_reached).then_some(
            ObjectIssue::Unhealthy {
                health: found.health,
                since,
            },
        )
    }

    fn mark_pruned(&mut self, index: usize, removal: Removal, was_terminating: bool, now: Instant) {
        let object_state = &mut self.object_states[index];
        (object_state.lifecycle, object_state.repairs) = (Lifecycle::Pruned, None);
        let (entry, was_known_gone) = (
            &mut object_state.entry,
            object_state.seen.is_none() && matches!(removal, Removal::NotOurs),
        );
        let earlier = entry
            .gone_since
            .filter(|_| was_known_gone && !was_terminating);
        entry.gone_since = earlier.or_else(|| object_state.seen.is_none().then(Time::now));
        (entry.applied, entry.finished) = (None, None);
        let id = &entry.id;
        match removal {
            Removal::NotOurs if !was_terminating => {}
            Removal::NotOurs | Removal::Deleted => self.events.push(ApplyEvent::Pruned(id.clone())),
            Removal::Orphaned(why) => {
                let note = note(id, "Spared", why);
                self.events.push(ApplyEvent::LeftBehind(note.clone()));
                self.left_behind.push(note);
                self.left_behind.truncate(Notes::MAX);
            }
        }
        if earlier.is_none() {
            self.save_soon(now);
        }
        self.watch_for_return(index, now);
    }

    /// Keeps the watch on a pruned object for as long as it may return, and no longer.
    fn watch_for_return(&mut self, index: usize, now: Instant) {
        let object_state = &mut self.object_states[index];
        match object_state
            .entry
            .may_return_for()
            .filter(|_| object_state.watched.is_some())
        {
            Some(left) => self
                .work_queue
                .schedule(index, now + left + Duration::from_secs(1)),
            None => object_state.watched = None,
        }
    }

    fn fail(&mut self, index: usize, error: ReconcileError, now: Instant) -> ApplyProgress {
        let object_state = &mut self.object_states[index];
        let earlier = object_state.failure.take();
        if earlier
            .as_ref()
            .is_none_or(|earlier| earlier.error != error)
        {
            tracing::info!(object = %object_state.entry.id, cause = error.message, "will retry");
        }
        let (count, since) = earlier.map_or((1, now), |earlier| (earlier.count + 1, earlier.since));
        let (backoff, grace) = match error.transient {
            true => (TRANSIENT, Duration::from_secs(8)),
            false => (LASTING, Duration::from_secs(2)),
        };
        let brings_its_crd = self.release.brings_crd_of(index);
        let mut pause = backoff.after(count);
        if error.transient && brings_its_crd && object_state.entry.applied.is_none() {
            // A busy server takes seconds to establish a CRD. Doubling would oversleep by as much.
            pause = pause.min(CRD_POLL.max((now - since) / 8));
        }
        object_state.failure = Some(Box::new(Failure {
            error,
            count,
            since,
            confirmed: now >= since + grace,
        }));
        self.work_queue.schedule(index, now + pause);
        ApplyProgress::ApplyFailed
    }
}

impl ObjectIssue {
    fn is_terminating(&self) -> bool {
        matches!(
            self,
            Self::PruneBlocked {
                reason: "Terminating",
                ..
            }
        )
    }
}
