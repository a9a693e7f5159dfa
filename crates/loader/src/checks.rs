//! Judges a whole candidate against the cluster, without writing anything.

mod apply_estimate;
mod crd_safety;
mod delta;
mod dependencies;
mod downgrade;
mod dry_run;
#[cfg(test)]
mod fixtures;
mod gate;
mod kubernetes_version;
mod outcome;
mod ownership;
mod prune_limit;
mod risk;
mod summary;

mod update_path;
mod upgradeable;

pub(crate) use self::{
    apply_estimate::ApplyEstimate, delta::Delta, dry_run::DRY_RUN_TRIES, outcome::each,
    summary::summarise,
};

use std::{future::ready, sync::Arc};

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use relsync_api::{Check, CheckResult, ClusterReleaseSpec};
use relsync_cluster::{Cluster, Informer, Live, ObjectRef};
use relsync_model::{Baseline, CheckName, truncate};
use relsync_payload::Release;
use relsync_store::Store;
use tokio::time::{Instant, timeout_at};

use self::outcome::CheckOutcome;
use crate::{AcceptancePolicy, KnownRisk, Update};

/// Each piece of evidence costs a watch while the candidate waits.
const MAX_RECHECK_TRIGGERS: usize = 16;
const MAX_MESSAGE_BYTES: usize = 2500;
const OWNERSHIP: &str = "Ownership";

/// A candidate, and all that it is judged by.
#[derive(Clone, Copy)]
pub(crate) struct CheckInput<'a> {
    /// The ClusterRelease's name.
    pub name: &'a str,
    /// Its spec, for the waivers, overrides, limits, handovers and dependencies.
    pub spec: &'a ClusterReleaseSpec,
    /// What the channel has against this update.
    pub risks: &'a [KnownRisk],
    /// Where ClusterReleases live, as the operator.
    pub management_cluster: &'a Cluster,
    /// Where the objects go, as the account that will apply them.
    pub target: &'a Cluster,
    /// The candidate's objects.
    pub candidate: &'a Arc<Release>,
    /// The candidate's payload, by digest.
    pub image: &'a str,
    /// What is installed.
    pub baseline: &'a Baseline,
    /// The release's part of the store, through which other releases are found.
    #[allow(dead_code)]
    pub store: &'a Store,
    /// The candidate was accepted before and the store lost it, so only DryRun and Ownership apply.
    pub recovering: bool,
    /// Rules to follow in place of the usual ones.
    pub acceptance_policy: &'a dyn AcceptancePolicy,
    /// A check that has not ended by then could not check.
    pub deadline: Instant,
}

/// What the checks found.
#[derive(Default)]
pub(crate) struct CheckReport {
    /// Every check's result, with waivers applied, in a fixed order.
    pub checks: Vec<Check>,
    /// Objects whose change may end a refusal.
    pub triggers: Vec<RecheckTrigger>,
    /// Watches that the applier will want too. Holding them until it has joined saves their lists.
    pub informers: Vec<Informer>,
}

/// An object as a refusing check read it.
pub(crate) struct RecheckTrigger {
    pub cluster: Cluster,
    pub address: ObjectRef,
    /// None if it did not exist.
    pub resource_version: Option<Arc<str>>,
}

impl RecheckTrigger {
    fn new(cluster: &Cluster, address: ObjectRef, live: Option<&Live>) -> Self {
        Self {
            cluster: cluster.clone(),
            address,
            resource_version: live.map(|live| live.meta.resource_version.clone()),
        }
    }
}

