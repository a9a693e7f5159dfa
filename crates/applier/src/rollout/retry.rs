//! Running failed Jobs again, on request.

use tokio::time::Instant;

use super::Rollout;

impl Rollout {
    /// Forgets the failures of Jobs, so that those that their TTL has removed are created again.
    pub(super) fn forget_failed_jobs(&mut self, now: Instant) {
        let failed = self
            .objects
            .iter_mut()
            .filter_map(|it| it.entry.failed.take());
        if failed.count() > 0 {
            self.save_by(now);
        }
    }

    /// Acts on a new `spec.retryToken`. The caller enqueues every object, which ends their backoff.
    pub(super) fn retry_if_asked(&mut self, now: Instant) {
        let token = &self.policy.retry_token;
        if token.is_none() || *token == self.retry_token {
            return;
        }
        self.retry_token = token.clone();
        self.hooks.retry();
        for failed in self
            .objects
            .iter_mut()
            .filter_map(|it| it.entry.failed.as_mut())
        {
            failed.is_retried = true;
        }
        self.save_by(now);
    }
}
