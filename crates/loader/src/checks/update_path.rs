//! `UpdatePath`: the candidate says that it can be reached from the accepted version.

use relsync_model::{Transition, join_limited};
use relsync_payload::ReleaseInfo;

use super::outcome::CheckOutcome;

pub(super) fn check(transition: Transition<'_>, info: &ReleaseInfo) -> CheckOutcome {
    let from = match transition.update_from() {
        Ok(from) => from,
        Err(exempt) => return CheckOutcome::passed(exempt),
    };
    let (to, range) = (&info.version, info.config.update_from.as_ref());
    let mut previous: Vec<_> = info.previous.iter().chain(&info.config.previous).collect();
    previous.sort_by(|a, b| b.cmp(a));
    previous.dedup();
    if previous.is_empty() && range.is_none() {
        return CheckOutcome::passed(format!("{to} may be reached from any version"));
    }
    let is_from = |version: &semver::Version| version.cmp_precedence(from).is_eq();
    if is_from(to) {
        return CheckOutcome::passed("the version stays the same");
    }
    if previous.iter().copied().any(is_from) || range.is_some_and(|range| range.matches(from)) {
        return CheckOutcome::passed(format!("{to} may be reached from {from}"));
    }
    let allowed = range.map(ToString::to_string).into_iter();
    let allowed = join_limited(allowed.chain(previous.iter().map(ToString::to_string)), 10);
    CheckOutcome::failed(format!(
        "{to} cannot be reached from {from}; first update to one of: {allowed}"
    ))
}
