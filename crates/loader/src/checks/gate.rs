//! Gates: conditions that the release's author puts on objects in the cluster.

use relsync_api::{CheckResult, HistoryEntry};
use relsync_cluster::ApiError;
use relsync_model::{Transition, truncate};
use relsync_payload::{Expression, ExpressionError, Gate, ObjectId, parse_version};
use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::{CheckInput, RecheckTrigger, outcome::CheckOutcome};
use crate::sandbox::{Frames, Job, Kept, Reply};

pub(super) async fn check(
    input: CheckInput<'_>,
    transition: Transition<'_>,
    gate: &Gate,
) -> CheckOutcome {
    let info = &input.candidate.info;
    if let Some(exempt) = exemption(gate, transition, &info.version, &input.baseline.history) {
        return CheckOutcome::passed(exempt);
    }
    let (wanted, cluster) = (&gate.object, input.target);
    let (group, version) = wanted.group_version();
    let namespace = wanted.namespace.as_deref().unwrap_or_default();
    let mut id = ObjectId::new(group, &wanted.kind, namespace, &wanted.name);
    // As the release's account: a gate must not tell its author what that account may not read.
    let read = async {
        let address = cluster
            .locate(&id, version, &info.default_namespace)
            .await?;
        Ok((cluster.get(&address).await?, address))
    };
    let (live, address) = match read.await {
        Ok(read) => read,
        Err(ApiError::NotServed(kind)) => {
            return closed(gate, &format!("the cluster does not serve {kind}"));
        }
        Err(error) => return CheckOutcome::could_not_check(format!("cannot read {id}: {error}")),
    };
    id.namespace = address.namespace.clone();
    let triggers = RecheckTrigger::new(cluster, address, live.as_ref());
    let object = live.and_then(|live| live.decode().ok());
    let outcome = match input
        .sandbox
        .judge(GateJob {
            gate: gate.clone(),
            id,
            object,
        })
        .await
    {
        Ok((result, message)) => CheckOutcome::new(result, message),
        Err(error) => {
            CheckOutcome::could_not_check(error.during("evaluating the condition").message)
        }
    };
    outcome.because_of([triggers])
}

/// Evaluates a gate's condition on its object.
#[derive(Serialize, Deserialize)]
pub(super) struct GateJob {
    gate: Gate,
    id: ObjectId,
    object: Option<Box<RawValue>>,
}

impl Job for GateJob {
    const NAME: &str = "gate";
    type Output = (CheckResult, String);

    fn run(self, _: Frames<'_>, _: &mut Kept) -> Reply<Self::Output> {
        let object = self
            .object
            .map(|json| serde_json::from_str(json.get()).unwrap_or_default());
        let outcome = judge(&self.gate, &self.id, object.as_ref());
        (outcome.result, outcome.message).into()
    }
}

/// Why the gate does not guard this step, if it does not.
fn exemption(
    gate: &Gate,
    transition: Transition<'_>,
    to: &Version,
    history: &[HistoryEntry],
) -> Option<String> {
    let from = match (transition, transition.update_from()) {
        // Undoing a rollback makes the update once more, and needs a backup once more.
        (Transition::Rollback(from), _) if to > from => from,
        (_, Ok(from)) => from,
        (_, Err(exempt)) => return Some(exempt.to_owned()),
    };
    // After a half-finished update, part of the cluster still runs the version before it.
    let completed = history.iter().find(|entry| entry.is_completed());
    let completed = completed.and_then(|entry| parse_version(&entry.version).ok());
    let applies = gate.applies_to(Some(from)) || gate.applies_to(completed.as_ref());
    (!applies).then(|| format!("it does not apply to updates from {from}"))
}

fn judge(gate: &Gate, id: &ObjectId, object: Option<&Value>) -> CheckOutcome {
    let Some(object) = object else {
        return closed(gate, &format!("{id} does not exist"));
    };
    match Expression::compile(&gate.condition).and_then(|condition| condition.evaluate(object)) {
        Ok(true) => CheckOutcome::passed(format!("{id} meets the condition")),
        Ok(false) | Err(ExpressionError::MissingField(_)) => {
            let condition = truncate(gate.condition.trim(), 300);
            closed(gate, &format!("{id} does not meet {condition}"))
        }
        Err(error) => CheckOutcome::could_not_check(format!(
            "the condition cannot be evaluated on {id}: {error}; correct the object, or the gate in release.yaml"
        )),
    }
}

fn closed(gate: &Gate, cause: &str) -> CheckOutcome {
    CheckOutcome::failed(format!("{} ({cause})", truncate(gate.message.trim(), 1500)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::fixtures::version, *};

    fn gate(condition: &str) -> Gate {
        let object = json!({"apiVersion": "v1", "kind": "Secret", "name": "s"});
        let gate = json!({"name": "G", "object": object, "condition": condition, "from": "<2", "message": "Do it."});
        serde_json::from_value(gate).unwrap()
    }

    #[test]
    fn a_missing_field_closes_a_gate_and_a_broken_condition_cannot_be_checked() {
        let (id, object) = (
            ObjectId::new("", "Secret", "n", "s"),
            json!({"data": {"a": "hunter2"}}),
        );
        let missing = judge(&gate("self.data.b == 'x'"), &id, Some(&object));
        assert_eq!(missing.result, CheckResult::Failed);
        let broken = judge(&gate("int(self.data.a) > 1"), &id, Some(&object));
        assert_eq!(broken.result, CheckResult::CouldNotCheck);
        assert!(!broken.message.contains("hunter2"), "{}", broken.message);
    }

    #[test]
    fn a_gate_guards_the_way_up_and_never_the_way_back() {
        let guards =
            |transition, to| exemption(&gate("true"), transition, &version(to), &[]).is_none();
        let (old, new) = (version("1.5.0"), version("2.0.0"));
        assert!(guards(Transition::Update(&old), "2.0.0"));
        assert!(guards(Transition::Rollback(&old), "2.0.0"));
        assert!(!guards(Transition::Rollback(&old), "1.4.0"));
        assert!(!guards(Transition::Update(&new), "2.1.0"));
        assert!(!guards(Transition::Install, "2.0.0") && !guards(Transition::Reconfigure, "1.5.0"));
    }
}
