//! The health of one object over time.

use std::{borrow::Cow, time::Duration};

use relsync_payload::ContentHash;
use tokio::time::Instant;

use crate::{health::Health, reconcile::Observation};

/// An object that turns unhealthy this often within `FLAP_WINDOW`, with no change to it, is flapping.
pub(super) const FLAP_COUNT: usize = 3;
pub(super) const FLAP_WINDOW: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(super) struct HealthRecord {
    /// None until the object has been looked at.
    pub latest: Option<Observation>,
    /// The root cause, while the object is unhealthy.
    pub cause: Option<Box<str>>,
    /// Its metadata hash at the latest observation. A new generation explains a loss of health.
    metadata_hash: Option<ContentHash>,
    /// The last few times at which it turned unhealthy by itself.
    losses: Vec<Instant>,
}

impl HealthRecord {
    pub fn observe(&mut self, seen: Observation, metadata_hash: Option<ContentHash>, now: Instant) {
        let is_unhealthy = matches!(&seen, Observation::Judged(health) if health.is_unhealthy());
        let was_healthy = self.latest == Some(Observation::Judged(Health::Healthy));
        if is_unhealthy && was_healthy && metadata_hash == self.metadata_hash {
            self.losses.insert(0, now);
            self.losses.truncate(FLAP_COUNT);
        }
        self.cause.take_if(|_| !is_unhealthy);
        (self.latest, self.metadata_hash) = (Some(seen), metadata_hash);
    }

    /// When the object stops counting as flapping, if it does so at `now`.
    pub fn flaps_until(&self, now: Instant) -> Option<Instant> {
        Some(*self.losses.get(FLAP_COUNT - 1)? + FLAP_WINDOW).filter(|until| *until > now)
    }

    /// `symptom`, led by its root cause.
    pub fn explain<'a>(&self, symptom: &'a str) -> Cow<'a, str> {
        match &self.cause {
            Some(cause) => format!("{cause}; {symptom}").into(),
            None => symptom.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_flaps_if_it_keeps_losing_its_health_without_being_changed() {
        let (start, minute) = (Instant::now(), Duration::from_mins(1));
        let after_losses = |minutes: &[u32], is_changed: bool| {
            let (mut record, mut now) = (HealthRecord::default(), start);
            for at in minutes {
                now = start + minute * *at;
                let hash = |it: &str| Some(ContentHash::of(it.as_bytes()));
                record.observe(Observation::Judged(Health::Healthy), hash("a"), now);
                let waiting = Observation::Judged(Health::Waiting("down".into()));
                record.observe(waiting, hash(if is_changed { "b" } else { "a" }), now);
            }
            record.flaps_until(now).map(|until| until - start)
        };
        assert_eq!(after_losses(&[0, 1], false), None);
        assert_eq!(after_losses(&[0, 1, 2], false), Some(minute * 10));
        assert_eq!(after_losses(&[0, 1, 2, 9], false), Some(minute * 11));
        assert_eq!(after_losses(&[0, 6, 12], false), None);
        assert_eq!(after_losses(&[0, 1, 2], true), None, "as when it is scaled");
    }
}
