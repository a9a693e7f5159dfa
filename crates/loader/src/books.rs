//! The loader's record, and what follows from it: the accepted release and the next goal.

use std::{collections::BTreeSet, sync::Arc};

use relsync_api::{ClusterReleaseStatus, HistoryEntry};
use relsync_cluster::store::{
    AcceptedRelease, LoaderRecord, Record, Shaping, Store, StoreError, Verdict,
};
use relsync_payload::{Release, parse_version};
use relsync_source::Reference;

use crate::{
    Automatic, Regime, Request,
    attempt::{Goal, is_same},
};

pub(crate) struct Books {
    store: Store,
    handle: Record<LoaderRecord>,
    pub record: LoaderRecord,
    pub accepted: Option<Arc<AcceptedRelease>>,
    /// The release that was accepted, if the store has lost it.
    pub lost: Option<Lost>,
    /// Which settings shaped the release in status.
    shown_shaping: Option<String>,
    shown_capabilities: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Lost {
    pub image: String,
    pub revision: u64,
    /// The record's verdict, if only the chunks are damaged.
    pub verdict: Option<Verdict>,
}

/// What a request comes to.
#[derive(Debug, PartialEq)]
pub(crate) enum Need {
    /// The accepted release is the requested one.
    Nothing,
    Load(Box<Goal>),
    /// The request names only a version, and the channel has yet to answer.
    Channel,
    /// The request names no loadable image, for this reason.
    Unresolved(String),
    /// The request led to this version, which was rolled back.
    RolledBack(String),
}

impl Books {
    /// Reads the store. `published` is what the applier has already, and `shown` is the status.
    pub async fn open(
        store: Store,
        published: Option<Arc<AcceptedRelease>>,
        shown: &ClusterReleaseStatus,
    ) -> Result<Self, StoreError> {
        let mut handle = store.loader_record();
        let record = forgiving(handle.read().await)?.unwrap_or_default();
        let mut books = Self {
            store,
            handle,
            record,
            accepted: None,
            lost: None,
            shown_capabilities: (shown.capabilities.iter())
                .flat_map(|it| it.enabled.clone())
                .collect(),
            shown_shaping: shown
                .desired
                .as_ref()
                .and_then(|desired| desired.shaping.clone()),
        };
        let stored = books
            .record
            .accepted()
            .map(|acceptance| acceptance.verdict.clone());
        let stored_revision = stored.as_ref().map_or(0, |verdict| verdict.revision);

        if let Some(published) =
            published.filter(|published| published.verdict().revision >= stored_revision)
        {
            books.accepted = Some(published.clone());
            if published.verdict().revision > stored_revision {
                tracing::warn!("the store has lost the accepted release; storing it again");
                books
                    .accept(
                        published.release().clone(),
                        published.verdict().clone(),
                        &shown.history,
                    )
                    .await?;
            }
            return Ok(books);
        }
        let shown_revision = shown.desired.as_ref().map_or(0, |desired| desired.revision);
        if stored.is_some() && stored_revision < shown_revision {
            return Err(StoreError::Outdated {
                stored: stored_revision,
                shown: shown_revision,
            });
        }
        books.accepted = forgiving(books.store.accepted(&books.record).await)?;
        if books.accepted.is_none() {
            books.lost = match stored {
                Some(verdict) => Some(Lost {
                    image: verdict.image.clone(),
                    revision: verdict.revision,
                    verdict: Some(verdict),
                }),
                // Status lags behind the applier, which lags behind an acceptance: the later counts.
                None => {
                    let begun = books.history(shown).await?.into_iter().next();
                    let begun = begun.map(|entry| (entry.revision, entry.image));
                    let desired = shown
                        .desired
                        .clone()
                        .map(|desired| (desired.revision, desired.image));
                    let known = begun.into_iter().chain(desired);
                    known
                        .max_by_key(|(revision, _)| *revision)
                        .map(|(revision, image)| Lost {
                            image,
                            revision: revision.max(1),
                            verdict: None,
                        })
                }
            };
        }
        Ok(books)
    }

    /// The history as the applier has stored it, or else as status shows it.
    pub async fn history(
        &self,
        shown: &ClusterReleaseStatus,
    ) -> Result<Vec<HistoryEntry>, StoreError> {
        Ok(forgiving(self.store.history().await)?.unwrap_or_else(|| shown.history.clone()))
    }

    /// The capabilities that stay enabled. Forgetting them with a lost release would prune their objects.
    pub fn capabilities_in_use(&self) -> &BTreeSet<String> {
        match &self.accepted {
            Some(accepted) => &accepted.release().info.capabilities.enabled,
            None => &self.shown_capabilities,
        }
    }

    pub fn next_revision(&self) -> u64 {
        let accepted = self
            .accepted
            .as_ref()
            .map(|accepted| accepted.verdict().revision);
        accepted
            .or(self.lost.as_ref().map(|lost| lost.revision))
            .unwrap_or(0)
            + 1
    }

    /// Changes the record, and writes it if that made a difference.
    pub async fn update(
        &mut self,
        change: impl FnOnce(&mut LoaderRecord),
    ) -> Result<(), StoreError> {
        let mut record = self.record.clone();
        change(&mut record);
        if record != self.record {
            self.handle.write(record.clone()).await?;
            self.record = record;
        }
        Ok(())
    }

