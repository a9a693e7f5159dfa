//! ReleaseRollouts at a glance: their waves, what fails and what to do.

use relsync_api::{MemberCounts, RolloutPhase};
use relsync_fleet::named_counts;
use relsync_model::shorten_digests;

use super::page::{Page, Tone, short_image};
use crate::{output::one_line, rollout_view::RolloutView};

const BAR: u64 = 20;

/// The screen of `relsync rollout status`: all about one rollout, or a row for each of many.
pub fn status(page: &mut Page, rollouts: &[RolloutView]) {
    match rollouts {
        [] => page.paragraph(&[], (Tone::Plain, "No ReleaseRollouts. Start one: relsync rollout start NAME -l SELECTOR --to-image REF")),
        [view] => {
            progress(page, *view);
            page.gap();
            for advice in view.advice() {
                page.paragraph(&[], (Tone::Plain, &format!("{}:", advice.purpose)));
                page.line(&[(Tone::Plain, "  "), (Tone::Strong, &advice.command)]);
            }
        }
        _ => {
            let row = |view: &RolloutView| {
                let (tone, mark, words) = headline(*view);
                let counts = view.status.map(|it| format!("{}/{}", it.members.updated, it.members.total));
                vec![
                    (Tone::Strong, view.name.to_owned()),
                    (Tone::Plain, counts.unwrap_or("-".into())),
                    (tone, format!("{mark} {words}")),
                ]
            };
            page.table(&["NAME", "UPDATED", "STATE"], rollouts.iter().map(row).collect());
        }
    }
}

/// The screen of `--wait`.
pub fn progress(page: &mut Page, view: RolloutView) {
    let (tone, mark, words) = headline(view);
    page.line(&[
        (Tone::Strong, view.name),
        (tone, &format!("  {mark} {words}")),
    ]);
    page.paragraph(&[], (Tone::Plain, view.message()));
    let Some(status) = view.status.filter(|it| it.members.total > 0) else {
        return;
    };
    let waves = status.waves.iter().filter(|it| it.members.total > 0);
    let rows = waves.map(|wave| {
        let MemberCounts {
            total,
            updated,
            failed,
            ..
        } = wave.members;
        let filled = (u64::from(updated) * BAR / u64::from(total)).min(BAR) as usize;
        let tone = match wave.started_time {
            _ if failed > 0 => Tone::Bad,
            _ if updated == total => Tone::Good,
            Some(_) => Tone::Busy,
            None => Tone::Faint,
        };
        vec![
            (Tone::Strong, wave.name.clone()),
            (
                tone,
                "━".repeat(filled) + &"╌".repeat(BAR as usize - filled),
            ),
            (Tone::Plain, counts(&wave.members)),
        ]
    });
    page.gap();
    page.table(&["WAVE", "PROGRESS", "MEMBERS"], rows.collect());
    for group in &status.failures {
        let more = match (group.count as usize).saturating_sub(group.members.len()) {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        page.gap();
        page.paragraph(
            &[(Tone::Bad, &format!("✗ {} ", group.reason))],
            (
                Tone::Plain,
                &format!("on {}{more}", group.members.join(", ")),
            ),
        );
        page.paragraph(
            &[(Tone::Plain, "  ")],
            (Tone::Plain, &shorten_digests(&group.message)),
        );
    }
}

/// The state of a rollout in one line, for logs.
pub fn summary(view: RolloutView) -> String {
    one_line(&format!(
        "{}: {}: {}",
        view.name,
        headline(view).2,
        view.message()
    ))
}

/// A tone, a mark and a few words for the rollout's phase.
pub fn headline(view: RolloutView) -> (Tone, &'static str, String) {
    let release = short_image(view.release());
    let is_going_back = view.status.is_some_and(|it| it.rollback_time.is_some());
    match (view.phase(), view.is_stalled()) {
        (None, _) => (Tone::Busy, "○", "Waiting for the operator".into()),
        (Some(RolloutPhase::Preflight), false) => (Tone::Busy, "●", format!("Checking {release}")),
        (Some(RolloutPhase::Preflight), true) => {
            (Tone::Bad, "✗", format!("{release} fails the preflight"))
        }
        (Some(RolloutPhase::Progressing), _) if is_going_back => {
            (Tone::Warning, "●", format!("Rolling back {release}"))
        }
        (Some(RolloutPhase::Progressing), _) => (Tone::Busy, "●", format!("Rolling out {release}")),
        (Some(RolloutPhase::Paused), false) => (Tone::Warning, "○", format!("Paused {release}")),
        (Some(RolloutPhase::Paused), true) => {
            (Tone::Bad, "✗", format!("Paused {release} after failures"))
        }
        (Some(RolloutPhase::Completed), _) => (Tone::Good, "✓", format!("Completed {release}")),
        (Some(RolloutPhase::RolledBack), _) => (Tone::Bad, "✗", format!("Rolled back {release}")),
    }
}

/// Such as `3 updated, 1 failed`.
pub fn counts(members: &MemberCounts) -> String {
    let present = named_counts(members)
        .into_iter()
        .filter(|(_, count)| *count > 0);
    Vec::from_iter(present.map(|(state, count)| format!("{count} {state}"))).join(", ")
}
