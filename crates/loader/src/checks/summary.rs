//! The results of all checks as one message.

use relsync_api::{Check, CheckResult};
use relsync_model::truncate;

/// Every check by name: first what refuses and why, then what was waived, then what passed.
pub(crate) fn summarise(checks: &[Check]) -> String {
    let with = |result| checks.iter().filter(move |check| check.result == result);
    // Whatever the number of checks, each keeps its name within the condition's size.
    let room = (5000
        / checks
            .iter()
            .filter(|check| check.result.refuses())
            .count()
            .max(1))
    .max(80);
    let mut parts = Vec::new();
    for (result, verb) in [
        (CheckResult::Failed, "failed"),
        (CheckResult::CouldNotCheck, "could not check"),
    ] {
        parts.extend(with(result).map(|check| {
            format!(
                "{} {verb}: {}",
                check.name,
                truncate(check.message.trim_end_matches('.'), room)
            )
        }));
    }
    for (result, label) in [
        (CheckResult::Waived, "Waived"),
        (CheckResult::Passed, "Passed"),
    ] {
        let names: Vec<_> = with(result).map(|check| check.name.as_str()).collect();
        parts.extend((!names.is_empty()).then(|| format!("{label}: {}", names.join(", "))));
    }
    parts.join(". ")
}
