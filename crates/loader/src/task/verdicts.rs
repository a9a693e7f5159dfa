//! How a round ends: in acceptance, refusal, rollback or rest, each written to the record.

use relsync_api::{Candidate, Check, CheckResult, HistoryEntry, LoadStep, Time};
use relsync_cluster::{
    clip,
    store::{Pin, Refusal, RolledBack, StoreError, Verdict},
};

use super::{Next, Session};
use crate::{
    LoadEvent, Pending, Request,
    attempt::{Cache, Goal, Outcome, is_same},
    books::{Need, forgiving},
    checks::Report,
};

/// Marks an automatic update in history. Recovery reads it there, so the words must stay.
const AUTOMATIC: &str = "Automatic update.";

impl Session<'_> {
    /// The request is met. If the trust policy could not be read, that is tried again.
    pub(super) async fn rest(&mut self, has_policy: bool) -> Result<Next, StoreError> {
        (self.cache, self.unaccepted_since) = (Cache::default(), None);
        self.books.note_met(&self.request).await?;
        self.show(None);
        self.record(None, None).await?;
        self.failures += 1;
        Ok(if has_policy {
            Next::Rest
        } else {
            Next::Retry(Report::default())
        })
    }

    pub(super) async fn conclude(
        &mut self,
        goal: &Goal,
        mut outcome: Outcome,
        history: &[HistoryEntry],
    ) -> Result<Next, StoreError> {
        let by_tag = self.request.image().filter(|tag| {
            goal.image.digest().is_none() && tag.parse().ok().as_ref() == Some(&goal.image)
        });
        let pin = by_tag
            .zip(outcome.loaded.as_ref())
            .map(|(tag, loaded)| Pin {
                requested: tag.to_owned(),
                image: loaded.image.to_string(),
            });
        if let Some(next) = self.hold(goal, &mut outcome, history, &pin).await? {
            return Ok(next);
        }
        let Outcome {
            candidate,
            loaded,
            report,
            failure,
        } = outcome;
        let loaded = match (failure, loaded) {
            (None, Some(loaded)) => loaded,
            (failure, _) => {
                let (step, mut cause) = failure.unwrap_or((LoadStep::LoadPayload, String::new()));
                if goal.recovering {
                    cause += ". This is the accepted release, which the store has lost and which must be fetched again; to go on to spec.desiredUpdate.image without it, set force";
                }
                self.refuse(step, cause, candidate, pin).await?;
                return Ok(Next::Retry(report));
            }
        };
        if self
            .books
            .accepted
            .as_ref()
            .is_some_and(|accepted| is_same(accepted.verdict(), &loaded.image, &goal.shaping))
        {
            self.record(None, pin).await?;
            return Ok(Next::Again);
        }
        let lost = self.books.lost.clone().filter(|_| goal.recovering);
        let overtakes = goal.automatic
            || self.books.has_overtaken(&self.request)
            || lost
                .as_ref()
                .is_some_and(|lost| had_overtaken(&lost.image, &self.request, history));
        let verdict = lost
            .as_ref()
            .and_then(|lost| lost.verdict.clone())
            .unwrap_or_else(|| Verdict {
                revision: lost.map_or(self.books.next_revision(), |lost| lost.revision),
                image: loaded.image.to_string(),
                signers: loaded.signers,
                accepted_risks: accepted_risks(
                    &report.checks,
                    match goal.automatic {
                        true => Some(AUTOMATIC),
                        false => self.request.is_forced().then_some("Forced."),
                    },
                ),
                overtakes: overtakes.then(|| self.request.target_id()),
                shaping: goal.shaping.clone(),
            });
        // These ride along with the write that accepts.
        let before = self.books.record.clone();
        self.books.record.refusal = None;
        self.books.record.pin = pin.clone().or(self.current_pin());
        let accepted = match self.books.accept(loaded.release, verdict, history).await {
            // Nothing has changed, so this is about the candidate and not about the store.
            Err(StoreError::Api(error)) if !error.is_transient() => {
                self.books.record = before;
                let cause = format!(
                    "it cannot be stored: {error}; look for a quota or a policy on Secrets in namespace {}",
                    self.loader.site.namespace
                );
                self.refuse(LoadStep::LoadPayload, cause, candidate, pin)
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
    pub(super) async fn refuse_outright(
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
        self.refuse(step, cause, self.requested(), None).await?;
        Ok(Next::Rest)
    }

    pub(super) async fn refuse_rolled_back(&mut self, version: &str) -> Result<Next, StoreError> {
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
        self.refuse(
            LoadStep::PreconditionChecks,
            format!("RolledBack: {message}"),
            candidate,
            None,
        )
        .await?;
        Ok(Next::Rest)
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

    async fn refuse(
        &mut self,
        step: LoadStep,
        message: String,
        candidate: Candidate,
        pin: Option<Pin>,
    ) -> Result<(), StoreError> {
        let request = self.candidate_id;
        let earlier = self
            .books
            .record
            .refusal
            .as_ref()
            .filter(|earlier| earlier.request == request);
        let refused_since = earlier.map_or_else(Time::now, |earlier| earlier.refused_since);
        let unaccepted_since = *self.unaccepted_since.get_or_insert(refused_since);
        let refusal = Refusal {
            request,
            step,
            message,
            candidate,
            refused_since,
            unaccepted_since,
        };
        self.failures += 1;
        // Stored before it shows, so that a restart cannot turn False back into Unknown.
        self.record(Some(refusal.clone()), pin).await?;
        self.show(Some(Pending::Refused(refusal)));
        Ok(())
    }

    fn current_pin(&self) -> Option<Pin> {
        self.books
            .record
            .pin
            .clone()
            .filter(|pin| Some(&*pin.requested) == self.request.image())
    }

    /// Writes the refusal and any new pin, and drops what was about an earlier request.
    pub(super) async fn record(
        &mut self,
        refusal: Option<Refusal>,
        pin: Option<Pin>,
    ) -> Result<(), StoreError> {
        let (pin, id) = (pin.or(self.current_pin()), self.request.candidate_id());
        self.books
            .update(|record| {
                (record.refusal, record.pin) = (refusal, pin);
                record.rolled_back.take_if(|back| back.request != id);
            })
            .await
    }

    /// Accepts the last completed release again, from the store and with no checks: it ran here.
    pub(super) async fn roll_back_if_overdue(&mut self) -> Result<(), StoreError> {
        let overdue = self
            .books
            .accepted
            .clone()
            .filter(|accepted| Some(accepted.verdict().revision) == self.request.abandon);
        let Some(overdue) = overdue else {
            return Ok(());
        };
        let history = self.history().await?;
        let completed = history
            .iter()
            .find(|entry| entry.is_completed())
            .map(|entry| entry.revision);
        let from = overdue.verdict();
        // A rollback that stalls has nowhere further to go.
        let stored = overdue
            .earlier()
            .iter()
            .find(|stored| Some(stored.verdict.revision) == completed);
        let Some(stored) = stored
            .filter(|s| (&s.verdict.image, &s.verdict.shaping) != (&from.image, &from.shaping))
        else {
            return Ok(());
        };
        let Some(release) = forgiving(self.loader.site.store().objects(stored).await.map(Some))?
        else {
            return Ok(());
        };
        let version = overdue.version().to_string();
        if self.books.need(&self.request) == Need::Nothing {
            self.books.record.rolled_back = Some(RolledBack {
                request: self.request.candidate_id(),
                version: version.clone(),
            });
        }
        let accepted_risks = Some(format!(
            "Rolled back automatically, since {version} passed its progress deadline."
        ));
        let verdict = Verdict {
            revision: self.books.next_revision(),
            accepted_risks,
            ..stored.verdict.clone()
        };
        self.books.accept(release, verdict, &history).await?;
        self.publish();
        (self.loader.observer)(LoadEvent::RolledBack(version));
        Ok(())
    }
}

/// With the record lost, whether history shows that `image` came automatically, after the release
/// that `request` names. History knows no tags, so a tag counts as that earlier release.
fn had_overtaken(image: &str, request: &Request, history: &[HistoryEntry]) -> bool {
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
        waived.map(|check| format!("{} waived: {}", check.name, clip(&check.message, 300))),
    );
    (!lines.is_empty()).then(|| clip(&lines.join("\n"), 3000))
}
