//! Makes a candidate from what the store has, with no registry.

use relsync_model::{RenderSettings, StoredRelease, truncate};
use relsync_source::Reference;
use relsync_store::{PackedPayload, PayloadInput, StoreError};

use crate::{
    LoadContext, LoadError, LoadErrorKind, RollbackSettings,
    candidate::{Loaded, has_payload},
    machine::{LoaderState, Rollback},
    render,
};

/// The retained releases of one ClusterRelease.
#[derive(Clone, Copy)]
pub(crate) struct StoredReleases<'a> {
    pub context: &'a LoadContext,
    pub state: &'a LoaderState,
}

impl<'a> StoredReleases<'a> {
    /// The revisions of the payload `image`, newest first.
    pub fn revisions(self, image: &Reference) -> impl Iterator<Item = &'a StoredRelease> {
        (self.state.record.stored().iter()).filter(|it| has_payload(&it.info, image))
    }

    /// `stored` exactly as it was accepted.
    pub async fn as_accepted(
        self,
        stored: &StoredRelease,
        image: &Reference,
    ) -> Result<Loaded, StoreError> {
        Ok(Loaded {
            image: image.clone(),
            signers: stored.info.signers.clone(),
            release: self.context.store().objects(stored).await?,
            payload: stored.payload.clone().map(PayloadInput::Stored),
            render_settings: stored.info.render_settings.clone(),
            rollback_settings: None,
        })
    }

    /// The stored objects of `image` under `settings`, if rendering it now would give the same.
    pub async fn rendered(self, image: &Reference, settings: &RenderSettings) -> Option<Loaded> {
        let stored = self
            .revisions(image)
            .find(|it| it.info.render_settings == *settings)?;
        let loaded = self.as_accepted(stored, image).await.ok()?;
        // Rendering it now would add the capabilities that have come into use since.
        let capabilities = &loaded.release.info.capabilities;
        let in_use = self.state.capabilities_in_use() & &capabilities.known;
        in_use.is_subset(&capabilities.enabled).then_some(loaded)
    }

    /// The stored payload of `image`, and how a new revision can refer to it.
    pub async fn payload(self, image: &Reference) -> Option<(PackedPayload, PayloadInput)> {
        let stored = self.revisions(image).find_map(|it| it.payload.clone())?;
        let payload = self.context.store().payload(&stored).await;
        let payload =
            payload.inspect_err(|error| tracing::warn!(%error, "cannot read a stored payload"));
        Some((payload.ok()?, PayloadInput::Stored(stored)))
    }

    /// The release for an automatic rollback: with the chosen settings if they fit, else as it was.
    pub async fn for_rollback(self, rollback: &Rollback<'_>) -> Result<Option<Loaded>, StoreError> {
        let Rollback { earlier, settings } = *rollback;
        let Ok(image) = earlier.info.image.parse() else {
            return Ok(None);
        };
        let changed = settings.changed_from(&earlier.info.render_settings);
        if changed.is_empty() {
            return self.as_accepted(earlier, &image).await.map(Some);
        }
        Ok(Some(
            match self.render_again(earlier, &image, settings).await {
                Ok(loaded) => Loaded {
                    rollback_settings: Some(RollbackSettings::Current { changed }),
                    ..loaded
                },
                Err(error) => Loaded {
                    rollback_settings: Some(earlier_settings(changed, &error)),
                    ..self.as_accepted(earlier, &image).await?
                },
            },
        ))
    }

    /// The stored payload of `earlier`, rendered with `settings`.
    pub async fn render_again(
        self,
        earlier: &StoredRelease,
        image: &Reference,
        settings: &RenderSettings,
    ) -> Result<Loaded, LoadError> {
        let missing = || LoadErrorKind::Store.because("the store does not have its payload");
        let (payload, stored) = self.payload(image).await.ok_or_else(missing)?;
        let (parsed, in_use) = (
            render::parse(self.context, payload).await?,
            self.state.capabilities_in_use(),
        );
        Ok(Loaded {
            image: image.clone(),
            signers: earlier.info.signers.clone(),
            release: render::render(self.context, parsed, &image.to_string(), settings, in_use)
                .await?,
            payload: Some(stored),
            render_settings: settings.clone(),
            rollback_settings: None,
        })
    }
}

/// Says that a rollback keeps its earlier settings, because today's led to `error`.
pub(super) fn earlier_settings(changed: Vec<String>, error: &LoadError) -> RollbackSettings {
    let lead = match error.kind {
        LoadErrorKind::Render | LoadErrorKind::Checks => "they do not fit it",
        _ => "it cannot be rendered again",
    };
    let cause = format!(
        "{lead} ({})",
        truncate(error.message.trim_end_matches('.'), 600)
    );
    RollbackSettings::Earlier { changed, cause }
}
