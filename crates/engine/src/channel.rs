//! The channel task: reads which updates exist, and asks Prometheus whether their risks apply.
//!
//! `update_index` fetches a graph or a list of tags, and `signed` a signed channel.
//! `risks` evaluates rules, `update_candidate` is
//! one update with its evaluated risks, and `channel_input` selects what the loader needs.

mod channel_input;
mod risks;
mod signed;
mod update_candidate;
mod update_index;

pub(crate) use channel_input::{
    UnreachableVersions, auto_update_reach, channel_input, next_offered,
};
pub use risks::PrometheusOptions;
pub(crate) use risks::Risks;

use std::{pin::pin, sync::Arc, time::Duration};

use relsync_api::{
    AvailableUpdate, ClusterReleaseSpec, ClusterReleaseStatus, ConditionalUpdate, Recall, Registry,
    Verification,
};
use relsync_channel::ChannelName;
use relsync_cluster::{Backoff, clock};
use relsync_loader::LoadContext;
use relsync_payload::parse_version;
use relsync_source::updates::Upstream;
use semver::Version;
use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};

use signed::SignedChannel;
use update_candidate::UpdateCandidate;
use update_index::UpdateIndex;

/// How long an update waits for the channel before it goes by what is known already.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// What the operator decides for all channels.
#[derive(Clone, Debug)]
pub struct ChannelOptions {
    /// The longest time between two readings of a channel.
    pub interval: Duration,
    /// Where PromQL risks are evaluated.
    pub prometheus: Option<PrometheusOptions>,
}

impl Default for ChannelOptions {
    fn default() -> Self {
        Self {
            interval: Duration::from_mins(5),
            prometheus: None,
        }
    }
}

/// What the channel is asked.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ChannelQuery {
    pub source: Source,
    /// The accepted version.
    pub from: Option<Version>,
    /// The versions that the request and the preflight name without an image. A new one has the
    /// channel read again, in case it is newer than the last reading.
    wanted: [Option<Version>; 2],
    /// The architecture whose graph is asked for.
    arch: &'static str,
}

/// Where a channel is read from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Source {
    pub channel: String,
    upstream: String,
    registry: Registry,
    /// Who may sign the channel, if it is a signed one.
    verification: Verification,
    /// The release runs on another cluster, of which the operator's Prometheus knows nothing.
    is_remote: bool,
}

impl Source {
    /// The channel's name, if it is a signed channel in a registry.
    fn signed_name(&self) -> Option<ChannelName> {
        self.upstream
            .starts_with("oci://")
            .then(|| self.channel.parse().ok())
            .flatten()
    }
}

impl ChannelQuery {
    /// As CVO does, a site that runs a multi-architecture payload asks for the graph of those.
    pub fn for_multi_arch(self, is_multi_arch: bool) -> Self {
        Self {
            arch: if is_multi_arch { "multi" } else { self.arch },
            ..self
        }
    }

    /// None if `spec` names no channel.
    pub fn new(spec: &ClusterReleaseSpec, from: Option<Version>) -> Option<Self> {
        let mut source = Source {
            verification: Verification::default(),
            channel: spec.channel.clone()?,
            upstream: spec.upstream.clone().unwrap_or_default(),
            registry: spec.registry.clone(),
            is_remote: spec.target.is_some(),
        };
        if source.signed_name().is_some() {
            source.verification = spec.verification.clone();
        }
        let of_preflight = spec.preflight.as_ref().filter(|it| it.image.is_none());
        let of_preflight = of_preflight.and_then(|it| parse_version(it.version.as_ref()?).ok());
        Some(Self {
            source,
            from,
            wanted: [Self::wanted_by(spec), of_preflight],
            arch: Upstream::native_arch(),
        })
    }

    /// The version that `spec.desiredUpdate` names without an image.
    fn wanted_by(spec: &ClusterReleaseSpec) -> Option<Version> {
        let alone = spec.desired_update.as_ref().filter(|it| it.image.is_none());
        parse_version(alone?.version.as_ref()?).ok()
    }
}

/// What is known of the channel.
#[derive(Clone)]
pub struct ChannelState {
    pub(crate) query: ChannelQuery,
    /// How the last reading ended; none until the first has.
    pub outcome: Option<Result<(), ChannelFailure>>,
    /// The updates from the accepted version, newest first, as last read.
    candidates: Vec<UpdateCandidate>,
    /// The candidates of a phased release that this site is not offered yet.
    not_yet_offered: Vec<Version>,
    /// The versions that the publisher has withdrawn, newest first.
    pub recalls: Vec<Recall>,
    index: Option<Arc<UpdateIndex>>,
}

/// Why RetrievedUpdates is False.
#[derive(Clone, Debug, PartialEq)]
pub struct ChannelFailure {
    /// The condition's reason.
    pub reason: &'static str,
    /// The cause.
    pub message: String,
}

impl ChannelFailure {
    fn new(reason: &'static str, message: impl ToString) -> Self {
        Self {
            reason,
            message: message.to_string(),
        }
    }
}

impl ChannelState {
    /// `availableUpdates` and `conditionalUpdates`; none if they lead from another version than `accepted`.
    pub fn updates(
        &self,
        accepted: Option<&Version>,
    ) -> (Vec<AvailableUpdate>, Vec<ConditionalUpdate>) {
        match accepted.is_none() || self.query.from.as_ref() == accepted {
            true => update_candidate::for_status(&Vec::from_iter(self.offered().cloned())),
            false => Default::default(),
        }
    }

    /// Whether it is a signed channel, which can recall a release.
    pub fn is_signed(&self) -> bool {
        self.query.source.signed_name().is_some()
    }

    /// Whether this process has any revision of the channel.
    pub fn is_known(&self) -> bool {
        self.index.is_some()
    }

