//! Accepting a release while an admission rule that it drops blocks the store.
//!
//! A rollout removes dropped rules first, but only once it is accepted, which takes a write to the
//! store. So if such a rule blocks that write, the applier is asked to remove the rules ahead of it.
//! It restores them if the release is still not accepted, as a restarted operator would.

use std::{sync::Arc, time::Duration};

use relsync_api::HistoryEntry;
use relsync_cluster::Admission;
use relsync_model::DroppedRule;
use relsync_store::{NewRelease, StoreError};
use tokio::time::{Instant, sleep};

use super::Driver;
use crate::machine::LoaderState;

/// How long the applier has to remove the rules, and the API servers to notice.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_millis(250);

impl Driver<'_> {
    /// Stores `new` as the accepted release, and hands it to the applier.
    pub(super) async fn accept(
        &mut self,
        state: LoaderState,
        new: NewRelease,
        history: &[HistoryEntry],
    ) -> Result<(), StoreError> {
        let mut deadline = None;
        let result = loop {
            let result = self
                .store
                .commit(state.clone(), Some(new.clone()), history)
                .await;
            let Some(rules) =
                (result.as_ref().err()).and_then(|error| self.rules_to_remove(error, &new))
            else {
                break result;
            };
            if Instant::now() > *deadline.get_or_insert_with(|| Instant::now() + REMOVAL_TIMEOUT) {
                break result;
            }
            self.loader.blocking_rules.send_replace(rules);
            sleep(RETRY_AFTER).await;
        };
        self.publish_release();
        (self.loader.blocking_rules).send_if_modified(|rules| !std::mem::take(rules).is_empty());
        result
    }

    /// All rules that `new` drops, if `error` blames one of them.
    fn rules_to_remove(&self, error: &StoreError, new: &NewRelease) -> Option<Arc<[DroppedRule]>> {
        let StoreError::Api(error) = error else {
            return None;
        };
        let blamed = match error.admission()? {
            Admission::WebhookDenied(name) | Admission::WebhookFailed(name) => [Some(name), None],
            Admission::Policy { policy, binding } => [Some(policy), binding],
            Admission::Quota(_) | Admission::PodSecurity => return None,
        };
        let context = &self.loader.context;
        let rules = DroppedRule::between(self.store.accepted.as_ref()?.release(), &new.release);
        let is_blamed =
            (rules.iter().flat_map(|it| &it.names)).any(|name| blamed.contains(&Some(name)));
        (is_blamed && context.target.is_same_as(&context.management_cluster)).then(|| rules.into())
    }
}
