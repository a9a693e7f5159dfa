//! How a round ends: in acceptance, refusal, rollback or rest, each written to the record.

use relsync_api::{Candidate, Check, CheckResult, HistoryEntry, LoadStep, Time};
use relsync_model::{AcceptanceInfo, Pin, Rejection, RolledBack, truncate};
use relsync_store::StoreError;

use super::{LoaderLoop, Next};
use crate::{
    LoadEvent, Pending, Request,
    attempt::{Cache, LoadResult, LoadTarget, is_same},
    checks::CheckReport,
    loader_store::{NextAction, corrupt_as_missing},
};

/// Marks an automatic update in history. Recovery reads it there, so the words must stay.
const AUTOMATIC: &str = "Automatic update.";

impl LoaderLoop<'_> {
    /// The request is met. If the trust policy could not be read, that is tried again.
    pub(super) async fn mark_satisfied(&mut self, has_policy: bool) -> Result<Next, StoreError> {
        (self.cache, self.unaccepted_since) = (Cache::default(), None);
        self.loader_store.end_supersession(&self.request).await?;
        self.publish_state(None);
        self.record(None, None).await?;
        self.failures += 1;
        Ok(if has_policy {
            Next::Idle
        } else {
            Next::Retry(CheckReport::default())
        })
    }

    pub(super) async fn conclude(
        &mut self,
        load_target: &LoadTarget,
        mut outcome: LoadResult,
        history: &[HistoryEntry],
    ) -> Result<Next, StoreError> {
        let by_tag = self.request.image().filter(|tag| {
            load_target.image.digest().is_none()
                && tag.parse().ok().as_ref() == Some(&load_target.image)
        });
        let pin = by_tag
            .zip(outcome.loaded.as_ref())
            .map(|(tag, loaded)| Pin {
                requested: tag.to_owned(),
                image: loaded.image.to_string(),
            });
        if let Some(next) = self
            .check_window(load_target, &mut outcome, history, &pin)
            .await?
        {
            return Ok(next);
        }
        let LoadResult {
            candidate,
            loaded,
            report,
            failure,
        } = outcome;
        let loaded = match (failure, loaded) {
            (None, Some(loaded)) => loaded,
            (failure, _) => {
                let (step, mut cause) = failure.unwrap_or((LoadStep::LoadPayload, String::new()));
                if load_target.recovering {
                    cause += ". This is the accepted release, which the store has lost and which must be fetched again; to go on to spec.desiredUpdate.image without it, set force";
                }
                self.reject(step, cause, candidate, pin).await?;
                return Ok(Next::Retry(report));
            }
        };
        if self.loader_store.accepted.as_ref().is_some_and(|accepted| {
            is_same(accepted.info(), &loaded.image, &load_target.render_settings)
        }) {
            self.record(None, pin).await?;
            return Ok(Next::Again);
        }
        let lost = self
            .loader_store
            .lost
            .clone()
            .filter(|_| load_target.recovering);
        let supersedes_request = load_target.automatic
            || self.loader_store.has_superseded(&self.request)
            || lost
                .as_ref()
                .is_some_and(|lost| had_superseded(&lost.image, &self.request, history));
        let info = lost
            .as_ref()
            .and_then(|lost| lost.info.clone())
            .unwrap_or_else(|| AcceptanceInfo {
                revision: lost.map_or(self.loader_store.next_revision(), |lost| lost.revision),
                image: loaded.image.to_string(),
                signers: loaded.signers,
                accepted_risks: accepted_risks(
                    &report.checks,
                    match load_target.automatic {
                        true => Some(AUTOMATIC),
                        false => self.request.is_forced().then_some("Forced."),
                    },
                ),
                supersedes_request: supersedes_request.then(|| self.request.target_id()),
                render_settings: load_target.render_settings.clone(),
            });
        // These ride along with the write that accepts.
        let before = self.loader_store.record.clone();
        self.loader_store.record.rejection = None;
        self.loader_store.record.pin = pin.clone().or(self.current_pin());
        let accepted = match self
            .loader_store
            .accept(loaded.release, info, history)
            .await
        {
            // Nothing has changed, so this is about the candidate and not about the store.
            Err(StoreError::Api(error)) if !error.is_transient() => {
                self.loader_store.record = before;
                let cause = format!(
                    "it cannot be stored: {error}; look for a quota or a policy on Secrets in namespace {}",
                    self.loader.context.namespace
                );
                self.reject(LoadStep::LoadPayload, cause, candidate, pin)
                    .await?;
                return Ok(Next::Retry(report));
            }
            accepted => accepted?,
        };
        self.cache = Cache::default();
        self.publish();
        (self.loader.observer)(LoadEvent::Accepted(accepted));
        self.failures = 0;
        self.handed_over = Some(report);
        Ok(Next::Again)
    }

    /// Refuses a request for which no attempt can do anything.
    pub(super) async fn reject_outright(
        &mut self,
        step: LoadStep,
        cause: String,
    ) -> Result<Next, StoreError> {
        let outcome = Err(cause.clone());
        (self.loader.observer)(LoadEvent::Step {
            step,
            took: std::time::Duration::ZERO,
            outcome,
        });
        self.reject(step, cause, self.requested(), None).await?;
        Ok(Next::Idle)
    }

    pub(super) async fn reject_rolled_back(&mut self, version: &str) -> Result<Next, StoreError> {
        let message = format!(
            "the rollout of {version} passed its progress deadline and was rolled back; to try it again, clear or change spec.desiredUpdate"
        );
        let check = Check {
            name: "RolledBack".into(),
            result: CheckResult::Failed,
            message: message.clone(),
        };
        let candidate = Candidate {
            version: Some(version.into()),
            checks: vec![check],
            ..self.requested()
        };
        self.reject(
            LoadStep::PreconditionChecks,
            format!("RolledBack: {message}"),
            candidate,
            None,
        )
        .await?;
        Ok(Next::Idle)
    }

    pub(super) fn requested(&self) -> Candidate {
        let (version, image) = (
            self.request.version().map(Into::into),
            self.request.image().map(Into::into),
        );
        Candidate {
            version,
            image,
            ..Candidate::default()
        }
    }

    async fn reject(
        &mut self,
        step: LoadStep,
        message: String,
        candidate: Candidate,
        pin: Option<Pin>,
    ) -> Result<(), StoreError> {
        let request = self.candidate_id;
        let earlier = self
            .loader_store
            .record
            .rejection
            .as_ref()
            .filter(|earlier| earlier.request == request);
        let rejected_since = earlier.map_or_else(Time::now, |earlier| earlier.rejected_since);
        let unaccepted_since = *self.unaccepted_since.get_or_insert(rejected_since);
        let rejection = Rejection {
            request,
            step,
            message,
            candidate,
            rejected_since,
            unaccepted_since,
        };
        self.failures += 1;
        // Stored before it shows, so that a restart cannot turn False back into Unknown.
        self.record(Some(rejection.clone()), pin).await?;
        self.publish_state(Some(Pending::Rejected(rejection)));
        Ok(())
    }

    fn current_pin(&self) -> Option<Pin> {
        self.loader_store
            .record
            .pin
            .clone()
            .filter(|pin| Some(&*pin.requested) == self.request.image())
    }

    /// Writes the refusal and any new pin, and drops what was about an earlier request.
    pub(super) async fn record(
        &mut self,
        rejection: Option<Rejection>,
        pin: Option<Pin>,
    ) -> Result<(), StoreError> {
        let (pin, id) = (pin.or(self.current_pin()), self.request.candidate_id());
        self.loader_store
            .update(|record| {
                (record.rejection, record.pin) = (rejection, pin);
                record.rolled_back.take_if(|back| back.request != id);
            })
            .await
    }

    /// Accepts the last completed release again, from the store and with no checks: it ran here.
    pub(super) async fn roll_back_if_overdue(&mut self) -> Result<(), StoreError> {
        let overdue = self
            .loader_store
            .accepted
            .clone()
            .filter(|accepted| Some(accepted.info().revision) == self.request.abandon);
        let Some(overdue) = overdue else {
            return Ok(());
        };
        let history = self.history().await?;
        let completed = history
            .iter()
            .find(|entry| entry.is_completed())
            .map(|entry| entry.revision);
        let from = overdue.info();
        // A rollback that stalls has nowhere further to go.
        let stored = overdue
            .earlier()
            .iter()
            .find(|stored| Some(stored.info.revision) == completed);
        let Some(stored) = stored.filter(|s| {
            (&s.info.image, &s.info.render_settings) != (&from.image, &from.render_settings)
        }) else {
            return Ok(());
        };
        let Some(release) =
            corrupt_as_missing(self.loader.context.store().objects(stored).await.map(Some))?
        else {
            return Ok(());
        };
        let version = overdue.version().to_string();
        if self.loader_store.action(&self.request) == NextAction::Nothing {
            self.loader_store.record.rolled_back = Some(RolledBack {
                request: self.request.candidate_id(),
                version: version.clone(),
            });
        }
        let accepted_risks = Some(format!(
            "Rolled back automatically, since {version} passed its progress deadline."
        ));
        let info = AcceptanceInfo {
            revision: self.loader_store.next_revision(),
            accepted_risks,
            ..stored.info.clone()
        };
        self.loader_store.accept(release, info, &history).await?;
        self.publish();
        (self.loader.observer)(LoadEvent::RolledBack(version));
        Ok(())
    }
}

