//! `Ownership`: the candidate takes no object from another release without a handover.

use std::{collections::BTreeMap, sync::Arc};

use relsync_api::TakeOver;
use relsync_cluster::{ApiError, Cluster, Query, Resource, View, Watch, id_parts};
use relsync_payload::{Object, ObjectId};

use super::{
    Delta, Evidence, Subject,
    dependencies::read_release,
    finding::{Finding, Objections, count, each},
};

pub(super) async fn check(subject: Subject<'_>, delta: &Delta<'_>) -> Finding {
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
    let views = each(&kinds, 16, |objects| managed(subject.target, objects[0])).await;

    let (mut objections, mut watches) = (Objections::default(), Vec::new());
    let mut claimed = BTreeMap::<Arc<str>, Vec<_>>::new();
    for (objects, view) in kinds.iter().zip(views) {
        let (resource, watch) = match view {
            Ok(Some(view)) => view,
            Ok(None) => continue,
            Err(_) if delta.api_service_of(objects[0]).is_some() => continue,
            Err(error) => {
                let kind = &objects[0].id.kind;
                (objections.doubts).push(format!("cannot list objects of kind {kind}: {error}"));
                continue;
            }
        };
        for Object { id, .. } in objects {
            let address = delta.address(id, &resource);
            if let View::Present(seen) = watch.view(&address, None)
                && let Some(owner) = seen.owner.filter(|owner| **owner != *subject.name)
                && !covers(&subject.spec.take_over, &owner, id)
            {
                let evidence = Evidence {
                    cluster: subject.target.clone(),
                    address,
                    resource_version: Some(seen.resource_version),
                };
                claimed.entry(owner).or_default().push((id, evidence));
            }
        }
        watches.push(watch);
    }
    for (owner, objects) in claimed {
        objections.absorb(ask_owner(subject, &owner, objects).await);
    }

    let advice = "To move objects to this release, name their release in spec.takeOver; otherwise drop them from one of the two";
    let finding = objections.refusal(advice).unwrap_or_else(|| {
        let new = count(kinds.iter().map(Vec::len).sum(), "new object");
        Finding::passed(format!("no other release has a claim on its {new}"))
    });
    Finding { watches, ..finding }
}

/// The shared watch of the managed objects of `example`'s kind; none if there can be none.
async fn managed(
    cluster: &Cluster,
    example: &Object,
) -> Result<Option<(Resource, Watch)>, ApiError> {
    let ObjectId { group, kind, .. } = &example.id;
    let resource = match cluster.resolve(group, &example.version, kind).await {
        // The object may exist all the same, under a version that the candidate replaces.
        Err(ApiError::NotServed(_)) => cluster.resolve_any_version(group, kind).await?,
        resource => Some(resource?),
    };
    let Some(resource) = resource else {
        return Ok(None);
    };
    let watch = cluster.watch(Query::managed(resource.clone()));
    match watch.listed().await {
        Ok(()) => Ok(Some((resource, watch))),
        Err(error) if matches!(error.code(), Some(404 | 405)) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Objects to those of `objects` that `owner` still has a claim on.
async fn ask_owner(
    subject: Subject<'_>,
    owner: &str,
    objects: Vec<(&ObjectId, Evidence)>,
) -> Objections {
    let mut objections = Objections::default();
    match read_release(subject.home, owner).await {
        Ok((None, _)) => {}
        Ok((Some(release), owner_evidence)) => {
            let mut owner_evidence = Some(owner_evidence);
            for (id, evidence) in objects {
                // What the owner took from this release, this release leaves alone.
                if !covers(&release.spec.take_over, subject.name, id) {
                    (objections.faults).push(format!("{id} belongs to ClusterRelease {owner}"));
                    objections.evidence.extend(owner_evidence.take());
                    objections.evidence.push(evidence);
                }
            }
        }
        Err(error) => {
            (objections.doubts).push(format!("cannot read ClusterRelease {owner}: {error}"))
        }
    }
    objections
}

fn covers(handovers: &[TakeOver], from: &str, id: &ObjectId) -> bool {
    handovers
        .iter()
        .any(|handover| handover.covers(from, id_parts(id)))
}
