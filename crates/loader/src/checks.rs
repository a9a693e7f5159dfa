//! Judges a whole candidate against the cluster, without writing anything.

mod crd_safety;
mod delta;
mod dependencies;
mod downgrade;
mod dry_run;
mod finding;
#[cfg(test)]
mod fixtures;
mod gate;
mod kubernetes_version;
mod ownership;
mod prune_limit;
mod rewrite;
mod risk;
mod step;
mod summary;
mod update_path;
mod upgradeable;

pub(crate) use self::{
    delta::Delta, dry_run::DRY_RUN_TRIES, finding::each, rewrite::Rewrite, step::Step,
    summary::summarise,
};

use std::{future::ready, sync::Arc};

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use relsync_api::{Check, CheckResult, ClusterReleaseSpec, DesiredUpdate, HistoryEntry};
use relsync_cluster::{Address, Cluster, Live, Watch, clip};
use relsync_payload::{Release, parse_version};
use semver::Version;
use tokio::time::{Instant, timeout_at};

use self::finding::Finding;
use crate::{KnownRisk, Regime, Update, UpdateCheck};

/// Each piece of evidence costs a watch while the candidate waits.
const MOST_EVIDENCE: usize = 16;
const LONGEST_MESSAGE: usize = 2500;
const OWNERSHIP: &str = "Ownership";

/// A candidate, and all that it is judged by.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    /// The ClusterRelease's name.
    pub name: &'a str,
    /// Its spec, for the waivers, overrides, limits, handovers and dependencies.
    pub spec: &'a ClusterReleaseSpec,
    /// What the channel has against this update.
    pub risks: &'a [KnownRisk],
    /// Where ClusterReleases live, as the operator.
    pub home: &'a Cluster,
    /// Where the objects go, as the account that will apply them.
    pub target: &'a Cluster,
    /// The candidate's objects.
    pub candidate: &'a Arc<Release>,
    /// The candidate's payload, by digest.
    pub image: &'a str,
    /// The accepted release and its payload by digest; none before the first install.
    pub accepted: Option<(&'a Arc<Release>, &'a str)>,
    /// The rollouts so far, newest first.
    pub history: &'a [HistoryEntry],
    /// The candidate was accepted before and the store lost it, so only DryRun and Ownership apply.
    pub recovering: bool,
    /// Rules to follow in place of the usual ones.
    pub regime: Option<&'a Regime>,
    /// A check that has not ended by then could not check.
    pub deadline: Instant,
}

/// What the checks found.
#[derive(Default)]
pub(crate) struct Report {
    /// Every check's result, with waivers applied, in a fixed order.
    pub checks: Vec<Check>,
    /// Objects whose change may end a refusal.
    pub evidence: Vec<Evidence>,
    /// Watches that the applier will want too. Holding them until it has joined saves their lists.
    pub watches: Vec<Watch>,
}

/// An object as a refusing check read it.
pub(crate) struct Evidence {
    pub cluster: Cluster,
    pub address: Address,
    /// None if it did not exist.
    pub resource_version: Option<Arc<str>>,
}

impl Evidence {
    fn new(cluster: &Cluster, address: Address, live: Option<&Live>) -> Self {
        Self {
            cluster: cluster.clone(),
            address,
            resource_version: live.map(|live| live.meta.resource_version.clone()),
        }
    }
}

/// Runs all checks, concurrently.
pub(crate) async fn run(subject: Subject<'_>) -> Report {
    let accepted = subject.accepted.map(|(release, _)| &**release);
    let delta = Delta::new(accepted, subject.candidate, &subject.spec.overrides);
    let mut checks = start(subject, &delta);
    let is_risk = |name: &str| subject.risks.iter().any(|risk| risk.name == name);
    if let Some(regime) = subject.regime {
        checks.retain(|(name, _)| regime.kept_checks.contains(name) || is_risk(name));
        checks.extend(added(subject, regime));
    }
    let (names, pending): (Vec<_>, Vec<_>) = checks.into_iter().unzip();
    let mut bounded = Vec::new();
    for check in pending {
        bounded.push(timeout_at(subject.deadline, check));
    }

    let (request, version) = (
        &subject.spec.desired_update,
        &subject.candidate.info.version,
    );
    let mut report = Report::default();
    for (name, finding) in names.into_iter().zip(join_all(bounded).await) {
        let mut finding = finding.unwrap_or_else(|_| {
            Finding::could_not_check(
                "it did not end in time; look for a slow admission webhook, or raise spec.loadTimeout",
            )
        });
        if finding.result.refuses() && request.as_ref().is_some_and(|r| waives(r, name, version)) {
            finding.result = CheckResult::Waived;
        }
        if finding.result.refuses() {
            report.evidence.extend(finding.evidence);
        }
        report.watches.extend(finding.watches);
        report.checks.push(Check {
            name: name.to_owned(),
            result: finding.result,
            message: clip(&finding.message, LONGEST_MESSAGE),
        });
    }
    // Every cause has to clear, so whichever are watched, the recheck finds the rest.
    report.evidence.truncate(MOST_EVIDENCE);
    report
}

