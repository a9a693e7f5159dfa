//! Gets the rendered candidate by the shortest way: the last attempt, the store or the registry.

use std::sync::Arc;

use relsync_api::LoadStep;
use relsync_model::{RenderSettings, Signer};
use relsync_payload::Capabilities;
use relsync_source::{Digest, Reference};

use super::{Attempt, Loaded, Run, is_same};
use crate::{
    fetch::{self, Shared},
    render::render,
    trust::Trust,
};

/// What earlier attempts got, so that a recheck downloads nothing.
#[derive(Default)]
pub(crate) struct Cache {
    /// The trusted roots under which it was verified.
    roots: Vec<Digest>,
    download: Option<Download>,
    rendered: Option<(RenderSettings, Loaded)>,
}

struct Download {
    image: Reference,
    requested_version: Option<String>,
    signers: Vec<Signer>,
    shared: Arc<Shared>,
}

impl Run<'_> {
    pub(super) async fn retrieve(&mut self) -> Result<Loaded, String> {
        let roots = self.attempt.trust.as_ref().map(Trust::roots);
        if let Some(roots) = roots.ok().filter(|roots| *roots != self.cache.roots) {
            *self.cache = Cache {
                roots,
                ..Cache::default()
            };
        }
        let loaded = match self.already_loaded().await {
            Some(loaded) => loaded,
            None => self.load().await?,
        };
        self.cache.rendered = Some((
            self.attempt.load_target.render_settings.clone(),
            loaded.clone(),
        ));
        Ok(loaded)
    }

    fn is_reusable(&self, image: &Reference, signers: &[Signer]) -> bool {
        let wanted = self.attempt.load_target.image.digest();
        wanted.is_some()
            && wanted == image.digest()
            && self
                .attempt
                .trust
                .as_ref()
                .is_ok_and(|trust| trust.is_satisfied_by(signers))
    }

    /// The candidate from the last attempt or from the store, which needs no registry.
    async fn already_loaded(&mut self) -> Option<Loaded> {
        let Attempt {
            context,
            load_target,
            stored,
            ..
        } = self.attempt;
        if let Some((render_settings, loaded)) = &self.cache.rendered
            && *render_settings == load_target.render_settings
            && self.is_reusable(&loaded.image, &loaded.signers)
        {
            return Some(loaded.clone());
        }
        let stored = stored.iter().find(|stored| {
            is_same(
                &stored.info,
                &load_target.image,
                &load_target.render_settings,
            ) && self.is_reusable(&load_target.image, &stored.info.signers)
        })?;
        let release = context.store().objects(stored).await.ok()?;
        // Under the same settings, it would now be rendered with whatever has come into use since.
        let Capabilities { known, enabled } = &release.info.capabilities;
        if !(self.attempt.capabilities_in_use & known).is_subset(enabled) {
            return None;
        }
        self.end(Ok(format!("took {} from the store", load_target.image)));
        Some(Loaded {
            image: load_target.image.clone(),
            signers: stored.info.signers.clone(),
            release,
        })
    }

    async fn load(&mut self) -> Result<Loaded, String> {
        let Attempt {
            context,
            load_target,
            capabilities_in_use,
            ..
        } = self.attempt;
        let is_cached = self.cache.download.as_ref().is_some_and(|download| {
            download.requested_version == load_target.version
                && self.is_reusable(&download.image, &download.signers)
        });
        if !is_cached {
            self.cache.rendered = None;
            self.cache.download = Some(self.download().await?);
        }
        self.begin(LoadStep::LoadPayload);
        let download = self
            .cache
            .download
            .as_ref()
            .ok_or("nothing was downloaded")?;
        let (image, signers) = (download.image.clone(), download.signers.clone());
        let payload = download
            .shared
            .parsed
            .get()
            .ok_or("nothing was downloaded")?
            .clone()?;
        self.outcome
            .candidate
            .version
            .get_or_insert_with(|| payload.version().to_string());

        let release = render(
            context,
            payload,
            &image.to_string(),
            &load_target.render_settings,
            capabilities_in_use,
        )
        .await?;
        self.end(Ok(format!(
            "{image} holds {} objects",
            release.objects.len()
        )));
        Ok(Loaded {
            image,
            signers,
            release,
        })
    }

    async fn download(&mut self) -> Result<Download, String> {
        let Attempt {
            context,
            request,
            load_target,
            ..
        } = self.attempt;
        let registry = &request.spec.registry;
        let policy = (request.spec.verification.clone(), self.cache.roots.clone());
        let version = load_target.version.as_deref();
        let join = |image: &Reference| context.options.downloads.join(image, version, registry);
        let download = |image, signers, shared| Download {
            image,
            requested_version: load_target.version.clone(),
            signers,
            shared,
        };

        let shared = join(&load_target.image);
        if let Some(signers) = shared
            .signers(&policy)
            .filter(|it| self.is_reusable(&load_target.image, it))
        {
            self.end(Ok(format!(
                "found {}, which another load has downloaded",
                load_target.image
            )));
            self.begin(LoadStep::VerifyPayload);
            self.end_verified(&load_target.image, &signers);
            return Ok(download(load_target.image.clone(), signers, shared));
        }

        let client = fetch::client(registry, &context.options, self.secrets).await?;
        let found = client
            .resolve(&load_target.image)
            .await
            .map_err(|error| error.to_string())?;
        let image = load_target.image.with_digest(found.digest());
        self.outcome.candidate.image = Some(image.to_string());
        self.end(Ok(format!("found {image}")));

        self.begin(LoadStep::VerifyPayload);
        let (verified, signers) = self.verify(&client, found, &image).await?;

        // The layers are fetched only now, so that nothing unsigned is ever unpacked.
        self.begin(LoadStep::RetrievePayload);
        let shared = join(&image);
        let fetch = || fetch::download(&client, &verified, version, &context.options);
        let parsed = shared.parsed.get_or_try_init(fetch).await;
        parsed.map_err(|error| error.to_string())?;
        shared.note_signers(policy, &signers);
        Ok(download(image, signers, shared))
    }
}
