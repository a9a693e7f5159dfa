//! The applier's loop: waits for news, lets the rollout decide, and runs its visits.

mod bookkeeper;
mod survey;

use std::{sync::Arc, time::Duration};

use relsync_api::ClusterReleaseStatus;
use relsync_cluster::{
    Cluster, rejoin,
    store::{AcceptedRelease, Store},
};
use relsync_payload::Release;
use tokio::{
    sync::{mpsc, watch},
    task::{JoinError, JoinSet},
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{
    ApplyEvent, ApplyState, Hold, Steering,
    ledger::Ledger,
    rollout::{Rollout, Start},
    visit::{Report, Site},
};
use bookkeeper::Bookkeeper;

/// How long a restart may keep status as it was while it looks at every object.
const SURVEY_PATIENCE: Duration = Duration::from_secs(5);

/// The applier of one ClusterRelease, with all that it is connected to.
#[derive(Clone)]
pub struct Applier {
    /// The ClusterRelease's name.
    pub name: Arc<str>,
    /// Where ClusterReleases live.
    pub home: Cluster,
    /// Where the objects go.
    pub target: Cluster,
    /// The release's part of the store.
    pub store: Store,
    /// From the loader: the release to apply.
    pub accepted: watch::Receiver<Option<Arc<AcceptedRelease>>>,
    /// From the spec.
    pub steering: watch::Receiver<Arc<Steering>>,
    /// The status in the cluster, which tells a lost record from a first install.
    pub reported: watch::Receiver<Arc<ClusterReleaseStatus>>,
    /// To the status writer. It stays empty until there is something true to say.
    pub state: watch::Sender<Option<ApplyState>>,
    /// Hears of everything that the applier does.
    pub observer: Arc<dyn Fn(ApplyEvent) + Send + Sync>,
}

/// What one rollout leaves to the next.
struct Legacy {
    ledger: Ledger,
    saved_history: Vec<relsync_api::HistoryEntry>,
    /// Whether the record was missing or damaged, so that the ledger is in memory alone.
    is_lost: bool,
    release: Option<Arc<AcceptedRelease>>,
    /// Kept so that its watches keep running until the next rollout has joined them.
    rollout: Option<Box<Rollout>>,
}

impl Applier {
    /// Applies whatever is accepted, until `stop` is cancelled.
    pub async fn run(mut self, stop: CancellationToken) {
        // What runs only between rollouts is boxed, so that a release at rest does not carry its size.
        let Some((mut books, mut legacy)) = stop
            .run_until_cancelled(Box::pin(Bookkeeper::open(&self)))
            .await
        else {
            return;
        };
        while let Some(Some(start)) = stop
            .run_until_cancelled(Box::pin(self.next_start(&mut legacy)))
            .await
        {
            let release = start.accepted.clone();
            let mut rollout = Box::new(Rollout::new(start));
            if legacy.is_lost
                || legacy
                    .rollout
                    .as_deref()
                    .is_some_and(Rollout::has_unsaved_changes)
            {
                rollout.save_by(Instant::now());
            }
            let shown = self.reported.borrow().clone();
            let revision = release.as_ref().map(|accepted| accepted.verdict().revision);
            if legacy.rollout.is_none()
                && shown.desired.as_ref().map(|desired| desired.revision) == revision
            {
                rollout.inherit(&shown.failures, Instant::now());
            }
            self.drive(&mut rollout, legacy.rollout.take(), &mut books, &stop)
                .await;
            Box::pin(books.settle(&mut rollout, stop.is_cancelled())).await;
            let (ledger, saved_history) = (rollout.ledger(), rollout.saved_history().to_vec());
            legacy = Legacy {
                ledger,
                saved_history,
                is_lost: false,
                release,
                rollout: Some(rollout),
            };
        }
    }

    /// Waits until there is a release to apply or to tear down.
    async fn next_start(&mut self, legacy: &mut Legacy) -> Option<Start> {
        let (last, steering) = loop {
            let steering = self.steering.borrow_and_update().clone();
            let last = self.accepted.borrow_and_update().clone();
            let must_wait = if steering.teardown {
                legacy.is_lost
            } else {
                last.is_none()
            };
            if must_wait {
                self.show_waiting(&steering, legacy);
            }
            // Without the inventory, only the release says which kinds to look for.
            if last.is_some() || (steering.teardown && !legacy.is_lost) {
                break (last, steering);
            }
            tokio::select! {
                changed = self.accepted.changed() => changed.ok()?,
                changed = self.steering.changed() => changed.ok()?,
            }
        };
        let mut earlier = match last
            .as_ref()
            .filter(|_| !steering.teardown || legacy.is_lost)
        {
            Some(last) => self.earlier(last, legacy).await,
            None => Vec::new(),
        };
        if legacy.is_lost {
            let newest = last.iter().map(|last| last.release().clone());
            let releases: Vec<_> = newest.chain(earlier.clone()).collect();
            legacy.ledger.inventory =
                survey::inventory(&self.target, &self.name, &releases, steering.teardown).await;
        }
        let accepted = last.filter(|_| !steering.teardown);
        let release = match &accepted {
            Some(accepted) => accepted.release().clone(),
            None => {
                earlier.clear();
                Arc::new(Release::empty())
            }
        };
        let (ledger, saved_history) = (
            std::mem::take(&mut legacy.ledger),
            legacy.saved_history.clone(),
        );
        Some(Start {
            accepted,
            release,
            earlier,
            ledger,
            saved_history,
            steering,
        })
    }

    fn show_waiting(&self, steering: &Arc<Steering>, legacy: &Legacy) {
        let hold = steering.teardown.then(|| Hold {
            reason: "StoreUnavailable",
            message: "the inventory is lost, so nothing is deleted until the accepted release is loaded and its kinds are listed; to leave the objects, set spec.deletionPolicy to Orphan".into(),
        });
        self.state.send_replace(Some(ApplyState {
            steering: steering.clone(),
            history: legacy.saved_history.clone(),
            hold,
            ..ApplyState::default()
        }));
    }

    /// The releases whose objects may still be in the cluster: back to the last completed one.
    async fn earlier(&self, accepted: &AcceptedRelease, legacy: &mut Legacy) -> Vec<Arc<Release>> {
        let completed = legacy
            .ledger
            .history
            .iter()
            .find(|entry| entry.is_completed());
        let oldest = completed.map_or(0, |entry| entry.revision);
        let in_memory = legacy.release.take();
        let mut releases = Vec::new();
        for stored in accepted
            .earlier()
            .iter()
            .filter(|stored| stored.verdict.revision >= oldest)
        {
            if let Some(known) = in_memory
                .as_ref()
                .filter(|known| *known.verdict() == stored.verdict)
            {
                releases.push(known.release().clone());
                continue;
            }
            match bookkeeper::patiently(|| self.store.objects(stored)).await {
                Ok(release) => releases.push(release),
                Err(error) => {
                    tracing::warn!(version = %stored.version, %error, "cannot repair from an earlier release")
                }
            }
        }
        releases
    }

    /// Runs `rollout` until another must take over, or until it is time to stop.
    async fn drive(
        &mut self,
        rollout: &mut Rollout,
        mut previous: Option<Box<Rollout>>,
        books: &mut Bookkeeper,
        stop: &CancellationToken,
    ) {
        let (listener, mut changes) = mpsc::unbounded_channel();
        let (name, home, target) = (self.name.clone(), self.home.clone(), self.target.clone());
        let site = Arc::new(Site {
            name,
            home,
            target,
            store: self.store.clone(),
            listener,
            heirs: Default::default(),
        });
        // The spec may have moved on while the rollout was being prepared.
        let teardown = rollout.is_teardown();
        // An outage at home cannot be reported until it is over.
        let is_remote = !self.target.is_same_as(&self.home);
        let mut visits = JoinSet::new();
        let is_restart = previous.is_none() && !rollout.saved_history().is_empty();
        let mut survey_until = is_restart.then(|| Instant::now() + SURVEY_PATIENCE);
        let mut summarised_at = None;
        loop {
            let now = Instant::now();
            for visit in rollout.visits(now) {
                visits.spawn(visit.run(site.clone()).in_current_span());
            }
            books.save_if_due(rollout, now);
            rollout.take_events().into_iter().for_each(&*self.observer);
            if rollout.is_idle() && !books.is_saving() {
                (previous, survey_until) = (None, None);
            }
            let outage = self.target.outage().filter(|_| is_remote);
            let earliest = summarised_at
                .map(|at| at + rollout.summary_gap())
                .max(survey_until);
            let summary_due = match earliest.filter(|earliest| *earliest > now) {
                Some(earliest) => Some(earliest),
                None => {
                    let (mut state, next_change) = rollout.summary(now);
                    state.hold = books.hold().or(outage.as_ref().map(|error| Hold {
                        reason: "TargetUnavailable",
                        message: format!("the target cluster cannot be used: {error}"),
                    }));
                    let state = Some(state);
                    self.state.send_if_modified(|old| {
                        *old != state && {
                            *old = state;
                            true
                        }
                    });
                    summarised_at = Some(now);
                    next_change
                }
            };
            let wake_at = rollout.wake_at(now).into_iter().chain(summary_due).min();
            tokio::select! {
                biased;
                () = stop.cancelled() => return,
                Ok(()) = self.accepted.changed(), if !teardown => break,
                Ok(()) = self.steering.changed() => {
                    let steering = self.steering.borrow_and_update().clone();
                    if steering.teardown != teardown {
                        break;
                    }
                    rollout.steer(steering, Instant::now());
                }
                () = books.progress(rollout) => {}
                () = self.target.until_outage_is(outage.is_none()), if is_remote => {}
                Some(change) = changes.recv() => rollout.notice(change, Instant::now()),
                Some(joined) = visits.join_next() => finish(rollout, joined),
                () = sleep_until(wake_at.unwrap_or(now)), if wake_at.is_some() => {}
            }
            while let Ok(change) = changes.try_recv() {
                rollout.notice(change, Instant::now());
            }
            while let Some(joined) = visits.try_join_next() {
                finish(rollout, joined);
            }
        }
        drop(previous);
        // A write that is abandoned may still land, and after the next rollout's. Few take this long.
        let drain = async {
            while let Some(joined) = visits.join_next().await {
                finish(rollout, joined);
            }
        };
        let _ = timeout(Duration::from_millis(500), drain).await;
        rollout.take_events().into_iter().for_each(&*self.observer);
    }
}

fn finish(rollout: &mut Rollout, joined: Result<Report, JoinError>) {
    if let Some(report) = rejoin(joined) {
        rollout.finish(report, Instant::now());
    }
}