/// The checks that apply, by name, in the order in which they are reported.
fn start<'a>(subject: Subject<'a>, delta: &'a Delta<'a>) -> Vec<(&'a str, BoxFuture<'a, Finding>)> {
    let dry_run = ("DryRun", dry_run::check(subject, delta).boxed());
    let ownership = (OWNERSHIP, ownership::check(subject, delta).boxed());
    if subject.recovering {
        return vec![dry_run, ownership];
    }
    let info = &subject.candidate.info;
    let accepted = (subject.accepted).map(|(release, image)| (&release.info.version, image));
    let step = Step::new(accepted, subject.image, subject.history);
    let known = |finding| ready(finding).boxed();
    let mut checks = vec![
        ("Downgrade", known(downgrade::check(step, &info.version))),
        ("UpdatePath", known(update_path::check(step, info))),
        (
            "KubernetesVersion",
            kubernetes_version::check(subject).boxed(),
        ),
        ("Upgradeable", upgradeable::check(subject, step).boxed()),
        ("Dependencies", dependencies::check(subject).boxed()),
    ];
    for known_risk in subject.risks.iter().filter(|_| step.update_from().is_ok()) {
        let finding = risk::check(known_risk, subject);
        checks.push((&known_risk.name, known(finding)));
    }
    for gate in &info.config.gates {
        checks.push((&gate.name, gate::check(subject, step, gate).boxed()));
    }
    let prune_limit = prune_limit::check(step, delta, subject.spec.prune_limit);
    checks.extend([
        (
            "CRDUpgradeSafety",
            crd_safety::check(subject, delta).boxed(),
        ),
        dry_run,
        ownership,
        ("PruneLimit", known(prune_limit)),
    ]);
    checks
}

/// The checks that `regime` adds, if the candidate is an update.
fn added<'a>(subject: Subject<'a>, regime: &Regime) -> Vec<(&'a str, BoxFuture<'a, Finding>)> {
    let Some((accepted, from_image)) = subject.accepted else {
        return Vec::new();
    };
    let update = Update {
        from: &accepted.info.version,
        from_image,
        to: &subject.candidate.info.version,
        history: subject.history,
    };
    let judge = |check: &UpdateCheck| check(&update).map_or_else(Finding::failed, Finding::passed);
    (regime.added_checks.iter())
        .map(|(name, check)| (*name, ready(judge(check)).boxed()))
        .collect()
}

pub(crate) fn waives(request: &DesiredUpdate, check: &str, version: &Version) -> bool {
    let is_for_candidate = |text: &str| parse_version(text).is_ok_and(|named| named == *version);
    (request.force && check != OWNERSHIP)
        || (request.waive.iter()).any(|w| w.check == check && is_for_candidate(&w.version))
}

#[cfg(test)]
mod tests {
    use relsync_api::Waiver;

    use super::{fixtures::version, *};

    #[test]
    fn a_waiver_is_for_one_check_and_one_version() {
        let waiver = Waiver {
            check: "DryRun".into(),
            version: "v1.1.0".into(),
        };
        let request = DesiredUpdate {
            waive: vec![waiver],
            ..DesiredUpdate::default()
        };
        assert!(waives(&request, "DryRun", &version("1.1.0")));
        assert!(!waives(&request, "DryRun", &version("1.1.1")));
        assert!(!waives(&request, "Downgrade", &version("1.1.0")));
    }
}
