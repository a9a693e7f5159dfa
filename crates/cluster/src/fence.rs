//! Keeps a process that may have lost its lease from writing.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

/// Permission to write, which runs out unless it is renewed.
///
/// It is checked before each write and bounds that write's deadline, so a leader that was paused
/// stops by its own clock, before it learns of its successor.
#[derive(Clone, Debug, Default)]
pub struct Fence(Option<Arc<Mutex<Instant>>>);

impl Fence {
    /// A fence that allows nothing until it is extended. The default one allows everything.
    pub fn closed() -> Self {
        Self(Some(Arc::new(Mutex::new(Instant::now()))))
    }

    /// Allows writes until `deadline`.
    pub fn open_until(&self, deadline: Instant) {
        if let Some(until) = &self.0 {
            *until.lock() = deadline;
        }
    }

    /// Allows no more writes.
    pub fn close(&self) {
        self.open_until(Instant::now());
    }

    /// For how much longer writes are allowed, if at all.
    pub(crate) fn remaining(&self) -> Option<Duration> {
        match &self.0 {
            None => Some(Duration::MAX),
            Some(until) => Some(*until.lock() - Instant::now()).filter(|left| !left.is_zero()),
        }
    }

    /// Resolves once writes are no longer allowed.
    pub async fn expired(&self) {
        while let Some(remaining) = self.remaining() {
            tokio::time::sleep(remaining).await;
        }
    }
}
