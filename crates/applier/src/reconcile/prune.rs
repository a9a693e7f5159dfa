//! Prunes one dropped object, unless there is any reason to think that it is not ours to delete.

use std::{sync::Arc, time::Duration};

use relsync_api::TakeOver;
use relsync_cluster::{ApiError, ApiResource, Detail, Live, ObjectRef, Patch, Query};
use relsync_model::id_parts;
use relsync_payload::{HASH_ANNOTATION, RELEASE_LABEL};
use serde_json::json;
use tokio::{sync::Mutex, time::Instant};

use super::{
    ApplyContext, ObjectReconciler, ReconcileError, ReconcileOutcome, Removal, being_deleted,
    ownership::take_over_rules,
};

/// The releases that take objects over from this one, and when that was looked up.
pub(crate) type TakeOverClaims = Mutex<Option<(Instant, Vec<(Arc<str>, TakeOver)>)>>;

impl ApplyContext {
    /// One list of all releases serves all the objects that are pruned in the same second.
    async fn claims(&self) -> Result<Vec<(Arc<str>, TakeOver)>, ApiError> {
        let mut known = self.claims.lock().await;
        if let Some((_, claims)) = known
            .as_ref()
            .filter(|(at, _)| at.elapsed() < Duration::from_secs(1))
        {
            return Ok(claims.clone());
        }
        let mut claims = Vec::new();
        let collect = |release: Live| {
            let ours = take_over_rules(&release)
                .into_iter()
                .filter(|rule| *rule.from == *self.name);
            claims.extend(ours.map(|rule| (release.meta.name.clone(), rule)));
        };
        self.each_release(Detail::Whole, collect).await?;
        Ok(known.insert((Instant::now(), claims)).1.clone())
    }

    /// Behind OpenShift's API, the kind may not be served at all.
    async fn each_release(&self, detail: Detail, each: impl FnMut(Live)) -> Result<(), ApiError> {
        let query = Query::all(ApiResource::cluster_releases(), detail);
        match self.management_cluster.list(&query, each).await {
            Err(error) if error.code() != Some(404) => Err(error),
            _ => Ok(()),
        }
    }
}

