//! The three durations of an election. They have the names that Kubernetes' own components use.

use std::time::Duration;

/// How long a Lease lasts and how often it is renewed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LeaseTimings {
    pub(super) lease_duration: Duration,
    pub(super) renew_deadline: Duration,
    pub(super) retry_period: Duration,
}

/// Why timings would allow two leaders, or none.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum LeaseTimingsError {
    /// A standby could take over while the leader still writes.
    #[error("--leader-elect-lease-duration must be longer than --leader-elect-renew-deadline")]
    DurationTooShort,
    /// One late renewal would cost the Lease.
    #[error("--leader-elect-renew-deadline must be at least twice --leader-elect-retry-period")]
    DeadlineTooShort,
}

impl LeaseTimings {
    /// A standby waits for `lease_duration` after the last renewal. The leader renews every
    /// `retry_period`, and stops writing `renew_deadline` after it sent the last confirmed one.
    pub fn new(
        lease_duration: Duration,
        renew_deadline: Duration,
        retry_period: Duration,
    ) -> Result<Self, LeaseTimingsError> {
        if lease_duration <= renew_deadline {
            return Err(LeaseTimingsError::DurationTooShort);
        }
        if renew_deadline < retry_period * 2 {
            return Err(LeaseTimingsError::DeadlineTooShort);
        }
        Ok(Self {
            lease_duration,
            renew_deadline,
            retry_period,
        })
    }

    /// The Lease holds whole seconds. Rounding down would let a standby take over early.
    pub(super) fn lease_seconds(self) -> i32 {
        self.lease_duration.as_secs_f64().ceil() as i32
    }
}