    pub async fn accept(
        &mut self,
        release: Arc<Release>,
        verdict: Verdict,
        history: &[HistoryEntry],
    ) -> Result<Arc<AcceptedRelease>, StoreError> {
        let accepted = self
            .handle
            .accept(&mut self.record, release, verdict, history)
            .await?;
        self.lost = None;
        Ok(self.accepted.insert(accepted).clone())
    }

    /// Whether automatic updates have gone past the release that `request` names.
    pub fn has_overtaken(&self, request: &Request) -> bool {
        self.accepted
            .as_ref()
            .map(|it| it.verdict())
            .is_some_and(|verdict| {
                verdict.overtakes == Some(request.target_id())
                    && self.record.caught_up != Some(verdict.revision)
            })
    }

    /// Once another request is met, going back to the overtaken one means going back to its release.
    pub async fn note_met(&mut self, request: &Request) -> Result<(), StoreError> {
        let verdict = self.accepted.as_ref().map(|it| it.verdict());
        match verdict
            .filter(|it| it.overtakes.is_some_and(|id| id != request.target_id()))
            .map(|it| it.revision)
        {
            Some(revision) => {
                self.update(|record| record.caught_up = Some(revision))
                    .await
            }
            None => Ok(()),
        }
    }

    /// What it takes to meet `request`, and then to follow the channel.
    pub fn next_need(&self, request: &Request) -> Need {
        let automatic = self
            .accepted
            .as_ref()
            .and_then(|it| request.automatic(it.version()));
        match (self.need(request), automatic) {
            (Need::Nothing, Some(Automatic { version, image, .. })) => {
                let mut need = goal(image, Some(version.to_string()), request.shaping(), false);
                if let Need::Load(goal) = &mut need {
                    goal.automatic = true;
                }
                need
            }
            (need, _) => need,
        }
    }

    /// What must be loaded before any request is looked at, if nothing was ever accepted.
    pub fn start(&self, regime: Option<&Regime>, request: &Request) -> Option<Need> {
        let regime = regime.filter(|_| self.accepted.is_none() && self.lost.is_none())?;
        let image = regime.starting_image.to_string();
        Some(goal(&image, None, request.shaping(), false))
    }

    /// What it takes to meet `request`. This needs no registry.
    pub fn need(&self, request: &Request) -> Need {
        let (requested, version) = match self.has_overtaken(request) {
            true => (None, None),
            false => (request.image(), request.version().map(str::to_owned)),
        };
        let shaping = request.shaping();
        if let Some(lost) = self
            .lost
            .as_ref()
            .filter(|_| !request.is_forced() || request.image().is_none())
        {
            let shaping = lost
                .verdict
                .as_ref()
                .map_or(shaping, |verdict| verdict.shaping.clone());
            if lost.verdict.is_none()
                && self
                    .shown_shaping
                    .as_ref()
                    .is_some_and(|id| *id != shaping.id().to_string())
            {
                return Need::Unresolved("the store has lost the accepted release, and the settings that shape objects have changed since it was accepted; change them back, or set spec.desiredUpdate.force to go on with these".into());
            }
            return goal(&lost.image, None, shaping, true);
        }
        let is_wanted = |accepted: &&Arc<AcceptedRelease>| {
            version.as_ref().is_none_or(|wanted| {
                parse_version(wanted).ok().as_ref() == Some(accepted.version())
            })
        };
        let current = self
            .accepted
            .as_ref()
            .filter(is_wanted)
            .map(|accepted| accepted.verdict());
        let pin = self
            .record
            .pin
            .as_ref()
            .filter(|pin| Some(&*pin.requested) == requested);
        let image = pin
            .map(|pin| &*pin.image)
            .or(requested)
            .or(current.map(|verdict| &*verdict.image));
        let from = self.accepted.as_ref().map(|accepted| accepted.version());
        let looked_up = request.guidance(from).and_then(|it| it.image.as_ref());
        let need = match (image, &version) {
            (Some(image), _) => goal(image, version, shaping, false),
            (None, Some(wanted)) => match looked_up {
                Some(Ok(image)) => goal(image, version, shaping, false),
                _ if request.awaits_channel(from) => Need::Channel,
                Some(Err(cause)) => Need::Unresolved(cause.clone()),
                None => Need::Unresolved(format!(
                    "no image is known for version {wanted}; set spec.desiredUpdate.image or spec.channel"
                )),
            },
            (None, None) => {
                Need::Unresolved("no release is requested; set spec.desiredUpdate.image".into())
            }
        };
        let rolled_back = self
            .record
            .rolled_back
            .as_ref()
            .filter(|back| back.request == request.candidate_id());
        match (need, rolled_back) {
            (Need::Load(goal), _)
                if current.is_some_and(|verdict| is_same(verdict, &goal.image, &goal.shaping)) =>
            {
                Need::Nothing
            }
            (_, Some(back)) => Need::RolledBack(back.version.clone()),
            (need, None) => need,
        }
    }
}

fn goal(image: &str, version: Option<String>, shaping: Shaping, recovering: bool) -> Need {
    match image.parse::<Reference>() {
        Ok(image) => Need::Load(Box::new(Goal {
            image,
            version,
            shaping,
            recovering,
            automatic: false,
        })),
        Err(error) => Need::Unresolved(error.to_string()),
    }
}

/// A damaged part of the store counts as missing. It is logged, and replaced by the next write.
pub(crate) fn forgiving<T>(read: Result<Option<T>, StoreError>) -> Result<Option<T>, StoreError> {
    match read {
        Err(error @ StoreError::Corrupt { .. }) => {
            tracing::warn!(%error, "cannot use the store as it is");
            Ok(None)
        }
        other => other,
    }
}
