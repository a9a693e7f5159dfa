//! A loader, an applier and a channel reader as tasks, and the watches that are all they share.

use std::{convert::Infallible, sync::Arc};

use futures::FutureExt;
use relsync_api::ClusterReleaseStatus;
use relsync_applier::{Applier, ApplyState};
use relsync_cluster::Cluster;
use relsync_loader::{LoadContext, LoadState, Loader, Request};
use relsync_model::ApplyPolicy;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::Instrument;

use super::{
    EventSink, Snapshot,
    inputs::{Inputs, accepted_version, inputs},
    restart::restarting,
};
use crate::{
    LeaderContext,
    channel::{Channel, ChannelQuery, ChannelState},
};

pub(super) struct Workers {
    snapshots: watch::Receiver<Snapshot>,
    requests: watch::Sender<Arc<Request>>,
    policy: watch::Sender<Arc<ApplyPolicy>>,
    reported: watch::Sender<Arc<ClusterReleaseStatus>>,
    states: States,
    stop: CancellationToken,
    loader: AbortOnDropHandle<()>,
    applier: AbortOnDropHandle<()>,
    channel_queries: watch::Sender<Option<ChannelQuery>>,
    channel: Channel,
    /// Runs only while the spec names a channel.
    channel_task: Option<AbortOnDropHandle<()>>,
    event_sink: Arc<EventSink>,
}

/// What the workers say of themselves.
#[derive(Clone)]
pub(super) struct States {
    pub load: watch::Receiver<Option<LoadState>>,
    pub apply: watch::Receiver<Option<ApplyState>>,
    pub channel: watch::Receiver<Option<Arc<ChannelState>>>,
}

impl Workers {
    pub fn start(
        leader: &LeaderContext,
        target: &Cluster,
        snapshots: watch::Receiver<Snapshot>,
        event_sink: &Arc<EventSink>,
    ) -> Self {
        let snapshot = snapshots.borrow().clone();
        let remembered = (snapshot.spec.as_ref().ok())
            .and_then(|spec| ChannelQuery::new(spec, accepted_version(&snapshot, None)))
            .map(|channel_query| {
                Arc::new(ChannelState::remembered(channel_query, &snapshot.status))
            });
        let Inputs {
            request,
            policy,
            channel_query,
        } = inputs(&snapshot, None, None, remembered.as_deref());
        let channel_queries = watch::Sender::new(channel_query);
        let (requests, policy) = (
            watch::Sender::new(Arc::new(request)),
            watch::Sender::new(Arc::new(policy)),
        );
        let reported = watch::Sender::new(snapshot.status);
        let context = LoadContext {
            name: snapshot.name,
            namespace: leader.options.namespace.as_str().into(),
            management_cluster: leader.management_cluster.clone(),
            target: target.clone(),
            options: leader.options.loader.clone(),
        };
        let (load_sink, apply_sink) = (event_sink.clone(), event_sink.clone());
        let loader = Loader {
            context: context.clone(),
            requests: requests.subscribe(),
            reported: reported.subscribe(),
            accepted: watch::Sender::new(None),
            state: watch::Sender::new(None),
            observer: Arc::new(move |event| load_sink.loaded(event)),
        };
        let channel = Channel {
            context: context.clone(),
            interval: leader.options.channels.interval,
            risks: leader.risks.clone(),
            channel_queries: channel_queries.subscribe(),
            state: watch::Sender::new(remembered),
        };
        let applier = Applier {
            store: context.store(),
            name: context.name,
            management_cluster: context.management_cluster,
            target: context.target,
            accepted: loader.accepted.subscribe(),
            policy: policy.subscribe(),
            reported: reported.subscribe(),
            state: watch::Sender::new(None),
            observer: Arc::new(move |event| apply_sink.applied(event)),
        };
        let states = States {
            load: loader.state.subscribe(),
            apply: applier.state.subscribe(),
            channel: channel.state.subscribe(),
        };
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let loader = spawn("loader", move || loader.clone().run().map(drop), event_sink);
        let applier = spawn(
            "applier",
            move || applier.clone().run(stopped.clone()),
            event_sink,
        );
        Self {
            snapshots,
            requests,
            policy,
            reported,
            states,
            stop,
            loader,
            applier,
            channel_queries,
            channel,
            channel_task: None,
            event_sink: event_sink.clone(),
        }
    }

    pub fn states(&self) -> States {
        self.states.clone()
    }

    /// Passes each change of the spec on to the worker that it concerns, and to no other.
    pub async fn feed(&mut self) -> Infallible {
        loop {
            let snapshot = self.snapshots.borrow_and_update().clone();
            let Inputs {
                request,
                policy,
                channel_query,
            } = inputs(
                &snapshot,
                self.states.load.borrow_and_update().as_ref(),
                self.states.apply.borrow_and_update().as_ref(),
                self.states.channel.borrow_and_update().as_deref(),
            );
            if snapshot.spec.is_ok() {
                send_if_new(&self.requests, request);
                send_if_new(&self.policy, policy);
                self.ask_channel(channel_query);
            }
            self.reported.send_replace(snapshot.status);
            tokio::select! {
                Ok(()) = self.snapshots.changed() => {}
                Ok(()) = self.states.load.changed() => {}
                Ok(()) = self.states.apply.changed() => {}
                Ok(()) = self.states.channel.changed() => {}
                else => std::future::pending().await,
            }
        }
    }

    fn ask_channel(&mut self, channel_query: Option<ChannelQuery>) {
        if *self.channel_queries.borrow() != channel_query {
            self.channel_queries.send_replace(channel_query.clone());
        }
        if channel_query.is_none() {
            if self.channel_task.take().is_some() {
                self.channel.state.send_replace(None);
            }
        } else if self.channel_task.is_none() {
            let channel = self.channel.clone();
            self.channel_task = Some(spawn(
                "channel",
                move || channel.clone().run(),
                &self.event_sink,
            ));
        }
    }

    /// Returns once neither worker can write any more.
    pub async fn stop(self) {
        self.loader.abort();
        self.stop.cancel();
        let _ = tokio::join!(self.loader, self.applier);
    }
}

fn send_if_new<T: PartialEq>(channel: &watch::Sender<Arc<T>>, value: T) {
    if **channel.borrow() != value {
        channel.send_replace(Arc::new(value));
    }
}

/// Runs a worker as a task of its own.
fn spawn<F: Future<Output = ()> + Send + 'static>(
    worker: &'static str,
    start: impl Fn() -> F + Send + 'static,
    event_sink: &Arc<EventSink>,
) -> AbortOnDropHandle<()> {
    let event_sink = event_sink.clone();
    let task = restarting(start, move || event_sink.restarted(worker));
    let span = tracing::info_span!("worker", role = worker);
    AbortOnDropHandle::new(tokio::spawn(task.instrument(span)))
}
