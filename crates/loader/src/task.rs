//! The loader's loop. It tries until the request is met, and starts over whenever that changes.

mod showing;
mod start;
mod verdicts;

use std::{sync::Arc, time::Duration};

use futures::future::select_all;
use relsync_api::{Candidate, ClusterReleaseStatus, LoadStep, Time};
use relsync_cluster::{
    Backoff,
    store::{AcceptedRelease, StoreError},
};
use tokio::{sync::watch, time::timeout};

use crate::{
    Accepted, LoadEvent, LoadState, Pending, Request, Secrets, SignerTrust, Site,
    attempt::{Attempt, Cache, Goal, Outcome},
    books::{Books, Need},
    checks::{Evidence, Report},
    trust::Trust,
};

const RETRY: Backoff = Backoff {
    first: Duration::from_secs(1),
    most: Duration::from_mins(1),
};
const STORE_RETRY: Backoff = Backoff {
    first: Duration::from_millis(100),
    most: Duration::from_secs(5),
};
/// Evidence that changes all the time must not turn rechecks into a hot loop.
const RECHECK_GAP: Duration = Duration::from_millis(250);

/// The loader of one ClusterRelease, with all that it is connected to.
#[derive(Clone)]
pub struct Loader {
    /// The release's surroundings.
    pub site: Site,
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
struct Session<'a> {
    loader: &'a Loader,
    requests: watch::Receiver<Arc<Request>>,
    books: Books,
    cache: Cache,
    request: Arc<Request>,
    /// Identifies what this round is about, to tell a retry from a first attempt.
    candidate_id: relsync_payload::ContentHash,
    /// The wait for a window that status shows, if this round is about the same candidate.
    shown_wait: Option<Pending>,
    /// Attempts at this request that failed in a row.
    failures: u32,
    signer: Option<SignerTrust>,
    /// Since when one request or another has not been accepted.
    unaccepted_since: Option<Time>,
    /// The accepting report, whose watches stay open for the applier to join.
    handed_over: Option<Report>,
}

/// What follows a round.
enum Next {
    /// Another round, at once.
    Again,
    /// Nothing, until the request or a Secret changes.
    Rest,
    /// A retry, after a pause or as soon as the evidence changes.
    Retry(Report),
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
            let error = self.session(&mut failures).await;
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
                    pending: Some(Pending::Held(error)),
                    signer: None,
                }));
            }
            let _ = timeout(STORE_RETRY.after(failures), changed(&mut requests)).await;
        }
    }

    /// Ends only when the store must be read again.
    async fn session(&self, store_failures: &mut u32) -> StoreError {
        let (published, shown) = (
            self.accepted.borrow().clone(),
            self.reported.borrow().clone(),
        );
        let books = match Box::pin(Books::open(self.site.store(), published, &shown)).await {
            Ok(books) => books,
            Err(error) => return error,
        };
        let (requests, request) = (self.requests.clone(), self.requests.borrow().clone());
        let unaccepted_since = books
            .record
            .refusal
            .as_ref()
            .map(|refusal| refusal.unaccepted_since)
            .or(shown.unaccepted_since());
        let mut session = Session {
            loader: self,
            requests,
            books,
            cache: Cache::default(),
            candidate_id: request.candidate_id(),
            shown_wait: None,
            request,
            failures: 0,
            signer: None,
            unaccepted_since,
            handed_over: None,
        };
        session.publish();
        loop {
            let mut secrets = Secrets::new(&self.site.home, &self.site.namespace);
            match Box::pin(session.round(&mut secrets)).await {
                Ok(next) => session.wait(next, &secrets).await,
                Err(error) => return error,
            }
            *store_failures = 0;
        }
    }
}

