//! The loader's loop. It tries until the request is met, and starts over whenever that changes.

mod commit;
mod report;
mod schedule;

use std::{sync::Arc, time::Duration};

use futures::future::select_all;
use relsync_api::{Candidate, ClusterReleaseStatus, LoadStep, Time};
use relsync_cluster::Backoff;
use relsync_store::{AcceptedRelease, StoreError};
use tokio::{sync::watch, time::timeout};

use crate::{
    Accepted, LoadContext, LoadEvent, LoadState, Pending, Request, Secrets, SignerTrust,
    attempt::{Attempt, Cache, LoadResult, LoadTarget},
    checks::{CheckReport, RecheckTrigger},
    loader_store::{LoaderStore, NextAction},
    trust::Trust,
};

const RETRY: Backoff = Backoff {
    initial: Duration::from_secs(1),
    max: Duration::from_mins(1),
};
const STORE_RETRY: Backoff = Backoff {
    initial: Duration::from_millis(100),
    max: Duration::from_secs(5),
};
/// Evidence that changes all the time must not turn rechecks into a hot loop.
const RECHECK_GAP: Duration = Duration::from_millis(250);

/// The loader of one ClusterRelease, with all that it is connected to.
#[derive(Clone)]
pub struct Loader {
    /// The release's surroundings.
    pub context: LoadContext,
    /// From the spec.
    pub requests: watch::Receiver<Arc<Request>>,
    /// The status in the cluster, which tells a lost store from a first install.
    pub reported: watch::Receiver<Arc<ClusterReleaseStatus>>,
    /// To the applier: the accepted release.
    pub accepted: watch::Sender<Option<Arc<AcceptedRelease>>>,
    /// To the status writer. It stays empty until the store has been read.
    pub state: watch::Sender<Option<LoadState>>,
    /// Hears of everything that the loader does.
    pub observer: Arc<dyn Fn(LoadEvent) + Send + Sync>,
}

/// The loader, with its record open.
struct LoaderLoop<'a> {
    loader: &'a Loader,
    requests: watch::Receiver<Arc<Request>>,
    loader_store: LoaderStore,
    cache: Cache,
    request: Arc<Request>,
    /// Identifies what this round is about, to tell a retry from a first attempt.
    candidate_id: relsync_payload::ContentHash,
    /// The wait for a window that status shows, if this round is about the same candidate.
    observed_wait: Option<Pending>,
    /// Attempts at this request that failed in a row.
    failures: u32,
    signer: Option<SignerTrust>,
    /// Since when one request or another has not been accepted.
    unaccepted_since: Option<Time>,
    /// The accepting report, whose watches stay open for the applier to join.
    handed_over: Option<CheckReport>,
}

/// What follows a round.
enum Next {
    /// Another round, at once.
    Again,
    /// Nothing, until the request or a Secret changes.
    Idle,
    /// A retry, after a pause or as soon as the evidence changes.
    Retry(CheckReport),
    /// Another round when the maintenance window opens.
    At(jiff::Timestamp),
}

impl Loader {
    /// Loads whatever is requested, for as long as it is not dropped.
    ///
    /// A change of the request never interrupts a write to the store. If the process ends during
    /// one, the next reads the store first and publishes whatever that says.
    pub async fn run(self) -> std::convert::Infallible {
        let (mut requests, mut failures) = (self.requests.clone(), 0);
        loop {
            let error = self.run_loop(&mut failures).await;
            failures += 1;
            tracing::warn!(%error, "cannot use the store");
            if failures > 3
                || matches!(
                    error,
                    StoreError::Outdated { .. } | StoreError::NewerFormat { .. }
                )
            {
                let (request, accepted) = (
                    requests.borrow_and_update().clone(),
                    self.accepted.borrow().as_deref().map(Accepted::of),
                );
                self.state.send_replace(Some(LoadState {
                    request,
                    accepted,
                    pending: Some(Pending::StoreUnavailable(error)),
                    signer: None,
                }));
            }
            let _ = timeout(STORE_RETRY.after(failures), changed(&mut requests)).await;
        }
    }

    /// Ends only when the store must be read again.
    async fn run_loop(&self, store_failures: &mut u32) -> StoreError {
        let (published, observed_status) = (
            self.accepted.borrow().clone(),
            self.reported.borrow().clone(),
        );
        let loader_store = match Box::pin(LoaderStore::open(
            self.context.store(),
            published,
            &observed_status,
        ))
        .await
        {
            Ok(loader_store) => loader_store,
            Err(error) => return error,
        };
        let (requests, request) = (self.requests.clone(), self.requests.borrow().clone());
        let unaccepted_since = loader_store
            .record
            .rejection
            .as_ref()
            .map(|rejection| rejection.unaccepted_since)
            .or(observed_status.unaccepted_since());
        let mut run_loop = LoaderLoop {
            loader: self,
            requests,
            loader_store,
            cache: Cache::default(),
            candidate_id: request.candidate_id(),
            observed_wait: None,
            request,
            failures: 0,
            signer: None,
            unaccepted_since,
            handed_over: None,
        };
        run_loop.publish();
        loop {
            let mut secrets =
                Secrets::new(&self.context.management_cluster, &self.context.namespace);
            match Box::pin(run_loop.reconcile(&mut secrets)).await {
                Ok(next) => run_loop.wait(next, &secrets).await,
                Err(error) => return error,
            }
            *store_failures = 0;
        }
    }
}

