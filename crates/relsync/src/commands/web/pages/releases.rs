//! All releases, with a filter.

use maud::{Markup, html};
use relsync_api::{LabelSelector, conditions::*};
use relsync_model::{shorten_digests, truncate};
use url::form_urlencoded;

use super::{Page, Section, parts};
use crate::{
    release_view::{Phase, ReleaseView},
    ui::{self, Tone},
};

const PAGE_SIZE: usize = 100;
/// The value of `state` and the label of each group, in the order in which they are listed.
const GROUPS: [(&str, &str); 3] = [
    ("problem", "Need attention"),
    ("busy", "Under way"),
    ("ready", "Ready"),
];

/// The query of the page.
#[derive(Clone, Default)]
struct Filter {
    text: String,
    state: String,
    page: usize,
}

impl Filter {
    fn parse(query: &str) -> Self {
        let mut filter = Self::default();
        for (key, value) in form_urlencoded::parse(query.as_bytes()) {
            match &*key {
                "q" => filter.text = value.into(),
                "state" => filter.state = value.into(),
                "page" => filter.page = value.parse().unwrap_or_default(),
                _ => {}
            }
        }
        filter
    }

    fn link(&self, state: &str, page: usize) -> String {
        let pairs = [
            ("q", &*self.text),
            ("state", state),
            ("page", &page.to_string()),
        ];
        let pairs = pairs
            .iter()
            .filter(|it| !it.1.is_empty() && **it != ("page", "1"));
        form_urlencoded::Serializer::for_suffix("/?".to_owned(), 2)
            .extend_pairs(pairs)
            .finish()
    }

    /// Keeps those that the text selects: by labels if it has an operator, and otherwise by a part of a name or a version.
    fn apply(&self, views: &mut Vec<ReleaseView>) -> Result<(), String> {
        if self.text.contains(['=', '!', '(']) {
            let selector = self
                .text
                .parse::<LabelSelector>()
                .inspect_err(|_| views.clear())?;
            views.retain(|it| {
                selector.matches(&it.release.metadata.labels.clone().unwrap_or_default())
            });
        } else {
            let part = self.text.trim().to_lowercase();
            let has_part = |text: &str| text.to_lowercase().contains(&part);
            views.retain(|it| has_part(it.name) || it.accepted_version().is_some_and(has_part));
        }
        Ok(())
    }
}

/// An index into [`GROUPS`].
fn group(view: ReleaseView) -> usize {
    let is_troubled = |tone| matches!(tone, Tone::Bad | Tone::Warning);
    let of_preflight = ui::preflight_in_brief(view).map(|(tone, _)| tone);
    match ui::headline(view).0 {
        tone if is_troubled(tone) || of_preflight.is_some_and(is_troubled) => 0,
        _ if view.status.is_true(RECALLED) || view.status.is_true(FAILING) => 0,
        Tone::Good => 2,
        _ => 1,
    }
}

pub fn releases(mut views: Vec<ReleaseView>, query: &str) -> Page {
    let content = if views.is_empty() {
        html! { .empty { p { "This cluster has no ClusterReleases. Create one:" } (parts::command("relsync init NAME --image REF --key FILE")) } }
    } else {
        let filter = Filter::parse(query);
        let invalid = filter.apply(&mut views).err();
        list(views, &filter, invalid)
    };
    Page::new(
        Section::Releases,
        "Releases",
        html! { h1 { "Releases" } (content) },
    )
}

fn list(views: Vec<ReleaseView>, filter: &Filter, invalid: Option<String>) -> Markup {
    let (total, mut groups) = (views.len(), [const { Vec::new() }; GROUPS.len()]);
    views.into_iter().for_each(|it| groups[group(it)].push(it));
    let chosen = GROUPS.iter().position(|it| it.0 == filter.state);
    let shown = chosen.map_or_else(|| groups.concat(), |index| groups[index].clone());
    let pages = shown.len().div_ceil(PAGE_SIZE).max(1);
    let page = filter.page.clamp(1, pages);
    let rows = shown.iter().skip((page - 1) * PAGE_SIZE).take(PAGE_SIZE);
    html! {
        form.filter role="search" action="/" {
            input #q type="search" name="q" value=(filter.text) placeholder="Name, version or label=value" aria-label="Filter by name, version or labels" autocomplete="off";
            input type="hidden" name="state" value=(filter.state);
            nav.tabs aria-label="State" {
                a href=(filter.link("", 1)) aria-current=[chosen.is_none().then_some("true")] { "All " b { (total) } }
                @for (index, (state, label)) in GROUPS.iter().enumerate() {
                    a href=(filter.link(state, 1)) aria-current=[(chosen == Some(index)).then_some("true")] { (label) " " b { (groups[index].len()) } }
                }
            }
        }
        @if shown.is_empty() {
            .empty role="status" { p { (invalid.as_deref().unwrap_or("No release matches.")) } p { a href="/" { "Show all" } } }
        } @else {
            (parts::table(&["Name", "Version", "State", "Objects", "Cluster"], rows.map(|it| row(*it))))
        }
        @if pages > 1 {
            nav.pages aria-label="Pages" {
                @if page > 1 { a href=(filter.link(&filter.state, page - 1)) rel="prev" { "Previous" } }
                span { "Page " (page) " of " (pages) }
                @if page < pages { a href=(filter.link(&filter.state, page + 1)) rel="next" { "Next" } }
            }
        }
    }
}

fn row(view: ReleaseView) -> Vec<Markup> {
    let cause = match view.phase() {
        Phase::Rejected => view.message(RELEASE_ACCEPTED),
        _ if view.status.is_true(FAILING) => view.message(FAILING),
        Phase::Unhealthy => view.message(HEALTHY),
        _ => view.when(RECALLED, true).map_or("", |it| &it.message),
    };
    let cluster = match (&view.release.spec.target, &view.status.target_address) {
        (None, _) => "this one",
        (Some(_), address) => address.as_deref().unwrap_or("remote"),
    };
    vec![
        html! { a href={ "/releases/" (view.name) } { strong { (view.name) } } },
        html! { (view.status.last_completed().map_or("–", |it| &it.version)) },
        html! {
            (parts::badge(ui::headline(view)))
            @if !cause.is_empty() { small { (truncate(&shorten_digests(cause), 160)) } }
            @if let Some((tone, words)) = ui::preflight_in_brief(view) { small.(parts::class(tone)) { (words) } }
        },
        html! { @if let Some(it) = &view.status.progress { (parts::progress(it.done, it.total)) } @else { "–" } },
        html! { (cluster) },
    ]
}
