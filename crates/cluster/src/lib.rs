//! What both workers ask of the API server: discovery, writes, watches and the store.
//!
//! Objects travel as JSON text and are parsed only as far as a decision needs, so that a release
//! full of large CRDs stays small in memory.

mod backoff;
mod client;
mod discovery;
mod error;
mod fence;
mod informer;
mod list;
mod live;
pub mod store;
mod tasks;
mod text;
mod write;

pub use backoff::Backoff;
pub use client::{Cluster, Patch, Priority, RequestCounts};
pub use discovery::{ApiResource, ObjectRef};
pub use error::ApiError;
pub use fence::Fence;
pub use informer::{CacheLookup, Informer, Notification, Subscriber};
pub use list::{Detail, Page, Query, WatchEvent};
pub use live::{CachedMeta, JobEnd, Live, Meta, version_number};
pub use tasks::{off_thread, rejoin};
pub use text::{join_limited, truncate};
pub use write::{Write, WriteError};

use relsync_payload::ObjectId;

/// `id` as the API's selectors take it: group, kind, namespace and name.
pub fn id_parts(id: &ObjectId) -> [&str; 4] {
    [&id.group, &id.kind, &id.namespace, &id.name]
}
