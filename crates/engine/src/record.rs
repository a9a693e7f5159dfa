//! Keeps the engine's record in memory, and saves it in the background so that repairs never wait.

use std::{convert::Infallible, sync::Arc, time::Duration};

use relsync_api::ClusterReleaseSpec;
use relsync_cluster::Backoff;
use relsync_cluster::clock;
use relsync_model::EngineRecord;
use relsync_store::{Record, Store, StoreError, corrupt_as_missing};
use tokio::sync::{Mutex, watch};

use crate::ReleaseInput;

const RETRY: Backoff = Backoff {
    initial: Duration::from_millis(200),
    max: Duration::from_secs(30),
};

pub(crate) struct RecordKeeper {
    current: watch::Sender<EngineRecord>,
    /// The Secret, and what it is known to hold. That is unknown after a write that did not finish.
    stored: Mutex<(Record<EngineRecord>, Option<EngineRecord>)>,
}

impl RecordKeeper {
    pub async fn open(store: &Store) -> Result<Self, StoreError> {
        let mut handle = store.engine_record();
        let record = corrupt_as_missing(handle.read().await)?.unwrap_or_default();
        Ok(Self {
            current: watch::Sender::new(record.clone()),
            stored: Mutex::new((handle, Some(record))),
        })
    }

    pub fn get(&self) -> EngineRecord {
        self.current.borrow().clone()
    }

    pub fn update(&self, change: impl FnOnce(&mut EngineRecord)) {
        self.current.send_modify(change);
    }

    /// The spec to run under; none if a field is unreadable and has no last good value.
    pub fn usable_spec(&self, input: &ReleaseInput) -> Option<Arc<ClusterReleaseSpec>> {
        let mut spec = match input.unreadable.is_empty() {
            true => input.spec.clone(),
            false => Arc::new(
                self.current
                    .borrow()
                    .last_good(&input.spec, &input.unreadable)?,
            ),
        };
        let in_force = spec.overrides_in_force(clock::now());
        if in_force.len() < spec.overrides.len() {
            Arc::make_mut(&mut spec).overrides = in_force;
        }
        Some(spec)
    }

    /// The newest revision that was taken over from a deleted ClusterRelease.
    pub fn resumed_revision(&self) -> Option<u64> {
        self.current.borrow().resumed_revision
    }

    /// Erases the whole store, and goes on with only the spec's settings.
    pub async fn erase(&self, store: &Store) -> Result<(), StoreError> {
        let mut stored = self.stored.lock().await;
        stored.1 = None;
        store.erase().await?;
        *stored = (store.engine_record(), Some(EngineRecord::default()));
        self.update(|record| {
            (record.cluster, record.orphaned, record.resumed_revision) = (None, false, None);
        });
        Ok(())
    }

    /// Writes the record, unless the store has it already.
    pub async fn save(&self) -> Result<(), StoreError> {
        let (handle, stored) = &mut *self.stored.lock().await;
        let record = self.get();
        if stored.is_none() {
            *stored = Some(corrupt_as_missing(handle.read().await)?.unwrap_or_default());
        }
        if stored.as_ref() != Some(&record) {
            *stored = None;
            handle.write(record.clone()).await?;
            *stored = Some(record);
        }
        Ok(())
    }

    /// Notes the settings in `input` as the last good ones.
    pub fn remember(&self, input: &ReleaseInput) {
        self.current
            .send_if_modified(|record| record.remember(&input.spec, &input.unreadable));
    }

    /// Remembers the settings of each input, and saves every change.
    pub async fn maintain(&self, mut inputs: watch::Receiver<ReleaseInput>) -> Infallible {
        let remember = async {
            loop {
                let input = inputs.borrow_and_update().clone();
                self.remember(&input);
                // Holding the whole input would keep an old status in memory.
                let (spec, unreadable) = (input.spec.clone(), input.unreadable.clone());
                drop(input);
                let is_new = |it: &ReleaseInput| it.spec != spec || it.unreadable != unreadable;
                if inputs.wait_for(is_new).await.is_err() {
                    return;
                }
            }
        };
        let save = async {
            let (mut changes, mut failures) = (self.current.subscribe(), 0);
            loop {
                changes.mark_unchanged();
                match Box::pin(self.save()).await {
                    Ok(()) => {
                        failures = 0;
                        let _ = changes.changed().await;
                    }
                    Err(error) => {
                        failures += 1;
                        tracing::warn!(%error, "cannot save the engine's record");
                        RETRY.sleep(failures).await;
                    }
                }
            }
        };
        tokio::join!(biased; remember, save).1
    }
}
