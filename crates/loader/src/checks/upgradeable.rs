//! `Upgradeable`: no component and no override objects to a minor or major update.

use relsync_cluster::{ApiError, Cluster, Live};
use relsync_model::{Transition, UpgradeBlocker};
use relsync_payload::Object;

use super::{
    CheckInput, RecheckTrigger,
    outcome::{CheckOutcome, Problems, each},
};

pub(super) async fn check(input: CheckInput<'_>, transition: Transition<'_>) -> CheckOutcome {
    let accepted = match transition.update_from() {
        Ok(accepted) => accepted,
        Err(exempt) => return CheckOutcome::passed(exempt),
    };
    // Once a minor update has begun, a patch to it must get through. Until then, none of it is installed.
    let completed = input
        .baseline
        .completed_version()
        .filter(|_| input.baseline.rollout().is_none());
    let to = &input.candidate.info.version;
    if [accepted]
        .into_iter()
        .chain(&completed)
        .all(|from| !UpgradeBlocker::applies(from, to))
    {
        return CheckOutcome::passed("this is not a minor or major update");
    }
    let mut problems = Problems::default();
    let by_override = UpgradeBlocker::all([], &input.spec.overrides);
    problems
        .failures
        .extend(by_override.iter().map(ToString::to_string));
    let installed = input
        .baseline
        .revisions()
        .flat_map(|it| &it.release.objects);
    let mut listed = std::collections::HashSet::new();
    let components: Vec<_> = installed
        .filter(|it| it.is_component() && listed.insert(&it.id))
        .collect();
    let cluster = input.target.as_operator();
    let answers = each(&components, 8, |component| ask(&cluster, component)).await;
    for (Object { id, .. }, answer) in components.into_iter().zip(answers) {
        match answer {
            Ok(None) | Err(ApiError::NotServed(_)) => {}
            Ok(Some((blocker, trigger))) => {
                problems.failures.push(blocker.to_string());
                problems.triggers.push(trigger);
            }
            Err(error) => problems
                .inconclusive
                .push(format!("cannot read {id}: {error}")),
        }
    }
    problems
        .into_rejection("Minor and major updates wait until that is cleared; patch updates do not")
        .unwrap_or_else(|| CheckOutcome::passed("no component and no override blocks the update"))
}

async fn ask(
    cluster: &Cluster,
    component: &Object,
) -> Result<Option<(UpgradeBlocker, RecheckTrigger)>, ApiError> {
    let address = cluster
        .locate(&component.id, &component.version, "")
        .await?;
    let live = cluster.get(&address).await?;
    let conditions = live.as_ref().map(Live::conditions).unwrap_or_default();
    let blocker = UpgradeBlocker::of_component(&component.id.to_string(), &conditions);
    Ok(blocker.map(|it| (it, RecheckTrigger::new(cluster, address, live.as_ref()))))
}