/// Runs all checks, concurrently.
pub(crate) async fn run(input: CheckInput<'_>) -> CheckReport {
    let accepted = input.baseline.accepted.as_ref().map(|it| &*it.release);
    let delta = Delta::new(accepted, input.candidate, &input.spec.overrides);
    let mut checks = start(input, &delta);
    let is_risk = |name: &str| input.risks.iter().any(|risk| risk.name == name);
    let runs = |name: &str| {
        input
            .acceptance_policy
            .runs_check(&CheckName::Gate(name.into()))
    };
    checks.retain(|(name, _)| runs(name) || is_risk(name));
    checks.extend(added(input));
    let (names, pending): (Vec<_>, Vec<_>) = checks.into_iter().unzip();
    let mut bounded = Vec::new();
    for check in pending {
        bounded.push(timeout_at(input.deadline, check));
    }

    let (request, version) = (&input.spec.desired_update, &input.candidate.info.version);
    let mut report = CheckReport::default();
    for (name, outcome) in names.into_iter().zip(join_all(bounded).await) {
        let mut outcome = outcome.unwrap_or_else(|_| {
            CheckOutcome::could_not_check(
                "it did not end in time; look for a slow admission webhook, or raise spec.loadTimeout",
            )
        });
        if outcome.result.refuses()
            && CheckName::Gate(name.to_owned()).is_waived(request.as_ref(), version)
            && (name != OWNERSHIP
                || request
                    .as_ref()
                    .is_some_and(|it| it.waive.iter().any(|it| it.check == name)))
        {
            outcome.result = CheckResult::Waived;
        }
        if outcome.result.refuses() {
            report.triggers.extend(outcome.triggers);
        }
        report.informers.extend(outcome.informers);
        report.checks.push(Check {
            name: name.to_owned(),
            result: outcome.result,
            message: truncate(&outcome.message, MAX_MESSAGE_BYTES),
        });
    }
    // Every cause has to clear, so whichever are watched, the recheck finds the rest.
    report.triggers.truncate(MAX_RECHECK_TRIGGERS);
    report
}

/// The checks that apply, by name, in the order in which they are reported.
fn start<'a>(
    input: CheckInput<'a>,
    delta: &'a Delta<'a>,
) -> Vec<(&'a str, BoxFuture<'a, CheckOutcome>)> {
    let dry_run = ("DryRun", dry_run::check(input, delta).boxed());
    let ownership = (OWNERSHIP, ownership::check(input, delta).boxed());
    if input.recovering {
        return vec![dry_run, ownership];
    }
    let info = &input.candidate.info;
    let transition = input.baseline.transition_to(input.image);
    let known = |outcome| ready(outcome).boxed();
    let mut checks = vec![
        (
            "Downgrade",
            known(downgrade::check(transition, &info.version)),
        ),
        ("UpdatePath", known(update_path::check(transition, info))),
        (
            "KubernetesVersion",
            kubernetes_version::check(input).boxed(),
        ),
        ("Upgradeable", upgradeable::check(input, transition).boxed()),
        ("Dependencies", dependencies::check(input).boxed()),
    ];
    for known_risk in input
        .risks
        .iter()
        .filter(|_| transition.update_from().is_ok())
    {
        let outcome = risk::check(known_risk, input);
        checks.push((&known_risk.name, known(outcome)));
    }
    for gate in &info.config.gates {
        checks.push((&gate.name, gate::check(input, transition, gate).boxed()));
    }
    let prune_limit = prune_limit::check(transition, delta, input.spec.prune_limit);
    checks.extend([
        ("CRDUpgradeSafety", crd_safety::check(input, delta).boxed()),
        dry_run,
        ownership,
        ("PruneLimit", known(prune_limit)),
    ]);
    checks
}

/// The checks that `acceptance_policy` adds, if the candidate is an update.
fn added<'a>(input: CheckInput<'a>) -> Vec<(&'a str, BoxFuture<'a, CheckOutcome>)> {
    let Some(accepted) = &input.baseline.accepted else {
        return Vec::new();
    };
    let update = Update {
        from: accepted.version(),
        from_image: &accepted.image,
        to: &input.candidate.info.version,
        history: &input.baseline.history,
    };
    let outcome =
        |result: Result<_, _>| result.map_or_else(CheckOutcome::failed, CheckOutcome::passed);
    (input.acceptance_policy.added_checks(&update).into_iter())
        .map(|(name, result)| (name, ready(outcome(result)).boxed()))
        .collect()
}
