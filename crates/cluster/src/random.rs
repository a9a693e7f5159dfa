//! Randomness for jitter and identifiers, which a test can seed. It is not for secrets.

use std::time::Duration;

use uuid::Uuid;

/// Makes all that follows on this thread repeatable, and so all of a single-threaded runtime.
pub fn seed(seed: u64) {
    fastrand::seed(seed);
}

/// `duration`, shortened by up to a fifth so that many releases spread out.
pub fn jitter(duration: Duration) -> Duration {
    duration.mul_f64(1.0 - fastrand::f64() / 5.0)
}

/// A version 4 UUID.
pub fn uuid() -> Uuid {
    uuid::Builder::from_random_bytes(fastrand::u128(..).to_be_bytes()).into_uuid()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_repeats_the_same_values() {
        let draw = |from| {
            seed(from);
            (jitter(Duration::from_secs(100)), uuid())
        };
        assert_eq!(draw(7), draw(7));
        assert_ne!(draw(7), draw(8));
        assert_eq!(draw(7).1.get_version_num(), 4);
    }
}
