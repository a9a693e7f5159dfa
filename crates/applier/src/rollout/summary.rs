//! The rollout as status shows it.

use std::time::Duration;

use relsync_api::{ComponentProgress, Progress};
use tokio::time::Instant;

use super::{
    Phase, Rollout,
    slot::{Fate, Remark, Slot},
};
use crate::{
    ApplyState, ComponentReport, Notes,
    gates::{Component, Standing},
    health::Health,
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
            steering: self.steering.clone(),
            revision: self
                .accepted
                .as_ref()
                .map(|accepted| accepted.verdict().revision),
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
                .zip(&self.slots)
                .any(|(object, slot)| {
                    slot.conditions.is_none()
                        && slot.entry.applied.is_some()
                        && slot.place.is_none()
                        && object.is_component()
                        && !self.steering.is_unmanaged(&object.id)
                });
        state.progress = self.progress(&mut state.waiting);
        let slots = self
            .slots
            .iter()
            .filter(|slot| slot.fate != Fate::Forgotten);
        let changes = slots.flat_map(|slot| self.describe(slot, &mut state, now));
        let next_change = changes
            .chain([deadline])
            .flatten()
            .filter(|at| *at > now)
            .min();
        let is_left = |slot: &Slot| {
            slot.fate == Fate::Forgotten || self.steering.is_unmanaged(&slot.entry.id)
        };
        state.torn_down = self.steering.teardown && self.slots.iter().all(is_left);
        (state, next_change)
    }

    /// Adds what there is to say of `slot`, and returns the times at which that may change.
    fn describe(&self, slot: &Slot, state: &mut ApplyState, now: Instant) -> [Option<Instant>; 2] {
        let id = &slot.entry.id;
        let mut failing_at = None;
        match (
            slot.failure.as_deref().filter(|failure| failure.confirmed),
            slot.remark.as_deref(),
        ) {
            (Some(failure), _) => {
                let reason = if slot.fate == Fate::Doomed {
                    "PruneFailed"
                } else {
                    "ApplyFailed"
                };
                state
                    .failures
                    .add_failure(id, reason, &failure.trouble.message);
            }
            (
                _,
                Some(Remark::Unhealthy {
                    health: Health::Failed(why),
                    ..
                }),
            ) => state.failures.add_failure(id, "Unhealthy", why),
            (
                _,
                Some(Remark::Unhealthy {
                    health: Health::Waiting(why),
                    since,
                }),
            ) => {
                let grace = RECOVERY.min(self.steering.rollout.progress_deadline.get());
                failing_at = matches!(self.phase, Phase::Completed).then_some(*since + grace);
                if failing_at.is_some_and(|at| at <= now) {
                    state.failures.add_failure(id, "Unhealthy", why);
                }
            }

            (
                _,
                Some(Remark::Lingering {
                    reason, message, ..
                }),
            ) => {
                state.left_behind.add(id, reason, message);
                if *reason == "Terminating"
                    && (self.steering.teardown || !matches!(self.phase, Phase::Completed))
                {
                    state.waiting.add(id, reason, message);
                }
            }
            _ => {}
        }
        if let Some(cause) = &slot.drifted {
            state.drifted.add(id, "Drifted", cause);
        }
        let fight = slot
            .repairs
            .as_deref()
            .filter(|repairs| repairs.is_fight(now));
        if let Some(fight) = fight {
            let advice = "repairs are slowing down; stop that controller, or add an override with ignoreFields";
            state.contested.add(
                id,
                "Contested",
                &format!("{} again and again, so {advice}", fight.cause),
            );
        }
        if let Some(conditions) = slot
            .conditions
            .clone()
            .filter(|_| slot.fate == Fate::Wanted)
        {
            state.components.push(ComponentReport {
                name: id.name.clone(),
                conditions,
            });
        }
        [failing_at, fight.map(|fight| fight.forgotten_at())]
    }

    fn progress(&self, waiting: &mut Notes) -> Progress {
        let count = |n: usize| u32::try_from(n).unwrap_or(u32::MAX);
        let completed = matches!(self.phase, Phase::Completed);
        let mut progress = Progress::default();
        for component in self.gates.components() {
            let (place, total) = (
                &self.release.objects[component.objects.start].place,
                component.objects.len(),
            );
            let done = if completed { total } else { component.done };
            let mut waiting_for = Vec::new();
            for (index, reason, message) in self.waits(component).filter(|_| !completed) {
                let id = &self.slots[index].entry.id;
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
            let slot = &self.slots[index];
            match (
                self.gates.standing(index),
                &slot.failure,
                slot.remark.as_deref(),
            ) {
                (Standing::Refused, Some(failure), _) => Some((
                    index,
                    "ApplyFailed",
                    failure.trouble.message.as_str().into(),
                )),
                (
                    Standing::Applied,
                    _,
                    Some(Remark::Unhealthy {
                        health: Health::Waiting(why) | Health::Failed(why),
                        ..
                    }),
                ) => Some((index, "Unhealthy", (&**why).into())),
                (Standing::Pending, ..) => {
                    let awaited = &self.slots[self.gates.awaited_by(index)?].entry.id;
                    Some((index, "Blocked", format!("waits for {awaited}").into()))
                }
                _ => None,
            }
        })
    }
}
