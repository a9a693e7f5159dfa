//! Reads what is installed from the two records.

use relsync_api::HistoryEntry;
use relsync_model::{AcceptanceInfo, ApplierRecord, Baseline, Revision};

use crate::{AcceptedRelease, Store, StoreError};

impl Store {
    /// The baseline of a release that has accepted `accepted`. `known_history` stands in if the
    /// applier's record is missing or damaged.
    pub async fn baseline(
        &self,
        accepted: Option<&AcceptedRelease>,
        known_history: &[HistoryEntry],
    ) -> Result<Baseline, StoreError> {
        let record = match self.applier_record().read().await {
            Ok(Some(record)) => record,
            Ok(None) | Err(StoreError::Corrupt { .. }) => ApplierRecord {
                history: known_history.to_vec(),
                ..ApplierRecord::default()
            },
            Err(error) => return Err(error),
        };
        let revisions = self
            .installed_revisions(accepted, &record.history, None)
            .await?;
        Ok(Baseline::new(revisions, record.inventory, record.history))
    }

    /// `accepted`, and the stored revisions before it back to the last completed one. Those whose
    /// chunks are damaged are left out. `in_memory` saves reading the one that the caller has.
    pub async fn installed_revisions(
        &self,
        accepted: Option<&AcceptedRelease>,
        history: &[HistoryEntry],
        in_memory: Option<&AcceptedRelease>,
    ) -> Result<Vec<Revision>, StoreError> {
        let Some(accepted) = accepted else {
            return Ok(Vec::new());
        };
        let revision = |info: &AcceptanceInfo, release| Revision {
            number: info.revision,
            image: info.image.clone(),
            release,
        };
        let completed = history.iter().find(|entry| entry.is_completed());
        let oldest = completed.map_or(0, |entry| entry.revision);
        let mut revisions = vec![revision(accepted.info(), accepted.release().clone())];
        for stored in accepted
            .earlier()
            .iter()
            .filter(|it| it.info.revision >= oldest)
        {
            let objects = match in_memory.filter(|known| *known.info() == stored.info) {
                Some(known) => Ok(known.release().clone()),
                None => self.objects(stored).await,
            };
            match objects {
                Ok(release) => revisions.push(revision(&stored.info, release)),
                Err(error @ StoreError::Api(_)) => return Err(error),
                Err(error) => {
                    tracing::warn!(version = %stored.version, %error, "cannot read an earlier release")
                }
            }
        }
        Ok(revisions)
    }
}
