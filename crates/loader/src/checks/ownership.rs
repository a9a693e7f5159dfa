//! `Ownership`: the candidate takes no object from another release unless `spec.takeOver` says so.

use std::collections::BTreeSet;

use relsync_cluster::ApiResource;

use super::{
    CheckInput, RecheckTrigger,
    actions::Actions,
    delta::Delta,
    outcome::{CheckOutcome, Problems, count},
};

pub(super) async fn check(
    input: CheckInput<'_>,
    delta: &Delta<'_>,
    actions: &Actions<'_>,
) -> CheckOutcome {
    let mut problems = Problems {
        inconclusive: actions.unknown.clone(),
        ..Problems::default()
    };
    let mut owners = BTreeSet::new();
    for conflict in &actions.conflicts {
        let (id, owner) = (conflict.id, &conflict.owner);
        problems
            .failures
            .push(format!("{id} belongs to ClusterRelease {owner}"));
        // The conflict also ends when the owner is deleted, or takes the object over.
        let address = ApiResource::cluster_releases().at("", owner);
        if owners.insert(owner)
            && let Ok(release) = input.management_cluster.get(&address).await
        {
            problems.triggers.push(RecheckTrigger::new(
                input.management_cluster,
                address,
                release.as_ref(),
            ));
        }
        problems.triggers.push(RecheckTrigger {
            cluster: input.target.clone(),
            address: conflict.address.clone(),
            resource_version: Some(conflict.resource_version.clone()),
        });
    }
    let advice = "To move objects to this release, name their release in spec.takeOver; otherwise drop them from one of the two";
    problems.into_rejection(advice).unwrap_or_else(|| {
        let new = delta
            .candidate()
            .filter(|it| delta.before(&it.id).is_none());
        CheckOutcome::passed(format!(
            "no other release has a claim on its {}",
            count(new.count(), "new object")
        ))
    })
}
