//! Which release has the right to an object that two of them name.

use relsync_api::TakeOver;
use relsync_cluster::{ApiError, ApiResource, Live};
use relsync_model::id_parts;
use relsync_payload::Object;

use super::{ObjectReconciler, ReconcileError};

impl ObjectReconciler<'_> {
    /// Whether another release has the object by right. If it has it without, that is trouble.
    pub(super) async fn is_anothers(&self, object: &Object) -> Result<bool, ReconcileError> {
        let owner = self.seen.as_ref().and_then(|seen| seen.owner.as_deref());
        let Some(owner) = owner.filter(|owner| !owner.is_empty() && **owner != *self.context.name)
        else {
            return Ok(false);
        };
        let id = id_parts(&object.id);
        if self
            .request
            .policy
            .take_over
            .iter()
            .any(|rule| rule.covers(owner, id))
        {
            return Ok(false);
        }
        let Some(theirs) = self.take_over_rules_of(owner).await? else {
            return Ok(false);
        };
        if object.id.is("", "Namespace")
            || theirs
                .iter()
                .any(|rule| rule.covers(&self.context.name, id))
        {
            return Ok(true);
        }
        let message = format!(
            "belongs to the release {owner}; drop it from one of the two, or set spec.takeOver"
        );
        Err(ReconcileError {
            message,
            transient: false,
        })
    }

    /// What the release `name` may take over; none if there is no such release.
    pub(super) async fn take_over_rules_of(
        &self,
        name: &str,
    ) -> Result<Option<Vec<TakeOver>>, ApiError> {
        let release = self
            .context
            .management_cluster
            .get(&ApiResource::cluster_releases().at("", name))
            .await?;
        Ok(release.as_ref().map(take_over_rules))
    }
}

pub(super) fn take_over_rules(release: &Live) -> Vec<TakeOver> {
    serde_json::from_value(release.field("spec")["takeOver"].take()).unwrap_or_default()
}
