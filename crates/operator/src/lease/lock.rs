//! The Lease that keeps two runs of `relsync apply` from writing one release at once.

use std::time::Duration;

use relsync_cluster::{ApiError, Cluster, Fence, Query, random};
use tokio::time::timeout;

use super::{
    Holder, LeaseTimings,
    holder::{holder_of, spec_of, wait_until_free},
    term::{End, Term},
};

/// The value of the Lease's label. Operators look only for the kind that they manage.
const KIND: &str = "Apply";

const TIMINGS: LeaseTimings = LeaseTimings {
    lease_duration: Duration::from_secs(15),
    renew_deadline: Duration::from_secs(10),
    retry_period: Duration::from_secs(3),
};

pub(crate) struct Lock(Term);

pub(crate) enum LockError {
    /// This process holds it, and keeps renewing it.
    Held(String),
    Api(ApiError),
}

impl Lock {
    /// Takes the lock of `release`. The lock of a process that was killed is waited out.
    pub async fn acquire(
        cluster: &Cluster,
        namespace: &str,
        release: &str,
    ) -> Result<(Self, Fence), LockError> {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "relsync".into());
        let me = Holder {
            namespace: namespace.into(),
            lease: relsync_store::apply_lease(release),
            identity: format!("{host}_{:08x}", random::uuid().as_fields().0),
        };
        let (cluster, timings) = (cluster.for_lease(), TIMINGS);
        let informer = cluster.informer(Query::one(&me.address()));
        let free = wait_until_free(&cluster, &informer, &me, timings, |_| true);
        if let Ok(free) = timeout(timings.lease_duration + timings.retry_period, free).await {
            let mut term = Term::begin(&cluster, &me, KIND, timings, free.map_err(LockError::Api)?);
            match term.acquired().await {
                Ok(fence) => return Ok((Self(term), fence)),
                Err(End::NotAcquired(error)) if error.code() != Some(409) => {
                    return Err(LockError::Api(error));
                }
                Err(_) => {}
            }
        }
        let lease = cluster.get(&me.address()).await.map_err(LockError::Api)?;
        let spec = lease.as_ref().map(spec_of).unwrap_or_default();
        Err(LockError::Held(
            holder_of(&spec).unwrap_or("unknown").to_owned(),
        ))
    }

    /// Resolves once the lock is lost, by which time the fence is closed.
    pub async fn lost(&mut self) {
        self.0.ended().await;
    }

    pub async fn release(mut self) {
        if let Err(error) = self.0.release().await {
            tracing::warn!(%error, "cannot give up the lock; it will run out");
        }
    }
}
