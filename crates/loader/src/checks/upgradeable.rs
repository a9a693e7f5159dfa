//! `Upgradeable`: no component and no override objects to a minor or major update.

use relsync_cluster::{ApiError, Cluster};
use relsync_model::Transition;
use relsync_payload::{Object, ObjectId};
use serde_json::Value;

use super::{
    CheckInput, RecheckTrigger,
    outcome::{CheckOutcome, Problems, each},
};

pub(super) async fn check(input: CheckInput<'_>, transition: Transition<'_>) -> CheckOutcome {
    let to = &input.candidate.info.version;
    match transition.update_from() {
        Err(exempt) => return CheckOutcome::passed(exempt),
        Ok(from) if (to.major, to.minor) <= (from.major, from.minor) => {
            return CheckOutcome::passed("this is not a minor or major update");
        }
        Ok(_) => {}
    }
    let mut problems = Problems::default();
    for o in input.spec.overrides.iter().filter(|o| o.unmanaged) {
        let id = ObjectId::new(&o.group, &o.kind, &o.namespace, &o.name);
        (problems.failures).push(format!("spec.overrides leaves {id} unmanaged"));
    }
    let accepted = input
        .baseline
        .accepted
        .iter()
        .flat_map(|it| &it.release.objects);
    let components: Vec<_> = accepted.filter(|object| object.is_component()).collect();
    let cluster = input.target.as_operator();
    let answers = each(&components, 8, |component| ask(&cluster, component)).await;
    for (Object { id, .. }, answer) in components.into_iter().zip(answers) {
        match answer {
            Ok(None) | Err(ApiError::NotServed(_)) => {}
            Ok(Some((cause, triggers))) => {
                (problems.failures).push(format!("{id} reports Upgradeable=False: {cause}"));
                problems.triggers.push(triggers);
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
) -> Result<Option<(String, RecheckTrigger)>, ApiError> {
    let address = cluster
        .locate(&component.id, &component.version, "")
        .await?;
    let live = cluster.get(&address).await?;
    let cause = live
        .as_ref()
        .and_then(|live| objection(&live.field("status")));
    Ok(cause.map(|cause| (cause, RecheckTrigger::new(cluster, address, live.as_ref()))))
}

/// Why a component with this status blocks updates, if it does.
fn objection(status: &Value) -> Option<String> {
    let blocks = |c: &&Value| c["type"] == "Upgradeable" && c["status"] == "False";
    let condition = status["conditions"].as_array()?.iter().find(blocks)?;
    let said = ["reason", "message"]
        .into_iter()
        .filter_map(|field| condition[field].as_str());
    let said: Vec<_> = said.filter(|text| !text.is_empty()).collect();
    Some(if said.is_empty() {
        "it gives no reason".to_owned()
    } else {
        said.join(": ")
    })
}
