//! What a round shows of itself, so that a retry never hides a refusal.

use std::time::Duration;

use relsync_api::{Candidate, LoadStep, Time};

use super::Session;
use crate::{Accepted, LoadState, Pending};

/// How long status waits for the retry that follows an edit of a refused request.
const ANSWER_PATIENCE: Duration = Duration::from_secs(5);

impl Session<'_> {
    pub(super) fn show(&self, pending: Option<Pending>) {
        let (request, accepted, signer) = (
            self.request.clone(),
            self.books.accepted.as_deref().map(Accepted::of),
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
    pub(super) fn show_loading(&self, step: LoadStep, candidate: &Candidate) {
        let is_edited = (self.loader.state.borrow().as_ref())
            .is_some_and(|shown| shown.request != self.request);
        match self.standing_refusal() {
            // The edit may be the cure, so the old refusal must not pass for the answer to it.
            Some(_) if is_edited => {}
            Some(refusal) => self.show(Some(refusal)),
            None => self.show(Some(Pending::Loading {
                candidate: candidate.clone(),
                step,
                unaccepted_since: self.unaccepted_since.unwrap_or_else(Time::now),
            })),
        }
    }

    /// Lets status move on if the answer to an edit is long in coming.
    pub(super) async fn restate_refusal(&self) -> std::convert::Infallible {
        tokio::time::sleep(ANSWER_PATIENCE).await;
        if let Some(refusal) = self.standing_refusal() {
            self.show(Some(refusal));
        }
        std::future::pending().await
    }

    fn standing_refusal(&self) -> Option<Pending> {
        let refusal = self.books.record.refusal.clone();
        refusal
            .filter(|refusal| refusal.request == self.candidate_id)
            .map(Pending::Refused)
            .or_else(|| self.shown_wait.clone())
    }
}
