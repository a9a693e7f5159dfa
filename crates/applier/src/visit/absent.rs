//! Makes sure that an object does not exist, as `relsync.dev/delete` asks.

use relsync_cluster::{ApiError, Query};
use relsync_payload::Object;

use super::{Outcome, Trouble, Visitor, being_deleted};
use crate::health::Health;

impl Visitor<'_> {
    pub(super) async fn ensure_absent(&mut self, object: &Object) -> Result<Outcome, Trouble> {
        let absent = Outcome::as_it_is(None, Health::Healthy);
        let address = match self
            .site
            .target
            .locate(&object.id, &object.version, &self.visit.default_namespace)
            .await
        {
            Err(ApiError::NotServed(_)) => return Ok(absent),
            result => result?,
        };
        let Some(live) = self.read(&address).await? else {
            return Ok(absent);
        };
        if self.is_anothers(object).await? {
            return Ok(Outcome::Untouched);
        }
        self.follow(Query::one(&address), address.clone());
        if live.meta.deletion_timestamp.is_none() {
            self.site.target.delete(&address, &live.meta).await?;
        }
        Ok(match self.read(&address).await? {
            Some(live) if self.visit.steering.waits_for_health(&object.id) => {
                Outcome::as_it_is(None, Health::Waiting(being_deleted(&live).into()))
            }
            _ => absent,
        })
    }
}
