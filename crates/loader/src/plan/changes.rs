//! What rolling a candidate out would do to each live object.

use relsync_api::TakeOver;
use relsync_cluster::{ApiError, Cluster, Live, ObjectRef, Write, WriteError};
use relsync_model::id_parts;
use relsync_payload::{ApplyPosition, Object, ObjectId};
use serde::Serialize;
use serde_json::Value;

use super::redact;
use crate::{
    LoadContext,
    checks::{ApplyEstimate, DRY_RUN_TRIES, Delta, each},
};

const CONCURRENCY: usize = 16;

/// What would happen to one object.
#[derive(Debug)]
#[non_exhaustive]
pub struct Change {
    /// The object.
    pub id: ObjectId,
    /// Its place in the candidate or, if it is dropped, in the accepted release.
    pub place: ApplyPosition,
    /// What would be done.
    pub action: Action,
    /// The live object and what it would become, less status, bookkeeping and Secrets' values.
    pub states: Option<[Value; 2]>,
    /// Why the server gave no answer, in which case the rest is an estimate.
    pub note: Option<String>,
}

/// What would be done to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Action {
    /// It does not exist yet.
    Create,
    /// It is changed in place.
    Change,
    /// It is deleted and created anew.
    Recreate,
    /// It is deleted.
    Prune,
    /// It leaves the release, and stays in the cluster.
    Leave,
}

/// The changes in apply order, with the removals last.
pub(super) async fn find(
    context: &LoadContext,
    spec: &relsync_api::ClusterReleaseSpec,
    baseline: &relsync_model::Baseline,
    candidate: &relsync_payload::Release,
) -> Vec<Change> {
    let before = baseline.accepted.as_ref().map(|it| &*it.release);
    let (delta, take_over_rules) = (
        &Delta::new(before, candidate, &spec.overrides),
        &spec.take_over,
    );
    let deleted = delta
        .deletions()
        .filter(|object| delta.before(&object.id).is_none());
    let dropped = delta
        .accepted()
        .filter(|object| delta.after(&object.id).is_none());
    let all = delta.candidate().chain(deleted).chain(dropped);
    let objects: Vec<_> = all
        .filter(|object| !delta.is_unmanaged(&object.id))
        .collect();
    let changes = each(&objects, CONCURRENCY, |object| {
        examine(context, take_over_rules, delta, object)
    })
    .await;
    changes.into_iter().flatten().collect()
}

fn change(object: &Object, action: Action) -> Change {
    Change {
        id: object.id.clone(),
        place: object.place.clone(),
        action,
        states: None,
        note: None,
    }
}

async fn examine(
    context: &LoadContext,
    take_over_rules: &[TakeOver],
    delta: &Delta<'_>,
    object: &Object,
) -> Option<Change> {
    let id = &object.id;
    let is_shipped = delta.after(id).is_some();
    let removal = if delta.removes(id) {
        Action::Prune
    } else {
        Action::Leave
    };
    let mut tries = 0;
    let (live, result) = loop {
        tries += 1;
        let (address, live) = match read(&context.target, delta, object).await {
            Ok(Some(found)) => found,
            // A finished Job that has cleaned itself up does not run again.
            Ok(None) if id.is("batch", "Job") && !delta.changes(object) => return None,
            Ok(None) => return is_shipped.then(|| change(object, Action::Create)),
            Err(error) => {
                let action = match delta.before(id) {
                    _ if !is_shipped => removal,
                    None => Action::Create,
                    Some(_) if delta.changes(object) => Action::Change,
                    Some(_) => return None,
                };
                return Some(Change {
                    note: Some(format!("it cannot be read: {error}")),
                    ..change(object, action)
                });
            }
        };
        if is_anothers(context, take_over_rules, delta, id, &live)
            || (is_shipped && object.directives.create_only)
        {
            return None;
        }
        if !is_shipped {
            return Some(change(object, removal));
        }
        let write = Write {
            object,
            address: &address,
            ignored: &delta.ignored(id),
            dry_run: true,
        };
        match context.target.apply(write, Some(&live)).await {
            Err(WriteError::Api(error)) if error.code() == Some(409) && tries < DRY_RUN_TRIES => {}
            result => break (live, result),
        }
    };
    compare(delta, object, live.value(), result)
}

async fn read(
    cluster: &Cluster,
    delta: &Delta<'_>,
    object: &Object,
) -> Result<Option<(ObjectRef, Live)>, ApiError> {
    let id = &object.id;
    let resource = match cluster.resolve(&id.group, &object.version, &id.kind).await {
        // The candidate may move an object to a version that it has yet to bring.
        Err(ApiError::NotServed(_)) if delta.before(id).is_some() => {
            cluster.resolve_any_version(&id.group, &id.kind).await?
        }
        Err(ApiError::NotServed(_)) => None,
        resource => Some(resource?),
    };
    let Some(address) = resource.map(|resource| delta.address(id, &resource)) else {
        return Ok(None);
    };
    Ok(cluster.get(&address).await?.map(|live| (address, live)))
}

/// Whether the object is with another release by agreement, so that this one leaves it alone.
fn is_anothers(
    context: &LoadContext,
    take_over_rules: &[TakeOver],
    delta: &Delta<'_>,
    id: &ObjectId,
    live: &Live,
) -> bool {
    let Some(owner) = live.meta.owner().filter(|owner| **owner != *context.name) else {
        return false;
    };
    let takes_it = take_over_rules
        .iter()
        .any(|rule| rule.covers(owner, id_parts(id)));
    let claims_it =
        delta.before(id).is_none() && delta.after(id).is_some() && !id.is("", "Namespace");
    !takes_it && !claims_it
}

fn compare(
    delta: &Delta<'_>,
    object: &Object,
    live: Value,
    result: Result<Live, WriteError>,
) -> Option<Change> {
    let (action, note) = match &result {
        Ok(_) => (Action::Change, None),
        Err(WriteError::Immutable(_)) if object.directives.recreate => (Action::Recreate, None),
        Err(error) => (
            Action::Change,
            Some(format!("estimated, since the dry run says: {error}")),
        ),
    };
    let after = match result {
        Ok(applied) => applied.value(),
        Err(_) => {
            let mut estimate = live.clone();
            ApplyEstimate::of(&object.id, delta)?.apply_to(&mut estimate);
            estimate
        }
    };
    let states = redact::comparable(&object.id, [live, after]);
    (states[0] != states[1] || action == Action::Recreate).then(|| Change {
        states: Some(states),
        note,
        ..change(object, action)
    })
}
