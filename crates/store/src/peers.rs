//! What a release needs to know of the other releases on its cluster.

use std::{collections::HashMap, sync::Arc, time::Duration};

use relsync_api::TakeOver;
use relsync_cluster::{ApiError, ApiResource, Detail, Live, Query};
use relsync_model::{ClusterId, Owner, id_parts};
use relsync_payload::ObjectId;
use tokio::{
    sync::{Mutex, OnceCell},
    time::Instant,
};

use crate::{Store, StoreError};

/// One look-up serves all the objects that are decided within this time.
const TTL: Duration = Duration::from_secs(1);

/// A release's rules for taking objects over from the deciding release.
type Claims = Vec<(Arc<str>, TakeOver)>;

/// The other releases, as one release sees them.
pub(crate) struct Peers {
    store: Store,
    /// The deciding release's cluster. Its workers restart if that changes.
    cluster: OnceCell<ClusterId>,
    owners: Mutex<HashMap<Arc<str>, (Instant, Owner)>>,
    claims: Mutex<Option<(Instant, Claims)>>,
}

impl Peers {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            cluster: OnceCell::new(),
            owners: Mutex::default(),
            claims: Mutex::default(),
        }
    }

    /// What the value of an object's release label stands for.
    pub async fn owner(&self, label: Option<&str>) -> Result<Owner, ApiError> {
        let name: Arc<str> = match label {
            None | Some("") => return Ok(Owner::Unlabelled),
            Some(name) if *name == *self.store.release => return Ok(Owner::This),
            Some(name) => name.into(),
        };
        let mut known = self.owners.lock().await;
        known.retain(|_, (at, _)| at.elapsed() < TTL);
        if let Some((_, owner)) = known.get(&name) {
            return Ok(owner.clone());
        }
        let address = ApiResource::cluster_releases().at("", &name);
        let owner = match self.store.cluster.get(&address).await? {
            Some(release) if self.is_on_same_cluster(&release).await? => Owner::Other {
                name: name.clone(),
                takes: self.rules_of(&release).collect(),
            },
            _ => Owner::Gone,
        };
        known.insert(name, (Instant::now(), owner.clone()));
        Ok(owner)
    }

    /// A release whose `spec.takeOver` asks for `id`.
    pub async fn claimant(&self, id: &ObjectId) -> Result<Option<Arc<str>>, ApiError> {
        let mut known = self.claims.lock().await;
        let claims = match known.take().filter(|(at, _)| at.elapsed() < TTL) {
            Some(fresh) => fresh,
            None => {
                let (mut claimants, mut claims) = (Vec::new(), Vec::new());
                self.each_release(Detail::Whole, |release| {
                    if self.rules_of(&release).next().is_some() {
                        claimants.push(release);
                    }
                })
                .await?;
                for release in claimants {
                    if self.is_on_same_cluster(&release).await? {
                        let rules = self.rules_of(&release);
                        claims.extend(rules.map(|rule| (release.meta.name.clone(), rule)));
                    }
                }
                (Instant::now(), claims)
            }
        };
        let mut claims = known.insert(claims).1.iter();
        Ok(claims
            .find(|(_, rule)| rule.covers(&self.store.release, id_parts(id)))
            .map(|(name, _)| name.clone()))
    }

    /// Whether another release's inventory has `id`. The store also knows of releases that are
    /// suspended or in another shard.
    pub async fn is_shared(&self, id: &ObjectId) -> Result<bool, StoreError> {
        let mut names = Vec::new();
        self.each_release(Detail::Metadata, |release| names.push(release.meta.name))
            .await?;
        for name in names.iter().filter(|name| **name != self.store.release) {
            let record = self.store.sibling(name).applier_record().read().await?;
            let address = ApiResource::cluster_releases().at("", name);
            if record.is_some_and(|record| record.inventory.iter().any(|theirs| theirs.id == *id))
                && let Some(release) = self.store.cluster.get(&address).await?
                && self.is_on_same_cluster(&release).await?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A remote release whose cluster is not recorded yet may be on the same one, and so counts.
    async fn is_on_same_cluster(&self, release: &Live) -> Result<bool, ApiError> {
        let own = self.cluster.get_or_try_init(async || {
            Ok::<_, ApiError>(
                recorded_cluster(&self.store)
                    .await?
                    .unwrap_or(ClusterId::Management),
            )
        });
        let theirs = match release.field("spec")["target"].is_null() {
            true => Some(ClusterId::Management),
            false => recorded_cluster(&self.store.sibling(&release.meta.name)).await?,
        };
        let own = own.await?;
        Ok(!theirs.is_some_and(|theirs| theirs.is_other_than(own)))
    }

    /// Reads `spec.takeOver` alone, so that a fault elsewhere in another release's spec does not matter.
    fn rules_of(&self, release: &Live) -> impl Iterator<Item = TakeOver> {
        let rules: Vec<TakeOver> =
            serde_json::from_value(release.field("spec")["takeOver"].take()).unwrap_or_default();
        rules
            .into_iter()
            .filter(|rule| *rule.from == *self.store.release)
    }

    /// Behind OpenShift's API, ClusterReleases may not be served at all.
    async fn each_release(&self, detail: Detail, each: impl FnMut(Live)) -> Result<(), ApiError> {
        let query = Query::all(ApiResource::cluster_releases(), detail);
        match self.store.cluster.list(&query, each).await {
            Err(error) if error.code() != Some(404) => Err(error),
            _ => Ok(()),
        }
    }
}

async fn recorded_cluster(store: &Store) -> Result<Option<ClusterId>, ApiError> {
    match store.engine_record().read().await {
        Err(StoreError::Api(error)) => Err(error),
        read => Ok(read.ok().flatten().and_then(|record| record.cluster)),
    }
}
