//! What the rollout makes of a finished visit.

use std::time::Duration;

use relsync_api::{ObjectNote, Time};
use relsync_cluster::{Backoff, JobEnd, Seen};
use relsync_payload::ObjectId;
use tokio::time::Instant;

use super::{
    Rollout,
    slot::{Failure, Fate, Remark},
};
use crate::{
    ApplyEvent, Notes,
    fight::Repairs,
    gates::Standing,
    health::Health,
    state::note,
    visit::{InPlace, Outcome, Removal, Report, Trouble},
};

const TRANSIENT: Backoff = Backoff {
    first: Duration::from_millis(50),
    most: Duration::from_secs(15),
};
const CRD_POLL: Duration = Duration::from_millis(400);
const LASTING: Backoff = Backoff {
    first: Duration::from_secs(1),
    most: Duration::from_mins(2),
};
const LINGERING: Backoff = Backoff {
    first: Duration::from_millis(500),
    most: Duration::from_mins(1),
};
/// No watch covers an object that is meant to be absent.
const ABSENCE_CHECK: Backoff = Backoff {
    first: Duration::from_mins(12),
    most: Duration::from_mins(12),
};

impl Rollout {
    pub fn finish(&mut self, report: Report, now: Instant) {
        let index = report.token;
        self.agenda.finish(index);
        if let Some(seen) = &report.seen {
            self.remember_job(index, seen, now);
        }
        let slot = &mut self.slots[index];
        (slot.place, slot.seen) = (report.place, report.seen);
        if let Some(place) = slot.place.as_ref().filter(|place| {
            slot.entry.id.namespace.is_empty() && !place.address.namespace.is_empty()
        }) {
            slot.entry.namespace = Some(place.address.namespace.clone());
        }
        let standing = match report.outcome {
            Ok(outcome) => self.succeed(index, outcome, now),
            Err(trouble) => self.fail(index, trouble, now),
        };
        if self.slots[index].errand_counts {
            self.gates.set(index, standing);
        }
        if std::mem::take(&mut self.slots[index].has_news) {
            self.consider_news(index, now);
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
            let Some(slot) = self.slots.iter_mut().find(|slot| slot.entry.id == id) else {
                continue;
            };
            if reason == "Unhealthy" {
                let health = Health::Failed(message.as_str().into());
                slot.remark = Some(Box::new(Remark::Unhealthy { health, since }));
            } else {
                let trouble = Trouble {
                    message: message.clone(),
                    transient: false,
                };
                slot.failure = Some(Box::new(Failure {
                    trouble,
                    count: 0,
                    since,
                    confirmed: true,
                }));
            }
        }
    }

    /// Settles an object that needs no visit: it is unmanaged, or there is nothing to keep yet.
    pub(super) fn leave_alone(&mut self, index: usize, now: Instant) {
        self.agenda.finish(index);
        if self.slots[index].fate == Fate::Forgotten {
            self.watch_for_return(index, now);
        }
        let slot = &mut self.slots[index];
        (slot.failure, slot.remark, slot.repairs) = (None, None, None);
        (slot.conditions, slot.drifted) = (None, None);
        if slot.fate == Fate::Doomed {
            let message = "is not pruned while an override marks it unmanaged".to_owned();
            slot.remark = Some(Box::new(Remark::Lingering {
                reason: "Unmanaged",
                message,
                visits: 0,
            }));
        }
        self.gates.set(index, Standing::Healthy);
    }

    pub(super) fn remember_job(&mut self, index: usize, seen: &Seen, now: Instant) {
        if let (Some(JobEnd::Failed(why)), Some(manifest)) = (&seen.job_end, seen.applied_hash) {
            self.slots[index].failed_job = Some(Box::new((manifest, why.clone())));
        }
        let entry = &mut self.slots[index].entry;
        if seen.job_end == Some(JobEnd::Complete) && entry.finished != seen.applied_hash {
            entry.finished = seen.applied_hash;
            self.save_by(now);
        }
    }

    fn succeed(&mut self, index: usize, outcome: Outcome, now: Instant) -> Standing {
        let slot = &mut self.slots[index];
        (slot.failure, slot.drifted) = (None, None);
        let earlier = slot.remark.take().map(|remark| *remark);
        let remark = match outcome {
            Outcome::InPlace(found) => self.in_place(index, *found, earlier, now),

            Outcome::Untouched => None,
            Outcome::Removed(removal) => {
                self.forget(
                    index,
                    removal,
                    earlier.is_some_and(|remark| remark.is_terminating()),
                    now,
                );
                None
            }
            Outcome::Lingering { reason, message } => {
                let visits = match earlier {
                    Some(Remark::Lingering { visits, .. }) => visits + 1,
                    _ => 1,
                };
                self.agenda.schedule(index, now + LINGERING.after(visits));
                Some(Remark::Lingering {
                    reason,
                    message,
                    visits,
                })
            }
        };
        let is_unhealthy = matches!(remark, Some(Remark::Unhealthy { .. }));
        self.slots[index].remark = remark.map(Box::new);
        if is_unhealthy {
            Standing::Applied
        } else {
            Standing::Healthy
        }
    }

