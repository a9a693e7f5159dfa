//! The screens that are tables: all releases, and the history of one.

use relsync_api::{HistoryEntry, conditions::FAILING, payload_digest};

use super::{
    headline::{headline, preflight_in_brief},
    page::{Page, Tone, length, short_image},
};
use crate::release_view::ReleaseView;

pub(super) fn overview(page: &mut Page, releases: &[ReleaseView]) {
    let row = |release_view: ReleaseView| {
        let completed = release_view
            .status
            .last_completed()
            .map(|e| e.version.clone());
        let progress = release_view.status.progress.as_ref();
        let objects = progress.map(|progress| format!("{}/{}", progress.done, progress.total));
        let (tone, mark, mut words) = headline(release_view);
        if release_view.status.candidate.is_some() && release_view.status.is_true(FAILING) {
            words += ", and failing";
        }
        if let Some(address) = &release_view.status.target_address {
            words += &format!(" on {address}");
        }
        match release_view.release.spec.overrides.len() {
            0 => {}
            1 => words += ", 1 override",
            count => words += &format!(", {count} overrides"),
        }
        if let Some((_, preflight)) = preflight_in_brief(release_view) {
            words += &format!("; {preflight}");
        }
        vec![
            (Tone::Strong, release_view.name.to_owned()),
            (Tone::Plain, completed.unwrap_or("-".into())),
            (Tone::Plain, objects.unwrap_or("-".into())),
            (tone, format!("{mark} {words}")),
        ]
    };
    let rows = releases.iter().copied().map(row).collect();
    page.table(&["NAME", "COMPLETED", "OBJECTS", "STATE"], rows);
    page.gap();
    page.line(&[(Tone::Plain, "Look closer:")]);
    page.line(&[(Tone::Strong, "  relsync status NAME")]);
}

/// The screen of `relsync history`.
pub fn history(page: &mut Page, release_view: ReleaseView) {
    let history = &release_view.status.history;
    if history.is_empty() {
        let text = format!("{} has not accepted a release yet.", release_view.name);
        return page.line(&[(Tone::Plain, &text)]);
    }
    let row = |entry: &HistoryEntry| {
        let started = entry.started_time.timestamp();
        let took = (entry.completion_time)
            .map(|end| length(end.timestamp().duration_since(started).as_secs()));
        vec![
            (Tone::Strong, entry.version.clone()),
            match entry.is_completed() {
                true => (Tone::Good, "Completed".into()),
                false => (Tone::Warning, "Partial".into()),
            },
            (Tone::Plain, entry.started_time.to_string()),
            (Tone::Plain, took.unwrap_or("-".into())),
            match entry.verified {
                true => (Tone::Plain, "yes".into()),
                false => (Tone::Warning, "no".into()),
            },
            (
                Tone::Faint,
                short_image(payload_digest(&entry.image)).to_owned(),
            ),
            (
                Tone::Plain,
                match (entry.change, &entry.requested_by) {
                    (Some(change), Some(manager)) => format!("{change:?} by {manager}"),
                    (Some(change), None) => format!("{change:?}"),
                    (None, _) => "-".into(),
                },
            ),
        ]
    };
    let rows = history.iter().map(row).collect();
    let heads = [
        "VERSION", "STATE", "STARTED", "TOOK", "VERIFIED", "DIGEST", "CHANGE",
    ];
    page.table(&heads, rows);
    for entry in history {
        if let Some(risks) = &entry.accepted_risks {
            page.gap();
            let heading = format!(
                "Risks taken for {} at {}",
                entry.version, entry.started_time
            );
            page.line(&[(Tone::Warning, &heading)]);
            page.paragraph(&[(Tone::Plain, "  ")], (Tone::Plain, risks));
        }
    }
}
