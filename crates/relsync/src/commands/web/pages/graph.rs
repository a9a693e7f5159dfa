//! A release's run levels as a graph: one node for each component, and an edge from each level to the next.

use maud::{Markup, html};
use relsync_api::{ComponentProgress, conditions::HEALTHY};
use relsync_model::shorten_digests;

use super::parts;
use crate::{
    release_view::{Phase, ReleaseView},
    ui::{self, Tone},
};

pub fn run_levels(view: ReleaseView) -> Markup {
    let components = view
        .status
        .progress
        .iter()
        .flat_map(|it| it.components.chunk_by(|a, b| a.level == b.level));
    let levels: Vec<_> = components.collect();
    html! {
        @if !levels.is_empty() {
            section #levels {
                h2 { "Run levels of " (view.accepted_version().unwrap_or_default()) }
                ol.graph {
                    @for level in levels {
                        li { h3 { "Level " (level[0].level) } ul { @for it in level { (node(view, it)) } } }
                    }
                }
            }
        }
    }
}

fn node(view: ReleaseView, component: &ComponentProgress) -> Markup {
    let ComponentProgress {
        name,
        done,
        total,
        waiting_for,
        ..
    } = component;
    // Progress never falls, so by itself it would show a release that broke later as sound.
    let is_in_doubt = view.phase() == Phase::NoOperator
        || (view.unfinished().is_none() && view.when(HEALTHY, false).is_some());
    let (tone, mark) = match ui::component_mark(component, &view.status.failures) {
        (Tone::Good, _) if is_in_doubt => (Tone::Plain, "? "),
        mark => mark,
    };
    html! {
        li.node.(parts::class(tone)) {
            strong { span.mark aria-hidden="true" { (mark) } (name) }
            (parts::progress(*done, *total))
            @for note in waiting_for { small { (shorten_digests(&note.to_string())) } }
        }
    }
}