    fn in_place(
        &mut self,
        index: usize,
        found: InPlace,
        earlier: Option<Remark>,
        now: Instant,
    ) -> Option<Remark> {
        let slot = &mut self.slots[index];
        (slot.conditions, slot.drifted) = (found.conditions, found.drifted.map(Into::into));
        if let Some(cause) = found.repaired {
            self.events.push(ApplyEvent::Repaired {
                object: slot.entry.id.clone(),
                cause: cause.clone(),
            });
            slot.repairs = Some(Box::new(Repairs::and_one(
                slot.repairs.as_deref(),
                cause,
                now,
            )));
        }
        let manifest = |applied: &Option<crate::ledger::Applied>| {
            applied.as_ref().map(|applied| applied.manifest)
        };
        let moved_on = manifest(&slot.entry.applied) != manifest(&found.applied);
        slot.entry.applied = found.applied;
        if moved_on {
            self.save_soon(now);
        }
        if self
            .release
            .objects
            .get(index)
            .is_some_and(|object| object.directives.delete)
        {
            self.agenda.schedule(index, now + ABSENCE_CHECK.after(1));
        }
        let since = match earlier {
            Some(Remark::Unhealthy { since, .. }) => since,
            _ => now,
        };
        // The health of what an update has yet to replace is not that update's concern.
        (found.health != Health::Healthy && self.slots[index].errand_counts).then_some(
            Remark::Unhealthy {
                health: found.health,
                since,
            },
        )
    }

    fn forget(&mut self, index: usize, removal: Removal, was_terminating: bool, now: Instant) {
        let slot = &mut self.slots[index];
        (slot.fate, slot.repairs) = (Fate::Forgotten, None);
        let (entry, was_known_gone) = (
            &mut slot.entry,
            slot.seen.is_none() && matches!(removal, Removal::NotOurs),
        );
        let earlier = entry
            .gone_since
            .filter(|_| was_known_gone && !was_terminating);
        entry.gone_since = earlier.or_else(|| slot.seen.is_none().then(Time::now));
        (entry.applied, entry.finished) = (None, None);
        let id = &entry.id;
        match removal {
            Removal::NotOurs if !was_terminating => {}
            Removal::NotOurs | Removal::Deleted => self.events.push(ApplyEvent::Pruned(id.clone())),
            Removal::Spared(why) => {
                let note = note(id, "Spared", why);
                self.events.push(ApplyEvent::LeftBehind(note.clone()));
                self.left_behind.push(note);
                self.left_behind.truncate(Notes::KEPT);
            }
        }
        if earlier.is_none() {
            self.save_soon(now);
        }
        self.watch_for_return(index, now);
    }

    /// Keeps the watch on a pruned object for as long as it may return, and no longer.
    fn watch_for_return(&mut self, index: usize, now: Instant) {
        let slot = &mut self.slots[index];
        match slot.entry.may_return_for().filter(|_| slot.place.is_some()) {
            Some(left) => self
                .agenda
                .schedule(index, now + left + Duration::from_secs(1)),
            None => slot.place = None,
        }
    }

    fn fail(&mut self, index: usize, trouble: Trouble, now: Instant) -> Standing {
        let slot = &mut self.slots[index];
        let earlier = slot.failure.take();
        if earlier
            .as_ref()
            .is_none_or(|earlier| earlier.trouble != trouble)
        {
            tracing::info!(object = %slot.entry.id, cause = trouble.message, "will retry");
        }
        let (count, since) = earlier.map_or((1, now), |earlier| (earlier.count + 1, earlier.since));
        let (backoff, patience) = match trouble.transient {
            true => (TRANSIENT, Duration::from_secs(8)),
            false => (LASTING, Duration::from_secs(2)),
        };
        let brings_its_crd = self.release.brings_crd_of(index);
        let mut pause = backoff.after(count);
        if trouble.transient && brings_its_crd && slot.entry.applied.is_none() {
            // A busy server takes seconds to establish a CRD. Doubling would oversleep by as much.
            pause = pause.min(CRD_POLL.max((now - since) / 8));
        }
        slot.failure = Some(Box::new(Failure {
            trouble,
            count,
            since,
            confirmed: now >= since + patience,
        }));
        self.agenda.schedule(index, now + pause);
        Standing::Refused
    }
}

impl Remark {
    fn is_terminating(&self) -> bool {
        matches!(
            self,
            Self::Lingering {
                reason: "Terminating",
                ..
            }
        )
    }
}
