//! Follows the ClusterReleases, and keeps one supervisor running for each.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use relsync_cluster::{Live, WatchEvent};
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::Instrument;

use crate::{Term, release, release::Snapshot};

/// A standby should have the lease within 2 s of a SIGTERM.
const STOP_WITHIN: Duration = Duration::from_millis(1200);

struct Fleet {
    term: Arc<Term>,
    stop: CancellationToken,
    /// Dropping a sender tells its supervisor that the release has left.
    senders: HashMap<Arc<str>, watch::Sender<Snapshot>>,
    supervisors: HashMap<Arc<str>, AbortOnDropHandle<()>>,
    listed: HashSet<Arc<str>>,
    last_error: Option<String>,
}

/// Manages every release of this shard until `stop`. Dropping it ends all their work at once.
pub(crate) async fn manage(term: Arc<Term>, stop: CancellationToken) {
    let selector = term.options.shard_selector.as_deref().unwrap_or_default();
    let query = term.api.query().labelled(selector);
    let home = term.home.clone();
    let (senders, supervisors, listed) = Default::default();
    let mut fleet = Fleet {
        term,
        stop: stop.clone(),
        senders,
        supervisors,
        listed,
        last_error: None,
    };
    stop.run_until_cancelled(home.follow(&query, |event| fleet.handle(event)))
        .await;
    let _ = tokio::time::timeout(
        STOP_WITHIN,
        futures::future::join_all(fleet.supervisors.into_values()),
    )
    .await;
}

impl Fleet {
    fn handle(&mut self, event: WatchEvent) {
        match event {
            WatchEvent::ListBegan => self.listed.clear(),
            WatchEvent::Listed(live) => {
                self.listed.insert(live.meta.name.clone());
                self.update(&live);
            }
            WatchEvent::ListEnded(_) => {
                self.senders.retain(|name, _| self.listed.contains(name));
                self.supervisors
                    .retain(|_, supervisor| !supervisor.is_finished());
                self.term.metrics.set_ready();
                self.last_error = None;
            }
            WatchEvent::Changed(live) => self.update(&live),
            WatchEvent::Deleted(live) => drop(self.senders.remove(&live.meta.name)),
            WatchEvent::Failed(error) => {
                if self.last_error.replace(error.to_string()) != self.last_error {
                    let hint =
                        (error.code() == Some(404)).then_some(self.term.api.how_to_install());
                    tracing::warn!(%error, hint, "cannot list {}s", self.term.api.resource().kind());
                }
            }
        }
    }

    fn update(&mut self, live: &Live) {
        let (name, snapshot) = (live.meta.name.clone(), Snapshot::of(live, &*self.term.api));
        if let Some(sender) = self
            .senders
            .get(&name)
            .filter(|sender| sender.borrow().uid == snapshot.uid)
        {
            sender.send_replace(snapshot);
            return;
        }
        let (sender, snapshots) = watch::channel(snapshot);
        self.senders.insert(name.clone(), sender);
        let predecessor = self.supervisors.remove(&name);
        let (term, stop) = (self.term.clone(), self.stop.clone());
        let task = async move {
            // A namesake shares the store, so it must have cleared up first.
            if let Some(predecessor) = predecessor {
                let _ = predecessor.await;
            }
            release::supervise(term, snapshots, stop).await;
        };
        let span = tracing::info_span!("sync", release = &*name);
        self.supervisors.insert(
            name,
            AbortOnDropHandle::new(tokio::spawn(task.instrument(span))),
        );
    }
}
