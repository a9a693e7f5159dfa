//! One pass through the load steps: retrieve, verify, load, compare the version, check.
//!
//! It writes nothing, so it may be dropped at any point.

mod retrieval;
mod verification;

pub(crate) use retrieval::Cache;

use std::{collections::BTreeSet, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use relsync_api::{Candidate, Check, LoadStep, payload_digest};
use relsync_model::{Baseline, RenderSettings, Signer, StoredRelease, truncate};
use relsync_payload::{Release, parse_version};
use relsync_source::Reference;
use relsync_store::AcceptedRelease;
use tokio::time::{Instant, timeout_at};

use crate::{
    LoadContext, LoadEvent, Request, Secrets,
    checks::{self, CheckInput, CheckReport, summarise},
    trust::Trust,
};

/// The checks end this much before the attempt does, to say which of them ran out of time.
const CHECKS_MARGIN: Duration = Duration::from_millis(200);

/// What to load.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LoadTarget {
    pub image: Reference,
    /// The version that the payload must have.
    pub version: Option<String>,
    pub render_settings: RenderSettings,
    /// It was accepted before, and the store lost it.
    pub recovering: bool,
    /// The channel chose it, and the spec does not name it.
    pub automatic: bool,
}

/// A verified and rendered candidate.
#[derive(Clone)]
pub(crate) struct Loaded {
    /// By digest.
    pub image: Reference,
    pub signers: Vec<Signer>,
    pub release: Arc<Release>,
}

/// How far an attempt came.
pub(crate) struct LoadResult {
    pub candidate: Candidate,
    /// Set once the candidate has loaded and has the right version.
    pub loaded: Option<Loaded>,
    pub report: CheckReport,
    /// The step that failed, and why.
    pub failure: Option<(LoadStep, String)>,
}

/// What an attempt goes by.
pub(crate) struct Attempt<'a> {
    pub context: &'a LoadContext,
    pub request: &'a Request,
    pub load_target: &'a LoadTarget,
    pub trust: &'a Result<Trust, String>,
    pub accepted: Option<&'a AcceptedRelease>,
    pub capabilities_in_use: &'a BTreeSet<String>,
    pub stored: &'a [StoredRelease],
    pub baseline: &'a Baseline,
    /// Hears when a step begins, and what is known by then.
    pub on_step: &'a (dyn Fn(LoadStep, &Candidate) + Sync),
    pub observer: &'a (dyn Fn(LoadEvent) + Sync),
}

struct Run<'a> {
    attempt: Attempt<'a>,
    cache: &'a mut Cache,
    secrets: &'a mut Secrets,
    deadline: Instant,
    step: LoadStep,
    step_began: Instant,
    outcome: LoadResult,
    /// The signature, as a check that `force` waived.
    unverified: Option<Check>,
}

impl<'a> Attempt<'a> {
    /// Ends at the request's `loadTimeout` at the latest, forced or not.
    pub async fn run(self, cache: &'a mut Cache, secrets: &'a mut Secrets) -> LoadResult {
        let (allowed, now) = (self.request.spec.load_timeout, Instant::now());
        let candidate = Candidate {
            version: self.load_target.version.clone(),
            image: Some(self.load_target.image.to_string()),
            ..Candidate::default()
        };
        let outcome = LoadResult {
            candidate,
            loaded: None,
            report: CheckReport::default(),
            failure: None,
        };
        let (step, deadline) = (LoadStep::RetrievePayload, now + allowed.get());
        let mut run = Run {
            attempt: self,
            cache,
            secrets,
            deadline,
            step,
            step_began: now,
            outcome,
            unverified: None,
        };
        let cause = match timeout_at(deadline, AssertUnwindSafe(run.steps()).catch_unwind()).await {
            Ok(Ok(Ok(()))) => return run.outcome,
            Ok(Ok(Err(cause))) => truncate(&cause, 6000),
            Ok(Err(_panic)) => {
                "relsync hit a bug, which its log shows; please report it".to_owned()
            }
            Err(_) => format!(
                "timed out after {allowed}; check the server that it waits for, or raise spec.loadTimeout"
            ),
        };
        run.end(Err(cause.clone()));
        LoadResult {
            failure: Some((run.step, cause)),
            ..run.outcome
        }
    }
}

impl Run<'_> {
    fn begin(&mut self, step: LoadStep) {
        (self.step, self.step_began) = (step, Instant::now());
        (self.attempt.on_step)(step, &self.outcome.candidate);
    }

    fn end(&self, outcome: Result<String, String>) {
        (self.attempt.observer)(LoadEvent::Step {
            step: self.step,
            took: self.step_began.elapsed(),
            outcome,
        });
    }

    async fn steps(&mut self) -> Result<(), String> {
        let Attempt {
            context,
            request,
            load_target,
            accepted,
            baseline,
            ..
        } = self.attempt;
        self.begin(LoadStep::RetrievePayload);
        let loaded = self.retrieve().await?;
        let (image, version) = (loaded.image.to_string(), &loaded.release.info.version);
        self.outcome.candidate.image = Some(image.clone());

        self.begin(LoadStep::VerifyPayloadVersion);
        if let Some(wanted) = load_target
            .version
            .as_ref()
            .filter(|wanted| parse_version(wanted).ok().as_ref() != Some(version))
        {
            return Err(format!(
                "the payload has version {version}, not {wanted}; correct spec.desiredUpdate"
            ));
        }
        self.outcome.candidate.version = Some(version.to_string());
        self.outcome.loaded = Some(loaded.clone());
        self.end(Ok(format!("{image} has version {version}")));
        if accepted.is_some_and(|accepted| {
            is_same(accepted.info(), &loaded.image, &load_target.render_settings)
        }) {
            return Ok(());
        }

        self.begin(LoadStep::PreconditionChecks);
        self.outcome.report = checks::run(CheckInput {
            name: &context.name,
            spec: &request.spec_for(load_target),
            risks: request
                .channel_input(accepted.map(AcceptedRelease::version))
                .and_then(|it| it.risks.get(version))
                .map_or(&[], Vec::as_slice),
            management_cluster: &context.management_cluster,
            target: &context.target,
            candidate: &loaded.release,
            image: &image,
            baseline,
            store: &context.store(),
            recovering: load_target.recovering,
            acceptance_policy: context.options.acceptance_policy.as_ref(),
            deadline: self.deadline - CHECKS_MARGIN,
        })
        .await;
        self.outcome.report.checks.extend(self.unverified.take());
        let checks = &self.outcome.report.checks;
        self.outcome.candidate.checks = checks.clone();
        if checks.iter().any(|check| check.result.refuses()) {
            return Err(summarise(checks));
        }
        self.end(Ok(format!("{version}: {}", summarise(checks))));
        Ok(())
    }
}

/// Whether `info` is about this digest, from whichever registry, shaped this way.
pub(crate) fn is_same(
    info: &relsync_model::AcceptanceInfo,
    image: &Reference,
    render_settings: &RenderSettings,
) -> bool {
    image
        .digest()
        .is_some_and(|digest| payload_digest(&info.image) == digest.to_string())
        && info.render_settings == *render_settings
}
