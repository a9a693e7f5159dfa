//! Growing pauses between retries.

use std::time::Duration;

/// Doubles a pause from `initial` up to `max`, with jitter so that many releases spread out.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    /// The pause after the first failure.
    pub initial: Duration,
    /// The longest pause.
    pub max: Duration,
}

impl Backoff {
    /// The pause after `failures` failures in a row, counted from 1.
    pub fn after(self, failures: u32) -> Duration {
        let doubled = self
            .initial
            .saturating_mul(1 << failures.saturating_sub(1).min(20));
        crate::random::jitter(doubled.min(self.max))
    }

    /// Waits for [`Self::after`].
    pub async fn sleep(self, failures: u32) {
        tokio::time::sleep(self.after(failures)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_and_never_pass_the_cap() {
        let backoff = Backoff {
            initial: Duration::from_secs(1),
            max: Duration::from_secs(60),
        };
        assert!(backoff.after(1) <= Duration::from_secs(1));
        assert!(backoff.after(4) > Duration::from_secs(6));
        assert!(
            (7..100)
                .chain([u32::MAX])
                .all(|n| (47..=60).contains(&backoff.after(n).as_secs()))
        );
    }
}
