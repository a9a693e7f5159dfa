//! The loader: fetches, verifies and checks the requested release, and accepts it into the store.
//!
//! `task` is the loop, with its deadline, cancellation and retries. `attempt` is one pass through
//! the load steps. `loader_store` is the loader's record, whose write is the moment of acceptance.

mod acceptance_policy;
mod attempt;
mod channel_input;
mod checks;
mod fetch;
mod loader_store;
pub mod plan;
mod render;
mod request;
mod secrets;
mod state;
mod task;
mod trust;
mod window;

pub use acceptance_policy::{AcceptancePolicy, Update, UpdateCheck};
pub use channel_input::{AutoUpdateTarget, ChannelInput, KnownRisk};
pub use fetch::{Downloads, client as registry_client};
pub use request::Request;
pub use secrets::Secrets;
pub use state::{Accepted, LoadEvent, LoadState, Pending, SignerTrust};
pub use task::Loader;

use std::{path::PathBuf, sync::Arc};

use relsync_cluster::Cluster;

/// What the operator decides for all releases.
#[derive(Default)]
pub struct Options {
    /// Caps on what is downloaded and unpacked.
    pub source_limits: relsync_source::Limits,
    /// Caps on what is parsed.
    pub payload_limits: relsync_payload::Limits,
    /// A folder of keys, one of which must have signed every release, whatever its spec says.
    pub trusted_keys: Option<PathBuf>,
    /// Rules of acceptance to follow in place of the usual ones.
    pub acceptance_policy: Option<AcceptancePolicy>,
    /// The downloads under way.
    pub downloads: Downloads,
}

/// One ClusterRelease's surroundings.
#[derive(Clone)]
pub struct LoadContext {
    /// The ClusterRelease's name.
    pub name: Arc<str>,
    /// The operator's namespace, which holds the store and every Secret that a spec names.
    pub namespace: Arc<str>,
    /// The operator's cluster.
    pub management_cluster: Cluster,
    /// Where the objects go, as the account that applies them.
    pub target: Cluster,
    /// The operator's settings.
    pub options: Arc<Options>,
}

impl LoadContext {
    /// The release's part of the store.
    pub fn store(&self) -> relsync_store::Store {
        relsync_store::Store::new(&self.management_cluster, &self.namespace, &self.name)
    }
}
