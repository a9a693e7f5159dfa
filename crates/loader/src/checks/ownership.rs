//! `Ownership`: the candidate takes no object from another release without a handover.

use std::{collections::BTreeMap, sync::Arc};

use relsync_api::TakeOver;
use relsync_cluster::{ApiError, ApiResource, CacheLookup, Cluster, Informer, Query};
use relsync_model::id_parts;
use relsync_payload::{Object, ObjectId};

use super::{
    CheckInput, Delta, RecheckTrigger,
    dependencies::read_release,
    outcome::{CheckOutcome, Problems, count, each},
};

pub(super) async fn check(input: CheckInput<'_>, delta: &Delta<'_>) -> CheckOutcome {
    let mut by_kind = BTreeMap::<_, Vec<&Object>>::new();
    let deletions = delta.deletions().filter(|it| !delta.is_unmanaged(&it.id));
    for object in delta.changed().into_iter().chain(deletions) {
        // Releases may share a Namespace.
        if delta.before(&object.id).is_none() && !object.id.is("", "Namespace") {
            let kind = (&object.id.group, &object.id.kind, &object.version);
            by_kind.entry(kind).or_default().push(object);
        }
    }
    let kinds: Vec<_> = by_kind.into_values().collect();
    let views = each(&kinds, 16, |objects| managed(input.target, objects[0])).await;

    let (mut problems, mut informers) = (Problems::default(), Vec::new());
    let mut claimed = BTreeMap::<Arc<str>, Vec<_>>::new();
    for (objects, lookup) in kinds.iter().zip(views) {
        let (resource, informer) = match lookup {
            Ok(Some(lookup)) => lookup,
            Ok(None) => continue,
            Err(_) if delta.api_service_of(objects[0]).is_some() => continue,
            Err(error) => {
                let kind = &objects[0].id.kind;
                (problems.inconclusive)
                    .push(format!("cannot list objects of kind {kind}: {error}"));
                continue;
            }
        };
        for Object { id, .. } in objects {
            let address = delta.address(id, &resource);
            if let CacheLookup::Present(seen) = informer.lookup(&address, None)
                && let Some(owner) = seen.owner.filter(|owner| **owner != *input.name)
                && !covers(&input.spec.take_over, &owner, id)
            {
                let triggers = RecheckTrigger {
                    cluster: input.target.clone(),
                    address,
                    resource_version: Some(seen.resource_version),
                };
                claimed.entry(owner).or_default().push((id, triggers));
            }
        }
        informers.push(informer);
    }
    for (owner, objects) in claimed {
        problems.absorb(ask_owner(input, &owner, objects).await);
    }

    let advice = "To move objects to this release, name their release in spec.takeOver; otherwise drop them from one of the two";
    let outcome = problems.into_rejection(advice).unwrap_or_else(|| {
        let new = count(kinds.iter().map(Vec::len).sum(), "new object");
        CheckOutcome::passed(format!("no other release has a claim on its {new}"))
    });
    CheckOutcome {
        informers,
        ..outcome
    }
}

/// The shared watch of the managed objects of `example`'s kind; none if there can be none.
async fn managed(
    cluster: &Cluster,
    example: &Object,
) -> Result<Option<(ApiResource, Informer)>, ApiError> {
    let ObjectId { group, kind, .. } = &example.id;
    let resource = match cluster.resolve(group, &example.version, kind).await {
        // The object may exist all the same, under a version that the candidate replaces.
        Err(ApiError::NotServed(_)) => cluster.resolve_any_version(group, kind).await?,
        resource => Some(resource?),
    };
    let Some(resource) = resource else {
        return Ok(None);
    };
    let informer = cluster.informer(Query::managed(resource.clone()));
    match informer.listed().await {
        Ok(()) => Ok(Some((resource, informer))),
        Err(error) if matches!(error.code(), Some(404 | 405)) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Objects to those of `objects` that `owner` still has a claim on.
async fn ask_owner(
    input: CheckInput<'_>,
    owner: &str,
    objects: Vec<(&ObjectId, RecheckTrigger)>,
) -> Problems {
    let mut problems = Problems::default();
    match read_release(input.management_cluster, owner).await {
        Ok((None, _)) => {}
        Ok((Some(release), owner_trigger)) => {
            let mut owner_trigger = Some(owner_trigger);
            for (id, triggers) in objects {
                // What the owner took from this release, this release leaves alone.
                if !covers(&release.spec.take_over, input.name, id) {
                    (problems.failures).push(format!("{id} belongs to ClusterRelease {owner}"));
                    problems.triggers.extend(owner_trigger.take());
                    problems.triggers.push(triggers);
                }
            }
        }
        Err(error) => {
            (problems.inconclusive).push(format!("cannot read ClusterRelease {owner}: {error}"))
        }
    }
    problems
}

fn covers(take_over_rules: &[TakeOver], from: &str, id: &ObjectId) -> bool {
    take_over_rules
        .iter()
        .any(|rule| rule.covers(from, id_parts(id)))
}
