//! What both workers ask of the API server: discovery, writes, watches and the store.
//!
//! Objects travel as JSON text and are parsed only as far as a decision needs, so that a release
//! full of large CRDs stays small in memory.

mod backoff;
mod client;
mod discovery;
mod error;
mod fence;
mod list;
mod live;
pub mod store;
mod tasks;
mod text;
mod watch;
mod write;

pub use backoff::Backoff;
pub use client::{Cluster, Lane, Patch, RequestCounts};
pub use discovery::{Address, Resource};
pub use error::ApiError;
pub use fence::Fence;
pub use list::{Detail, Page, Query, WatchEvent};
pub use live::{JobEnd, Live, Meta, Seen, version_number};
pub use tasks::{off_thread, rejoin};
pub use text::{clip, enumerate};
pub use watch::{Change, Listener, View, Watch};
pub use write::{Write, WriteError};

use relsync_payload::ObjectId;

/// `id` as the API's selectors take it: group, kind, namespace and name.
pub fn id_parts(id: &ObjectId) -> [&str; 4] {
    [&id.group, &id.kind, &id.namespace, &id.name]
}
