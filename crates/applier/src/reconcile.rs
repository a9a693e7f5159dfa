//! One look at one object, and whatever write it then needs.
//!
//! A visit knows nothing of other objects, so one that fails or hangs holds up no other.

mod absent;
mod hold_previous;
mod ownership;
mod prune;
mod sync;

use std::{collections::HashSet, ops::Deref, sync::Arc};

use relsync_api::Condition;
use relsync_cluster::{
    ApiError, CachedMeta, Cluster, Informer, Live, ObjectRef, Priority, Query, Subscriber,
    WriteError,
};
use relsync_model::{Applied, ApplyPolicy, InventoryEntry};
use relsync_payload::{ContentHash, Object, Release};

use crate::health::Health;

/// What all visits of one rollout share.
pub(crate) struct ApplyContext {
    /// The ClusterRelease's name.
    pub name: Arc<str>,
    /// Where ClusterReleases live.
    pub management_cluster: Cluster,
    /// Where the objects go.
    pub target: Cluster,
    pub store: relsync_store::Store,
    pub subscriber: Subscriber,
    pub claims: prune::TakeOverClaims,
}

/// One object of one release.
#[derive(Clone)]
pub(crate) struct ReleaseObject {
    pub release: Arc<Release>,
    pub index: usize,
}

impl Deref for ReleaseObject {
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

pub(crate) enum Intent {
    /// The rollout has reached it: make it match this manifest.
    Apply(ReleaseObject),
    /// The rollout has not reached it: keep it as whichever of these it was last given.
    HoldPrevious(Vec<ReleaseObject>),
    /// It was dropped.
    Prune,
}

pub(crate) struct ReconcileRequest {
    /// Identifies the object in the watch's news.
    pub token: usize,
    pub intent: Intent,
    pub entry: InventoryEntry,
    pub watched: Option<WatchedRef>,
    pub default_namespace: Arc<str>,
    pub policy: Arc<ApplyPolicy>,
    pub wanted: Arc<Wanted>,
    pub priority: Priority,
    /// Whether a rollout that has not completed needs it.
    pub is_needed: bool,
    /// The manifest of the Job that failed, and why it did.
    pub failed_job: Option<Box<(ContentHash, Box<str>)>>,
}

/// Where an object lives, and the watch that tells of it.
#[derive(Clone)]
pub(crate) struct WatchedRef {
    pub address: ObjectRef,
    pub informer: Informer,
}

pub(crate) struct ReconcileResult {
    pub token: usize,
    pub watched: Option<WatchedRef>,
    /// The object as the visit left it; none if it is absent.
    pub seen: Option<CachedMeta>,
    pub outcome: Result<ReconcileOutcome, ReconcileError>,
}

#[derive(Debug)]
pub(crate) enum ReconcileOutcome {
    /// It is as the errand wants it.
    InPlace(Box<InPlace>),
    /// It is not this release's to write.
    Untouched,
    /// It was dropped, and leaves the inventory.
    Removed(Removal),
    /// It was dropped and must stay for now.
    PruneBlocked {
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
    /// What has happened to it, if `drift: ReconcileResult` keeps it so.
    pub drifted: Option<String>,
    /// Its conditions, if it is a component.
    pub conditions: Option<Vec<Condition>>,
}

impl From<InPlace> for ReconcileOutcome {
    fn from(found: InPlace) -> Self {
        Self::InPlace(Box::new(found))
    }
}

impl ReconcileOutcome {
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
    Orphaned(&'static str),
}

/// Why a visit failed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ReconcileError {
    pub message: String,
    /// Whether it may soon pass by itself.
    pub transient: bool,
}

impl From<ApiError> for ReconcileError {
    fn from(error: ApiError) -> Self {
        Self {
            transient: error.is_transient(),
            message: error.to_string(),
        }
    }
}

impl From<WriteError> for ReconcileError {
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
struct ObjectReconciler<'a> {
    context: &'a ApplyContext,
    request: &'a ReconcileRequest,
    watched: Option<WatchedRef>,
    seen: Option<CachedMeta>,
}

impl ReconcileRequest {
    pub async fn run(self, context: Arc<ApplyContext>) -> ReconcileResult {
        let mut reconciler = ObjectReconciler {
            context: &context,
            request: &self,
            watched: self.watched.clone(),
            seen: None,
        };
        let outcome = match &self.intent {
            Intent::Apply(manifest) => reconciler.sync(manifest).await,
            Intent::HoldPrevious(manifests) => reconciler.hold_previous(manifests).await,
            Intent::Prune => {
                context
                    .target
                    .with_permit(self.priority, Box::pin(reconciler.prune()))
                    .await
            }
        };
        ReconcileResult {
            token: self.token,
            watched: reconciler.watched,
            seen: reconciler.seen,
            outcome,
        }
    }
}

impl ObjectReconciler<'_> {
    /// Finds the object in that API version, and subscribes to news of it.
    async fn locate(&mut self, version: &str) -> Result<WatchedRef, ApiError> {
        let is_right = |watched: &&WatchedRef| {
            watched.address.resource.api_version().rsplit('/').next() == Some(version)
        };
        if let Some(watched) = self.watched.as_ref().filter(is_right) {
            return Ok(watched.clone());
        }
        let address = self
            .context
            .target
            .locate(
                &self.request.entry.id,
                version,
                &self.request.default_namespace,
            )
            .await?;
        Ok(self.follow(Query::managed(address.resource.clone()), address))
    }

    fn follow(&mut self, query: Query, address: ObjectRef) -> WatchedRef {
        let informer = self.context.target.informer(query);
        informer.subscribe(&address, &self.context.subscriber, self.request.token);
        self.watched
            .insert(WatchedRef { address, informer })
            .clone()
    }

    async fn read(&mut self, address: &ObjectRef) -> Result<Option<Live>, ApiError> {
        let live = self.context.target.get(address).await?;
        self.saw(live.as_ref());
        Ok(live)
    }

    fn saw(&mut self, live: Option<&Live>) {
        self.seen = live.map(|live| live.seen(&self.request.entry.id.kind));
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
