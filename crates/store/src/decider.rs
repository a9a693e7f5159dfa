//! Gathers the facts about an object, and passes them to [`decide`].
//!
//! It lives beside the store because some facts are in other releases' records, and because both
//! the loader and the applier must gather the same ones.

use std::sync::Arc;

use relsync_cluster::{ApiError, ApiResource, Cluster, Detail, Live, Query};
use relsync_model::{
    Action, ApplyPolicy, CachedMeta, Dependent, Intent, InventoryEntry, LiveFacts, decide,
};

use crate::{Store, StoreError, peers::Peers};

/// What is known of an object in the cluster.
#[derive(Clone, Copy)]
pub enum Observed<'a> {
    /// It does not exist.
    Absent,
    /// The informer's cache has it.
    Cached(&'a CachedMeta),
    /// It was read.
    Read(&'a Live),
}

impl<'a> From<Option<&'a Live>> for Observed<'a> {
    fn from(live: Option<&'a Live>) -> Self {
        live.map_or(Self::Absent, Self::Read)
    }
}

/// Decides for the objects of one release. It writes nothing.
pub struct Decider {
    target: Cluster,
    peers: Peers,
}

impl Decider {
    /// A decider for the release of `store`, whose objects are in `target`.
    pub fn new(store: &Store, target: &Cluster) -> Self {
        Self {
            target: target.as_operator(),
            peers: Peers::new(store.clone()),
        }
    }

    /// What to do with the object of `entry`.
    pub async fn decide(
        &self,
        intent: Intent<'_>,
        entry: &InventoryEntry,
        observed: Observed<'_>,
        policy: &ApplyPolicy,
    ) -> Result<Action, StoreError> {
        let (meta, live) = match observed {
            Observed::Absent => return Ok(decide(intent, entry, None, policy)),
            Observed::Cached(meta) => (meta.clone(), None),
            Observed::Read(live) => (
                live.cached_meta(&entry.id.group, &entry.id.kind),
                Some(live),
            ),
        };
        let owner = self.peers.owner(meta.owner.as_deref()).await?;
        let mut facts = LiveFacts::cached(meta, owner);
        let Some(live) = live else {
            return Ok(decide(intent, entry, Some(&facts), policy));
        };
        facts.content_hash = (intent.manifest())
            .filter(|object| entry.applied_as(object).is_some())
            .map(|object| live.managed_content_hash(object, &policy.ignored_fields(&entry.id)));
        facts.is_terminating = live.meta.deletion_timestamp.is_some();
        facts.is_applied_by_relsync = live.meta.is_applied_by_relsync();
        facts.opts_out_of_pruning = live.meta.opts_out_of_pruning();
        if matches!(intent, Intent::Prune(_))
            && decide(intent, entry, Some(&facts), policy) == Action::Prune
        {
            facts.dependent = Box::pin(self.dependent(entry, live, policy)).await?;
        }
        Ok(decide(intent, entry, Some(&facts), policy))
    }

    async fn dependent(
        &self,
        entry: &InventoryEntry,
        live: &Live,
        policy: &ApplyPolicy,
    ) -> Result<Option<Dependent>, StoreError> {
        if entry.id.is("", "Namespace") && self.peers.is_shared(&entry.id).await? {
            return Ok(Some(Dependent::SharingRelease));
        }
        if let Some(release) = self.peers.claimant(&entry.id).await? {
            return Ok(Some(Dependent::TakingRelease(release)));
        }
        if entry.versioned && !policy.teardown {
            return Ok(self.pod_using(live).await?.map(Dependent::Pod));
        }
        Ok(None)
    }

    /// A running Pod that still refers to the versioned ConfigMap or Secret `config`.
    async fn pod_using(&self, config: &Live) -> Result<Option<Arc<str>>, ApiError> {
        let pods = Query::all(ApiResource::new("v1", "Pod", "pods", true), Detail::Whole);
        // The name holds a content hash, so any mention of it is a reference.
        let (quoted, mut user) = (format!("\"{}\"", config.meta.name), None);
        let look = |pod: Live| {
            let has_ended = matches!(
                pod.field("status")["phase"].as_str(),
                Some("Succeeded" | "Failed")
            );
            if user.is_none() && !has_ended && pod.field("spec").to_string().contains(&quoted) {
                user = Some(pod.meta.name);
            }
        };
        self.target
            .list(&pods.in_namespace(&config.meta.namespace), look)
            .await?;
        Ok(user)
    }
}
