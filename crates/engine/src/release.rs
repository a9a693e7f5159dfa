//! One release, as its caller hands it to the engine.

use std::sync::Arc;

use relsync_api::{ClusterReleaseSpec, ClusterReleaseStatus};
use relsync_applier::ApplyEvent;
use relsync_loader::LoadEvent;
use relsync_model::{SpecManagers, UnreadableField};
use relsync_payload::OpenShiftSettings;
use tokio::sync::watch;

/// A release to run.
#[derive(Clone)]
pub struct Release {
    /// Its name, which labels its objects and names its part of the store.
    pub name: Arc<str>,
    /// What is asked of it. If the sender is dropped, the last value stands.
    pub input: watch::Receiver<ReleaseInput>,
    /// Hears of everything that its workers do.
    pub observer: Observer,
}

/// What is asked of a release.
#[derive(Clone, Debug, Default)]
pub struct ReleaseInput {
    /// Its spec, with the default in place of each unreadable field.
    pub spec: Arc<ClusterReleaseSpec>,
    /// The fields of the spec that cannot be decoded. While there is one, no candidate is loaded.
    pub unreadable: Vec<UnreadableField>,
    /// Render settings that a spec has no fields for.
    pub rendering: Option<OpenShiftSettings>,
    /// Who set the fields of the spec.
    pub managers: Arc<SpecManagers>,
    /// Whether it is being deleted.
    pub is_deleted: bool,
    /// The status that was last reported, which shows when the store is lost or is an old backup.
    pub reported: Arc<ClusterReleaseStatus>,
}

impl ReleaseInput {
    /// Whether both ask for the same thing.
    pub fn asks_same_as(&self, other: &Self) -> bool {
        self.is_deleted == other.is_deleted
            && self.rendering == other.rendering
            && self.unreadable == other.unreadable
            && self.spec == other.spec
    }
}

/// Called with each [`Event`]. It must not block.
pub type Observer = Arc<dyn Fn(Event) + Send + Sync>;

/// Something that happened to a release.
#[derive(Clone, Debug)]
pub enum Event {
    /// The loader did something.
    Load(LoadEvent),
    /// The applier did something.
    Apply(ApplyEvent),
    /// It continues the history and inventory of a deleted release, whose objects still exist.
    Resumed,
    /// The worker of this name panicked and is restarted.
    Restarted(&'static str),
}
