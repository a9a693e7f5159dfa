//! The rollout as status shows it.

use std::{borrow::Cow, time::Duration};

use relsync_api::{ComponentProgress, Progress};
use relsync_model::{ObjectFailure, Reason, truncate};
use tokio::time::Instant;

use super::{
    Phase, Rollout,
    object_state::{Lifecycle, ObjectIssue, ObjectState},
};
use crate::{
    ApplyState, ComponentReport, Notes,
    health::Health,
    order::{ApplyProgress, Component},
    state::{MAX_MESSAGE_BYTES, note},
};

/// A completed release is not failing for as long as a Pod usually takes to come back.
pub(super) const RECOVERY: Duration = Duration::from_mins(2);
const COMPONENTS_SHOWN: usize = 200;
const WAITS_SHOWN: usize = 5;

impl Rollout {
    /// The state at `now`, and when it changes next by the mere passing of time.
    pub fn summary(&mut self, now: Instant) -> (ApplyState, Option<Instant>) {
        let deadline = self.deadline();
        let mut state = ApplyState {
            policy: self.policy.clone(),
            revision: self.revision(),
            history: self.saved_history.clone(),
            rollback: self
                .rollback_outlook
                .as_ref()
                .map(|(_, outlook)| outlook.clone()),
            left_behind: Notes {
                first: self.left_behind.clone(),
                count: self.left_behind.len(),
            },
            overdue: deadline.is_some_and(|deadline| deadline <= now),
            health: self.health_report(now),
            unmatched_overrides: self.unmatched_overrides.clone(),
            ..ApplyState::default()
        };
        state.has_unread_components =
            (self.release.objects.iter().zip(&self.objects)).any(|(manifest, object)| {
                !object.is_reconciled
                    && object.entry.applied.is_some()
                    && manifest.is_component()
                    && !self.policy.is_unmanaged(&manifest.id)
            });
        state.progress = self.progress(&mut state.waiting);
        let objects = self
            .objects
            .iter()
            .filter(|object| object.lifecycle != Lifecycle::Pruned);
        let changes = objects.flat_map(|object| self.describe(object, &mut state, now));
        let next_change = changes
            .chain([deadline])
            .flatten()
            .filter(|at| *at > now)
            .min();
        for (_, hook, reason, message) in self.hooks.notes() {
            state.waiting.add(&hook.id, reason, &message);
            if reason == Reason::HookFailed {
                state.failures.add_failure(&hook.id, reason, &message);
            }
        }
        state.torn_down =
            self.policy.teardown && self.has_no_objects_left() && self.hooks.are_finished(|_| true);
        // The first cause is kept, since a changing one would restart the automatic rollback.
        if !state.overdue {
            self.overdue_cause = None;
        } else if self.overdue_cause.is_none() && state.waiting.count > 0 {
            self.overdue_cause = Some(state.waiting.to_string());
        }
        state.overdue_cause = self.overdue_cause.clone();
        self.remember_failures(now);
        (state, next_change)
    }

    pub(super) fn has_no_objects_left(&self) -> bool {
        (self.objects.iter())
            .all(|it| it.lifecycle == Lifecycle::Pruned || self.policy.is_unmanaged(&it.entry.id))
    }

    /// Saves the record when the set of failing objects changes. A new message alone waits for the next save.
    fn remember_failures(&mut self, now: Instant) {
        let stored = |object: &ObjectState| {
            let (reason, message) = self.failure(object, now)?;
            Some(ObjectFailure {
                id: object.entry.id.clone(),
                is_unhealthy: reason == Reason::Unhealthy,
                message: truncate(&message, MAX_MESSAGE_BYTES),
            })
        };
        let failures: Vec<_> = self
            .objects
            .iter()
            .filter_map(stored)
            .take(Notes::MAX)
            .collect();
        let key = |it: &ObjectFailure| (it.id.clone(), it.is_unhealthy);
        if !failures.iter().map(key).eq(self.failures.iter().map(key)) {
            self.save_by(now);
        }
        self.failures = failures;
    }

