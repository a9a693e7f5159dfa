//! Makes sure that an object does not exist, as `relsync.dev/delete` asks.

use relsync_cluster::{ApiError, Query};
use relsync_payload::Object;

use super::{ObjectReconciler, ReconcileError, ReconcileOutcome, being_deleted};
use crate::health::Health;

impl ObjectReconciler<'_> {
    pub(super) async fn ensure_absent(
        &mut self,
        object: &Object,
    ) -> Result<ReconcileOutcome, ReconcileError> {
        let absent = ReconcileOutcome::as_it_is(None, Health::Healthy);
        let address = match self
            .context
            .target
            .locate(&object.id, &object.version, &self.request.default_namespace)
            .await
        {
            Err(ApiError::NotServed(_)) => return Ok(absent),
            result => result?,
        };
        let Some(live) = self.read(&address).await? else {
            return Ok(absent);
        };
        if self.is_anothers(object).await? {
            return Ok(ReconcileOutcome::Untouched);
        }
        self.follow(Query::one(&address), address.clone());
        if live.meta.deletion_timestamp.is_none() {
            self.context.target.delete(&address, &live.meta).await?;
        }
        Ok(match self.read(&address).await? {
            Some(live) if self.request.policy.waits_for_health(&object.id) => {
                ReconcileOutcome::as_it_is(None, Health::Waiting(being_deleted(&live).into()))
            }
            _ => absent,
        })
    }
}
