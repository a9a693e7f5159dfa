//! The one writer of a ClusterRelease's status and finalizer.

use std::{convert::Infallible, sync::Arc, time::Duration};

use relsync_api::{ClusterReleaseStatus, FINALIZER, Time};
use relsync_applier::{ApplyState, Blocked};
use relsync_cluster::{ApiError, Patch, version_number};
use relsync_loader::{LoadState, Pending};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use super::{
    RETRY, Snapshot, debounce,
    inputs::{Inputs, inputs},
    workers::States,
};
use crate::{LeaderContext, status};

/// Lets a burst of news settle, so that a small release gets few writes.
const SETTLE: Duration = Duration::from_millis(40);
/// The least time between two writes.
const GAP: Duration = Duration::from_millis(200);

pub(super) struct Writer {
    leader: Arc<LeaderContext>,
    snapshots: watch::Receiver<Snapshot>,
    /// The last status that was worked out. Its transition times outlive a wipe.
    derived: Arc<ClusterReleaseStatus>,
    /// Our last write, until the watch has caught up with it.
    written: Option<Snapshot>,
    failures: u32,
}

impl Writer {
    pub fn new(leader: Arc<LeaderContext>, snapshots: watch::Receiver<Snapshot>) -> Self {
        let derived = snapshots.borrow().status.clone();
        Self {
            leader,
            snapshots,
            derived,
            written: None,
            failures: 0,
        }
    }

    /// Keeps status true to the workers' states.
    pub async fn report(&mut self, mut states: States) -> Infallible {
        let mut unwritten_since = None;
        loop {
            // Boxed, since a release at rest need not carry this future's size.
            let due = Box::pin(self.catch_up(&mut states, &mut unwritten_since)).await;
            if self.failures == 0 {
                tokio::select! {
                    Ok(()) = self.snapshots.changed() => {}
                    Ok(()) = states.load.changed() => {}
                    Ok(()) = states.apply.changed() => {}
                    Ok(()) = states.channel.changed() => {}
                    () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
                    else => std::future::pending().await,
                }
                sleep(SETTLE).await;
            }
        }
    }

    /// Writes what the states call for, or returns when a status that can wait falls due.
    async fn catch_up(
        &mut self,
        states: &mut States,
        unwritten_since: &mut Option<Instant>,
    ) -> Option<Instant> {
        let snapshot = self.snapshot();
        let (mut due, mut status) = (None, None);
        if self.derive(&snapshot, states) {
            let (now, releases) = (Instant::now(), self.leader.metrics.count_releases());
            let since = unwritten_since.unwrap_or(now);
            let delay = debounce::delay(&snapshot.status, &self.derived, releases);
            due = Some(since + delay).filter(|due| *due > now);
            *unwritten_since = due.map(|_| since);
            status = due.is_none().then(|| self.derived.clone());
        }
        let torn_down = (states.apply.borrow().as_ref()).is_some_and(|apply| apply.torn_down);
        self.write(&snapshot, status, torn_down).await;
        due
    }

    /// Works status out anew, if both workers have answered `snapshot`. Says whether they have.
    fn derive(&mut self, snapshot: &Snapshot, states: &mut States) -> bool {
        let load = states.load.borrow_and_update().clone();
        let apply = states.apply.borrow_and_update().clone();
        let channel = states.channel.borrow_and_update().clone();
        let asked = inputs(snapshot, load.as_ref(), apply.as_ref(), channel.as_deref());
        let Some((load, apply)) = load
            .zip(apply)
            .filter(|(load, apply)| have_caught_up(snapshot, &asked, load, apply))
        else {
            return false;
        };
        let source = asked
            .channel_query
            .as_ref()
            .map(|channel_query| &channel_query.source);
        let input = status::StatusInput {
            generation: snapshot.generation,
            spec: &snapshot.spec.clone().unwrap_or_default(),
            tearing_down: snapshot.is_tearing_down(),
            observed_status: &snapshot.status,
            load: &load,
            apply: &apply,
            channel: channel
                .as_deref()
                .filter(|state| Some(&state.channel_query.source) == source),
        };
        self.derived = Arc::new(status::derive(&input, &self.derived, Time::now()));
        self.export(&snapshot.name, Some((&load, &apply)));
        true
    }

