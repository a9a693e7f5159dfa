//! `UpdatePath`: the candidate says that it can be reached from each version that is installed.

use relsync_model::{Baseline, Transition, join_limited};
use relsync_payload::ReleaseInfo;

use super::outcome::CheckOutcome;

pub(super) fn check(
    transition: Transition<'_>,
    baseline: &Baseline,
    info: &ReleaseInfo,
) -> CheckOutcome {
    let accepted = match transition.update_from() {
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
    let is_allowed = |from: &semver::Version| {
        let is_from = |version: &semver::Version| version.cmp_precedence(from).is_eq();
        is_from(to)
            || previous.iter().copied().any(is_from)
            || range.is_some_and(|it| it.matches(from))
    };
    let Some(from) = baseline
        .starting_versions()
        .into_iter()
        .find(|from| !is_allowed(from))
    else {
        return CheckOutcome::passed(match accepted.cmp_precedence(to).is_eq() {
            true => "the version stays the same".to_owned(),
            false => format!("{to} may be reached from {accepted}"),
        });
    };
    if from != *accepted {
        return CheckOutcome::failed(format!(
            "{to} cannot be reached from {from}, which is still installed in part; let {accepted} complete first, or waive this check if {to} is the fix for it"
        ));
    }
    let allowed = range.map(ToString::to_string).into_iter();
    let allowed = join_limited(allowed.chain(previous.iter().map(ToString::to_string)), 10);
    CheckOutcome::failed(format!(
        "{to} cannot be reached from {from}; first update to one of: {allowed}"
    ))
}
