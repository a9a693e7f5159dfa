//! Makes one object match its manifest, with as few requests as what is known allows.

use relsync_api::DriftPolicy;
use relsync_cluster::{Address, JobEnd, Live, Query, Seen, View, Write, WriteError};
use relsync_payload::{ContentHash, Object};

use super::{InPlace, Manifest, Outcome, Place, Trouble, Visitor, being_deleted};
use crate::{
    health::{self, Health},
    ledger::Applied,
};

impl Visitor<'_> {
    pub(super) async fn sync(&mut self, manifest: &Manifest) -> Result<Outcome, Trouble> {
        let (target, lane) = (&self.site.target, self.visit.lane);
        if manifest.directives.delete {
            return target
                .in_turn(lane, Box::pin(self.ensure_absent(manifest)))
                .await;
        }
        let place = self.locate(&manifest.version).await?;
        // The first list of a fresh CRD can take a second, and has nothing to tell. If a list
        // fails, the object is read instead.
        let brings_its_crd = manifest.release.brings_crd_of(manifest.index);
        let is_news = self.visit.entry.applied.is_none() && brings_its_crd;
        let listed = is_news || place.watch.listed().await.is_ok();
        let since = self
            .visit
            .entry
            .applied
            .as_ref()
            .map(|applied| &*applied.resource_version);
        let view = if listed {
            place.watch.view(&place.address, since)
        } else {
            View::Behind
        };
        if let View::Present(seen) = &view {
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
            .in_turn(lane, Box::pin(self.reconcile(manifest, &place, read_first)))
            .await
    }

    fn applied_before(&self, object: &Object) -> Option<&Applied> {
        self.visit
            .entry
            .applied
            .as_ref()
            .filter(|applied| applied.manifest == object.hash)
    }

    /// Identifies the fields that overrides leave alone, since what was in place with them may not be without.
    fn ignoring(&self) -> Option<ContentHash> {
        let ignored = self.visit.steering.ignored_fields(&self.visit.entry.id);
        (!ignored.is_empty()).then(|| ContentHash::of(ignored.join("\0").as_bytes()))
    }

    /// The outcome, if the watch alone shows that there is nothing to do.
    fn unchanged(&self, object: &Object, seen: &Seen) -> Option<Outcome> {
        let mut applied = self
            .applied_before(object)
            .filter(|applied| applied.uid == seen.uid && applied.ignoring == self.ignoring())?
            .clone();
        if applied.resource_version != seen.resource_version {
            seen.outline
                .filter(|outline| applied.outline == Some(*outline))?;
            (applied.resource_version, applied.healthy) = (seen.resource_version.clone(), false);
        }
        let health = match &object.directives.ready_when {
            _ if object.is_component() => return None,
            _ if applied.healthy || !self.visit.steering.waits_for_health(&object.id) => {
                Health::Healthy
            }
            None if object.id.is("batch", "Job") => health::of_job(seen.job_end.as_ref()),
            _ => return None,
        };
        Some(Outcome::as_it_is(Some(applied), health))
    }

    async fn reconcile(
        &mut self,
        object: &Object,
        place: &Place,
        read_first: bool,
    ) -> Result<Outcome, Trouble> {
        let ignored = self.visit.steering.ignored_fields(&object.id);
        let write = Write {
            object,
            address: &place.address,
            ignored: &ignored,
            dry_run: false,
        };
        let before = self.applied_before(object).cloned();
        let has_finished = self.visit.entry.finished == Some(object.hash);
        let create_only = object.directives.create_only;
        let must_read =
            read_first || before.is_some() || has_finished || create_only || write.needs_live();
        let live = if must_read {
            self.read(&place.address).await?
        } else {
            None
        };

        if self.is_anothers(object).await? {
            return Ok(Outcome::Untouched);
        }
        match &live {
            None if has_finished => return Ok(Outcome::as_it_is(before, Health::Healthy)),
            None if let Some(why) = self.failure_before_ttl(object) => {
                let message =
                    format!("failed: {why}; to run it again, suspend and resume the release");
                return Ok(Outcome::as_it_is(before, Health::Failed(message.into())));
            }
            Some(live) if live.meta.deletion_timestamp.is_some() => {
                return match has_finished || self.is_complete_job() {
                    true => Ok(Outcome::as_it_is(before, Health::Healthy)),
                    false => Err(Trouble {
                        message: being_deleted(live),
                        transient: true,
                    }),
                };
            }
            Some(live) if create_only => {
                self.follow_if_unlabelled(&place.address, live);
                return Ok(self.in_place(write, live, None).await.into());
            }
            Some(live)
                if before.as_ref().is_some_and(|before| {
                    (before.fingerprint, before.ignoring)
                        == (write.fingerprint(live), self.ignoring())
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
        let is_missed = live.is_none() && self.visit.is_needed;
        if is_repair && !is_missed && self.visit.steering.drift == DriftPolicy::Report {
            return self.report_drift(write, live).await;
        }
        let written = self.write(write, live.as_ref()).await?;
        self.saw(Some(&written));
        if written.meta.deletion_timestamp.is_some() {
            return Err(Trouble {
                message: being_deleted(&written),
                transient: true,
            });
        }
        let repaired = is_repair.then(|| drift(live.as_ref(), &written)).flatten();
        Ok(self.in_place(write, &written, repaired).await.into())
    }

    /// A Job that failed and went by its TTL would otherwise be run again and again.
    fn failure_before_ttl(&self, object: &Object) -> Option<&str> {
        let (manifest, why) = self.visit.failed_job.as_deref()?;
        (*manifest == object.hash && object.body.get().contains("\"ttlSecondsAfterFinished\":"))
            .then_some(why)
    }

    fn is_complete_job(&self) -> bool {
        self.seen
            .as_ref()
            .is_some_and(|seen| seen.job_end == Some(JobEnd::Complete))
    }

    /// The shared watch sees only labelled objects.
    fn follow_if_unlabelled(&mut self, address: &Address, live: &Live) {
        if live.meta.owner().is_none() {
            self.follow(Query::one(address), address.clone());
        }
    }

    async fn write(&mut self, write: Write<'_>, live: Option<&Live>) -> Result<Live, Trouble> {
        let target = &self.site.target;
        let directives = &write.object.directives;
        match target.apply(write, live).await {
            Err(WriteError::Immutable(_)) if directives.recreate || directives.versioned => {}
            result => return Ok(result?),
        }
        if let Some(old) = self.read(write.address).await? {
            if old.meta.deletion_timestamp.is_some() {
                return Err(Trouble {
                    message: being_deleted(&old),
                    transient: true,
                });
            }
            tracing::info!(object = %write.object.id, "recreating, since an immutable field changed");
            target.delete(write.address, &old.meta).await?;
        }
        let created = target.apply(write, None).await;
        created.map_err(|error| Trouble {
            transient: true,
            ..error.into()
        })
    }

    async fn report_drift(
        &mut self,
        write: Write<'_>,
        live: Option<Live>,
    ) -> Result<Outcome, Trouble> {
        let applied = self.visit.entry.applied.clone();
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
            .site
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
            _ if !self.visit.steering.waits_for_health(&object.id) => None,
            None => Some(health::of(object, live)),
            // An expression may take a second, which the async threads cannot spare.
            Some(_) => {
                let (object, live) = (object.clone(), live.clone());
                Some(relsync_cluster::off_thread(move || health::of(&object, &live)).await)
            }
        };
        let applied = (live.meta.owner() == Some(&self.site.name)).then(|| Applied {
            manifest: object.hash,
            uid: live.meta.uid.clone(),
            resource_version: live.meta.resource_version.clone(),
            outline: self.seen.as_ref().and_then(|seen| seen.outline),
            fingerprint: write.fingerprint(live),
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
