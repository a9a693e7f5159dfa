//! A release's phase in a few words, for a title or a table row.

use super::page::{Tone, short_image};
use crate::release_view::{Phase, ReleaseView};

/// A tone, a mark and a few words for the release's phase.
pub(super) fn headline(release_view: ReleaseView) -> (Tone, &'static str, String) {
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
