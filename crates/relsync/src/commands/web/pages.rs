//! The pages, as pure functions. `maud` escapes every value, and nothing here turns that off.

mod diff;
mod graph;
mod objects;
mod parts;
mod release;
mod releases;
mod rollouts;
#[cfg(test)]
mod tests;

pub use self::{
    diff::diff,
    release::release,
    releases::releases,
    rollouts::{rollout, rollouts},
};

use http::StatusCode;
use maud::{DOCTYPE, Markup, html};

use crate::output::plain;

/// An entry of the navigation.
#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Releases,
    Rollouts,
}

pub struct Page {
    pub status: StatusCode,
    section: Section,
    title: String,
    content: Markup,
}

impl Section {
    /// Its name, its path and the command that shows the same.
    fn parts(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Releases => ("Releases", "/", "relsync status"),
            Self::Rollouts => ("Rollouts", "/rollouts", "relsync rollout status"),
        }
    }
}

impl Page {
    fn new(section: Section, title: &str, content: Markup) -> Self {
        Self {
            status: StatusCode::OK,
            section,
            title: title.to_owned(),
            content,
        }
    }

    pub fn loading(section: Section) -> Self {
        let (name, ..) = section.parts();
        Self::new(
            section,
            name,
            html! { h1 { (name) } (parts::loading("Reading the cluster…")) },
        )
    }

    pub fn failed(section: Section, cause: &str) -> Self {
        let (name, _, command) = section.parts();
        let content = html! { h1 { (name) } (parts::failed(cause, command)) };
        Self {
            status: StatusCode::BAD_GATEWAY,
            ..Self::new(section, name, content)
        }
    }

    pub fn not_found(section: Section, message: &str) -> Self {
        let (name, path, _) = section.parts();
        let content = html! {
            h1 { "Not found" }
            .empty { p { (message) } p { a href=(path) { "All " (name.to_lowercase()) } } }
        };
        Self {
            status: StatusCode::NOT_FOUND,
            ..Self::new(section, "Not found", content)
        }
    }

    pub fn render(&self, cluster_name: &str) -> String {
        let document = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · relsync" }
                    link rel="stylesheet" href="/app.css";
                    link rel="icon" href="/icon.svg";
                    script src="/app.js" {}
                }
                body {
                    a.skip href="#main" { "Skip to the content" }
                    header {
                        a.brand href="/" { img src="/icon.svg" alt="" width="20" height="20"; "relsync" }
                        nav aria-label="Sections" {
                            @for section in [Section::Releases, Section::Rollouts] {
                                @let (name, path, _) = section.parts();
                                a href=(path) aria-current=[(section == self.section).then_some("page")] { (name) }
                            }
                        }
                        span.cluster { (cluster_name) }
                        button #theme type="button" { "Switch theme" }
                    }
                    p #offline role="alert" hidden { "relsync ui does not answer, so this page is out of date. Start it again: " code { "relsync ui" } }
                    main #main tabindex="-1" { (self.content) }
                }
            }
        };
        // Characters that reorder text could disguise a command that is meant to be pasted.
        plain(&document.into_string())
    }
}
