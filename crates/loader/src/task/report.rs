//! What a round shows of itself, so that a retry never hides a refusal.

use std::time::Duration;

use relsync_api::{Candidate, LoadStep, Time};

use super::LoaderLoop;
use crate::{Accepted, LoadState, Pending};

/// How long status waits for the retry that follows an edit of a refused request.
const RECHECK_REPORT_TIMEOUT: Duration = Duration::from_secs(5);

impl LoaderLoop<'_> {
    pub(super) fn publish_state(&self, pending: Option<Pending>) {
        let (request, accepted, signer) = (
            self.request.clone(),
            self.loader_store.accepted.as_deref().map(Accepted::of),
            self.signer.clone(),
        );
        self.loader.state.send_replace(Some(LoadState {
            request,
            accepted,
            pending,
            signer,
        }));
    }

    /// Only a first attempt shows. During retries, the refusal stands.
    pub(super) fn publish_loading(&self, step: LoadStep, candidate: &Candidate) {
        let is_edited = (self.loader.state.borrow().as_ref())
            .is_some_and(|observed_status| observed_status.request != self.request);
        match self.current_rejection() {
            // The edit may be the cure, so the old refusal must not pass for the answer to it.
            Some(_) if is_edited => {}
            Some(rejection) => self.publish_state(Some(rejection)),
            None => self.publish_state(Some(Pending::Loading {
                candidate: candidate.clone(),
                step,
                unaccepted_since: self.unaccepted_since.unwrap_or_else(Time::now),
            })),
        }
    }

    /// Lets status move on if the answer to an edit is long in coming.
    pub(super) async fn republish_rejection(&self) -> std::convert::Infallible {
        tokio::time::sleep(RECHECK_REPORT_TIMEOUT).await;
        if let Some(rejection) = self.current_rejection() {
            self.publish_state(Some(rejection));
        }
        std::future::pending().await
    }

    fn current_rejection(&self) -> Option<Pending> {
        let rejection = self.loader_store.record.rejection.clone();
        rejection
            .filter(|rejection| rejection.request == self.candidate_id)
            .map(Pending::Rejected)
            .or_else(|| self.observed_wait.clone())
    }
}
