//! The loader: fetches, verifies and checks the requested release, and accepts it into the store.
//!
//! `task` is the loop, with its deadline, cancellation and retries. `attempt` is one pass through
//! the load steps. `books` is the loader's record, whose write is the moment of acceptance.

mod attempt;
mod books;
mod checks;
mod fetch;
mod guidance;
pub mod preview;
mod regime;
mod render;
mod request;
mod secrets;
mod state;
mod task;
mod trust;
mod window;

pub use fetch::{Downloads, client as registry_client};
pub use guidance::{Automatic, Guidance, KnownRisk};
pub use regime::{Regime, Update, UpdateCheck};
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
    pub regime: Option<Regime>,
    /// The downloads under way.
    pub downloads: Downloads,
}

/// One ClusterRelease's surroundings.
#[derive(Clone)]
pub struct Site {
    /// The ClusterRelease's name.
    pub name: Arc<str>,
    /// The operator's namespace, which holds the store and every Secret that a spec names.
    pub namespace: Arc<str>,
    /// The operator's cluster.
    pub home: Cluster,
    /// Where the objects go, as the account that applies them.
    pub target: Cluster,
    /// The operator's settings.
    pub options: Arc<Options>,
}

impl Site {
    /// The release's part of the store.
    pub fn store(&self) -> relsync_cluster::store::Store {
        relsync_cluster::store::Store::new(&self.home, &self.namespace, &self.name)
    }
}
