//! Feeds an async download to blocking code.

use std::io::{self, Read};

use bytes::{Buf, Bytes};
use futures::{Stream, TryStreamExt};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::error::{ErrorKind, Result};

pub(super) struct Reader {
    chunks: mpsc::Receiver<Bytes>,
    current: Bytes,
    /// A little input can decompress for a long time, so the end of input is not signal enough.
    pub cancelled: CancellationToken,
}

#[cfg(any(fuzzing, test))]
impl Reader {
    pub fn of(content: Bytes) -> Self {
        Self {
            chunks: mpsc::channel(1).1,
            current: content,
            cancelled: CancellationToken::new(),
        }
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(chunk) = self.chunks.blocking_recv() else {
                return Ok(0);
            };
            self.current = chunk;
        }
        (&mut self.current).reader().read(buffer)
    }
}

/// Runs `work` over `content`. The outer error is the download's, and the inner one the work's.
///
/// The work gets a thread of its own: on tokio's blocking pool, enough stalled downloads would
/// leave no thread for anyone else. Dropping the future ends the thread.
pub(super) async fn feed<T: Send + 'static>(
    mut content: impl Stream<Item = Result<Bytes>> + Unpin,
    work: impl FnOnce(Reader) -> Result<T> + Send + 'static,
) -> Result<Result<T>> {
    let (sender, chunks) = mpsc::channel(4);
    let (report, outcome) = oneshot::channel();
    let cancelled = CancellationToken::new();
    let _cancel_on_drop = cancelled.clone().drop_guard();
    let reader = Reader {
        chunks,
        current: Bytes::new(),
        cancelled,
    };
    std::thread::Builder::new()
        .name("unpack".into())
        .spawn(move || drop(report.send(work(reader))))
        .map_err(|error| ErrorKind::Retrieve.because(format!("cannot start unpacking: {error}")))?;

    let mut ended_early = false;
    while !ended_early && let Some(chunk) = content.try_next().await? {
        ended_early = sender.send(chunk).await.is_err();
    }
    drop(sender);
    let outcome = outcome
        .await
        .unwrap_or_else(|_| Err(ErrorKind::Content.because("unpacking panicked")));
    // Only the digest at the end tells a good layer from a forged one, and a bad one from a corrupt one.
    let over_a_limit = outcome
        .as_ref()
        .is_err_and(|error| error.kind() == ErrorKind::Limit);
    if ended_early && !over_a_limit {
        while content.try_next().await?.is_some() {}
    }
    Ok(outcome)
}
