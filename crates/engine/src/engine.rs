//! What all releases share, and the loop that keeps one release's workers running.

use std::{convert::Infallible, sync::Arc, time::Duration};

use relsync_cluster::{Backoff, Cluster};
use relsync_loader::{LoadContext, Secrets};
use relsync_model::Reason;
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    Blocked, ChannelOptions, Connector, Phase, Release, ReleaseInput, ReleaseState,
    channel::Risks,
    target::{Connection, TargetConfig, Targets},
    workers::Workers,
};

const RETRY: Backoff = Backoff {
    initial: Duration::from_millis(500),
    max: Duration::from_secs(10),
};

/// What holds for all releases.
#[derive(Clone, Default)]
pub struct Options {
    /// Holds the store, and every Secret and ServiceAccount that a spec names.
    pub namespace: Arc<str>,
    /// Whether a release in the management cluster must name a ServiceAccount.
    pub require_service_account: bool,
    /// What holds for every channel.
    pub channels: ChannelOptions,
    /// What holds for every loader.
    pub loader: Arc<relsync_loader::Options>,
}

/// Runs releases whose store is in one namespace of the management cluster.
pub struct Engine {
    management_cluster: Cluster,
    options: Options,
    targets: Targets,
    risks: Arc<Risks>,
}

impl Engine {
    /// An engine whose writes, to remote clusters too, pass the fence of `management_cluster`.
    pub fn new(management_cluster: Cluster, options: Options) -> Self {
        let connector = Arc::new(management_cluster.clone());
        Self::with_connector(management_cluster, options, connector)
    }

    /// The same, with another way to reach remote clusters.
    pub fn with_connector(
        management_cluster: Cluster,
        options: Options,
        connector: Arc<dyn Connector>,
    ) -> Self {
        Self {
            targets: Targets::new(&management_cluster, &options.namespace, connector),
            risks: Arc::new(Risks::new(&options.channels)),
            management_cluster,
            options,
        }
    }

    /// Runs `release` until `stop` is cancelled, and returns once no worker can write any more.
    pub async fn run(
        &self,
        release: &Release,
        state: &watch::Sender<Option<ReleaseState>>,
        stop: &CancellationToken,
    ) {
        let mut failures = 0;
        // The workers restart when the target, the account or the kubeconfig changes.
        while !stop.is_cancelled() {
            let mut input = release.input.clone();
            let config = target_config(&input.borrow());
            let mut secrets = Secrets::new(&self.management_cluster, &self.options.namespace);
            // Futures that run seldom are boxed, or every release would hold their size for life.
            let connect = Box::pin(self.connect(&config, &mut secrets));
            let Some(connection) = stop.run_until_cancelled(connect).await else {
                return;
            };
            let retargeted = async {
                tokio::select! {
                    Ok(_) = input.wait_for(|input| target_config(input) != config) => {}
                    () = secrets.changed() => {}
                    () = stop.cancelled() => {}
                }
            };
            match connection {
                Ok(connection) => {
                    failures = 0;
                    let context = self.load_context(release, &connection.cluster);
                    let interval = self.options.channels.interval;
                    let mut workers = Workers::start(release, context, interval, &self.risks);
                    tokio::select! {
                        biased;
                        () = retargeted => {}
                        never = workers.feed(state) => match never {},
                    }
                    Box::pin(workers.stop()).await;
                }
                Err(blocked) => {
                    failures += 1;
                    tokio::select! {
                        biased;
                        _ = timeout(RETRY.after(failures), retargeted) => {}
                        never = publish_blocked(release, state, blocked) => match never {},
                    }
                }
            }
        }
    }

    async fn connect(
        &self,
        config: &Result<TargetConfig, String>,
        secrets: &mut Secrets,
    ) -> Result<Connection, Blocked> {
        let config = config.as_ref().map_err(|cause| {
            let message = format!("the spec cannot be read: {cause}");
            Blocked::new(Reason::InvalidSpec, message)
        })?;
        if self.options.require_service_account && config.uses_own_credentials() {
            return Err(Blocked::new(
                Reason::ServiceAccountRequired,
                "this operator applies only as a ServiceAccount; set spec.serviceAccountRef",
            ));
        }
        let connection = self.targets.connect(config, secrets).await;
        connection.map_err(|error| Blocked::new(Reason::TargetUnavailable, error))
    }

    fn load_context(&self, release: &Release, target: &Cluster) -> LoadContext {
        LoadContext {
            name: release.name.clone(),
            namespace: self.options.namespace.clone(),
            management_cluster: self.management_cluster.clone(),
            target: target.clone(),
            options: self.options.loader.clone(),
        }
    }
}

fn target_config(input: &ReleaseInput) -> Result<TargetConfig, String> {
    let spec = input.spec.as_deref().map_err(Clone::clone)?;
    Ok(TargetConfig::of(spec))
}

/// Answers every input with `blocked`.
async fn publish_blocked(
    release: &Release,
    state: &watch::Sender<Option<ReleaseState>>,
    blocked: Blocked,
) -> Infallible {
    let mut inputs = release.input.clone();
    loop {
        let input = inputs.borrow_and_update().clone();
        state.send_replace(Some(ReleaseState {
            input,
            phase: Phase::Blocked(blocked.clone()),
            torn_down: false,
        }));
        if inputs.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}
