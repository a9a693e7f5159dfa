//! Slows down the repairs of an object whose fields another controller keeps overwriting.

use std::time::Duration;

use tokio::time::Instant;

/// This many repairs in a row mean a conflict with another controller.
const CONFLICT_THRESHOLD: u32 = 12;
/// A repair that holds for this long resets the count.
const RESET_AFTER: Duration = Duration::from_secs(10);

/// The recent repairs of one object.
#[derive(Clone, Debug)]
pub(crate) struct RepairBackoff {
    in_a_row: u32,
    last: Instant,
    /// What last happened to the object.
    pub cause: String,
}

impl RepairBackoff {
    /// `earlier`, and one more at `now`.
    pub fn and_one(earlier: Option<&Self>, cause: String, now: Instant) -> Self {
        let ongoing = earlier.filter(|earlier| now < earlier.resets_at());
        Self {
            in_a_row: ongoing.map_or(1, |earlier| earlier.in_a_row + 1),
            last: now,
            cause,
        }
    }

    /// The earliest time for the next repair.
    pub fn next_at(&self) -> Instant {
        let seconds = self
            .in_a_row
            .checked_sub(CONFLICT_THRESHOLD)
            .map_or(0, |over| 1 << over.min(6));
        self.last + Duration::from_secs(seconds)
    }

    /// When the count resets, unless another repair comes first.
    pub fn resets_at(&self) -> Instant {
        self.next_at() + RESET_AFTER
    }

    pub fn is_conflict(&self, now: Instant) -> bool {
        self.in_a_row >= CONFLICT_THRESHOLD && now < self.resets_at()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many repairs ten minutes hold if each is undone after `gap`, and whether that is a conflict.
    fn play(gap: Duration) -> (u32, bool) {
        let start = Instant::now();
        let (mut count, mut repairs) = (1, RepairBackoff::and_one(None, String::new(), start));
        while repairs.last < start + Duration::from_mins(10) {
            let now = repairs.next_at().max(repairs.last + gap);
            (count, repairs) = (
                count + 1,
                RepairBackoff::and_one(Some(&repairs), String::new(), now),
            );
        }
        assert!(!repairs.is_conflict(repairs.last + Duration::from_mins(2)));
        (count, repairs.is_conflict(repairs.last))
    }

    #[test]
    fn a_controller_is_backed_off_from_and_a_person_is_not() {
        assert_eq!(play(Duration::from_millis(5)), (27, true));
        assert_eq!(play(Duration::from_secs(15)), (41, false));
    }
}
