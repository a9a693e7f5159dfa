//! A loader, an applier and a channel reader as tasks, and the watches that are all they share.

use std::{convert::Infallible, sync::Arc};

use futures::FutureExt;
use relsync_api::ClusterReleaseStatus;
use relsync_applier::{Applier, ApplyState, Steering};
use relsync_cluster::Cluster;
use relsync_loader::{LoadState, Loader, Request, Site};
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::Instrument;

use super::{
    Journal, Snapshot,
    inputs::{Inputs, accepted_version, inputs},
    restart::restarting,
};
use crate::{
    Term,
    channel::{Channel, ChannelState, Question},
};

pub(super) struct Workers {
    snapshots: watch::Receiver<Snapshot>,
    requests: watch::Sender<Arc<Request>>,
    steering: watch::Sender<Arc<Steering>>,
    reported: watch::Sender<Arc<ClusterReleaseStatus>>,
    states: States,
    stop: CancellationToken,
    loader: AbortOnDropHandle<()>,
    applier: AbortOnDropHandle<()>,
    questions: watch::Sender<Option<Question>>,
    channel: Channel,
    /// Runs only while the spec names a channel.
    channel_task: Option<AbortOnDropHandle<()>>,
    journal: Arc<Journal>,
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
        term: &Term,
        target: &Cluster,
        snapshots: watch::Receiver<Snapshot>,
        journal: &Arc<Journal>,
    ) -> Self {
        let snapshot = snapshots.borrow().clone();
        let remembered = (snapshot.spec.as_ref().ok())
            .and_then(|spec| Question::new(spec, accepted_version(&snapshot, None)))
            .map(|question| Arc::new(ChannelState::remembered(question, &snapshot.status)));
        let Inputs {
            request,
            steering,
            question,
        } = inputs(&snapshot, None, None, remembered.as_deref());
        let questions = watch::Sender::new(question);
        let (requests, steering) = (
            watch::Sender::new(Arc::new(request)),
            watch::Sender::new(Arc::new(steering)),
        );
        let reported = watch::Sender::new(snapshot.status);
        let site = Site {
            name: snapshot.name,
            namespace: term.options.namespace.as_str().into(),
            home: term.home.clone(),
            target: target.clone(),
            options: term.options.loader.clone(),
        };
        let (load_journal, apply_journal) = (journal.clone(), journal.clone());
        let loader = Loader {
            site: site.clone(),
            requests: requests.subscribe(),
            reported: reported.subscribe(),
            accepted: watch::Sender::new(None),
            state: watch::Sender::new(None),
            observer: Arc::new(move |event| load_journal.loaded(event)),
        };
        let channel = Channel {
            site: site.clone(),
            interval: term.options.channels.interval,
            risks: term.risks.clone(),
            questions: questions.subscribe(),
            state: watch::Sender::new(remembered),
        };
        let applier = Applier {
            store: site.store(),
            name: site.name,
            home: site.home,
            target: site.target,
            accepted: loader.accepted.subscribe(),
            steering: steering.subscribe(),
            reported: reported.subscribe(),
            state: watch::Sender::new(None),
            observer: Arc::new(move |event| apply_journal.applied(event)),
        };
        let states = States {
            load: loader.state.subscribe(),
            apply: applier.state.subscribe(),
            channel: channel.state.subscribe(),
        };
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let loader = spawn("loader", move || loader.clone().run().map(drop), journal);
        let applier = spawn(
            "applier",
            move || applier.clone().run(stopped.clone()),
            journal,
        );
        Self {
            snapshots,
            requests,
            steering,
            reported,
            states,
            stop,
            loader,
            applier,
            questions,
            channel,
            channel_task: None,
            journal: journal.clone(),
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
                steering,
                question,
            } = inputs(
                &snapshot,
                self.states.load.borrow_and_update().as_ref(),
                self.states.apply.borrow_and_update().as_ref(),
                self.states.channel.borrow_and_update().as_deref(),
            );
            if snapshot.spec.is_ok() {
                send_if_new(&self.requests, request);
                send_if_new(&self.steering, steering);
                self.ask_channel(question);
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

    fn ask_channel(&mut self, question: Option<Question>) {
        if *self.questions.borrow() != question {
            self.questions.send_replace(question.clone());
        }
        if question.is_none() {
            if self.channel_task.take().is_some() {
                self.channel.state.send_replace(None);
            }
        } else if self.channel_task.is_none() {
            let channel = self.channel.clone();
            self.channel_task = Some(spawn(
                "channel",
                move || channel.clone().run(),
                &self.journal,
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
    journal: &Arc<Journal>,
) -> AbortOnDropHandle<()> {
    let journal = journal.clone();
    let task = restarting(start, move || journal.restarted(worker));
    let span = tracing::info_span!("worker", role = worker);
    AbortOnDropHandle::new(tokio::spawn(task.instrument(span)))
}
