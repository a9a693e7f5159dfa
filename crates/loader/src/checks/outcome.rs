//! What one check found, before waivers.

use std::fmt::Display;

use futures::{StreamExt, stream};
use relsync_api::CheckResult;
use relsync_model::{join_limited, truncate};

use super::RecheckTrigger;

/// How many causes a message spells out.
const SHOWN: usize = 5;
const MAX_CAUSE_BYTES: usize = 450;

pub(super) struct CheckOutcome {
    pub result: CheckResult,
    pub message: String,
    /// What people should know whatever the result. It reaches `plan`, status and Events.
    pub warnings: Vec<String>,
    /// The objects that the API server denies, if a rollback is let through all the same.
    pub denied: Option<String>,
    pub triggers: Vec<RecheckTrigger>,
}

impl CheckOutcome {
    pub fn new(result: CheckResult, message: impl Into<String>) -> Self {
        Self {
            result,
            message: message.into(),
            warnings: Vec::new(),
            denied: None,
            triggers: Vec::new(),
        }
    }

    pub fn passed(message: impl Into<String>) -> Self {
        Self::new(CheckResult::Passed, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(CheckResult::Failed, message)
    }

    pub fn could_not_check(message: impl Into<String>) -> Self {
        Self::new(CheckResult::CouldNotCheck, message)
    }

    pub fn with_warnings(mut self, warnings: impl IntoIterator<Item = String>) -> Self {
        self.warnings.extend(warnings);
        self
    }

    pub fn because_of(self, triggers: impl IntoIterator<Item = RecheckTrigger>) -> Self {
        Self {
            triggers: triggers.into_iter().collect(),
            ..self
        }
    }
}

/// What a check of many things found wrong.
#[derive(Default)]
pub(super) struct Problems {
    /// What is wrong.
    pub failures: Vec<String>,
    /// What could not be judged.
    pub inconclusive: Vec<String>,
    pub triggers: Vec<RecheckTrigger>,
}

impl Problems {
    pub fn absorb(&mut self, other: Self) {
        self.failures.extend(other.failures);
        self.inconclusive.extend(other.inconclusive);
        self.triggers.extend(other.triggers);
    }

    /// The outcome, if there is any problem. `advice` says what to do about the failures.
    pub fn into_rejection(self, advice: &str) -> Option<CheckOutcome> {
        let (failures, inconclusive) = (some_of(&self.failures), some_of(&self.inconclusive));
        let outcome = match (self.failures.len(), self.inconclusive.len()) {
            (0, 0) => return None,
            (0, _) => CheckOutcome::could_not_check(format!(
                "{inconclusive}. Fix the cause. If this release is the fix, waive this check"
            )),
            (_, 0) => CheckOutcome::failed(format!("{failures}. {advice}")),
            _ => CheckOutcome::failed(format!(
                "{failures}. {advice}. Could not check: {inconclusive}"
            )),
        };
        Some(outcome.because_of(self.triggers))
    }
}

/// The first few of `causes`, and a count of the rest.
pub(super) fn some_of(causes: impl IntoIterator<Item = impl Display>) -> String {
    let brief = |cause: String| truncate(cause.trim_end_matches('.'), MAX_CAUSE_BYTES);
    join_limited(causes.into_iter().map(|c| brief(c.to_string())), SHOWN)
}

/// `1 object`, `2 objects`.
pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The results of `work` on each item, in the items' order, with `limit` under way at a time.
pub(crate) async fn each<'a, T, F: Future>(
    items: &'a [T],
    limit: usize,
    work: impl Fn(&'a T) -> F,
) -> Vec<F::Output> {
    let numbered = |index: usize| {
        let result = work(&items[index]);
        async move { (index, result.await) }
    };
    // Unordered, so that one slow call does not keep the others from starting.
    let results = stream::iter(0..items.len()).map(numbered);
    let mut results: Vec<_> = results.buffer_unordered(limit).collect().await;
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