    /// Keeps status saying why no worker runs.
    pub async fn report_blocked(&mut self, blocked: &Blocked) -> Infallible {
        loop {
            let snapshot = self.snapshot();
            self.derived = Arc::new(status::while_blocked(
                blocked,
                snapshot.generation,
                &self.derived,
                Time::now(),
            ));
            self.export(&snapshot.name, None);
            self.write(&snapshot, Some(self.derived.clone()), false)
                .await;
            if self.failures == 0 && self.snapshots.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    /// The newer of what the watch shows and what our last write returned.
    fn snapshot(&mut self) -> Snapshot {
        let watched = self.snapshots.borrow_and_update().clone();
        let number = |snapshot: &Snapshot| version_number(&snapshot.resource_version);
        self.written.take_if(|written| {
            number(written) <= number(&watched) || written.generation != watched.generation
        });
        self.written.clone().unwrap_or(watched)
    }

    async fn write(
        &mut self,
        snapshot: &Snapshot,
        status: Option<Arc<ClusterReleaseStatus>>,
        torn_down: bool,
    ) {
        let wants_finalizer = snapshot.deletes_objects()
            && !(snapshot.is_deleted && (torn_down || !snapshot.has_finalizer()));
        let written =
            match status.and_then(|status| self.leader.frontend.status_update(&status, snapshot)) {
                _ if wants_finalizer != snapshot.has_finalizer() => {
                    self.write_finalizer(snapshot, wants_finalizer).await
                }
                Some(status) => self.write_status(snapshot, &status).await,
                None => return self.failures = 0,
            };
        match written {
            Ok(written) => {
                (self.written, self.failures) = (Some(written), 0);
                sleep(GAP).await;
            }
            Err(error) => {
                if !matches!(error.code(), Some(404 | 409)) {
                    tracing::warn!(%error, "cannot write to the {}", self.leader.frontend.resource().kind());
                }
                (self.written, self.failures) = (None, self.failures + 1);
                RETRY.sleep(self.failures).await;
            }
        }
    }

    async fn write_status(
        &self,
        snapshot: &Snapshot,
        status: &Value,
    ) -> Result<Snapshot, ApiError> {
        // Without the resourceVersion, a write that lands late would turn history back.
        let patch = json!([
            {"op": "test", "path": "/metadata/uid", "value": snapshot.uid},
            {"op": "replace", "path": "/metadata/resourceVersion", "value": snapshot.resource_version},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let written = self
            .leader
            .management_cluster
            .queued()
            .patch_status(&snapshot.address(), Patch::Json(&patch))
            .await?;
        Ok(Snapshot::of(&written, &*self.leader.frontend))
    }

    async fn write_finalizer(
        &self,
        snapshot: &Snapshot,
        wanted: bool,
    ) -> Result<Snapshot, ApiError> {
        let others = snapshot
            .finalizers
            .iter()
            .map(String::as_str)
            .filter(|finalizer| *finalizer != FINALIZER);
        let finalizers: Vec<_> = others.chain(wanted.then_some(FINALIZER)).collect();
        let patch = json!({"metadata": {"resourceVersion": snapshot.resource_version, "finalizers": finalizers}});
        Ok(Snapshot::of(
            &self
                .leader
                .management_cluster
                .patch(&snapshot.address(), Patch::Merge(&patch))
                .await?,
            &*self.leader.frontend,
        ))
    }

    fn export(&self, name: &str, states: Option<(&LoadState, &ApplyState)>) {
        let unaccepted_since = match states.and_then(|(load, _)| load.pending.as_ref()) {
            Some(Pending::Loading {
                unaccepted_since, ..
            }) => Some(*unaccepted_since),
            Some(Pending::Rejected(rejection)) => Some(rejection.unaccepted_since),
            _ => self.derived.unaccepted_since(),
        };
        self.leader.metrics.update(name, |release| {
            release.status = self.derived.clone();
            release.unaccepted_since = unaccepted_since;
            if let Some((_, apply)) = states {
                (release.failing, release.drifted) = (apply.failures.count, apply.drifted.count);
                (release.contested, release.components) =
                    (apply.contested.count, apply.components.clone());
            }
        });
    }
}

/// Whether both states answer this generation of the spec, and are about the same release.
fn have_caught_up(
    snapshot: &Snapshot,
    asked: &Inputs,
    load: &LoadState,
    apply: &ApplyState,
) -> bool {
    let accepted = load.accepted.as_ref().map(|accepted| accepted.revision);
    *load.request == asked.request
        && *apply.policy == asked.policy
        && (apply.revision == accepted || apply.blocked.is_some() || snapshot.is_tearing_down())
}
