//! The channel task: reads which updates exist, and asks Prometheus whether their risks apply.
//!
//! `update_index` fetches a graph or a list of tags, `risks` evaluates rules, `update_candidate` is
//! one update with its evaluated risks, and `channel_input` selects what the loader needs.

mod channel_input;
mod risks;
mod update_candidate;
mod update_index;

pub(crate) use channel_input::{auto_update_reach, channel_input};
pub use risks::PrometheusOptions;
pub(crate) use risks::Risks;

use std::{pin::pin, sync::Arc, time::Duration};

use relsync_api::{
    AvailableUpdate, ClusterReleaseSpec, ClusterReleaseStatus, ConditionalUpdate, Registry,
};
use relsync_cluster::Backoff;
use relsync_loader::LoadContext;
use relsync_payload::parse_version;
use semver::Version;
use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};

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
    /// A version that is requested alone. A new one has the channel read again, in case it is
    /// newer than the last reading.
    wanted: Option<Version>,
}

/// Where a channel is read from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Source {
    pub channel: String,
    upstream: String,
    registry: Registry,
    /// The release runs on another cluster, of which the operator's Prometheus knows nothing.
    is_remote: bool,
}

impl ChannelQuery {
    /// None if `spec` names no channel.
    pub fn new(spec: &ClusterReleaseSpec, from: Option<Version>) -> Option<Self> {
        let source = Source {
            channel: spec.channel.clone()?,
            upstream: spec.upstream.clone().unwrap_or_default(),
            registry: spec.registry.clone(),
            is_remote: spec.target.is_some(),
        };
        let alone = spec.desired_update.as_ref().filter(|it| it.image.is_none());
        let wanted = alone.and_then(|it| parse_version(it.version.as_ref()?).ok());
        Some(Self {
            source,
            from,
            wanted,
        })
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
            true => update_candidate::for_status(&self.candidates),
            false => Default::default(),
        }
    }

    /// The updates that the previous process reported. They stand until the channel can be read.
    pub(crate) fn remembered(query: ChannelQuery, reported: &ClusterReleaseStatus) -> Self {
        Self {
            query,
            outcome: None,
            candidates: update_candidate::remembered(reported),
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
        loop {
            let mut fetch = pin!(update_index::fetch(&self.context, &query.source));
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

    fn has_answered(&self, query: &ChannelQuery) -> bool {
        let state = self.state.borrow();
        state
            .as_ref()
            .is_some_and(|it| it.query == *query && it.outcome.is_some())
    }

    /// After a failure, what was last read from the same source still stands.
    async fn publish(
        &self,
        query: &ChannelQuery,
        fetched: &Result<Arc<UpdateIndex>, ChannelFailure>,
    ) {
        let earlier = self
            .state
            .borrow()
            .clone()
            .filter(|it| it.query.source == query.source);
        let index = fetched
            .clone()
            .ok()
            .or_else(|| earlier.as_ref()?.index.clone());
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
        let query = query.clone();
        self.state.send_replace(Some(Arc::new(ChannelState {
            query,
            outcome,
            candidates,
            index,
        })));
    }
}
