//! Decides, before any worker starts, whether the store describes the cluster that the spec names.
//!
//! There are two ways for it not to: the kubeconfig now names another cluster, or the store was left
//! by a deleted ClusterRelease whose objects are gone.

use std::collections::{BTreeMap, HashSet};

use relsync_cluster::{ApiError, Cluster, Detail, Meta, Query};
use relsync_model::{ClusterId, InventoryEntry};
use relsync_payload::RELEASE_LABEL;
use relsync_store::{Store, StoreError, corrupt_as_missing};

use crate::{Event, Release, record::RecordKeeper, target::Connection};

#[derive(Debug, thiserror::Error)]
pub(crate) enum PlacementError {
    #[error(
        "the release is installed on {recorded}, but its spec now leads to {found}, so nothing is written. If that is a mistake, restore the kubeconfig. To move the release, delete this ClusterRelease with deletionPolicy Orphan and create it again: it is then installed there from the first run level, and the old cluster keeps its objects"
    )]
    OtherCluster {
        recorded: ClusterId,
        found: ClusterId,
    },
    #[error("cannot look for the release's objects: {0}")]
    Target(#[from] ApiError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Brings the record in line with `connection`, or says why the release must not run there.
pub(crate) async fn settle(
    release: &Release,
    store: &Store,
    keeper: &RecordKeeper,
    connection: &Connection,
) -> Result<(), PlacementError> {
    let (before, found) = (keeper.get(), &connection.id);
    let moved_from = before.cluster.clone().filter(|recorded| recorded != found);
    if before.orphaned || moved_from.is_some() {
        let applied = corrupt_as_missing(store.applier_record().read().await)?;
        let is_lost = applied.is_none() && !release.input.borrow().reported.history.is_empty();
        let applied = applied.unwrap_or_default();
        let entries = applied.inventory.iter();
        let uids: HashSet<_> = entries
            .filter_map(|it| Some(&*it.applied.as_ref()?.uid))
            .collect();
        // A cluster may show under a new identity, as when new credentials cannot read kube-system.
        // An object that has the UID in the inventory proves that it is the same cluster.
        let is_ours = |meta: &Meta| moved_from.is_none() || uids.contains(&*meta.uid);
        let exists = any_object(
            &connection.cluster,
            &release.name,
            &applied.inventory,
            is_ours,
        );
        match (exists.await?, moved_from) {
            (true, _) if before.orphaned => {
                let newest = applied.history.first();
                keeper.update(|record| {
                    record.orphaned = false;
                    record.resumed_revision = newest.map(|entry| entry.revision);
                });
                (release.observer)(Event::Resumed);
            }
            (false, _) if before.orphaned => keeper.erase(store).await?,
            (false, Some(recorded)) if is_lost || !applied.inventory.is_empty() => {
                let found = found.clone();
                return Err(PlacementError::OtherCluster { recorded, found });
            }
            _ => {}
        }
    }
    if connection.is_by_kubeconfig() || keeper.get().cluster.is_some() {
        keeper.update(|record| record.cluster = Some(found.clone()));
    }
    // Other releases read the cluster from the record. A failure is retried in the background.
    if keeper.get() != before
        && let Err(error) = keeper.save().await
    {
        tracing::warn!(%error, "cannot save the engine's record");
    }
    Ok(())
}

/// Whether the release `name` has an object that `counts`, among the kinds in `inventory`.
async fn any_object(
    cluster: &Cluster,
    name: &str,
    inventory: &[InventoryEntry],
    counts: impl Fn(&Meta) -> bool,
) -> Result<bool, ApiError> {
    let mut kinds = BTreeMap::<_, HashSet<_>>::new();
    for InventoryEntry { id, .. } in inventory {
        kinds
            .entry((&id.group, &id.kind))
            .or_default()
            .insert(&id.name);
    }
    let (cluster, mut failure) = (cluster.as_operator(), None);
    let namespaces = inventory
        .iter()
        .map(|it| &**it.namespace.as_ref().unwrap_or(&it.id.namespace))
        .filter(|it| !it.is_empty())
        .collect();
    for ((group, kind), names) in kinds {
        let mut found = false;
        let search = async {
            let Some(resource) = cluster.resolve_any_version(group, kind).await? else {
                return Ok(());
            };
            let query = Query::all(resource, Detail::Metadata);
            let query = query.labelled(&format!("{RELEASE_LABEL}={name}"));
            let each = |live: relsync_cluster::Live| {
                let meta = &live.meta;
                found |=
                    meta.deletion_timestamp.is_none() && names.contains(&meta.name) && counts(meta);
            };
            cluster.list_or_in(&query, &namespaces, each).await
        };
        // One kind that cannot be listed does not matter if another has an object.
        failure = search.await.err().or(failure);
        if found {
            return Ok(true);
        }
    }
    failure.map_or(Ok(false), Err)
}

/// Marks the store of a deleted release as orphaned, or erases it if it lists no object.
/// Returns whether the store is kept.
pub(crate) async fn orphan(store: &Store, is_local: bool) -> Result<bool, StoreError> {
    let applied = corrupt_as_missing(store.applier_record().read().await)?;
    if applied.is_none_or(|record| record.inventory.is_empty()) {
        return store.erase().await.map(|()| false);
    }
    let keeper = RecordKeeper::open(store).await?;
    keeper.update(|record| {
        record.orphaned = true;
        record.cluster = record
            .cluster
            .take()
            .or(is_local.then_some(ClusterId::Management));
    });
    keeper.save().await.map(|()| true)
}
