//! A release's phase in a few words, for a title or a table row.

use relsync_api::{ChangeCounts, PreflightResult, conditions::PREFLIGHT_PASSED};

use super::page::{Tone, short_image};
use crate::release_view::{Phase, ReleaseView};

/// A tone, a mark and a few words for the release's phase.
pub fn headline(release_view: ReleaseView) -> (Tone, &'static str, String) {
    let accepted = release_view.accepted_version().unwrap_or_default();
    let candidate = (release_view.candidate())
        .and_then(|(version, image)| version.or(image.map(short_image)))
        .unwrap_or("the request");
    match release_view.phase() {
        Phase::NoOperator => (Tone::Bad, "?", "No operator in charge".into()),
        Phase::Deleting => (Tone::Warning, "●", "Being deleted".into()),
        Phase::Unobserved => (Tone::Busy, "○", "Waiting for the operator".into()),
        Phase::Empty => (Tone::Plain, "○", "No release requested".into()),
        Phase::Rejected => (Tone::Bad, "✗", format!("Rejected {candidate}")),
        Phase::Loading => (Tone::Busy, "●", format!("Checking {candidate}")),
        Phase::Waiting => {
            let when = release_view
                .starts_at()
                .map(|it| it.to_string())
                .unwrap_or_default();
            (Tone::Busy, "○", format!("Starting {candidate} at {when}"))
        }
        Phase::Failing => (Tone::Bad, "✗", format!("Failing at {accepted}")),
        Phase::Suspended => (Tone::Warning, "○", format!("Suspended at {accepted}")),
        Phase::Progressing => (Tone::Busy, "●", format!("Rolling out {accepted}")),
        Phase::Unhealthy => (Tone::Warning, "!", format!("Unhealthy at {accepted}")),
        Phase::Ready if release_view.release.spec.suspend => (
            Tone::Warning,
            "✓",
            format!("Ready at {accepted}, and suspended"),
        ),
        Phase::Ready => (Tone::Good, "✓", format!("Ready at {accepted}")),
    }
}

/// The answer to `spec.preflight`, or why there is none yet.
pub fn preflight(release_view: ReleaseView) -> Option<(Tone, String)> {
    release_view.release.spec.preflight.as_ref()?;
    let condition = release_view.status.condition(PREFLIGHT_PASSED);
    let Some(condition) = condition.filter(|_| release_view.is_observed()) else {
        return Some((Tone::Busy, "waiting for the operator".into()));
    };
    let Some(answer) = &release_view.status.preflight else {
        return Some((Tone::Plain, condition.message.clone()));
    };
    let changes = answer.changes.filter(|it| *it != ChangeCounts::default());
    let changes = changes.map(|it| format!(" ({it})")).unwrap_or_default();
    Some((
        preflight_tone(answer.result),
        answer.message.clone() + &changes,
    ))
}

/// The same in a few words, for a table row.
pub fn preflight_in_brief(release_view: ReleaseView) -> Option<(Tone, String)> {
    let answer = release_view
        .status
        .preflight
        .as_ref()
        .filter(|_| release_view.is_observed())?;
    let release = answer.version.as_deref().unwrap_or("the release");
    let words = match answer.result {
        PreflightResult::Passed => format!("{release} passes the preflight"),
        PreflightResult::Failed => format!("{release} fails the preflight at {}", answer.reason),
        PreflightResult::CouldNotCheck => format!("{release} could not be checked"),
    };
    Some((preflight_tone(answer.result), words))
}

fn preflight_tone(result: PreflightResult) -> Tone {
    match result {
        PreflightResult::Passed => Tone::Good,
        PreflightResult::Failed => Tone::Bad,
        PreflightResult::CouldNotCheck => Tone::Warning,
    }
}
