//! What `status`, `history` and `--wait` show. Each screen is a pure function of ClusterReleases.

mod headline;
mod live;
mod page;
#[cfg(test)]
pub mod samples;
mod status;
mod tables;
#[cfg(test)]
mod tests;
mod tree;

pub use live::{Live, Stream};
pub use page::{Page, Tone};
pub use status::{progress, status, summary};
pub use tables::history;
