//! What `status`, `history` and `--wait` show. Each screen is a pure function of ClusterReleases or
//! ReleaseRollouts.

mod headline;
mod live;
mod page;
pub mod rollout;
#[cfg(test)]
pub mod samples;
mod screen;
mod status;
mod tables;
#[cfg(test)]
mod tests;
mod tree;

pub use headline::{headline, preflight, preflight_in_brief};
pub use live::Live;
pub use page::{Page, Tone, length, short_image};
pub use screen::{Screen, Stream};
pub use status::{progress, status, summary};
pub use tables::history;
pub use tree::component_mark;
