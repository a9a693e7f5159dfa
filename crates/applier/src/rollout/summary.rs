//! The rollout as status shows it.

use std::time::Duration;

use relsync_api::{ComponentProgress, Progress};
use tokio::time::Instant;

use super::{
    Phase, Rollout,
    object_state::{Lifecycle, ObjectIssue, ObjectState},
};
use crate::{
    ApplyState, ComponentReport, Notes,
    health::Health,
    order::{ApplyProgress, Component},
    state::note,
};

/// A completed release is not failing for as long as a Pod usually takes to come back.
pub(super) const RECOVERY: Duration = Duration::from_mins(2);
const COMPONENTS_SHOWN: usize = 200;
const WAITS_SHOWN: usize = 5;

impl Rollout {
    /// The state at `now`, and when it changes next by the mere passing of time.
    pub fn summary(&self, now: Instant) -> (ApplyState, Option<Instant>) {
        let deadline = self.deadline(now);
        let mut state = ApplyState {
            policy: self.policy.clone(),
            revision: self
                .accepted
                .as_ref()
                .map(|accepted| accepted.info().revision),
            history: self.saved_history.clone(),
            left_behind: Notes {
                first: self.left_behind.clone(),
                count: self.left_behind.len(),
            },
            overdue: deadline.is_some_and(|deadline| deadline <= now),
            ..ApplyState::default()
        };
        state.has_unread_components =
            self.release
                .objects
                .iter()
                .zip(&self.object_states)
                .any(|(object, object_state)| {
                    object_state.conditions.is_none()
                        && object_state.entry.applied.is_some()
                        && object_state.watched.is_none()
                        && object.is_component()
                        && !self.policy.is_unmanaged(&object.id)
                });
        state.progress = self.progress(&mut state.waiting);
        let object_states = self
            .object_states
            .iter()
            .filter(|object_state| object_state.lifecycle != Lifecycle::Pruned);
        let changes =
            object_states.flat_map(|object_state| self.describe(object_state, &mut state, now));
        let next_change = changes
            .chain([deadline])
            .flatten()
            .filter(|at| *at > now)
            .min();
        let is_left = |object_state: &ObjectState| {
            object_state.lifecycle == Lifecycle::Pruned
                || self.policy.is_unmanaged(&object_state.entry.id)
        };
        state.torn_down = self.policy.teardown && self.object_states.iter().all(is_left);
        (state, next_change)
    }

    /// Adds what there is to say of `object_state`, and returns the times at which that may change.
    fn describe(
        &self,
        object_state: &ObjectState,
        state: &mut ApplyState,
        now: Instant,
    ) -> [Option<Instant>; 2] {
        let id = &object_state.entry.id;
        let mut failing_at = None;
        match (
            object_state
                .failure
                .as_deref()
                .filter(|failure| failure.confirmed),
            object_state.issue.as_deref(),
        ) {
            (Some(failure), _) => {
                let reason = if object_state.lifecycle == Lifecycle::Pruning {
                    "PruneFailed"
                } else {
                    "ApplyFailed"
                };
                state
                    .failures
                    .add_failure(id, reason, &failure.error.message);
            }
            (
                _,
                Some(ObjectIssue::Unhealthy {
                    health: Health::Failed(why),
                    ..
                }),
            ) => state.failures.add_failure(id, "Unhealthy", why),
            (
                _,
                Some(ObjectIssue::Unhealthy {
                    health: Health::Waiting(why),
                    since,
                }),
            ) => {
                let grace = RECOVERY.min(self.policy.rollout.progress_deadline.get());
                failing_at = matches!(self.phase, Phase::Completed).then_some(*since + grace);
                if failing_at.is_some_and(|at| at <= now) {
                    state.failures.add_failure(id, "Unhealthy", why);
                }
            }

            (
                _,
                Some(ObjectIssue::PruneBlocked {
                    reason, message, ..
                }),
            ) => {
                state.left_behind.add(id, reason, message);
                if *reason == "Terminating"
                    && (self.policy.teardown || !matches!(self.phase, Phase::Completed))
                {
                    state.waiting.add(id, reason, message);
                }
            }
            _ => {}
        }
        if let Some(cause) = &object_state.drifted {
            state.drifted.add(id, "Drifted", cause);
        }
        let repair_backoff = object_state
            .repairs
            .as_deref()
            .filter(|repairs| repairs.is_conflict(now));
        if let Some(repair_backoff) = repair_backoff {
            let advice = "repairs are slowing down; stop that controller, or add an override with ignoreFields";
            state.contested.add(
                id,
                "Contested",
                &format!("{} again and again, so {advice}", repair_backoff.cause),
            );
        }
        if let Some(conditions) = object_state
            .conditions
            .clone()
            .filter(|_| object_state.lifecycle == Lifecycle::Desired)
        {
            state.components.push(ComponentReport {
                name: id.name.clone(),
                conditions,
            });
        }
        [
            failing_at,
            repair_backoff.map(|repair_backoff| repair_backoff.resets_at()),
        ]
    }

    fn progress(&self, waiting: &mut Notes) -> Progress {
        let count = |n: usize| u32::try_from(n).unwrap_or(u32::MAX);
        let completed = matches!(self.phase, Phase::Completed);
        let mut progress = Progress::default();
        for component in self.order.components() {
            let (place, total) = (
                &self.release.objects[component.objects.start].place,
                component.objects.len(),
            );
            let done = if completed { total } else { component.done };
            let mut waiting_for = Vec::new();
            for (index, reason, message) in self.waits(component).filter(|_| !completed) {
                let id = &self.object_states[index].entry.id;
                waiting.add(id, reason, &message);
                if waiting_for.len() < WAITS_SHOWN {
                    waiting_for.push(note(id, reason, &message));
                }
            }
            progress.done += count(done);
            progress.total += count(total);
            if progress.components.len() < COMPONENTS_SHOWN {
                let (name, level) = (place.component.to_string(), place.level);
                let (done, total) = (count(done), count(total));
                progress.components.push(ComponentProgress {
                    name,
                    level,
                    done,
                    total,
                    waiting_for,
                });
            }
        }
        progress
    }

    /// The objects that hold `component` up. Those that are merely queued are not among them.
    fn waits(
        &self,
        component: &Component,
    ) -> impl Iterator<Item = (usize, &'static str, std::borrow::Cow<'_, str>)> {
        component.objects.clone().filter_map(|index| {
            let object_state = &self.object_states[index];
            match (
                self.order.progress(index),
                &object_state.failure,
                object_state.issue.as_deref(),
            ) {
                (ApplyProgress::ApplyFailed, Some(failure), _) => {
                    Some((index, "ApplyFailed", failure.error.message.as_str().into()))
                }
                (
                    ApplyProgress::Applied,
                    _,
                    Some(ObjectIssue::Unhealthy {
                        health: Health::Waiting(why) | Health::Failed(why),
                        ..
                    }),
                ) => Some((index, "Unhealthy", (&**why).into())),
                (ApplyProgress::Pending, ..) => {
                    let awaited = &self.object_states[self.order.awaited_by(index)?].entry.id;
                    Some((index, "Blocked", format!("waits for {awaited}").into()))
                }
                _ => None,
            }
        })
    }
}
