//! `DryRun`: the API server would take each object that the candidate adds or changes.

mod admission;
mod pending_changes;

use std::collections::{BTreeSet, HashMap};

use relsync_cluster::{ApiError, Live, ObjectRef, Priority, Write, WriteError};
use relsync_model::join_limited;
use relsync_payload::Object;

use self::pending_changes::PendingChanges;
use super::{
    CheckInput, Delta, RecheckTrigger,
    outcome::{CheckOutcome, Problems, count, each},
};

const CONCURRENCY: usize = 16;
/// A tailored write names the version that was read, which a status update may overtake.
pub(crate) const DRY_RUN_TRIES: usize = 4;
const MAX_LIKELY_CAUSES: usize = 8;

/// What became of one object.
enum DryRunResult {
    /// The server would take it.
    Valid { exists: bool },
    /// It is create-only, and exists.
    Untouched,
    /// Only the rollout can tell, for this reason.
    Skipped(String),
    /// The server would not take it, or did not say. The addresses are where the cause may lie.
    Rejected(WriteError, Vec<ObjectRef>),
}

pub(super) async fn check(input: CheckInput<'_>, delta: &Delta<'_>) -> CheckOutcome {
    let changed = delta.changed();
    let mut pending_changes = PendingChanges::new(delta, input.candidate, &input.baseline.history);
    let (namespaces, mut rest): (Vec<_>, Vec<_>) = changed
        .into_iter()
        .partition(|object| object.id.is("", "Namespace"));

    // A Namespace's own dry run tells whether it exists, which saves a request for each object in it.
    let mut outcomes = try_all(input, delta, &pending_changes, namespaces).await;
    for (namespace, outcome) in &outcomes {
        if matches!(outcome, DryRunResult::Valid { exists: false }) {
            pending_changes.will_create(namespace);
        }
    }
    rest.retain(|object| {
        let reason = pending_changes.skip_reason(object);
        let is_checkable = reason.is_none();
        outcomes.extend(reason.map(|reason| (*object, DryRunResult::Skipped(reason))));
        is_checkable
    });
    outcomes.extend(try_all(input, delta, &pending_changes, rest).await);

    let (mut problems, passed, likely_causes) = tally(outcomes);
    let operator = input.target.as_operator();
    for address in likely_causes {
        if let Ok(live) = operator.get(&address).await {
            (problems.triggers).push(RecheckTrigger::new(&operator, address, live.as_ref()));
        }
    }
    problems
        .into_rejection("Correct the manifests, or what refuses them in the cluster")
        .unwrap_or_else(|| CheckOutcome::passed(passed))
}

async fn try_all<'a>(
    input: CheckInput<'_>,
    delta: &Delta<'_>,
    pending_changes: &PendingChanges<'_>,
    objects: Vec<&'a Object>,
) -> Vec<(&'a Object, DryRunResult)> {
    // Discovery remembers only hits, so each kind is looked up once here.
    let kind = |object: &'a Object| (&*object.id.group, &*object.version, &*object.id.kind);
    let kinds = Vec::from_iter(objects.iter().copied().map(kind).collect::<BTreeSet<_>>());
    let resolved = each(&kinds, CONCURRENCY, |(g, v, k)| {
        input.target.resolve(g, v, k)
    })
    .await;
    let resources: HashMap<_, _> = kinds.iter().copied().zip(resolved).collect();

    let outcomes = each(&objects, CONCURRENCY, |object| {
        let resource = resources[&kind(object)].clone();
        async move {
            let address = resource.map(|resource| delta.address(&object.id, &resource));
            let result = match &address {
                Ok(address) => {
                    let attempt = attempt(input, delta, object, address);
                    input.target.with_permit(Priority::Bulk, attempt).await
                }
                Err(error) => Err(error.clone().into()),
            };
            result.unwrap_or_else(|error| judge(pending_changes, object, address.ok(), error))
        }
    });
    let outcomes = outcomes.await;
    objects.into_iter().zip(outcomes).collect()
}

