//! One check for each risk that the update graph names.

use relsync_api::CheckResult;

use super::{CheckInput, outcome::CheckOutcome};
use crate::KnownRisk;

pub(super) fn check(risk: &KnownRisk, input: CheckInput<'_>) -> CheckOutcome {
    let KnownRisk {
        name, description, ..
    } = risk;
    let request = input.spec.desired_update.as_ref();
    let is_accepted = input.acceptance_policy.accepts_risks()
        || request.is_some_and(|it| it.accept_risks.iter().any(|r| r.name == *name));
    let (result, found) = match &risk.applies {
        Ok(false) => return CheckOutcome::passed("this known risk does not apply to this cluster"),
        Ok(true) => (CheckResult::Failed, "applies to this cluster".to_owned()),
        Err(cause) => (
            CheckResult::CouldNotCheck,
            format!("cannot be evaluated ({cause})"),
        ),
    };
    match is_accepted {
        true => CheckOutcome::new(
            CheckResult::Waived,
            format!("this known risk is accepted, and {found}: {description}"),
        ),
        false => CheckOutcome::new(
            result,
            format!(
                "this known risk {found}: {description}; to update all the same, add it to spec.desiredUpdate.acceptRisks"
            ),
        ),
    }
}
