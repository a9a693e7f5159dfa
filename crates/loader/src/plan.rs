//! What the loader would make of a payload, and what rolling it out would change. It writes nothing.

mod changes;
mod redact;

pub use changes::{Action, Change};

use relsync_api::{Candidate, ClusterRelease, LoadStep};
use relsync_source::Reference;
use relsync_store::StoreError;

use crate::{
    ChannelInput, LoadContext, Request, Secrets,
    attempt::{Attempt, Cache, LoadTarget},
    loader_store::LoaderStore,
    trust::Trust,
};

/// The fate of a payload, were it requested now.
#[derive(Debug)]
#[non_exhaustive]
pub struct Plan {
    /// The accepted release's version.
    pub accepted: Option<String>,
    /// What is known of the payload, with the checks' results. The accepted one is not checked again.
    pub candidate: Candidate,
    /// The step that would refuse it, and why.
    pub rejection: Option<(LoadStep, String)>,
    /// What would change, refused or not; nothing if the payload does not load.
    pub changes: Vec<Change>,
}

/// Why there is no preview.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PlanError {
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
    context: &LoadContext,
    release: &ClusterRelease,
    image: Reference,
) -> Result<Plan, PlanError> {
    let status = release.status.clone().unwrap_or_default();
    let loader_store = LoaderStore::open(context.store(), None, &status).await?;
    if loader_store.lost.is_some() {
        return Err(PlanError::NotStored(context.namespace.to_string()));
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
    let request = Request::new(&spec, None).with_channel(Some(ChannelInput::from_status(&status)));
    let accepted = loader_store.accepted.as_deref();
    let mut secrets = Secrets::new(&context.management_cluster, &context.namespace);
    let baseline = context.store().baseline(accepted, &status.history).await?;
    let attempt = Attempt {
        context,
        request: &request,
        load_target: &LoadTarget {
            image,
            version: None,
            render_settings: request.render_settings(),
            recovering: false,
            automatic: false,
        },
        trust: &Trust::read(
            &release.spec.verification,
            &context.options,
            accepted,
            &mut secrets,
        )
        .await,
        accepted,
        capabilities_in_use: loader_store.capabilities_in_use(),
        stored: loader_store.record.stored(),
        baseline: &baseline,
        on_step: &|_, _| {},
        observer: &|_| {},
    };
    let outcome = attempt.run(&mut Cache::default(), &mut secrets).await;
    if let Some((LoadStep::RetrievePayload, cause)) = outcome.failure {
        return Err(PlanError::Retrieve(cause));
    }
    let mut changes = Vec::new();
    if let Some(loaded) = &outcome.loaded {
        changes = changes::find(context, &release.spec, &baseline, &loaded.release).await;
    }
    Ok(Plan {
        accepted: accepted.map(|accepted| accepted.version().to_string()),
        candidate: outcome.candidate,
        rejection: outcome.failure,
        changes,
    })
}
