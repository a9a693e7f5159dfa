//! `DryRun`: the API server would take each object that the candidate adds or changes.

mod admission;
mod prospects;

use std::collections::{BTreeSet, HashMap};

use relsync_cluster::{Address, ApiError, Lane, Live, Write, WriteError, enumerate};
use relsync_payload::Object;

use self::prospects::Prospects;
use super::{
    Delta, Evidence, Subject,
    finding::{Finding, Objections, count, each},
};

const AT_ONCE: usize = 16;
/// A tailored write names the version that was read, which a status update may overtake.
pub(crate) const DRY_RUN_TRIES: usize = 4;
const MOST_SUSPECTS: usize = 8;

/// What became of one object.
enum Outcome {
    /// The server would take it.
    Valid { exists: bool },
    /// It is create-only, and exists.
    Untouched,
    /// Only the rollout can tell, for this reason.
    NotYet(String),
    /// The server would not take it, or did not say. The addresses are where the cause may lie.
    Refused(WriteError, Vec<Address>),
}

pub(super) async fn check(subject: Subject<'_>, delta: &Delta<'_>) -> Finding {
    let changed = delta.changed();
    let mut prospects = Prospects::new(delta, subject.candidate, subject.history);
    let (namespaces, mut rest): (Vec<_>, Vec<_>) = changed
        .into_iter()
        .partition(|object| object.id.is("", "Namespace"));

    // A Namespace's own dry run tells whether it exists, which saves a request for each object in it.
    let mut outcomes = try_all(subject, delta, &prospects, namespaces).await;
    for (namespace, outcome) in &outcomes {
        if matches!(outcome, Outcome::Valid { exists: false }) {
            prospects.will_create(namespace);
        }
    }
    rest.retain(|object| {
        let reason = prospects.foresee(object);
        let is_checkable = reason.is_none();
        outcomes.extend(reason.map(|reason| (*object, Outcome::NotYet(reason))));
        is_checkable
    });
    outcomes.extend(try_all(subject, delta, &prospects, rest).await);

    let (mut objections, passed, suspects) = tally(outcomes);
    let operator = subject.target.as_operator();
    for address in suspects {
        if let Ok(live) = operator.get(&address).await {
            (objections.evidence).push(Evidence::new(&operator, address, live.as_ref()));
        }
    }
    objections
        .refusal("Correct the manifests, or what refuses them in the cluster")
        .unwrap_or_else(|| Finding::passed(passed))
}

async fn try_all<'a>(
    subject: Subject<'_>,
    delta: &Delta<'_>,
    prospects: &Prospects<'_>,
    objects: Vec<&'a Object>,
) -> Vec<(&'a Object, Outcome)> {
    // Discovery remembers only hits, so each kind is looked up once here.
    let kind = |object: &'a Object| (&*object.id.group, &*object.version, &*object.id.kind);
    let kinds = Vec::from_iter(objects.iter().copied().map(kind).collect::<BTreeSet<_>>());
    let resolved = each(&kinds, AT_ONCE, |(g, v, k)| subject.target.resolve(g, v, k)).await;
    let resources: HashMap<_, _> = kinds.iter().copied().zip(resolved).collect();

    let outcomes = each(&objects, AT_ONCE, |object| {
        let resource = resources[&kind(object)].clone();
        async move {
            let address = resource.map(|resource| delta.address(&object.id, &resource));
            let result = match &address {
                Ok(address) => {
                    let attempt = attempt(subject, delta, object, address);
                    subject.target.in_turn(Lane::Bulk, attempt).await
                }
                Err(error) => Err(error.clone().into()),
            };
            result.unwrap_or_else(|error| judge(prospects, object, address.ok(), error))
        }
    });
    let outcomes = outcomes.await;
    objects.into_iter().zip(outcomes).collect()
}

async fn attempt(
    subject: Subject<'_>,
    delta: &Delta<'_>,
    object: &Object,
    address: &Address,
) -> Result<Outcome, WriteError> {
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
            subject.target.get(address).await?
        } else {
            None
        };
        if object.directives.create_only && live.is_some() {
            return Ok(Outcome::Untouched);
        }
        match subject.target.apply(write, live.as_ref()).await {
            Err(WriteError::Api(error)) if error.code() == Some(409) && tries < DRY_RUN_TRIES => {}
            // What a dry run creates is never stored, so it has no resourceVersion.
            result => {
                let exists = !result?.meta.resource_version.is_empty();
                return Ok(Outcome::Valid { exists });
            }
        }
    }
}

fn judge(
    prospects: &Prospects<'_>,
    object: &Object,
    address: Option<Address>,
    error: WriteError,
) -> Outcome {
    let directives = &object.directives;
    match &error {
        WriteError::Immutable(_) if directives.recreate || directives.versioned => {
            Outcome::Valid { exists: true }
        }
        WriteError::Immutable(_) => Outcome::Refused(error, address.into_iter().collect()),
        WriteError::NeedsMigration => Outcome::NotYet(format!("{error}, which the rollout mends")),
        WriteError::Api(cause) => match prospects.excuse(object, cause) {
            Some(reason) => Outcome::NotYet(reason),
            None => {
                let suspects = prospects::suspects(object, cause);
                Outcome::Refused(error, suspects)
            }
        },
    }
}

/// Whether the error leaves open what the server thinks of the object.
fn is_inconclusive(error: &WriteError) -> bool {
    match error {
        WriteError::Api(ApiError::NotServed(_) | ApiError::Refused { code: 404, .. }) => false,
        WriteError::Api(error) => {
            error.is_transient() || error.to_string().ends_with("does not support dry run")
        }
        _ => false,
    }
}

/// The objections, the message in case there are none, and the objects worth watching.
fn tally(outcomes: Vec<(&Object, Outcome)>) -> (Objections, String, Vec<Address>) {
    let (mut objections, mut suspects) = (Objections::default(), Vec::new());
    let (mut valid, mut not_yet) = (0, Vec::new());
    for (Object { id, origin, .. }, outcome) in outcomes {
        match outcome {
            Outcome::Valid { .. } => valid += 1,
            Outcome::Untouched => {}
            Outcome::NotYet(reason) => not_yet.push((id, reason)),
            Outcome::Refused(error, causes) => {
                let list = match is_inconclusive(&error) {
                    true => &mut objections.doubts,
                    false => &mut objections.faults,
                };
                list.push(format!("{id} ({origin}): {error}"));
                for cause in causes {
                    if suspects.len() < MOST_SUSPECTS && !suspects.contains(&cause) {
                        suspects.push(cause);
                    }
                }
            }
        }
    }
    let mut passed = format!(
        "the API server would take {}",
        count(valid, "new or changed object")
    );
    if !not_yet.is_empty() {
        // One example of each reason, with the guesses first: they are what a reader should check.
        let total = not_yet.len();
        let mut reasons = BTreeSet::new();
        not_yet.retain(|(_, reason)| reasons.insert(reason.clone()));
        not_yet.sort_by_key(|(_, reason)| !reason.contains(prospects::GUESS));
        let examples = not_yet
            .iter()
            .take(5)
            .map(|(id, reason)| format!("{id}: {reason}"));
        passed += &format!(
            "; {total} not checkable yet, such as {}",
            enumerate(examples, 5)
        );
    }
    (objections, passed, suspects)
}
