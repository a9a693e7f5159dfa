//! Runs one release with no ClusterRelease and no operator, for `relsync apply`.

use std::sync::Arc;

use relsync_api::{ClusterReleaseSpec, ClusterReleaseStatus};
use relsync_cluster::{ApiError, ApiResource, Cluster, clock, random};
use relsync_engine::{Engine, Release, ReleaseInput};
use relsync_model::SpecManagers;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    lease::{Lock, LockError},
    status,
};

/// Why `relsync apply` must not write.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The release has a ClusterRelease.
    #[error(
        "{0} is a ClusterRelease, which an operator serves; change it with `relsync update {0}`"
    )]
    Served(String),
    /// Another process is applying the release.
    #[error("another relsync apply ({0}) is working on this release; wait for it to end")]
    Locked(String),
    /// The Lease could not be renewed.
    #[error("lost the lock, so nothing more is written; run it again to carry on")]
    LockLost,
    /// The API server did not do as asked.
    #[error("cannot take the lock: {0}")]
    Api(#[from] ApiError),
}

/// Runs the release `name` until `stop`, and passes each status that it would have to `report`.
pub async fn apply(
    cluster: Cluster,
    options: relsync_engine::Options,
    name: &str,
    mut spec: ClusterReleaseSpec,
    report: impl Fn(ClusterReleaseStatus),
    stop: &CancellationToken,
) -> Result<(), Error> {
    let (address, namespace) = (
        ApiResource::cluster_releases().at("", name),
        options.namespace.clone(),
    );
    let served = || Error::Served(name.to_owned());
    let acquire = async {
        if cluster.get(&address).await?.is_some() {
            return Err(served());
        }
        cluster.ensure_namespace(&namespace).await?;
        Lock::acquire(&cluster, &namespace, name)
            .await
            .map_err(|error| match error {
                LockError::Held(holder) => Error::Locked(holder),
                LockError::Api(error) => error.into(),
            })
    };
    let Some(lock) = stop.run_until_cancelled(acquire).await else {
        return Ok(());
    };
    let (mut lock, fence) = lock?;

    // Each run is a retry, so that it never reports the rejection or the failed Job of the one before.
    spec.retry_token = Some(clock::timestamp().to_string());
    spec.desired_update.get_or_insert_default().attempt = random::uuid().as_fields().0;
    let managers = Arc::new(SpecManagers::all("relsync apply", &(&spec).into()));
    let input = ReleaseInput {
        spec: Arc::new(spec),
        managers,
        ..ReleaseInput::default()
    };
    let release = Release {
        name: name.into(),
        input: watch::channel(input).1,
        observer: Arc::new(|_| {}),
    };
    let (engine, state, ended) = (
        Engine::new(cluster.fenced(fence), options),
        watch::Sender::new(None),
        stop.child_token(),
    );
    let mut states = state.subscribe();
    let follow = async {
        let mut previous = ClusterReleaseStatus::default();
        while states.changed().await.is_ok() {
            let state = states.borrow_and_update().clone();
            if let Some(status) = state
                .and_then(|it| status::of_state(&it, &it.input, (&namespace, name), 1, &previous))
            {
                previous = status.clone();
                report(status);
            }
        }
    };
    let supervise = async {
        let result = tokio::select! {
            () = stop.cancelled() => Ok(()),
            () = follow => Ok(()),
            () = lock.lost() => Err(Error::LockLost),
            () = cluster.changed(&address, None) => Err(served()),
        };
        ended.cancel();
        result
    };
    let ((), result) = tokio::join!(engine.run(&release, &state, &ended), supervise);
    lock.release().await;
    result
}
