//! Makes one object match its manifest, with as few requests as what is known allows.

use relsync_api::DriftPolicy;
use relsync_cluster::{CacheLookup, CachedMeta, JobEnd, Live, ObjectRef, Query, Write, WriteError};
use relsync_model::Applied;
use relsync_payload::{ContentHash, Object};

use super::{
    InPlace, ObjectReconciler, ReconcileError, ReconcileOutcome, ReleaseObject, WatchedRef,
    being_deleted,
};
use crate::health::{self, Health};

impl ObjectReconciler<'_> {
    pub(super) async fn sync(
        &mut self,
        manifest: &ReleaseObject,
    ) -> Result<ReconcileOutcome, ReconcileError> {
        let (target, priority) = (&self.context.target, self.request.priority);
        if manifest.directives.delete {
            return target
                .with_permit(priority, Box::pin(self.ensure_absent(manifest)))
                .await;
        }
        let watched = self.locate(&manifest.version).await?;
        // The first list of a fresh CRD can take a second, and has nothing to tell. If a list
        // fails, the object is read instead.
        let brings_its_crd = manifest.release.brings_crd_of(manifest.index);
        let is_new = self.request.entry.applied.is_none() && brings_its_crd;
        let listed = is_new || watched.informer.listed().await.is_ok();
        let since = self
            .request
            .entry
            .applied
            .as_ref()
            .map(|applied| &*applied.resource_version);
        let lookup = if listed {
            watched.informer.lookup(&watched.address, since)
        } else {
            CacheLookup::Behind
        };
        if let CacheLookup::Present(seen) = &lookup {
            self.seen = Some(seen.clone());
            if let Some(outcome) = self.unchanged(manifest, seen) {
                return Ok(outcome);
            }
        }
        let read_first = !listed
            || self
                .seen
                .as_ref()
                .is_some_and(|seen| seen.applied_hash == Some(manifest.hash));
        // Boxed, since most visits end above and need not carry this future's size.
        target
            .with_permit(
                priority,
                Box::pin(self.reconcile(manifest, &watched, read_first)),
            )
            .await
    }

    fn applied_before(&self, object: &Object) -> Option<&Applied> {
        self.request
            .entry
            .applied
            .as_ref()
            .filter(|applied| applied.manifest == object.hash)
    }

    /// Identifies the fields that overrides leave alone, since what was in place with them may not be without.
    fn ignoring(&self) -> Option<ContentHash> {
        let ignored = self.request.policy.ignored_fields(&self.request.entry.id);
        (!ignored.is_empty()).then(|| ContentHash::of(ignored.join("\0").as_bytes()))
    }

    /// The outcome, if the watch alone shows that there is nothing to do.
    fn unchanged(&self, object: &Object, seen: &CachedMeta) -> Option<ReconcileOutcome> {
        let mut applied = self
            .applied_before(object)
            .filter(|applied| applied.uid == seen.uid && applied.ignoring == self.ignoring())?
            .clone();
        if applied.resource_version != seen.resource_version {
            seen.metadata_hash
                .filter(|metadata_hash| applied.metadata_hash == Some(*metadata_hash))?;
            (applied.resource_version, applied.healthy) = (seen.resource_version.clone(), false);
        }
        let health = match &object.directives.ready_when {
            _ if object.is_component() => return None,
            _ if applied.healthy || !self.request.policy.waits_for_health(&object.id) => {
                Health::Healthy
            }
            None if object.id.is("batch", "Job") => health::of_job(seen.job_end.as_ref()),
            _ => return None,
        };
        Some(ReconcileOutcome::as_it_is(Some(applied), health))
    }

    async fn reconcile(
        &mut self,
        object: &Object,
        watched: &WatchedRef,
        read_first: bool,
    ) -> Result<ReconcileOutcome, ReconcileError> {
        let ignored = self.request.policy.ignored_fields(&object.id);
        let write = Write {
            object,
            address: &watched.address,
            ignored: &ignored,
            dry_run: false,
        };
        let before = self.applied_before(object).cloned();
        let has_finished = self.request.entry.finished == Some(object.hash);
        let create_only = object.directives.create_only;
        let must_read =
            read_first || before.is_some() || has_finished || create_only || write.needs_live();
        let live = if must_read {
            self.read(&watched.address).await?
        } else {
            None
        };

        if self.is_anothers(object).await? {
            return Ok(ReconcileOutcome::Untouched);
        }
        match &live {
            None if has_finished => return Ok(ReconcileOutcome::as_it_is(before, Health::Healthy)),
            None if let Some(why) = self.failure_before_ttl(object) => {
                let message =
                    format!("failed: {why}; to run it again, suspend and resume the release");
                return Ok(ReconcileOutcome::as_it_is(
                    before,
                    Health::Failed(message.into()),
                ));
            }
            Some(live) if live.meta.deletion_timestamp.is_some() => {
                return match has_finished || self.is_complete_job() {
                    true => Ok(ReconcileOutcome::as_it_is(before, Health::Healthy)),
                    false => Err(ReconcileError {
                        message: being_deleted(live),
                        transient: true,
                    }),
                };
            }
            Some(live) if create_only => {
                self.follow_if_unlabelled(&watched.address, live);
                return Ok(self.in_place(write, live, None).await.into());
            }
            Some(live)
                if before.as_ref().is_some_and(|before| {
                    (before.content_hash, before.ignoring)
                        == (write.content_hash(live), self.ignoring())
                }) =>
            {
                return Ok(self.in_place(write, live, None).await.into());
            }
            _ => {}
        }

        let is_repair = before.is_some()
            || live
                .as_ref()
                .is_some_and(|l| l.meta.applied_hash() == Some(object.hash));
        // A rollout cannot complete without the object, so creating it is part of the rollout.
        let is_missed = live.is_none() && self.request.is_needed;
        if is_repair && !is_missed && self.request.policy.drift == DriftPolicy::Report {
            return self.report_drift(write, live).await;
        }
        let written = self.write(write, live.as_ref()).await?;
        self.saw(Some(&written));
        if written.meta.deletion_timestamp.is_some() {
            return Err(ReconcileError {
                message: being_deleted(&written),
                transient: true,
            });
        }
        let repaired = is_repair.then(|| drift(live.as_ref(), &written)).flatten();
        Ok(self.in_place(write, &written, repaired).await.into())
    }

    /// A Job that failed and went by its TTL would otherwise be run again and again.
    fn failure_before_ttl(&self, object: &Object) -> Option<&str> {
        let (manifest, why) = self.request.failed_job.as_deref()?;
        (*manifest == object.hash && object.body.get().contains("\"ttlSecondsAfterFinished\":"))
            .then_some(why)
    }

    fn is_complete_job(&self) -> bool {
        self.seen
            .as_ref()
            .is_some_and(|seen| seen.job_end == Some(JobEnd::Complete))
    }

    /// The shared watch sees only labelled objects.
    fn follow_if_unlabelled(&mut self, address: &ObjectRef, live: &Live) {
        if live.meta.owner().is_none() {
            self.follow(Query::one(address), address.clone());
        }
    }

    async fn write(
        &mut self,
        write: Write<'_>,
        live: Option<&Live>,
    ) -> Result<Live, ReconcileError> {
        let target = &self.context.target;
        let directives = &write.object.directives;
        match target.apply(write, live).await {
            Err(WriteError::Immutable(_)) if directives.recreate || directives.versioned => {}
            result => return Ok(result?),
        }
        if let Some(old) = self.read(write.address).await? {
            if old.meta.deletion_timestamp.is_some() {
                return Err(ReconcileError {
                    message: being_deleted(&old),
                    transient: true,
                });
            }
            tracing::info!(object = %write.object.id, "recreating, since an immutable field changed");
            target.delete(write.address, &old.meta).await?;
        }
        let created = target.apply(write, None).await;
        created.map_err(|error| ReconcileError {
            transient: true,
            ..error.into()
        })
    }

    async fn report_drift(
        &mut self,
        write: Write<'_>,
        live: Option<Live>,
    ) -> Result<ReconcileOutcome, ReconcileError> {
        let applied = self.request.entry.applied.clone();
        let Some(live) = live else {
            let (health, drifted) = (Health::Healthy, Some(DELETED.to_owned()));
            return Ok(InPlace {
                applied,
                health,
                repaired: None,
                drifted,
                conditions: None,
            }
            .into());
        };
        self.follow_if_unlabelled(write.address, &live);
        let cause = match self
            .context
            .target
            .apply(
                Write {
                    dry_run: true,
                    ..write
                },
                Some(&live),
            )
            .await
        {
            Ok(would_be) => drift(Some(&live), &would_be),
            Err(WriteError::Api(error)) if error.is_transient() => return Err(error.into()),
            Err(_) => Some(edited(&live)),
        };
        let found = self.in_place(write, &live, None).await;
        Ok(match cause {
            Some(_) => InPlace {
                applied,
                drifted: cause,
                ..found
            },
            None => found,
        }
        .into())
    }

    async fn in_place(&self, write: Write<'_>, live: &Live, repaired: Option<String>) -> InPlace {
        let object = write.object;
        let judged = match &object.directives.ready_when {
            _ if !self.request.policy.waits_for_health(&object.id) => None,
            None => Some(health::of(object, live)),
            // An expression may take a second, which the async threads cannot spare.
            Some(_) => {
                let (object, live) = (object.clone(), live.clone());
                Some(relsync_cluster::off_thread(move || health::of(&object, &live)).await)
            }
        };
        let applied = (live.meta.owner() == Some(&self.context.name)).then(|| Applied {
            manifest: object.hash,
            uid: live.meta.uid.clone(),
            resource_version: live.meta.resource_version.clone(),
            metadata_hash: self.seen.as_ref().and_then(|seen| seen.metadata_hash),
            content_hash: write.content_hash(live),
            ignoring: self.ignoring(),
            healthy: judged == Some(Health::Healthy),
        });
        let conditions = object.is_component().then(|| health::conditions(live));
        InPlace {
            applied,
            health: judged.unwrap_or(Health::Healthy),
            repaired,
            drifted: None,
            conditions,
        }
    }
}

const DELETED: &str = "was deleted";

fn edited(live: &Live) -> String {
    live.meta
        .last_editor()
        .map_or("was edited".to_owned(), |manager| {
            format!("was edited by {manager}")
        })
}

/// What had happened to an object, if applying its manifest made a difference.
fn drift(before: Option<&Live>, after: &Live) -> Option<String> {
    match before {
        None => Some(DELETED.to_owned()),
        Some(before) => (!before.has_same_content(after)).then(|| edited(before)),
    }
}
