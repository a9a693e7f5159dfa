//! What the applier would do with each object of a candidate, as far as the informers' caches tell.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::future::try_join_all;
use relsync_cluster::{ApiError, ApiResource, CacheLookup, Cluster, Informer, ObjectRef, Query};
use relsync_model::{Action, NoAction};
use relsync_payload::{Object, ObjectId};
use relsync_store::{Decider, Observed};

use super::{delta::Delta, outcome::each};

const CONCURRENCY: usize = 16;
/// A kind whose list hangs must not hold up the checks of all others.
const LIST_TIMEOUT: Duration = Duration::from_secs(15);

/// The decisions about a candidate's objects.
#[derive(Default)]
pub(super) struct Actions<'a> {
    /// The objects whose manifests would be applied, each with whether it was edited since relsync wrote it.
    applied: HashMap<&'a ObjectId, bool>,
    /// The objects that belong to another release.
    pub conflicts: Vec<Conflict<'a>>,
    /// Why the owners of some new objects are not known.
    pub unknown: Vec<String>,
    /// The informers that were consulted, which the applier is going to need too.
    pub informers: Vec<Informer>,
}

pub(super) struct Conflict<'a> {
    pub id: &'a ObjectId,
    pub owner: Arc<str>,
    pub address: ObjectRef,
    pub resource_version: Arc<str>,
}

impl<'a> Actions<'a> {
    pub async fn decide(cluster: &Cluster, decider: &Decider, delta: &Delta<'a>) -> Self {
        let mut by_kind = BTreeMap::<_, Vec<&Object>>::new();
        for object in delta
            .candidate()
            .chain(delta.deletions())
            .filter(|it| !delta.is_unmanaged(&it.id))
        {
            by_kind
                .entry((&object.id.group, &object.id.kind, &object.version))
                .or_default()
                .push(object);
        }
        let kinds: Vec<_> = by_kind.into_values().collect();
        let informers = each(&kinds, CONCURRENCY, |objects| {
            informer_of(cluster, delta, objects)
        })
        .await;

        let mut actions = Self::default();
        for (objects, informer) in kinds.iter().zip(informers) {
            if let Err(error) = &informer
                && delta.api_service_of(objects[0]).is_none()
                && objects.iter().any(|it| delta.before(&it.id).is_none())
            {
                actions.unknown.push(format!(
                    "cannot list objects of kind {}: {error}",
                    objects[0].id.kind
                ));
            }
            let informer = informer.ok().flatten();
            for object in objects {
                actions.add(decider, delta, object, informer.as_ref()).await;
            }
            actions
                .informers
                .extend(informer.map(|(_, informer)| informer));
        }
        actions
    }

    async fn add(
        &mut self,
        decider: &Decider,
        delta: &Delta<'a>,
        object: &'a Object,
        informer: Option<&(ApiResource, Informer)>,
    ) {
        let (intent, entry) = delta.intent(object);
        let is_changed = !object.directives.delete && delta.changes(object);
        let Some((resource, informer)) = informer else {
            return self
                .applied
                .extend(is_changed.then_some((&object.id, false)));
        };
        let address = delta.address(&object.id, resource);
        let cached = match informer.lookup(&address, None) {
            CacheLookup::Present(cached) => Some(cached),
            CacheLookup::Absent | CacheLookup::Behind => None,
        };
        let observed = cached.as_ref().map_or(Observed::Absent, Observed::Cached);
        let is_applied = match (
            decider
                .decide(intent, &entry, observed, delta.policy())
                .await,
            &cached,
        ) {
            (Ok(Action::Conflict(owner)), Some(cached)) => {
                let resource_version = cached.resource_version.clone();
                self.conflicts.push(Conflict {
                    id: &object.id,
                    owner,
                    address,
                    resource_version,
                });
                is_changed
            }
            (Ok(Action::None(NoAction::NotOurs)), _) => false,
            // By the time that the candidate is accepted, an unfinished rollout may have changed the object.
            (Ok(action), _) => action.applies_manifest() || is_changed,
            (Err(error), _) => {
                self.unknown
                    .push(format!("cannot tell whose {} is: {error}", object.id));
                is_changed
            }
        };
        let is_edited = entry
            .applied
            .zip(cached)
            .is_some_and(|(applied, cached)| !applied.is_current(&cached));
        self.applied
            .extend(is_applied.then_some((&object.id, is_edited)));
    }

    /// Whether the rollout would apply `object`: its manifest is new, or the live object has drifted.
    pub fn applies(&self, object: &Object) -> bool {
        self.applied.contains_key(&object.id)
    }

    /// Whether the rollout would apply `object` over somebody's edit.
    pub fn overwrites_edit(&self, object: &Object) -> bool {
        self.applied.get(&object.id) == Some(&true)
    }
}

/// The shared informer of the managed objects of the one kind of `objects`; none if there can be none.
async fn informer_of(
    cluster: &Cluster,
    delta: &Delta<'_>,
    objects: &[&Object],
) -> Result<Option<(ApiResource, Informer)>, ApiError> {
    let example = objects[0];
    let ObjectId { group, kind, .. } = &example.id;
    let list = async {
        let resource = match cluster.resolve(group, &example.version, kind).await {
            // The object may exist all the same, under a version that the candidate replaces.
            Err(ApiError::NotServed(_)) => cluster.resolve_any_version(group, kind).await?,
            resource => Some(resource?),
        };
        let Some(resource) = resource else {
            return Ok(None);
        };
        let informer = cluster.informer(Query::managed(resource.clone()));
        let namespaces: BTreeSet<_> = objects
            .iter()
            .map(|it| delta.address(&it.id, &resource).namespace)
            .collect();
        let listed = try_join_all(namespaces.iter().map(|it| informer.listed_in(it))).await;
        match listed {
            Ok(_) => Ok(Some((resource, informer))),
            Err(error) if matches!(error.code(), Some(404 | 405)) => Ok(None),
            Err(error) => Err(error),
        }
    };
    let late = |_| ApiError::Unreachable(format!("timed out after {LIST_TIMEOUT:?}"));
    tokio::time::timeout(LIST_TIMEOUT, list)
        .await
        .map_err(late)?
}