impl LoaderLoop<'_> {
    async fn reconcile(&mut self, secrets: &mut Secrets) -> Result<Next, StoreError> {
        let request = self.requests.borrow_and_update().clone();
        if !Arc::ptr_eq(&request, &self.request) {
            (self.request, self.failures) = (request.clone(), 0);
        }
        self.roll_back_if_overdue().await?;
        let acceptance_policy = self.loader.context.options.acceptance_policy.as_ref();
        let start = self.loader_store.start(acceptance_policy, &request);
        let action = start.unwrap_or_else(|| self.loader_store.next_action(&request));
        self.candidate_id = match &action {
            NextAction::Load(load_target) if load_target.automatic => {
                request.automatic_id(load_target)
            }
            _ => request.candidate_id(),
        };
        self.observed_wait = None;
        let mut _permit = None;
        if let NextAction::Load(load_target) = &action {
            let downloads = &self.loader.context.options.downloads;
            tokio::select! {
                permit = downloads.permit(load_target, &request.spec.registry) => _permit = Some(permit),
                () = changed(&mut self.requests) => return Ok(Next::Again),
            }
            self.observed_wait = self.observed_wait_for(load_target);
            let candidate = Candidate {
                version: load_target.version.clone(),
                image: Some(load_target.image.to_string()),
                ..Candidate::default()
            };
            self.unaccepted_since.get_or_insert_with(Time::now);
            self.publish_loading(LoadStep::RetrievePayload, &candidate);
        }
        let trust = Trust::read(
            &request.spec.verification,
            &self.loader.context.options,
            self.loader_store.accepted.as_deref(),
            secrets,
        );
        let trust = tokio::select! {
            trust = trust => trust,
            () = changed(&mut self.requests) => return Ok(Next::Again),
        };
        self.signer = self
            .loader_store
            .accepted
            .as_ref()
            .map(|accepted| match &trust {
                Ok(trust) => trust.judge(&accepted.info().signers),
                Err(cause) => SignerTrust::Unknown(cause.clone()),
            });
        match action {
            NextAction::Nothing => self.mark_satisfied(trust.is_ok()).await,
            NextAction::Channel => {
                self.unaccepted_since.get_or_insert_with(Time::now);
                self.publish_loading(LoadStep::RetrievePayload, &self.requested());
                Ok(Next::Idle)
            }
            NextAction::Unresolved(cause) => {
                self.reject_outright(LoadStep::RetrievePayload, cause).await
            }
            NextAction::RolledBack(version) => self.reject_rolled_back(&version).await,
            NextAction::Load(load_target) => self.load(&load_target, &trust, secrets).await,
        }
    }

    async fn load(
        &mut self,
        load_target: &LoadTarget,
        trust: &Result<Trust, String>,
        secrets: &mut Secrets,
    ) -> Result<Next, StoreError> {
        let baseline =
            match self.loader_store.accepted.is_some() || self.loader_store.lost.is_some() {
                true => {
                    let observed = self.loader.reported.borrow().clone();
                    self.loader
                        .context
                        .store()
                        .baseline(self.loader_store.accepted.as_deref(), &observed.history)
                        .await?
                }
                false => relsync_model::Baseline::default(),
            };
        let (mut cache, mut requests) = (std::mem::take(&mut self.cache), self.requests.clone());
        let attempt = Attempt {
            context: &self.loader.context,
            request: &self.request,
            load_target,
            trust,
            accepted: self.loader_store.accepted.as_deref(),
            capabilities_in_use: self.loader_store.capabilities_in_use(),
            stored: self.loader_store.record.stored(),
            baseline: &baseline,
            on_step: &|step, candidate| self.publish_loading(step, candidate),
            observer: &*self.loader.observer,
        };
        let outcome: Option<LoadResult> = tokio::select! {
            biased;
            () = changed(&mut requests) => None,
            outcome = Box::pin(attempt.run(&mut cache, secrets)) => Some(outcome),
            never = self.republish_rejection() => match never {},
        };
        self.cache = cache;
        match outcome {
            Some(outcome) => self.conclude(load_target, outcome, &baseline.history).await,
            None => Ok(Next::Again),
        }
    }

    async fn history(&self) -> Result<Vec<relsync_api::HistoryEntry>, StoreError> {
        let observed_status = self.loader.reported.borrow().clone();
        self.loader_store.history(&observed_status).await
    }

    async fn wait(&mut self, next: Next, secrets: &Secrets) {
        let retry = async {
            match &next {
                Next::Again => {}
                Next::Idle => std::future::pending().await,
                Next::At(opening) => crate::window::sleep_until(*opening).await,
                Next::Retry(report) => {
                    drop(timeout(RETRY.after(self.failures), any_changed(&report.triggers)).await)
                }
            }
        };
        tokio::select! {
            biased;
            () = retry => {}
            () = changed(&mut self.requests) => {}
            () = secrets.changed() => {}
        }
    }

    /// Hands the accepted release to the applier, unless it has it already.
    fn publish(&self) {
        let revision =
            |accepted: &Option<Arc<AcceptedRelease>>| accepted.as_ref().map(|a| a.info().revision);
        if self.loader_store.accepted.is_some()
            && revision(&self.loader.accepted.borrow()) != revision(&self.loader_store.accepted)
        {
            self.loader
                .accepted
                .send_replace(self.loader_store.accepted.clone());
        }
    }
}

async fn changed(requests: &mut watch::Receiver<Arc<Request>>) {
    if requests.changed().await.is_err() {
        std::future::pending().await
    }
}

async fn any_changed(triggers: &[RecheckTrigger]) {
    if triggers.is_empty() {
        return std::future::pending().await;
    }
    let changes = triggers.iter().map(|read| {
        Box::pin(
            read.cluster
                .changed(&read.address, read.resource_version.as_deref()),
        )
    });
    tokio::join!(select_all(changes), tokio::time::sleep(RECHECK_GAP));
}
