//! A bug in one release's task must not leave that release unmanaged.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use relsync_cluster::Backoff;

const RESTART: Backoff = Backoff {
    initial: Duration::from_millis(200),
    max: Duration::from_mins(1),
};

/// Runs what `start` returns, and starts it again whenever it panics.
pub async fn restarting<F: Future<Output = ()>>(start: impl Fn() -> F, on_restart: impl Fn()) {
    let mut panics = 0;
    while AssertUnwindSafe(start()).catch_unwind().await.is_err() {
        panics += 1;
        on_restart();
        RESTART.sleep(panics).await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_worker_that_panics_is_restarted_and_that_is_reported() {
        let (starts, reports) = (Cell::new(0), Cell::new(0));
        let start = || async { assert!(starts.replace(starts.get() + 1) >= 2, "a bug") };
        restarting(start, || reports.set(reports.get() + 1)).await;
        assert_eq!((starts.get(), reports.get()), (3, 2));
    }
}
