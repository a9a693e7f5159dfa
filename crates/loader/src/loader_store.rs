//! The loader's record, and what follows from it: the accepted release and the next goal.

use std::{collections::BTreeSet, sync::Arc};

use relsync_api::{ClusterReleaseStatus, HistoryEntry};
use relsync_model::{AcceptanceInfo, LoaderRecord, RenderSettings};
use relsync_payload::{Release, parse_version};
use relsync_source::Reference;
use relsync_store::{AcceptedRelease, Record, Store, StoreError};

use crate::{
    AcceptancePolicy, AutoUpdateTarget, Request,
    attempt::{LoadTarget, is_same},
};

pub(crate) struct LoaderStore {
    store: Store,
    handle: Record<LoaderRecord>,
    pub record: LoaderRecord,
    pub accepted: Option<Arc<AcceptedRelease>>,
    /// The release that was accepted, if the store has lost it.
    pub lost: Option<Lost>,
    /// Which settings shaped the release in status.
    observed_settings_id: Option<String>,
    observed_capabilities: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Lost {
    pub image: String,
    pub revision: u64,
    /// The record's verdict, if only the chunks are damaged.
    pub info: Option<AcceptanceInfo>,
}

/// What a request comes to.
#[derive(Debug, PartialEq)]
pub(crate) enum NextAction {
    /// The accepted release is the requested one.
    Nothing,
    Load(Box<LoadTarget>),
    /// The request names only a version, and the channel has yet to answer.
    Channel,
    /// The request names no loadable image, for this reason.
    Unresolved(String),
    /// The request led to this version, which was rolled back.
    RolledBack(String),
}

impl LoaderStore {
    /// Reads the store. `published` is what the applier has already, and `observed_status` is the status.
    pub async fn open(
        store: Store,
        published: Option<Arc<AcceptedRelease>>,
        observed_status: &ClusterReleaseStatus,
    ) -> Result<Self, StoreError> {
        let mut handle = store.loader_record();
        let record = corrupt_as_missing(handle.read().await)?.unwrap_or_default();
        let mut loader_store = Self {
            store,
            handle,
            record,
            accepted: None,
            lost: None,
            observed_capabilities: (observed_status.capabilities.iter())
                .flat_map(|it| it.enabled.clone())
                .collect(),
            observed_settings_id: observed_status
                .desired
                .as_ref()
                .and_then(|desired| desired.shaping.clone()),
        };
        let stored = loader_store
            .record
            .accepted()
            .map(|acceptance| acceptance.info.clone());
        let stored_revision = stored.as_ref().map_or(0, |info| info.revision);

        if let Some(published) =
            published.filter(|published| published.info().revision >= stored_revision)
        {
            loader_store.accepted = Some(published.clone());
            if published.info().revision > stored_revision {
                tracing::warn!("the store has lost the accepted release; storing it again");
                loader_store
                    .accept(
                        published.release().clone(),
                        published.info().clone(),
                        &observed_status.history,
                    )
                    .await?;
            }
            return Ok(loader_store);
        }
        let observed_revision = observed_status
            .desired
            .as_ref()
            .map_or(0, |desired| desired.revision);
        if stored.is_some() && stored_revision < observed_revision {
            return Err(StoreError::Outdated {
                stored: stored_revision,
                observed: observed_revision,
            });
        }
        loader_store.accepted =
            corrupt_as_missing(loader_store.store.accepted(&loader_store.record).await)?;
        if loader_store.accepted.is_none() {
            loader_store.lost = match stored {
                Some(info) => Some(Lost {
                    image: info.image.clone(),
                    revision: info.revision,
                    info: Some(info),
                }),
                // Status lags behind the applier, which lags behind an acceptance: the later counts.
                None => {
                    let begun = loader_store
                        .history(observed_status)
                        .await?
                        .into_iter()
                        .next();
                    let begun = begun.map(|entry| (entry.revision, entry.image));
                    let desired = observed_status
                        .desired
                        .clone()
                        .map(|desired| (desired.revision, desired.image));
                    let known = begun.into_iter().chain(desired);
                    known
                        .max_by_key(|(revision, _)| *revision)
                        .map(|(revision, image)| Lost {
                            image,
                            revision: revision.max(1),
                            info: None,
                        })
                }
            };
        }
        Ok(loader_store)
    }

    /// The history as the applier has stored it, or else as status shows it.
    pub async fn history(
        &self,
        observed_status: &ClusterReleaseStatus,
    ) -> Result<Vec<HistoryEntry>, StoreError> {
        Ok(corrupt_as_missing(self.store.history().await)?
            .unwrap_or_else(|| observed_status.history.clone()))
    }

    /// The capabilities that stay enabled. Forgetting them with a lost release would prune their objects.
    pub fn capabilities_in_use(&self) -> &BTreeSet<String> {
        match &self.accepted {
            Some(accepted) => &accepted.release().info.capabilities.enabled,
            None => &self.observed_capabilities,
        }
    }

    pub fn next_revision(&self) -> u64 {
        let accepted = self
            .accepted
            .as_ref()
            .map(|accepted| accepted.info().revision);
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
        info: AcceptanceInfo,
        history: &[HistoryEntry],
    ) -> Result<Arc<AcceptedRelease>, StoreError> {
        let accepted = self
            .handle
            .accept(&mut self.record, release, info, history)
            .await?;
        self.lost = None;
        Ok(self.accepted.insert(accepted).clone())
    }

