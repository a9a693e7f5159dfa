//! When to look for root causes. Pods and Events are polled, and only for objects that are waited
//! for, so a healthy release costs no request and no watch.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Rollout,
    object_state::{ObjectIssue, ObjectState},
};
use crate::{
    health::Health,
    probe::{Probe, ProbeResult},
};

/// Most objects become healthy sooner.
const FIRST_LOOK: Duration = Duration::from_secs(3);
const INTERVAL: Duration = Duration::from_secs(8);
/// Bounds the cost of a release in which everything waits. The rest follow in later rounds.
const PER_ROUND: usize = 20;

#[derive(Default)]
pub(super) struct Diagnosis {
    due: Option<Instant>,
    under_way: usize,
    /// The object at which the next round starts.
    cursor: usize,
}

impl Diagnosis {
    /// Notes that an object is unhealthy.
    pub fn request(&mut self, now: Instant) {
        self.due.get_or_insert(now + FIRST_LOOK);
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.due.filter(|_| self.under_way == 0)
    }
}

fn needs_diagnosis(object: &ObjectState) -> bool {
    match object.issue.as_deref() {
        // A failed Job does not change, and the reconcile that found it failed has looked already.
        Some(ObjectIssue::Unhealthy {
            health: Health::Failed(_),
            ..
        }) => !object.entry.id.is("batch", "Job"),
        Some(ObjectIssue::Unhealthy { health, .. }) => health.is_unhealthy(),
        _ => false,
    }
}

impl Rollout {
    /// The probes to start now.
    pub fn probes(&mut self, now: Instant) -> Vec<Probe> {
        let mut probes = Vec::new();
        if self.diagnosis.wake_at().is_some_and(|due| due <= now) {
            let cursor = self.diagnosis.cursor;
            for index in (cursor..self.objects.len()).chain(0..cursor) {
                let object = &self.objects[index];
                if let Some(watched) = object.watched.as_ref().filter(|_| needs_diagnosis(object))
                    && probes.len() < PER_ROUND
                {
                    probes.push(Probe::RootCause(index, watched.address.clone()));
                    self.diagnosis.cursor = index + 1;
                }
            }
            self.diagnosis.under_way = probes.len();
            self.diagnosis.due = (!probes.is_empty()).then(|| now + INTERVAL);
        }
        probes.extend(self.restart_probes(now));
        probes
    }

    pub fn finish_probe(&mut self, result: ProbeResult, now: Instant) {
        match result {
            ProbeResult::Restarts(index, counts) => self.count_restarts(index, counts, now),
            ProbeResult::RootCause(index, cause) => {
                self.diagnosis.under_way -= 1;
                let object = &mut self.objects[index];
                match cause {
                    Ok(cause) if needs_diagnosis(object) => {
                        object.health.cause = cause.map(|it| self.redactor.text(&it).into())
                    }
                    Ok(_) => {}
                    Err(error) => {
                        tracing::debug!(object = %object.entry.id, %error, "no root cause")
                    }
                }
            }
        }
    }
}
