//! Stored releases, and the only way to an [`AcceptedRelease`].

use std::sync::Arc;

use relsync_api::HistoryEntry;
use relsync_cluster::off_thread;
use relsync_model::{AcceptanceInfo, LoaderRecord, StoredRelease};
use relsync_payload::Release;

use crate::{Record, Store, StoreError, blob};

const RELEASE_PART: &str = "release";

/// A release that is in the store as the accepted one. Nothing else can be applied.
#[derive(Debug)]
pub struct AcceptedRelease {
    acceptance: StoredRelease,
    earlier: Vec<StoredRelease>,
    release: Arc<Release>,
}

impl AcceptedRelease {
    /// Its version.
    pub fn version(&self) -> &semver::Version {
        &self.acceptance.version
    }

    /// Why it was accepted.
    pub fn info(&self) -> &AcceptanceInfo {
        &self.acceptance.info
    }

    /// Its objects.
    pub fn release(&self) -> &Arc<Release> {
        &self.release
    }

    /// The stored releases that were accepted before it, newest first.
    pub fn earlier(&self) -> &[StoredRelease] {
        &self.earlier
    }
}

impl Store {
    /// The objects of a stored release.
    pub async fn objects(&self, acceptance: &StoredRelease) -> Result<Arc<Release>, StoreError> {
        let packed = self.read_blob(RELEASE_PART, &acceptance.objects).await?;
        let secret = self.address(RELEASE_PART).name.to_string();
        off_thread(move || blob::unpack(&packed))
            .await
            .map_err(|cause| StoreError::Corrupt { secret, cause })
    }

    /// The release that `record`, as read from this store, has accepted.
    pub async fn accepted(
        &self,
        record: &LoaderRecord,
    ) -> Result<Option<Arc<AcceptedRelease>>, StoreError> {
        let Some((acceptance, earlier)) = record.stored().split_first() else {
            return Ok(None);
        };
        Ok(Some(Arc::new(AcceptedRelease {
            release: self.objects(acceptance).await?,
            acceptance: acceptance.clone(),
            earlier: earlier.to_vec(),
        })))
    }
}

impl Record<LoaderRecord> {
    /// Stores `release` and makes it the accepted one in `record`. The write of the record is the
    /// moment of acceptance; after an error, only reading it again tells whether that happened.
    pub async fn accept(
        &mut self,
        record: &mut LoaderRecord,
        release: Arc<Release>,
        info: AcceptanceInfo,
        history: &[HistoryEntry],
    ) -> Result<Arc<AcceptedRelease>, StoreError> {
        let packing = release.clone();
        let packed = off_thread(move || blob::pack(&packing)).await;
        let objects = self.store.write_blob(RELEASE_PART, &packed).await;
        if matches!(&objects, Err(StoreError::Api(error)) if !error.is_transient()) {
            // The chunks that got in would use up the room of a smaller release.
            self.store.sweep(RELEASE_PART, &record.blobs()).await;
        }
        let objects = objects?;
        let is_first = info.revision == 1;
        let acceptance = StoredRelease {
            version: release.info.version.clone(),
            info,
            objects,
        };

        let mut next = record.clone();
        next.releases
            .retain(|earlier| earlier.info.revision < acceptance.info.revision);
        next.trim(history);
        let earlier = next.releases.clone();
        next.releases.insert(0, acceptance.clone());
        self.write(next.clone()).await?;
        *record = next;

        if !is_first {
            self.store.sweep(RELEASE_PART, &record.blobs()).await;
        }
        Ok(Arc::new(AcceptedRelease {
            acceptance,
            earlier,
            release,
        }))
    }
}
