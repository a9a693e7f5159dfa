//! Keeps two shards from writing for one release while it moves between them.
//!
//! Before its first write, a shard claims the ClusterRelease with an annotation. The next shard waits
//! until the claim is withdrawn, or until the claimant has lost its Lease.

use relsync_api::CLAIM_ANNOTATION;
use relsync_cluster::{ApiError, Patch};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::RETRY;
use crate::{LeaderContext, lease::Holder, snapshot::Snapshot};

/// An operator that has all releases, or no Lease, has no claim to make.
fn claimant(leader: &LeaderContext) -> Option<&Holder> {
    leader
        .holder
        .as_ref()
        .filter(|_| leader.options.shard_selector.is_some())
}

fn holder(snapshot: &Snapshot) -> Option<Holder> {
    serde_json::from_str(snapshot.claim.as_ref()?).ok()
}

pub(super) async fn acquire(leader: &LeaderContext, mut snapshots: watch::Receiver<Snapshot>) {
    let Some(me) = claimant(leader) else { return };
    let mut lapsed = None;
    for failures in 1.. {
        let snapshot = snapshots.borrow_and_update().clone();
        if let Some(other) =
            holder(&snapshot).filter(|other| other != me && Some(other) != lapsed.as_ref())
        {
            tokio::select! {
                () = other.gone(&leader.management_cluster, leader.options.lease_timings) => lapsed = Some(other.clone()),
                _ = snapshots.wait_for(|now| now.claim != snapshot.claim) => {}
            }
            continue;
        }
        match annotate(leader, &snapshot, json!(me).to_string().into()).await {
            Ok(()) => return,
            Err(error) => tracing::debug!(%error, "cannot claim the release yet"),
        }
        let _ = tokio::time::timeout(RETRY.after(failures), snapshots.changed()).await;
    }
}

pub(super) async fn release(leader: &LeaderContext, snapshot: &Snapshot) -> Result<(), ApiError> {
    match claimant(leader) {
        Some(me) if holder(snapshot).as_ref() == Some(me) => {
            annotate(leader, snapshot, Value::Null).await
        }
        _ => Ok(()),
    }
}

/// The resourceVersion makes sure that the labels and the claim are still as we saw them.
async fn annotate(
    leader: &LeaderContext,
    snapshot: &Snapshot,
    claim: Value,
) -> Result<(), ApiError> {
    let patch = json!({"metadata": {"resourceVersion": snapshot.resource_version, "annotations": {CLAIM_ANNOTATION: claim}}});
    leader
        .management_cluster
        .patch(&snapshot.address(), Patch::Merge(&patch))
        .await
        .map(drop)
}