async fn attempt(
    input: CheckInput<'_>,
    delta: &Delta<'_>,
    object: &Object,
    address: &ObjectRef,
) -> Result<DryRunResult, WriteError> {
    let ignored = delta.ignored(&object.id);
    let write = Write {
        object,
        address,
        ignored: &ignored,
        dry_run: true,
    };
    // All that a new workload could learn from the live one is its replica count.
    let is_new = delta.before(&object.id).is_none() && ignored.is_empty();
    let reads = object.directives.create_only || (write.needs_live() && !is_new);
    let mut tries = 0;
    loop {
        tries += 1;
        let live: Option<Live> = if reads {
            input.target.get(address).await?
        } else {
            None
        };
        if object.directives.create_only && live.is_some() {
            return Ok(DryRunResult::Untouched);
        }
        match input.target.apply(write, live.as_ref()).await {
            Err(WriteError::Api(error)) if error.code() == Some(409) && tries < DRY_RUN_TRIES => {}
            // What a dry run creates is never stored, so it has no resourceVersion.
            result => {
                let exists = !result?.meta.resource_version.is_empty();
                return Ok(DryRunResult::Valid { exists });
            }
        }
    }
}

fn judge(
    pending_changes: &PendingChanges<'_>,
    object: &Object,
    address: Option<ObjectRef>,
    error: WriteError,
) -> DryRunResult {
    let directives = &object.directives;
    match &error {
        WriteError::Immutable(_) if directives.recreate || directives.versioned => {
            DryRunResult::Valid { exists: true }
        }
        WriteError::Immutable(_) => DryRunResult::Rejected(error, address.into_iter().collect()),
        WriteError::NeedsMigration => {
            DryRunResult::Skipped(format!("{error}, which the rollout mends"))
        }
        WriteError::Api(cause) => match pending_changes.expected_error(object, cause) {
            Some(reason) => DryRunResult::Skipped(reason),
            None => {
                let likely_causes = pending_changes::likely_causes(object, cause);
                DryRunResult::Rejected(error, likely_causes)
            }
        },
    }
}

/// Whether the error leaves open what the server thinks of the object.
fn is_inconclusive(error: &WriteError) -> bool {
    match error {
        WriteError::Api(ApiError::NotServed(_) | ApiError::Status { code: 404, .. }) => false,
        WriteError::Api(error) => {
            error.is_transient() || error.to_string().ends_with("does not support dry run")
        }
        _ => false,
    }
}

/// The objections, the message in case there are none, and the objects worth watching.
fn tally(outcomes: Vec<(&Object, DryRunResult)>) -> (Problems, String, Vec<ObjectRef>) {
    let (mut problems, mut likely_causes) = (Problems::default(), Vec::new());
    let (mut valid, mut skipped) = (0, Vec::new());
    for (Object { id, origin, .. }, outcome) in outcomes {
        match outcome {
            DryRunResult::Valid { .. } => valid += 1,
            DryRunResult::Untouched => {}
            DryRunResult::Skipped(reason) => skipped.push((id, reason)),
            DryRunResult::Rejected(error, causes) => {
                let list = match is_inconclusive(&error) {
                    true => &mut problems.inconclusive,
                    false => &mut problems.failures,
                };
                list.push(format!("{id} ({origin}): {error}"));
                for cause in causes {
                    if likely_causes.len() < MAX_LIKELY_CAUSES && !likely_causes.contains(&cause) {
                        likely_causes.push(cause);
                    }
                }
            }
        }
    }
    let mut passed = format!(
        "the API server would take {}",
        count(valid, "new or changed object")
    );
    if !skipped.is_empty() {
        // One example of each reason, with the guesses first: they are what a reader should check.
        let total = skipped.len();
        let mut reasons = BTreeSet::new();
        skipped.retain(|(_, reason)| reasons.insert(reason.clone()));
        skipped.sort_by_key(|(_, reason)| !reason.contains(pending_changes::GUESS));
        let examples = skipped
            .iter()
            .take(5)
            .map(|(id, reason)| format!("{id}: {reason}"));
        passed += &format!(
            "; {total} not checkable yet, such as {}",
            join_limited(examples, 5)
        );
    }
    (problems, passed, likely_causes)
}