    /// Why `object` makes the release `Failing` at `now`, if it does.
    fn failure<'a>(&self, object: &'a ObjectState, now: Instant) -> Option<(Reason, Cow<'a, str>)> {
        let failure = object.failure.as_deref().filter(|it| it.confirmed);
        match (object.lifecycle, failure, object.issue.as_deref()) {
            (Lifecycle::Pruned, ..) => None,
            (Lifecycle::Pruning, Some(it), _) => {
                Some((Reason::PruneFailed, (&it.error.message).into()))
            }
            (_, Some(it), _) => Some((Reason::ApplyFailed, (&it.error.message).into())),
            (.., Some(ObjectIssue::Unhealthy { health, .. })) => {
                let is_overdue = || self.failing_at(object).is_some_and(|at| at <= now);
                let why = match health {
                    Health::Failed(why) => why,
                    Health::Waiting(why) if is_overdue() => why,
                    _ => return None,
                };
                Some((Reason::Unhealthy, object.health.explain(why)))
            }
            _ => None,
        }
    }

    /// When an object of a completed release has been unhealthy for too long.
    fn failing_at(&self, object: &ObjectState) -> Option<Instant> {
        let grace = RECOVERY.min(self.policy.rollout.progress_deadline.get());
        match (&self.phase, object.issue.as_deref()?) {
            (Phase::Completed, ObjectIssue::Unhealthy { since, .. }) => Some(*since + grace),
            _ => None,
        }
    }

    /// Adds what there is to say of `object`, and returns the times at which that may change.
    fn describe(
        &self,
        object: &ObjectState,
        state: &mut ApplyState,
        now: Instant,
    ) -> [Option<Instant>; 3] {
        let id = &object.entry.id;
        if let Some((reason, message)) = self.failure(object, now) {
            state.failures.add_failure(id, reason, &message);
        } else if let Some(ObjectIssue::PruneBlocked {
            reason, message, ..
        }) = object.issue.as_deref()
        {
            state.left_behind.add(id, *reason, message);
            if *reason == Reason::Terminating
                && (self.policy.teardown || !matches!(self.phase, Phase::Completed))
            {
                state.waiting.add(id, *reason, message);
            }
        }
        if let Some(kept) = &object.entry.kept {
            state.left_behind.add(id, Reason::Kept, &kept.message);
        }
        if let Some(cause) = &object.drifted {
            state.drifted.add(id, Reason::Drifted, cause);
        }
        let repair_backoff = object
            .repairs
            .as_deref()
            .filter(|repairs| repairs.is_conflict(now));
        if let Some(repair_backoff) = repair_backoff {
            let advice = "repairs are slowing down; stop that controller, or add an override with ignoreFields";
            state.contested.add(
                id,
                Reason::Contested,
                &format!("{} again and again, so {advice}", repair_backoff.cause),
            );
        }
        if let Some(conditions) = object
            .conditions
            .clone()
            .filter(|_| object.lifecycle == Lifecycle::Desired)
        {
            state.components.push(ComponentReport {
                name: id.name.clone(),
                conditions,
            });
        }
        [
            self.failing_at(object),
            object.health.flaps_until(now),
            repair_backoff.map(|repair_backoff| repair_backoff.resets_at()),
        ]
    }

    fn progress(&self, waiting: &mut Notes) -> Progress {
        let count = |n: usize| u32::try_from(n).unwrap_or(u32::MAX);
        let completed = matches!(self.phase, Phase::Completed);
        let mut progress = Progress::default();
        for (number, component) in self.order.components().iter().enumerate() {
            let total = component.objects.len();
            let done = if completed { total } else { component.done };
            let hooks = self.hooks.notes().filter(|(of, ..)| *of == number);
            let mut waiting_for = Vec::from_iter(
                hooks.map(|(_, hook, reason, message)| note(&hook.id, reason, &message)),
            );
            for (index, reason, message) in self.waits(component).filter(|_| !completed) {
                let id = &self.objects[index].entry.id;
                waiting.add(id, reason, &message);
                if waiting_for.len() < WAITS_SHOWN {
                    waiting_for.push(note(id, reason, &message));
                }
            }
            progress.done += count(done);
            progress.total += count(total);
            if progress.components.len() < COMPONENTS_SHOWN
                && (total > 0 || !waiting_for.is_empty())
            {
                let (name, level) = (component.name.to_string(), component.level);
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
    fn waits(&self, component: &Component) -> impl Iterator<Item = (usize, Reason, Cow<'_, str>)> {
        let healthy_wait = self.healthy_wait_note();
        component.objects.clone().filter_map(move |index| {
            let object = &self.objects[index];
            if let Some((_, message)) = healthy_wait.as_ref().filter(|(at, _)| *at == index) {
                return Some((index, Reason::MinHealthyTime, message.clone().into()));
            }
            match (
                self.order.progress(index),
                &object.failure,
                object.issue.as_deref(),
            ) {
                (ApplyProgress::ApplyFailed, Some(failure), _) => Some((
                    index,
                    Reason::ApplyFailed,
                    failure.error.message.as_str().into(),
                )),
                (ApplyProgress::Applied, _, Some(ObjectIssue::Unhealthy { health, .. })) => Some((
                    index,
                    Reason::Unhealthy,
                    object.health.explain(health.message()?),
                )),
                (ApplyProgress::Pending, ..) if object.entry.migration.is_some() => {
                    let done = object.entry.migration.as_ref()?.done;
                    let message = format!(
                        "is migrating its stored objects to the new storage version: {done} done"
                    );
                    Some((index, Reason::Migrating, message.into()))
                }
                (ApplyProgress::Pending, ..) => {
                    let awaited = &self.objects[self.order.awaited_by(index)?].entry.id;
                    Some((
                        index,
                        Reason::Blocked,
                        format!("waits for {awaited}").into(),
                    ))
                }
                _ => None,
            }
        })
    }
}
