//! All ReleaseRollouts, and the waves of one as a grid of its members.

use std::cmp::Reverse;

use maud::{Markup, html};
use relsync_api::{FailureGroup, MemberCounts};
use relsync_fleet::{MemberState, Surveyed, wave_names};

use super::{Page, Section, parts};
use crate::{
    rollout_view::RolloutView,
    ui::{Tone, rollout as words},
};

/// A larger wave shows a mark for each member, and its name on hover and to screen readers.
const MAX_NAMED: usize = 48;

pub fn rollouts(mut views: Vec<RolloutView>) -> Page {
    views.sort_by_key(|it| Reverse(it.rollout.metadata.creation_timestamp.clone()));
    let row = |view: &RolloutView| {
        vec![
            html! { a href={ "/rollouts/" (view.name) } { strong { (view.name) } } },
            html! { (parts::badge(words::headline(*view))) small { (view.message()) } },
            html! { @if let Some(it) = view.status { (parts::progress(it.members.updated, it.members.total)) } @else { "–" } },
        ]
    };
    let content = html! {
        h1 { "Rollouts" }
        @if views.is_empty() {
            .empty { p { "This cluster has no ReleaseRollouts. Start one:" } (parts::command("relsync rollout start NAME -l SELECTOR --to-image REF")) }
        } @else {
            (parts::table(&["Name", "State", "Updated"], views.iter().map(row)))
        }
    };
    Page::new(Section::Rollouts, "Rollouts", content)
}

pub fn rollout(view: RolloutView, mut members: Vec<Surveyed>) -> Page {
    members.sort_by_key(|it| (it.wave, &it.member.name));
    let names: Vec<_> = wave_names(&view.rollout.spec).collect();
    let content = html! {
        .heading { h1 { (view.name) } (parts::badge(words::headline(view))) }
        section #state {
            p { (view.message()) }
            @for group in view.status.iter().flat_map(|it| &it.failures) { (failure(group)) }
            (parts::advice(&view.advice()))
            @if view.phase().is_some_and(|it| it.is_final()) { p.faint { "The rollout has ended. The waves show how its members stand now." } }
        }
        @for members in members.chunk_by(|a, b| a.wave == b.wave) { (wave(view, names[members[0].wave], members)) }
    };
    Page::new(Section::Rollouts, view.name, content)
}

fn failure(group: &FailureGroup) -> Markup {
    let more = (group.count as usize).saturating_sub(group.members.len());
    let members = html! {
        p {
            "On "
            @for (index, name) in group.members.iter().enumerate() { @if index > 0 { ", " } a href={ "/releases/" (name) } { (name) } }
            @if more > 0 { " and " (more) " more" }
        }
    };
    parts::notice(Tone::Bad, &group.reason, &group.message, members)
}

fn wave(view: RolloutView, name: &str, members: &[Surveyed]) -> Markup {
    let mut counts = MemberCounts::default();
    members.iter().for_each(|it| it.state.count_in(&mut counts));
    let started = view
        .status
        .and_then(|it| it.waves.iter().find(|it| it.name == name)?.started_time);
    let is_compact = members.len() > MAX_NAMED;
    html! {
        section.wave id={ "wave-" (name) } {
            .heading {
                h2 { "Wave " (name) }
                span { (words::counts(&counts)) }
                span.faint { @if let Some(time) = started { "started " (parts::time(time)) } @else { "not started" } }
            }
            ul.grid.compact[is_compact] { @for it in members { li { (site(it, is_compact)) } } }
        }
    }
}

fn site(site: &Surveyed, is_compact: bool) -> Markup {
    let (tone, mark) = match site.state {
        MemberState::Updated(_) => (Tone::Good, "✓"),
        MemberState::Updating => (Tone::Busy, "●"),
        MemberState::Checking => (Tone::Plain, "…"),
        MemberState::Pending => (Tone::Plain, "○"),
        MemberState::Rejected(_) | MemberState::Failing(_) => (Tone::Bad, "✗"),
        MemberState::RolledBack => (Tone::Warning, "↩"),
        MemberState::Unreachable => (Tone::Warning, "?"),
        MemberState::Suspended
        | MemberState::WaitingForWindow
        | MemberState::WaitingForRollout(_) => (Tone::Warning, "‖"),
    };
    let (name, state) = (&site.member.name, site.state.name());
    let state = site
        .state
        .cause()
        .map_or(state.to_owned(), |it| format!("{state}: {}", it.reason));
    let label = is_compact.then(|| format!("{name}, {state}"));
    html! {
        a.node.(parts::class(tone)) href={ "/releases/" (name) } title=[&label] aria-label=[&label] {
            strong { span.mark aria-hidden="true" { (mark) } @if !is_compact { " " (name) } }
            @if !is_compact { small { (state) } }
        }
    }
}
