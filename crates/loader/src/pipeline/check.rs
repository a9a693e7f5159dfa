//! The `PreconditionChecks` step.

use std::time::Duration;

use relsync_api::{Check, CheckResult, LoadStep, Registry};
use relsync_model::{Baseline, CheckName};

use super::{Attempt, AttemptInput};
use crate::{
    LoadError, LoadErrorKind, Request, RollbackSettings,
    candidate::{Loaded, Origin},
    checks::{self, CheckInput, CheckReport, summarise},
    registry_client,
};

/// The checks end this much before the attempt does, to say which of them ran out of time.
const CHECKS_MARGIN: Duration = Duration::from_millis(200);

impl Attempt<'_> {
    pub(super) async fn check_step(
        &mut self,
        request: &Request,
        baseline: &Baseline,
    ) -> Result<(), LoadError> {
        let Some(loaded) = self.result.loaded.clone() else {
            return Ok(());
        };
        self.begin(LoadStep::PreconditionChecks);
        self.report = self.run_checks(request, baseline, &loaded).await;
        // A patch can apply to the earlier payload and still leave an invalid object.
        if let Some(RollbackSettings::Current { .. }) = loaded.rollback_settings
            && let Some(error) = invalid_objects(&self.report.checks)
            && let Some(earlier) = self.with_earlier_settings(&error).await
        {
            let report = self.run_checks(request, baseline, &earlier).await;
            if !rejects(&report.checks) {
                (self.result.loaded, self.report) = (Some(earlier), report);
            }
        }
        let checks = self
            .report
            .checks
            .iter()
            .cloned()
            .chain(self.unverified.take());
        self.result.candidate.checks = checks.collect();
        self.result.candidate.warnings = std::mem::take(&mut self.report.warnings);
        let summary = summarise(&self.result.candidate.checks);
        if rejects(&self.result.candidate.checks) {
            return Err(LoadErrorKind::Checks.because(summary));
        }
        self.end(Ok(format!("{}: {summary}", loaded.release.info.version)));
        Ok(())
    }

    async fn run_checks(
        &self,
        request: &Request,
        baseline: &Baseline,
        loaded: &Loaded,
    ) -> CheckReport {
        let AttemptInput {
            context,
            target,
            state,
            ..
        } = self.input;
        let channel = request.channel_input(state.accepted().map(|it| &it.version));
        let risks = channel.and_then(|it| it.risks.get(&loaded.release.info.version));
        let spec = request.spec_for(target);
        let mut registry = None;
        if spec.check_images {
            // Nodes know nothing of the mirrors that the release itself is pulled from.
            let direct = Registry {
                mirrors: Vec::new(),
                ..request.registry.clone()
            };
            registry =
                Some(registry_client(&direct, &context.options, &mut context.secrets()).await);
        }
        Box::pin(checks::run(CheckInput {
            registry: registry.as_ref(),
            name: &context.name,
            spec: &spec,
            recalls: channel.map_or(&[], |it| &it.recalls),
            risks: risks.map_or(&[], Vec::as_slice),
            management_cluster: &context.management_cluster,
            target: &context.target,
            candidate: &loaded.release,
            image: &loaded.image.to_string(),
            baseline,
            store: &context.store(),
            recovering: target.origin == Origin::Recovery,
            acceptance_policy: &*context.options.acceptance_policy,
            deadline: self.deadline - CHECKS_MARGIN,
        }))
        .await
    }
}

fn rejects(checks: &[Check]) -> bool {
    checks.iter().any(|check| check.result.refuses())
}

/// The first failure that is about the content of the rendered objects.
fn invalid_objects(checks: &[Check]) -> Option<LoadError> {
    let of_content = [CheckName::DryRun, CheckName::CrdUpgradeSafety].map(|it| it.to_string());
    let check = (checks.iter())
        .find(|it| it.result == CheckResult::Failed && of_content.contains(&it.name))?;
    Some(LoadErrorKind::Checks.because(format!("{} failed: {}", check.name, check.message)))
}
