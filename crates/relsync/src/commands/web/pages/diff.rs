//! What a release's pending update would change: the report of `relsync plan`.

use maud::{Markup, html};

use super::{Page, Section, parts, release::heading};
use crate::{
    commands::{
        plan::{Action, Change, Outcome, Report},
        web::lookups::Reading,
    },
    release_view::{Advice, ReleaseView},
    ui::{Tone, short_image},
};

const MAX_CHANGES: usize = 300;
const MAX_LINES: usize = 400;

/// `plan` is the pending update's image and its plan, if there is such an update.
pub fn diff(view: ReleaseView, plan: Option<(&str, Reading<Report>)>) -> Page {
    let command = |image| parts::plan_command(view, image);
    let content = html! {
        (heading(view, true))
        @match &plan {
            None => .empty {
                p { "No update is requested, being checked or offered. To see what any release would change:" }
                (parts::command(&command("REF")))
            },
            Some((image, Reading::Loading)) => (parts::loading(&format!("Fetching and checking {}…", short_image(image)))),
            Some((image, Reading::Failed(cause))) => (parts::failed(cause, &command(image))),
            Some((image, Reading::Ready(report))) => (of_report(report, command(image))),
        }
    };
    Page::new(
        Section::Releases,
        &format!("Pending update of {}", view.name),
        content,
    )
}

fn of_report(report: &Report, command: String) -> Markup {
    let title = match (&report.from, &report.version) {
        (Some(from), Some(to)) if from != to => format!("{from} → {to}"),
        (_, Some(to)) => to.clone(),
        (_, None) => short_image(&report.image).to_owned(),
    };
    let tone = match report.result {
        Outcome::Refused => Tone::Bad,
        Outcome::Changes | Outcome::NoChange => Tone::Good,
    };
    let in_full = Advice {
        purpose: "The same in a terminal, in full and as of now".into(),
        command,
    };
    let shown = &report.changes[..report.changes.len().min(MAX_CHANGES)];
    html! {
        section #summary {
            (parts::notice(tone, &title, &report.conclusion(), parts::advice(&[in_full])))
            @if let Some(rollback) = report.rollback.as_ref().filter(|it| !it.possible) {
                (parts::notice(Tone::Warning, "Rollback not fully possible", &rollback.message, html! {}))
            }
        }
        @if !report.checks.is_empty() { section #checks { h2 { "Checks" } (parts::checks(&report.checks)) } }
        (parts::warnings(&report.warnings))
        @for level in shown.chunk_by(|a, b| a.level == b.level) {
            section { h2 { "Run level " (level[0].level) } @for it in level { (change(it)) } }
        }
        @if report.changes.len() > shown.len() { p.empty { "And " (report.changes.len() - shown.len()) " more objects." } }
    }
}

fn change(change: &Change) -> Markup {
    let (tone, mark) = match change.action {
        Action::Create => (Tone::Good, "+"),
        Action::Change => (Tone::Busy, "~"),
        Action::Recreate => (Tone::Warning, "±"),
        Action::Prune => (Tone::Bad, "−"),
        Action::Conflict => (Tone::Bad, "✗"),
        Action::Leave | Action::Drift => (Tone::Plain, "○"),
    };
    let lines: Vec<_> = change.diff.iter().flat_map(|it| it.lines()).collect();
    html! {
        article.change {
            p {
                (parts::badge((tone, mark, format!("{:?}", change.action)))) " " strong { (change.id) } " " span.faint { (change.component) }
                @if let Some(note) = &change.note { small { (note) } }
            }
            @if !lines.is_empty() {
                pre {
                    @for line in lines.iter().take(MAX_LINES) {
                        @match line.as_bytes().first() {
                            Some(b'+') => ins { (line) },
                            Some(b'-') => del { (line) },
                            Some(b'@') => span.faint { (line) },
                            _ => span { (line) },
                        }
                    }
                    @if lines.len() > MAX_LINES { span.faint { "and " (lines.len() - MAX_LINES) " more lines" } }
                }
            }
        }
    }
}
