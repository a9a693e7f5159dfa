//! What several pages share.

use maud::{Markup, html};
use relsync_api::{Check, CheckResult, Time, Warning};
use relsync_model::shorten_digests;

use crate::{
    release_view::{Advice, ReleaseView, quoted},
    stored::OPERATOR_NAMESPACE,
    ui::Tone,
};

pub fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Plain | Tone::Strong | Tone::Faint => "plain",
        Tone::Good => "good",
        Tone::Busy => "busy",
        Tone::Warning => "warning",
        Tone::Bad => "bad",
    }
}

/// A state. The mark and the words say what the colour says.
pub fn badge((tone, mark, words): (Tone, &str, impl AsRef<str>)) -> Markup {
    html! { span.badge.(class(tone)) { span aria-hidden="true" { (mark) " " } (words.as_ref()) } }
}

pub fn command(text: &str) -> Markup {
    html! { span.command { code { (text) } button.copy type="button" aria-label={ "Copy " (text) } { "Copy" } } }
}

pub fn advice(all: &[Advice]) -> Markup {
    html! { @for it in all { p.advice { span { (it.purpose) ":" } (command(&it.command)) } } }
}

/// The `relsync plan` for `image`.
pub fn plan_command(view: ReleaseView, image: &str) -> String {
    let operator = view
        .status
        .operator
        .as_ref()
        .filter(|it| it.namespace != OPERATOR_NAMESPACE);
    let namespace = operator.map(|it| format!(" -n {}", quoted(&it.namespace)));
    format!(
        "relsync plan {}{} --to-image {}",
        quoted(view.name),
        namespace.unwrap_or_default(),
        quoted(image)
    )
}

/// Something that is wrong, or worth knowing, with `more` under it.
pub fn notice(tone: Tone, label: &str, message: &str, more: Markup) -> Markup {
    html! { .notice.(class(tone)) { p { strong { (label) } " " (shorten_digests(message)) } (more) } }
}

pub fn loading(words: &str) -> Markup {
    html! { p.empty.loading role="status" { (words) } }
}

/// Why something cannot be shown, and the command that tries the same.
pub fn failed(cause: &str, same_as: &str) -> Markup {
    let again = Advice {
        purpose: "This page keeps trying. To try it yourself".into(),
        command: same_as.into(),
    };
    html! { div role="alert" { (notice(Tone::Bad, "Cannot be read:", cause, advice(&[again]))) } }
}

pub fn time(time: Time) -> Markup {
    html! { time datetime=(time) { (time.timestamp().strftime("%Y-%m-%d %H:%M:%S UTC")) } }
}

pub fn progress(done: u32, total: u32) -> Markup {
    html! { span.progress { progress value=(done) max=(total.max(1)) aria-hidden="true" {} span { (done) "/" (total) } } }
}

/// A table whose rows become cards on a narrow screen.
pub fn table(heads: &[&str], rows: impl IntoIterator<Item = Vec<Markup>>) -> Markup {
    html! {
        table {
            thead { tr { @for head in heads { th scope="col" { (head) } } } }
            tbody { @for row in rows { tr { @for (head, cell) in heads.iter().zip(row) { td data-label=(head) { div { (cell) } } } } } }
        }
    }
}

/// Those that did not pass, and the others folded away.
pub fn checks(checks: &[Check]) -> Markup {
    let row = |check: &Check| {
        let result = match check.result {
            CheckResult::Passed => (Tone::Good, "✓", "Passed"),
            CheckResult::Waived => (Tone::Warning, "!", "Waived"),
            CheckResult::Failed => (Tone::Bad, "✗", "Failed"),
            CheckResult::CouldNotCheck => (Tone::Bad, "?", "Could not check"),
        };
        vec![
            html! { strong { (check.name) } },
            badge(result),
            html! { (shorten_digests(&check.message)) },
        ]
    };
    let (passed, others): (Vec<_>, Vec<_>) = checks
        .iter()
        .partition(|it| it.result == CheckResult::Passed);
    let table =
        |checks: Vec<&Check>| table(&["Check", "Result", "Finding"], checks.into_iter().map(row));
    html! {
        @if !others.is_empty() { (table(others)) }
        @if !passed.is_empty() { details { summary { (passed.len()) " passed" } (table(passed)) } }
    }
}

pub fn warnings<'a>(warnings: impl IntoIterator<Item = &'a Warning>) -> Markup {
    let warnings: Vec<_> = warnings.into_iter().collect();
    html! {
        @if !warnings.is_empty() {
            section #warnings {
                h2 { "Warnings" }
                @for it in warnings { (notice(Tone::Warning, &it.source, &it.message, html! {})) }
            }
        }
    }
}