impl Session<'_> {
    async fn round(&mut self, secrets: &mut Secrets) -> Result<Next, StoreError> {
        let request = self.requests.borrow_and_update().clone();
        if !Arc::ptr_eq(&request, &self.request) {
            (self.request, self.failures) = (request.clone(), 0);
        }
        self.roll_back_if_overdue().await?;
        let regime = self.loader.site.options.regime.as_ref();
        let start = self.books.start(regime, &request);
        let need = start.unwrap_or_else(|| self.books.next_need(&request));
        self.candidate_id = match &need {
            Need::Load(goal) if goal.automatic => request.automatic_id(goal),
            _ => request.candidate_id(),
        };
        self.shown_wait = None;
        let mut _turn = None;
        if let Need::Load(goal) = &need {
            let downloads = &self.loader.site.options.downloads;
            tokio::select! {
                turn = downloads.turn(goal, &request.spec.registry) => _turn = Some(turn),
                () = changed(&mut self.requests) => return Ok(Next::Again),
            }
            self.shown_wait = self.wait_shown_for(goal);
            let candidate = Candidate {
                version: goal.version.clone(),
                image: Some(goal.image.to_string()),
                ..Candidate::default()
            };
            self.unaccepted_since.get_or_insert_with(Time::now);
            self.show_loading(LoadStep::RetrievePayload, &candidate);
        }
        let trust = Trust::read(
            &request.spec.verification,
            &self.loader.site.options,
            self.books.accepted.as_deref(),
            secrets,
        );
        let trust = tokio::select! {
            trust = trust => trust,
            () = changed(&mut self.requests) => return Ok(Next::Again),
        };
        self.signer = self.books.accepted.as_ref().map(|accepted| match &trust {
            Ok(trust) => trust.judge(&accepted.verdict().signers),
            Err(cause) => SignerTrust::Unknown(cause.clone()),
        });
        match need {
            Need::Nothing => self.rest(trust.is_ok()).await,
            Need::Channel => {
                self.unaccepted_since.get_or_insert_with(Time::now);
                self.show_loading(LoadStep::RetrievePayload, &self.requested());
                Ok(Next::Rest)
            }
            Need::Unresolved(cause) => self.refuse_outright(LoadStep::RetrievePayload, cause).await,
            Need::RolledBack(version) => self.refuse_rolled_back(&version).await,
            Need::Load(goal) => self.load(&goal, &trust, secrets).await,
        }
    }

    async fn load(
        &mut self,
        goal: &Goal,
        trust: &Result<Trust, String>,
        secrets: &mut Secrets,
    ) -> Result<Next, StoreError> {
        let history = match self.books.accepted.is_some() || self.books.lost.is_some() {
            true => self.history().await?,
            false => Vec::new(),
        };
        let (mut cache, mut requests) = (std::mem::take(&mut self.cache), self.requests.clone());
        let attempt = Attempt {
            site: &self.loader.site,
            request: &self.request,
            goal,
            trust,
            accepted: self.books.accepted.as_deref(),
            capabilities_in_use: self.books.capabilities_in_use(),
            stored: self.books.record.stored(),
            history: &history,
            on_step: &|step, candidate| self.show_loading(step, candidate),
            observer: &*self.loader.observer,
        };
        let outcome: Option<Outcome> = tokio::select! {
            biased;
            () = changed(&mut requests) => None,
            outcome = Box::pin(attempt.run(&mut cache, secrets)) => Some(outcome),
            never = self.restate_refusal() => match never {},
        };
        self.cache = cache;
        match outcome {
            Some(outcome) => self.conclude(goal, outcome, &history).await,
            None => Ok(Next::Again),
        }
    }

    async fn history(&self) -> Result<Vec<relsync_api::HistoryEntry>, StoreError> {
        let shown = self.loader.reported.borrow().clone();
        self.books.history(&shown).await
    }

    async fn wait(&mut self, next: Next, secrets: &Secrets) {
        let retry = async {
            match &next {
                Next::Again => {}
                Next::Rest => std::future::pending().await,
                Next::At(opening) => crate::window::sleep_until(*opening).await,
                Next::Retry(report) => {
                    drop(timeout(RETRY.after(self.failures), any_changed(&report.evidence)).await)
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
        let revision = |accepted: &Option<Arc<AcceptedRelease>>| {
            accepted.as_ref().map(|a| a.verdict().revision)
        };
        if self.books.accepted.is_some()
            && revision(&self.loader.accepted.borrow()) != revision(&self.books.accepted)
        {
            self.loader
                .accepted
                .send_replace(self.books.accepted.clone());
        }
    }
}

async fn changed(requests: &mut watch::Receiver<Arc<Request>>) {
    if requests.changed().await.is_err() {
        std::future::pending().await
    }
}

async fn any_changed(evidence: &[Evidence]) {
    if evidence.is_empty() {
        return std::future::pending().await;
    }
    let changes = evidence.iter().map(|read| {
        Box::pin(
            read.cluster
                .changed(&read.address, read.resource_version.as_deref()),
        )
    });
    tokio::join!(select_all(changes), tokio::time::sleep(RECHECK_GAP));
}