impl ObjectReconciler<'_> {
    pub(super) async fn prune(&mut self) -> Result<ReconcileOutcome, ReconcileError> {
        let blocked = |reason, message| Ok(ReconcileOutcome::PruneBlocked { reason, message });
        let Some((address, live)) = self.find().await?.filter(|(_, live)| self.is_ours(live))
        else {
            return Ok(ReconcileOutcome::Removed(Removal::NotOurs));
        };
        if live.meta.deletion_timestamp.is_some() {
            return blocked("Terminating", being_deleted(&live));
        }
        if let Some(reason) = self.reason_to_orphan(&live).await? {
            // Without the label, any release may adopt it.
            let metadata = json!({
                "resourceVersion": live.meta.resource_version,
                "labels": {RELEASE_LABEL: null},
                "annotations": {HASH_ANNOTATION: null},
            });
            self.context
                .target
                .patch(&address, Patch::Merge(&json!({"metadata": metadata})))
                .await?;
            return Ok(ReconcileOutcome::Removed(Removal::Orphaned(reason)));
        }
        if let Some(claimant) = self.claimant().await? {
            return match self.request.policy.teardown {
                true => Ok(ReconcileOutcome::Removed(Removal::Orphaned(
                    "is kept for another release to take over",
                ))),
                false => blocked(
                    "HandingOver",
                    format!("is kept for the release {claimant} to take over"),
                ),
            };
        }
        if self.request.entry.versioned
            && !self.request.policy.teardown
            && let Some(pod) = self.user(&address).await?
        {
            return blocked("InUse", format!("is kept while the Pod {pod} uses it"));
        }
        self.context.target.delete(&address, &live.meta).await?;
        match self
            .read(&address)
            .await?
            .filter(|now| now.meta.uid == live.meta.uid)
        {
            Some(held) => blocked("Terminating", being_deleted(&held)),
            None => Ok(ReconcileOutcome::Removed(Removal::Deleted)),
        }
    }

    /// The object, in whichever version it is served. An error in discovery never means "gone".
    async fn find(&mut self) -> Result<Option<(ObjectRef, Live)>, ApiError> {
        let entry = &self.request.entry;
        let tried = match self.locate(&entry.version).await {
            Ok(watched) => match self.read(&watched.address).await? {
                Some(live) => return Ok(Some((watched.address, live))),
                None if entry.id.group.is_empty() => return Ok(None),
                None => Some(watched.address.resource),
            },
            Err(ApiError::NotServed(_)) => None,
            Err(error) => return Err(error),
        };
        // A 404 may also say that the version which we knew has been retired.
        let served = self
            .context
            .target
            .resolve_any_version(&entry.id.group, &entry.id.kind)
            .await?;
        let Some(resource) = served.filter(|resource| Some(resource) != tried.as_ref()) else {
            return Ok(None);
        };
        let named = Some(&entry.id.namespace).filter(|namespace| !namespace.is_empty());
        let address = resource.at(
            named.unwrap_or(&self.request.default_namespace),
            &entry.id.name,
        );
        Ok(self.read(&address).await?.map(|live| (address, live)))
    }

    fn is_ours(&self, live: &Live) -> bool {
        let meta = &live.meta;
        let has_our_uid = self
            .request
            .entry
            .applied
            .as_ref()
            .is_some_and(|applied| applied.uid == meta.uid);
        let is_ours = match meta.owner() {
            // The record lacks the UID if we were killed just after creating the object.
            Some(owner) => {
                *owner == *self.context.name && (has_our_uid || meta.is_applied_by_relsync())
            }
            None => has_our_uid,
        };
        is_ours && !self.request.wanted.includes(&meta.uid, meta.applied_hash())
    }

    async fn reason_to_orphan(&self, live: &Live) -> Result<Option<&'static str>, ReconcileError> {
        let entry = &self.request.entry;
        let opted_out = live
            .meta
            .annotations
            .get("relsync.dev/prune")
            .is_some_and(|value| value == "false");
        Ok(if !entry.prune || opted_out {
            Some("is not pruned, by its kind or its annotation; delete it yourself if it is unused")
        } else if entry.id.is("", "Namespace") && self.is_in_another_inventory().await? {
            Some("is not pruned, since another release ships it too")
        } else {
            None
        })
    }

    /// Asks the store, which also knows of releases that are suspended or in another shard.
    async fn is_in_another_inventory(&self) -> Result<bool, ReconcileError> {
        let mut names = Vec::new();
        self.context
            .each_release(Detail::Metadata, |release| names.push(release.meta.name))
            .await?;
        for name in names.iter().filter(|name| **name != self.context.name) {
            let applier_record = self
                .context
                .store
                .sibling(name)
                .applier_record()
                .read()
                .await;
            let applier_record = applier_record.map_err(|error| ReconcileError {
                message: format!("may be shared with the release {name}: {error}"),
                transient: true,
            })?;
            if applier_record.is_some_and(|applier_record| {
                applier_record
                    .inventory
                    .iter()
                    .any(|theirs| theirs.id == self.request.entry.id)
            }) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A release that has asked to take the object over from this one.
    async fn claimant(&self) -> Result<Option<String>, ApiError> {
        let id = id_parts(&self.request.entry.id);
        let claims = self.context.claims().await?;
        Ok(claims
            .iter()
            .find(|(_, rule)| rule.covers(&self.context.name, id))
            .map(|(claimant, _)| claimant.to_string()))
    }

    /// A Pod that still refers to this versioned ConfigMap or Secret.
    async fn user(&self, address: &ObjectRef) -> Result<Option<String>, ApiError> {
        let pods = Query::all(ApiResource::new("v1", "Pod", "pods", true), Detail::Whole);
        // The name holds a content hash, so any mention of it is a reference.
        let quoted = format!("\"{}\"", address.name);
        let mut user = None;
        let look = |pod: Live| {
            let has_ended = matches!(
                pod.field("status")["phase"].as_str(),
                Some("Succeeded" | "Failed")
            );
            if user.is_none() && !has_ended && pod.field("spec").to_string().contains(&quoted) {
                user = Some(pod.meta.name.to_string());
            }
        };
        self.context
            .target
            .as_operator()
            .list(&pods.in_namespace(&address.namespace), look)
            .await?;
        Ok(user)
    }
}
