//! Bounds the calls under way, fairly among releases, and so that no kind of work starves another.

use std::time::Duration;

use tokio::{sync::Semaphore, time::timeout};

use super::Cluster;

/// More connections than this do not make a small API server any faster.
const BULK_CALLS: usize = 16;
const REPAIR_CALLS: usize = 32;
const QUEUED_CALLS: usize = 16;
/// A call that takes longer is probably stuck on a webhook, and gives its turn to the next.
const PERMIT_TIMEOUT: Duration = Duration::from_secs(2);

/// A queue for the API server's attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Rollouts, dry runs and retries.
    Bulk,
    /// Answers to what a watch just saw, which must not wait behind a rollout.
    Repair,
}

pub(super) struct Limits {
    bulk: Semaphore,
    repairs: Semaphore,
    pub queued: Semaphore,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            bulk: Semaphore::new(BULK_CALLS),
            repairs: Semaphore::new(REPAIR_CALLS),
            queued: Semaphore::new(QUEUED_CALLS),
        }
    }
}

impl Cluster {
    /// A handle whose calls wait in a queue of their own. It is for what every release does for
    /// itself, such as keeping its records, which could otherwise open a connection for each.
    pub fn queued(&self) -> Self {
        Self {
            is_queued: true,
            ..self.clone()
        }
    }

    /// Runs `work` when its turn in `priority` comes. Turns go to all releases in the order of asking.
    pub async fn with_permit<T>(&self, priority: Priority, work: impl Future<Output = T>) -> T {
        let permits = match priority {
            Priority::Bulk => &self.shared.priority.bulk,
            Priority::Repair => &self.shared.priority.repairs,
        };
        with_permit_from(permits, || work).await
    }
}

pub(super) async fn with_permit_from<F: Future>(
    permits: &Semaphore,
    start: impl FnOnce() -> F,
) -> F::Output {
    let permit = permits.acquire().await;
    let mut work = std::pin::pin!(start());
    if let Ok(value) = timeout(PERMIT_TIMEOUT, &mut work).await {
        return value;
    }
    drop(permit);
    work.await
}