    /// The candidates that are listed in status and taken automatically. The others can be requested.
    fn offered(&self) -> impl Iterator<Item = &UpdateCandidate> {
        self.candidates
            .iter()
            .filter(|it| !self.not_yet_offered.contains(&it.version))
    }

    /// The updates that the previous process reported. They stand until the channel can be read.
    pub(crate) fn remembered(query: ChannelQuery, reported: &ClusterReleaseStatus) -> Self {
        Self {
            query,
            outcome: None,
            candidates: update_candidate::remembered(reported),
            not_yet_offered: Vec::new(),
            recalls: reported.recalls.clone(),
            index: None,
        }
    }
}

/// The channel task of one release.
#[derive(Clone)]
pub(crate) struct Channel {
    pub context: LoadContext,
    pub interval: Duration,
    pub risks: Arc<Risks>,
    pub queries: watch::Receiver<Option<ChannelQuery>>,
    pub state: watch::Sender<Option<Arc<ChannelState>>>,
}

impl Channel {
    /// Answers the latest query, for as long as it is not dropped.
    pub async fn run(self) {
        let mut queries = self.queries.clone();
        loop {
            let Some(query) = queries.borrow_and_update().clone() else {
                return;
            };
            tokio::select! {
                () = self.follow(&query) => {}
                _ = queries.changed() => {}
            }
        }
    }

    /// Reads the channel now and then, and evaluates its risks more often than that.
    async fn follow(&self, query: &ChannelQuery) {
        let retry = Backoff {
            initial: Duration::from_secs(1),
            max: self.interval,
        };
        let mut failures = 0;
        let mut signed = SignedChannel::new(&self.context, query);
        loop {
            let mut fetch = pin!(update_index::within_deadline(
                self.read(query, signed.as_mut())
            ));
            let fetched = match timeout(ANSWER_TIMEOUT, &mut fetch).await {
                Ok(fetched) => fetched,
                Err(_) if self.has_answered(query) => fetch.await,
                Err(_) => {
                    let slow = Err(ChannelFailure::new(
                        "RemoteFailed",
                        "the upstream has not answered yet",
                    ));
                    tokio::join!(self.publish(query, &slow), fetch).1
                }
            };
            let pause = match &fetched {
                Ok(_) => {
                    failures = 0;
                    relsync_cluster::random::jitter(self.interval)
                }
                Err(failure) => {
                    failures += 1;
                    if failures == 1 {
                        tracing::warn!(cause = failure.message, "cannot read the channel");
                    }
                    retry.after(failures)
                }
            };
            self.publish(query, &fetched).await;
            let reevaluate = async {
                loop {
                    tokio::time::sleep(risks::ANSWER_TTL).await;
                    self.publish(query, &fetched).await;
                }
            };
            let _: Result<(), _> = timeout_at(Instant::now() + pause, reevaluate).await;
        }
    }

    async fn read(
        &self,
        query: &ChannelQuery,
        signed: Option<&mut SignedChannel<'_>>,
    ) -> Result<Arc<UpdateIndex>, ChannelFailure> {
        let Some(signed) = signed else {
            return Box::pin(update_index::fetch(&self.context, query)).await;
        };
        if let Some(stored) = Box::pin(signed.restore()).await? {
            // The stored revision is in force until the registry has answered.
            let state = self.state_after(query, &Ok(stored)).await;
            let outcome = self
                .has_answered(query)
                .then(|| self.state.borrow().as_ref()?.outcome.clone())
                .flatten();
            self.state
                .send_replace(Some(Arc::new(ChannelState { outcome, ..state })));
        }
        Box::pin(signed.fetch()).await
    }

    fn has_answered(&self, query: &ChannelQuery) -> bool {
        let state = self.state.borrow();
        state
            .as_ref()
            .is_some_and(|it| it.query == *query && it.outcome.is_some())
    }

    async fn publish(
        &self,
        query: &ChannelQuery,
        fetched: &Result<Arc<UpdateIndex>, ChannelFailure>,
    ) {
        let state = self.state_after(query, fetched).await;
        self.state.send_replace(Some(Arc::new(state)));
    }

    /// After a failure, what was last read from the same source stays in force.
    async fn state_after(
        &self,
        query: &ChannelQuery,
        fetched: &Result<Arc<UpdateIndex>, ChannelFailure>,
    ) -> ChannelState {
        let earlier = self
            .state
            .borrow()
            .clone()
            .filter(|it| it.query.source == query.source);
        let index = fetched
            .clone()
            .ok()
            .or_else(|| earlier.as_ref()?.index.clone());
        let signed = index.as_ref().and_then(|index| index.signed());
        let recalls = signed
            .map(|it| &it.recalls)
            .or(earlier.as_ref().map(|it| &it.recalls));
        let recalls = recalls.cloned().unwrap_or_default();
        let phased = signed.into_iter().flat_map(|it| &it.offered_at);
        let not_yet_offered = phased
            .filter(|(_, at)| **at > clock::timestamp())
            .map(|(version, _)| version.clone())
            .collect();
        let listed = match (&index, &query.from) {
            (Some(index), Some(from)) => index.candidates(from),
            _ => Ok(earlier
                .filter(|it| it.query.from == query.from)
                .map(|it| it.candidates.clone())
                .unwrap_or_default()),
        };
        let outcome = Some(
            fetched
                .as_ref()
                .and(listed.as_ref())
                .map(drop)
                .map_err(Clone::clone),
        );
        let mut candidates = listed.unwrap_or_default();
        self.risks
            .evaluate(&mut candidates, query.source.is_remote)
            .await;
        ChannelState {
            query: query.clone(),
            outcome,
            candidates,
            not_yet_offered,
            recalls,
            index,
        }
    }
}
