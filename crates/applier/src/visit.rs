//! One look at one object, and whatever write it then needs.
//!
//! A visit knows nothing of other objects, so one that fails or hangs holds up no other.

mod absent;
mod keep;
mod ownership;
mod remove;
mod sync;

use std::{collections::HashSet, ops::Deref, sync::Arc};

use relsync_api::Condition;
use relsync_cluster::{
    Address, ApiError, Cluster, Lane, Listener, Live, Query, Seen, Watch, WriteError,
};
use relsync_payload::{ContentHash, Object, Release};

use crate::{
    Steering,
    health::Health,
    ledger::{Applied, Entry},
};

/// What all visits of one rollout share.
pub(crate) struct Site {
    /// The ClusterRelease's name.
    pub name: Arc<str>,
    /// Where ClusterReleases live.
    pub home: Cluster,
    /// Where the objects go.
    pub target: Cluster,
    pub store: relsync_cluster::store::Store,
    pub listener: Listener,
    pub heirs: remove::Heirs,
}

/// One object of one release.
#[derive(Clone)]
pub(crate) struct Manifest {
    pub release: Arc<Release>,
    pub index: usize,
}

impl Deref for Manifest {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.release.objects[self.index]
    }
}

/// What the accepted release has applied. A dropped object that is among these is one of them
/// under another API group.
#[derive(Default)]
pub(crate) struct Wanted {
    pub manifests: HashSet<ContentHash>,
    pub uids: HashSet<Arc<str>>,
}

impl Wanted {
    fn includes(&self, uid: &str, manifest: Option<ContentHash>) -> bool {
        self.uids.contains(uid) || manifest.is_some_and(|hash| self.manifests.contains(&hash))
    }
}

pub(crate) enum Errand {
    /// The rollout has reached it: make it match this manifest.
    Apply(Manifest),
    /// The rollout has not reached it: keep it as whichever of these it was last given.
    Keep(Vec<Manifest>),
    /// It was dropped.
    Remove,
}

pub(crate) struct Visit {
    /// Identifies the object in the watch's news.
    pub token: usize,
    pub errand: Errand,
    pub entry: Entry,
    pub place: Option<Place>,
    pub default_namespace: Arc<str>,
    pub steering: Arc<Steering>,
    pub wanted: Arc<Wanted>,
    pub lane: Lane,
    /// Whether a rollout that has not completed needs it.
    pub is_needed: bool,
    /// The manifest of the Job that failed, and why it did.
    pub failed_job: Option<Box<(ContentHash, Box<str>)>>,
}

/// Where an object lives, and the watch that tells of it.
#[derive(Clone)]
pub(crate) struct Place {
    pub address: Address,
    pub watch: Watch,
}

pub(crate) struct Report {
    pub token: usize,
    pub place: Option<Place>,
    /// The object as the visit left it; none if it is absent.
    pub seen: Option<Seen>,
    pub outcome: Result<Outcome, Trouble>,
}

#[derive(Debug)]
pub(crate) enum Outcome {
    /// It is as the errand wants it.
    InPlace(Box<InPlace>),
    /// It is not this release's to write.
    Untouched,
    /// It was dropped, and leaves the inventory.
    Removed(Removal),
    /// It was dropped and must stay for now.
    Lingering {
        reason: &'static str,
        message: String,
    },
}

#[derive(Debug)]
pub(crate) struct InPlace {
    /// None if nothing of ours is there: it is create-only and another's, or is meant to be absent.
    pub applied: Option<Applied>,
    pub health: Health,
    /// What had happened to it, if it was just put back.
    pub repaired: Option<String>,
    /// What has happened to it, if `drift: Report` keeps it so.
    pub drifted: Option<String>,
    /// Its conditions, if it is a component.
    pub conditions: Option<Vec<Condition>>,
}

impl From<InPlace> for Outcome {
    fn from(found: InPlace) -> Self {
        Self::InPlace(Box::new(found))
    }
}

impl Outcome {
    fn as_it_is(applied: Option<Applied>, health: Health) -> Self {
        Self::InPlace(Box::new(InPlace {
            applied,
            health,
            repaired: None,
            drifted: None,
            conditions: None,
        }))
    }
}

#[derive(Debug)]
pub(crate) enum Removal {
    Deleted,
    /// It was gone already, or is somebody else's now.
    NotOurs,
    Spared(&'static str),
}

/// Why a visit failed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Trouble {
    pub message: String,
    /// Whether it may soon pass by itself.
    pub transient: bool,
}

impl From<ApiError> for Trouble {
    fn from(error: ApiError) -> Self {
        Self {
            transient: error.is_transient(),
            message: error.to_string(),
        }
    }
}

impl From<WriteError> for Trouble {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Api(error) => error.into(),
            other => Self {
                message: other.to_string(),
                transient: false,
            },
        }
    }
}

/// A visit under way.
struct Visitor<'a> {
    site: &'a Site,
    visit: &'a Visit,
    place: Option<Place>,
    seen: Option<Seen>,
}

impl Visit {
    pub async fn run(self, site: Arc<Site>) -> Report {
        let mut visitor = Visitor {
            site: &site,
            visit: &self,
            place: self.place.clone(),
            seen: None,
        };
        let outcome = match &self.errand {
            Errand::Apply(manifest) => visitor.sync(manifest).await,
            Errand::Keep(manifests) => visitor.keep(manifests).await,
            Errand::Remove => {
                site.target
                    .in_turn(self.lane, Box::pin(visitor.remove()))
                    .await
            }
        };
        Report {
            token: self.token,
            place: visitor.place,
            seen: visitor.seen,
            outcome,
        }
    }
}

impl Visitor<'_> {
    /// Finds the object in that API version, and subscribes to news of it.
    async fn locate(&mut self, version: &str) -> Result<Place, ApiError> {
        let is_right = |place: &&Place| {
            place.address.resource.api_version().rsplit('/').next() == Some(version)
        };
        if let Some(place) = self.place.as_ref().filter(is_right) {
            return Ok(place.clone());
        }
        let address = self
            .site
            .target
            .locate(&self.visit.entry.id, version, &self.visit.default_namespace)
            .await?;
        Ok(self.follow(Query::managed(address.resource.clone()), address))
    }

    fn follow(&mut self, query: Query, address: Address) -> Place {
        let watch = self.site.target.watch(query);
        watch.subscribe(&address, &self.site.listener, self.visit.token);
        self.place.insert(Place { address, watch }).clone()
    }

    async fn read(&mut self, address: &Address) -> Result<Option<Live>, ApiError> {
        let live = self.site.target.get(address).await?;
        self.saw(live.as_ref());
        Ok(live)
    }

    fn saw(&mut self, live: Option<&Live>) {
        self.seen = live.map(|live| live.seen(&self.visit.entry.id.kind));
    }
}

fn being_deleted(live: &Live) -> String {
    match live.meta.finalizers.as_slice() {
        [] => "is being deleted".to_owned(),
        finalizers => format!(
            "is being deleted, and waits for the finalizer {}",
            finalizers.join(", ")
        ),
    }
}
