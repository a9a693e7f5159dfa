//! One ClusterRelease, from when the watch first shows it until it is deleted or leaves this shard.

mod claim;
mod debounce;
mod event_sink;
mod writer;

use std::{sync::Arc, time::Duration};

use relsync_cluster::Backoff;
use relsync_engine::{Event, Release, restarting};
use relsync_store::StoreError;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{LeaderContext, snapshot::Snapshot};
use event_sink::EventSink;
use writer::Writer;

const RETRY: Backoff = Backoff {
    initial: Duration::from_millis(200),
    max: Duration::from_secs(10),
};

/// Runs the release and writes its status until `stop`, or until `snapshots` closes because the
/// ClusterRelease is deleted or has left this shard.
pub(crate) async fn supervise(
    leader: Arc<LeaderContext>,
    snapshots: watch::Receiver<Snapshot>,
    stop: CancellationToken,
) {
    let Snapshot {
        name, uid, input, ..
    } = snapshots.borrow().clone();
    leader.metrics.add_release(&name);
    let inputs = watch::Sender::new(input);
    let event_sink = Arc::new(EventSink::new(&leader, &name, &uid));
    let observer = event_sink.clone();
    let release = Release {
        name: name.clone(),
        input: inputs.subscribe(),
        observer: Arc::new(move |event| observer.record(event)),
    };
    let ended = stop.child_token();
    let forward = async {
        let mut snapshots = snapshots.clone();
        while snapshots.changed().await.is_ok() {
            inputs.send_replace(snapshots.borrow().input.clone());
        }
        ended.cancel();
    };
    let run = || async {
        let state = watch::Sender::new(None);
        let mut writer = Writer::new(leader.clone(), snapshots.clone(), state.subscribe());
        // Boxed, or a future that is passed by value would be held twice for the release's life.
        let report = ended.run_until_cancelled(Box::pin(writer.report()));
        tokio::join!(leader.engine.run(&release, &state, &ended), report);
    };
    let claim_and_run = async {
        let claim = Box::pin(claim::acquire(&leader, snapshots.clone()));
        if ended.run_until_cancelled(claim).await.is_some() {
            restarting(run, || event_sink.record(Event::Restarted("supervisor"))).await;
        }
    };
    tokio::join!(biased; ended.run_until_cancelled(forward), claim_and_run);

    leader.metrics.remove_release(&name);
    if !stop.is_cancelled() && !leader.frontend.store_outlives_object() {
        let last = snapshots.borrow().clone();
        stop.run_until_cancelled(Box::pin(finalize(&leader, last, &event_sink)))
            .await;
    }
}

/// Retires a release that was deleted, or withdraws the claim on one that changed shard.
async fn finalize(leader: &LeaderContext, last: Snapshot, event_sink: &EventSink) {
    let attempt = async || -> Result<(), StoreError> {
        let live = leader.management_cluster.get(&last.address()).await?;
        if let Some(moved) = live.filter(|live| live.meta.uid == last.uid) {
            claim::release(leader, &Snapshot::of(&moved, &*leader.frontend)).await?;
        } else if leader.engine.retire(&last.name, &last.input).await? {
            event_sink.store_kept();
        }
        Ok(())
    };
    for failures in 1..=10 {
        match attempt().await {
            Ok(()) => return,
            Err(error) => tracing::warn!(%error, "cannot clean up after the release"),
        }
        RETRY.sleep(failures).await;
    }
}
