//! A release's objects, with the cause of each that is not healthy.

use maud::{Markup, html};
use relsync_model::shorten_digests;

use super::parts;
use crate::{
    commands::web::lookups::Reading,
    inventory::{ObjectReport, State},
    release_view::{Advice, ReleaseView, quoted},
    ui::Tone,
};

/// Of each table.
const MAX_ROWS: usize = 200;

pub fn section(view: ReleaseView, objects: &Reading<Vec<ObjectReport>>) -> Markup {
    let list_all = format!("relsync objects {}", quoted(view.name));
    let table = |objects: Vec<&ObjectReport>| {
        html! {
            (parts::table(&["Object", "Namespace", "Version", "Health"], objects.iter().take(MAX_ROWS).map(|it| row(view, it))))
            @if objects.len() > MAX_ROWS { p.advice { span { "And " (objects.len() - MAX_ROWS) " more:" } (parts::command(&list_all)) } }
        }
    };
    html! {
        section #objects {
            h2 { "Objects" }
            @for note in &view.status.drift {
                @let hold = Advice {
                    purpose: "Stop whatever changes it, or leave it alone".into(),
                    command: format!("relsync hold {} {}", quoted(view.name), address(&note.kind, &note.namespace, &note.name)),
                };
                (parts::notice(Tone::Warning, "Drift", &note.to_string(), parts::advice(&[hold])))
            }
            @for note in &view.status.left_behind {
                (parts::notice(Tone::Warning, "Left behind", &note.to_string(), describe(view, &note.group, &note.kind, &note.namespace, &note.name)))
            }
            @match objects {
                Reading::Loading => (parts::loading("Reading the objects…")),
                Reading::Failed(cause) => {
                    (parts::failed(cause, &list_all))
                    // Status names them too, and needs no right to read the store.
                    @for note in &view.status.failures {
                        (parts::notice(Tone::Bad, &note.reason, &note.to_string(), describe(view, &note.group, &note.kind, &note.namespace, &note.name)))
                    }
                },
                Reading::Ready(objects) if objects.is_empty() => p.empty { "No object has been applied." },
                Reading::Ready(objects) => {
                    @let (healthy, others): (Vec<_>, Vec<_>) = objects.iter().partition(|it| it.health == State::Healthy);
                    @if !others.is_empty() { (table(others)) }
                    @if !healthy.is_empty() { details #healthy { summary { (healthy.len()) " healthy" } (table(healthy)) } }
                },
            }
        }
    }
}

fn row(view: ReleaseView, object: &ObjectReport) -> Vec<Markup> {
    let (tone, mark) = match object.health {
        State::Healthy => (Tone::Good, "✓"),
        State::Progressing => (Tone::Busy, "●"),
        State::Missing => (Tone::Warning, "○"),
        State::Unknown => (Tone::Warning, "?"),
        State::Failed => (Tone::Bad, "✗"),
    };
    let id = &object.id;
    let refusal = view.status.failures.iter().find(|it| {
        object.health == State::Missing
            && [&*it.group, &it.kind, &it.namespace, &it.name]
                == [&*id.group, &*id.kind, &*id.namespace, &*id.name]
    });
    let cause = refusal.map(|it| &it.message).or(object.cause.as_ref());
    vec![
        html! { span.faint { (id.kind) " " } strong { (id.name) } },
        html! { (if id.namespace.is_empty() { "–" } else { &*id.namespace }) },
        html! { (object.version.as_deref().unwrap_or("–")) @if object.obsolete { small { "to be pruned" } } },
        html! {
            (parts::badge((tone, mark, format!("{:?}", object.health))))
            @if let Some(cause) = cause { small { (shorten_digests(cause)) } }
            @if object.live.is_some() { (describe(view, &id.group, &id.kind, &id.namespace, &id.name)) }
        },
    ]
}

/// An object as kubectl and `relsync hold` take it.
fn address(kind: &str, namespace: &str, name: &str) -> String {
    let object = quoted(&format!("{kind}/{name}")).into_owned();
    match namespace {
        "" => object,
        _ => format!("{object} -n {}", quoted(namespace)),
    }
}

fn describe(view: ReleaseView, group: &str, kind: &str, namespace: &str, name: &str) -> Markup {
    let kind = format!("{}.{group}", kind.to_lowercase());
    let place = view
        .release
        .spec
        .target
        .as_ref()
        .map_or("", |_| " on its own cluster");
    parts::advice(&[Advice {
        purpose: format!("Look at it{place}"),
        command: format!(
            "kubectl describe {}",
            address(kind.trim_end_matches('.'), namespace, name)
        ),
    }])
}
