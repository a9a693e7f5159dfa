//! One ClusterRelease, from its first sight until it leaves.

mod claim;
mod debounce;
mod event_sink;
mod inputs;
mod restart;
mod snapshot;
mod workers;
mod writer;

pub(crate) use snapshot::Snapshot;

use std::{pin::Pin, sync::Arc, time::Duration};

use relsync_applier::Blocked;
use relsync_cluster::Backoff;
use relsync_loader::Secrets;
use relsync_store::Store;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{LeaderContext, target::TargetConfig};
use event_sink::EventSink;
use workers::Workers;
use writer::Writer;

const RETRY: Backoff = Backoff {
    initial: Duration::from_millis(200),
    max: Duration::from_secs(10),
};

/// Runs the release's workers until `stop`, or until `snapshots` closes because it has left.
pub(crate) async fn supervise(
    leader: Arc<LeaderContext>,
    snapshots: watch::Receiver<Snapshot>,
    stop: CancellationToken,
) {
    let Snapshot { name, uid, .. } = snapshots.borrow().clone();
    leader.metrics.add_release(&name);
    let event_sink = Arc::new(EventSink::new(&leader, &name, &uid));
    let work = || async {
        let mut writer = Writer::new(leader.clone(), snapshots.clone());
        while !stop.is_cancelled() && snapshots.has_changed().is_ok() {
            run_workers(&leader, &snapshots, &event_sink, &mut writer, &stop).await;
        }
    };
    let claim = Box::pin(claim::acquire(&leader, snapshots.clone()));
    if interruptible(&snapshots, &stop, claim).await.is_some() {
        restart::restarting(work, || event_sink.restarted("supervisor")).await;
    }
    leader.metrics.remove_release(&name);
    if !stop.is_cancelled() && !leader.frontend.store_outlives_object() {
        stop.run_until_cancelled(Box::pin(finalize(&leader, &name, &uid)))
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
async fn run_workers(
    leader: &Arc<LeaderContext>,
    snapshots: &watch::Receiver<Snapshot>,
    event_sink: &Arc<EventSink>,
    writer: &mut Writer,
    stop: &CancellationToken,
) {
    let target_config_of = |snapshot: &Snapshot| {
        snapshot
            .spec
            .as_deref()
            .map(TargetConfig::of)
            .map_err(Clone::clone)
    };
    let target_config = target_config_of(&snapshots.borrow());
    let mut secrets = Secrets::new(
        &leader.management_cluster,
        &leader.options.namespace.as_str().into(),
    );
    let connect = async {
        let invalid = |cause: &String| Blocked {
            reason: "InvalidSpec",
            message: format!("the spec cannot be read: {cause}"),
        };
        target_config
            .as_ref()
            .map_err(invalid)?
            .connect(leader, &mut secrets)
            .await
    };
    let Some(connection) = interruptible(snapshots, stop, Box::pin(connect)).await else {
        return;
    };
    let mut watched = snapshots.clone();
    let retargeted = async {
        tokio::select! {
            _ = watched.wait_for(|snapshot| target_config_of(snapshot) != target_config) => {}
            () = secrets.changed() => {}
        }
    };
    match connection {
        Ok(connection) => {
            let mut workers =
                Workers::start(leader, &connection.cluster, snapshots.clone(), event_sink);
            let states = workers.states();
            let work = async {
                tokio::select! {
                    () = retargeted => {}
                    never = workers.feed() => match never {},
                    never = writer.report(states) => match never {},
                }
            };
            interruptible(snapshots, stop, Box::pin(work)).await;
            Box::pin(workers.stop()).await;
        }
        Err(blocked) => {
            let work = async {
                tokio::select! {
                    _ = tokio::time::timeout(RETRY.max, retargeted) => {}
                    never = writer.report_blocked(&blocked) => match never {},
                }
            };
            interruptible(snapshots, stop, Box::pin(work)).await;
        }
    }
}

/// Erases the store of a release that was deleted, or lets go of one that moved to another shard.
async fn finalize(leader: &LeaderContext, name: &str, uid: &str) {
    let address = leader.frontend.resource().at("", name);
    let attempt = async || match leader
        .management_cluster
        .get(&address)
        .await?
        .filter(|live| *live.meta.uid == *uid)
    {
        Some(moved) => Ok(claim::release(leader, &Snapshot::of(&moved, &*leader.frontend)).await?),
        None => {
            Store::new(&leader.management_cluster, &leader.options.namespace, name)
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
