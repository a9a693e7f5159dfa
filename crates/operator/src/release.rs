//! One ClusterRelease, from its first sight until it leaves.

mod claim;
mod inputs;
mod journal;
mod pace;
mod restart;
mod snapshot;
mod workers;
mod writer;

pub(crate) use snapshot::Snapshot;

use std::{pin::Pin, sync::Arc, time::Duration};

use relsync_applier::Hold;
use relsync_cluster::{Backoff, store::Store};
use relsync_loader::Secrets;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{Term, target::Wiring};
use journal::Journal;
use workers::Workers;
use writer::Writer;

const RETRY: Backoff = Backoff {
    first: Duration::from_millis(200),
    most: Duration::from_secs(10),
};

/// Runs the release's workers until `stop`, or until `snapshots` closes because it has left.
pub(crate) async fn supervise(
    term: Arc<Term>,
    snapshots: watch::Receiver<Snapshot>,
    stop: CancellationToken,
) {
    let Snapshot { name, uid, .. } = snapshots.borrow().clone();
    term.metrics.add_release(&name);
    let journal = Arc::new(Journal::new(&term, &name, &uid));
    let work = || async {
        let mut writer = Writer::new(term.clone(), snapshots.clone());
        while !stop.is_cancelled() && snapshots.has_changed().is_ok() {
            run_as_wired(&term, &snapshots, &journal, &mut writer, &stop).await;
        }
    };
    let claim = Box::pin(claim::acquire(&term, snapshots.clone()));
    if interruptible(&snapshots, &stop, claim).await.is_some() {
        restart::restarting(work, || journal.restarted("supervisor")).await;
    }
    term.metrics.remove_release(&name);
    if !stop.is_cancelled() && !term.api.store_outlives_object() {
        stop.run_until_cancelled(Box::pin(clear_up(&term, &name, &uid)))
            .await;
    }
}

/// Runs `work`, unless the operator stops or the release leaves first.
///
/// Each release holds these futures for life. So `work` is boxed: passed by value it would be held
/// twice, and what runs once or seldom would take its room for ever.
async fn interruptible<T>(
    snapshots: &watch::Receiver<Snapshot>,
    stop: &CancellationToken,
    work: Pin<Box<impl Future<Output = T>>>,
) -> Option<T> {
    let mut snapshots = snapshots.clone();
    tokio::select! {
        biased;
        () = stop.cancelled() => None,
        () = async { while snapshots.changed().await.is_ok() {} } => None,
        value = work => Some(value),
    }
}

/// Runs a pair of workers for as long as the cluster and the account that they use stay the same.
async fn run_as_wired(
    term: &Arc<Term>,
    snapshots: &watch::Receiver<Snapshot>,
    journal: &Arc<Journal>,
    writer: &mut Writer,
    stop: &CancellationToken,
) {
    let wiring_of = |snapshot: &Snapshot| {
        snapshot
            .spec
            .as_deref()
            .map(Wiring::of)
            .map_err(Clone::clone)
    };
    let wiring = wiring_of(&snapshots.borrow());
    let mut secrets = Secrets::new(&term.home, &term.options.namespace.as_str().into());
    let connect = async {
        let invalid = |cause: &String| Hold {
            reason: "InvalidSpec",
            message: format!("the spec cannot be read: {cause}"),
        };
        wiring
            .as_ref()
            .map_err(invalid)?
            .connect(term, &mut secrets)
            .await
    };
    let Some(connection) = interruptible(snapshots, stop, Box::pin(connect)).await else {
        return;
    };
    let mut watched = snapshots.clone();
    let rewired = async {
        tokio::select! {
            _ = watched.wait_for(|snapshot| wiring_of(snapshot) != wiring) => {}
            () = secrets.changed() => {}
        }
    };
    match connection {
        Ok(connection) => {
            let mut workers = Workers::start(term, &connection.cluster, snapshots.clone(), journal);
            let states = workers.states();
            let work = async {
                tokio::select! {
                    () = rewired => {}
                    never = workers.feed() => match never {},
                    never = writer.report(states) => match never {},
                }
            };
            interruptible(snapshots, stop, Box::pin(work)).await;
            Box::pin(workers.stop()).await;
        }
        Err(hold) => {
            let work = async {
                tokio::select! {
                    _ = tokio::time::timeout(RETRY.most, rewired) => {}
                    never = writer.report_hold(&hold) => match never {},
                }
            };
            interruptible(snapshots, stop, Box::pin(work)).await;
        }
    }
}

/// Erases the store of a release that was deleted, or lets go of one that moved to another shard.
async fn clear_up(term: &Term, name: &str, uid: &str) {
    let address = term.api.resource().at("", name);
    let attempt = async || match term
        .home
        .get(&address)
        .await?
        .filter(|live| *live.meta.uid == *uid)
    {
        Some(moved) => Ok(claim::release(term, &Snapshot::of(&moved, &*term.api)).await?),
        None => {
            Store::new(&term.home, &term.options.namespace, name)
                .erase()
                .await
        }
    };
    for failures in 1..=10 {
        match attempt().await {
            Ok(()) => return,
            Err(error) => tracing::warn!(%error, "cannot clear up after the release"),
        }
        RETRY.sleep(failures).await;
    }
}