/// With the record lost, whether history shows that `image` came automatically, after the release
/// that `request` names. History knows no tags, so a tag counts as that earlier release.
fn had_superseded(image: &str, request: &Request, history: &[HistoryEntry]) -> bool {
    let digest = request.image().and_then(|image| image.rsplit_once('@'));
    let version = request.version().map(|it| it.trim_start_matches('v'));
    let is_named = |entry: &HistoryEntry| {
        digest.is_none_or(|(_, digest)| entry.image.ends_with(digest))
            && version.is_none_or(|it| it == entry.version)
    };
    let is_automatic = |entry: &HistoryEntry| {
        entry.image == image
            && entry
                .accepted_risks
                .as_ref()
                .is_some_and(|it| it.starts_with(AUTOMATIC))
    };
    history.iter().any(is_automatic) && history.iter().any(is_named)
}

/// What history says of how the release came in, and of what was waived.
fn accepted_risks(checks: &[Check], how: Option<&str>) -> Option<String> {
    let waived = checks
        .iter()
        .filter(|check| check.result == CheckResult::Waived);
    let mut lines: Vec<_> = how.map(str::to_owned).into_iter().collect();
    lines.extend(
        waived.map(|check| format!("{} waived: {}", check.name, truncate(&check.message, 300))),
    );
    (!lines.is_empty()).then(|| truncate(&lines.join("\n"), 3000))
}
