//! Looks at the Pods and Events behind objects that a rollout waits for. It writes nothing.

use relsync_cluster::{ApiError, Cluster, ObjectRef, Priority};

use crate::health::{self, RestartCounts};

/// A question about the object with this token, at this address.
pub(crate) enum Probe {
    RootCause(usize, ObjectRef),
    Restarts(usize, ObjectRef),
}

pub(crate) enum ProbeResult {
    RootCause(usize, Result<Option<String>, ApiError>),
    Restarts(usize, Result<RestartCounts, ApiError>),
}

impl Probe {
    pub async fn run(self, target: Cluster) -> ProbeResult {
        let work = async {
            match self {
                Self::RootCause(token, address) => {
                    ProbeResult::RootCause(token, root_cause(&target, &address).await)
                }
                Self::Restarts(token, address) => {
                    ProbeResult::Restarts(token, health::restart_counts(&target, &address).await)
                }
            }
        };
        target.with_permit(Priority::Bulk, Box::pin(work)).await
    }
}

async fn root_cause(target: &Cluster, address: &ObjectRef) -> Result<Option<String>, ApiError> {
    match target.get(address).await? {
        Some(live) => health::root_cause(target, &live).await,
        None => Ok(None),
    }
}
