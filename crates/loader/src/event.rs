//! What the loader does, for the log, Events and metrics.

use std::{sync::Arc, time::Duration};

use relsync_api::LoadStep;
use relsync_store::AcceptedRelease;

use crate::{LoadError, RollbackSettings};

/// Something that the loader did.
#[derive(Clone, Debug)]
pub enum LoadEvent {
    /// A step ended.
    Step {
        /// Which one.
        step: LoadStep,
        /// How long it took.
        took: Duration,
        /// What it found, or why it failed.
        outcome: Result<String, LoadError>,
    },
    /// A release was accepted.
    Accepted(Arc<AcceptedRelease>),
    /// The last completed release is back. The text says which version passed its deadline, and why.
    RolledBack(String),
    /// The release that was just accepted is a rollback, and had to choose between render settings.
    RollbackSettings(RollbackSettings),
}