    /// Whether automatic updates have gone past the release that `request` names.
    pub fn has_superseded(&self, request: &Request) -> bool {
        self.accepted
            .as_ref()
            .map(|it| it.info())
            .is_some_and(|info| {
                info.supersedes_request == Some(request.target_id())
                    && self.record.supersession_ended != Some(info.revision)
            })
    }

    /// Once another request is met, going back to the overtaken one means going back to its release.
    pub async fn end_supersession(&mut self, request: &Request) -> Result<(), StoreError> {
        let info = self.accepted.as_ref().map(|it| it.info());
        match info
            .filter(|it| {
                it.supersedes_request
                    .is_some_and(|id| id != request.target_id())
            })
            .map(|it| it.revision)
        {
            Some(revision) => {
                self.update(|record| record.supersession_ended = Some(revision))
                    .await
            }
            None => Ok(()),
        }
    }

    /// What it takes to meet `request`, and then to follow the channel.
    pub fn next_action(&self, request: &Request) -> NextAction {
        let automatic = self
            .accepted
            .as_ref()
            .and_then(|it| request.automatic(it.version()));
        match (self.action(request), automatic) {
            (NextAction::Nothing, Some(AutoUpdateTarget { version, image, .. })) => {
                let mut action = load_target(
                    image,
                    Some(version.to_string()),
                    request.render_settings(),
                    false,
                );
                if let NextAction::Load(load_target) = &mut action {
                    load_target.automatic = true;
                }
                action
            }
            (action, _) => action,
        }
    }

    /// What must be loaded before any request is looked at, if nothing was ever accepted.
    pub fn start(
        &self,
        acceptance_policy: Option<&AcceptancePolicy>,
        request: &Request,
    ) -> Option<NextAction> {
        let acceptance_policy =
            acceptance_policy.filter(|_| self.accepted.is_none() && self.lost.is_none())?;
        let image = acceptance_policy.starting_image.to_string();
        Some(load_target(&image, None, request.render_settings(), false))
    }

    /// What it takes to meet `request`. This needs no registry.
    pub fn action(&self, request: &Request) -> NextAction {
        let (requested, version) = match self.has_superseded(request) {
            true => (None, None),
            false => (request.image(), request.version().map(str::to_owned)),
        };
        let render_settings = request.render_settings();
        if let Some(lost) = self
            .lost
            .as_ref()
            .filter(|_| !request.is_forced() || request.image().is_none())
        {
            let render_settings = lost
                .info
                .as_ref()
                .map_or(render_settings, |info| info.render_settings.clone());
            if lost.info.is_none()
                && self
                    .observed_settings_id
                    .as_ref()
                    .is_some_and(|id| *id != render_settings.id().to_string())
            {
                return NextAction::Unresolved("the store has lost the accepted release, and the settings that shape objects have changed since it was accepted; change them back, or set spec.desiredUpdate.force to go on with these".into());
            }
            return load_target(&lost.image, None, render_settings, true);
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
            .map(|accepted| accepted.info());
        let pin = self
            .record
            .pin
            .as_ref()
            .filter(|pin| Some(&*pin.requested) == requested);
        let image = pin
            .map(|pin| &*pin.image)
            .or(requested)
            .or(current.map(|info| &*info.image));
        let from = self.accepted.as_ref().map(|accepted| accepted.version());
        let looked_up = request.channel_input(from).and_then(|it| it.image.as_ref());
        let action = match (image, &version) {
            (Some(image), _) => load_target(image, version, render_settings, false),
            (None, Some(wanted)) => match looked_up {
                Some(Ok(image)) => load_target(image, version, render_settings, false),
                _ if request.awaits_channel(from) => NextAction::Channel,
                Some(Err(cause)) => NextAction::Unresolved(cause.clone()),
                None => NextAction::Unresolved(format!(
                    "no image is known for version {wanted}; set spec.desiredUpdate.image or spec.channel"
                )),
            },
            (None, None) => NextAction::Unresolved(
                "no release is requested; set spec.desiredUpdate.image".into(),
            ),
        };
        let rolled_back = self
            .record
            .rolled_back
            .as_ref()
            .filter(|back| back.request == request.candidate_id());
        match (action, rolled_back) {
            (NextAction::Load(load_target), _)
                if current.is_some_and(|info| {
                    is_same(info, &load_target.image, &load_target.render_settings)
                }) =>
            {
                NextAction::Nothing
            }
            (_, Some(back)) => NextAction::RolledBack(back.version.clone()),
            (action, None) => action,
        }
    }
}

fn load_target(
    image: &str,
    version: Option<String>,
    render_settings: RenderSettings,
    recovering: bool,
) -> NextAction {
    match image.parse::<Reference>() {
        Ok(image) => NextAction::Load(Box::new(LoadTarget {
            image,
            version,
            render_settings,
            recovering,
            automatic: false,
        })),
        Err(error) => NextAction::Unresolved(error.to_string()),
    }
}

/// A damaged part of the store counts as missing. It is logged, and replaced by the next write.
pub(crate) fn corrupt_as_missing<T>(
    read: Result<Option<T>, StoreError>,
) -> Result<Option<T>, StoreError> {
    match read {
        Err(error @ StoreError::Corrupt { .. }) => {
            tracing::warn!(%error, "cannot use the store as it is");
            Ok(None)
        }
        other => other,
    }
}
