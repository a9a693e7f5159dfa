//! What the loader would make of a payload, and what rolling it out would change. It writes nothing.

mod changes;
mod redact;

pub use changes::{Action, Change};

use relsync_api::{Candidate, ClusterRelease, LoadStep};
use relsync_cluster::store::StoreError;
use relsync_source::Reference;

use crate::{
    Guidance, Request, Secrets, Site,
    attempt::{Attempt, Cache, Goal},
    books::Books,
    checks::Delta,
    trust::Trust,
};

/// The fate of a payload, were it requested now.
#[derive(Debug)]
#[non_exhaustive]
pub struct Preview {
    /// The accepted release's version.
    pub accepted: Option<String>,
    /// What is known of the payload, with the checks' results. The accepted one is not checked again.
    pub candidate: Candidate,
    /// The step that would refuse it, and why.
    pub refusal: Option<(LoadStep, String)>,
    /// What would change, refused or not; nothing if the payload does not load.
    pub changes: Vec<Change>,
}

/// Why there is no preview.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PreviewError {
    /// The store cannot be read.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// Status shows an accepted release that the store lacks.
    #[error("the store in namespace {0} does not hold the accepted release")]
    NotStored(String),
    /// The payload cannot be fetched, which says nothing about the payload.
    #[error("{0}")]
    Retrieve(String),
}

/// Takes `image` through the load steps, as a candidate for `release`.
pub async fn run(
    site: &Site,
    release: &ClusterRelease,
    image: Reference,
) -> Result<Preview, PreviewError> {
    let status = release.status.clone().unwrap_or_default();
    let books = Books::open(site.store(), None, &status).await?;
    if books.lost.is_some() {
        return Err(PreviewError::NotStored(site.namespace.to_string()));
    }
    let mut spec = release.spec.clone();
    if let Some(desired) = &mut spec.desired_update {
        // It was given for the requested payload, and `relsync update` does not carry it over.
        desired.force &= desired
            .image
            .as_ref()
            .and_then(|it| it.parse().ok())
            .as_ref()
            == Some(&image);
    }
    let request = Request::new(&spec, None).guided_by(Some(Guidance::shown_in(&status)));
    let accepted = books.accepted.as_deref();
    let mut secrets = Secrets::new(&site.home, &site.namespace);
    let attempt = Attempt {
        site,
        request: &request,
        goal: &Goal {
            image,
            version: None,
            shaping: request.shaping(),
            recovering: false,
            automatic: false,
        },
        trust: &Trust::read(
            &release.spec.verification,
            &site.options,
            accepted,
            &mut secrets,
        )
        .await,
        accepted,
        capabilities_in_use: books.capabilities_in_use(),
        stored: books.record.stored(),
        history: &books.history(&status).await?,
        on_step: &|_, _| {},
        observer: &|_| {},
    };
    let outcome = attempt.run(&mut Cache::default(), &mut secrets).await;
    if let Some((LoadStep::RetrievePayload, cause)) = outcome.failure {
        return Err(PreviewError::Retrieve(cause));
    }
    let mut changes = Vec::new();
    if let Some(loaded) = &outcome.loaded {
        let before = accepted.map(|accepted| &**accepted.release());
        let delta = Delta::new(before, &loaded.release, &release.spec.overrides);
        changes = changes::find(site, &release.spec.take_over, &delta).await;
    }
    Ok(Preview {
        accepted: accepted.map(|accepted| accepted.version().to_string()),
        candidate: outcome.candidate,
        refusal: outcome.failure,
        changes,
    })
}
