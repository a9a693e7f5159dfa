//! The conditions that follow from the loader's state.

use relsync_api::{Candidate, ConditionStatus, LoadStep, conditions as names};
use relsync_loader::{Pending, SignerTrust};

use super::{
    Facts,
    conditions::{Finding, finding},
};

fn named(candidate: &Candidate) -> String {
    match (&candidate.version, &candidate.image) {
        (Some(version), Some(image)) => format!("{version} ({image})"),
        (Some(name), None) | (None, Some(name)) => name.clone(),
        (None, None) => "The request".to_owned(),
    }
}

pub(super) fn release_accepted(facts: &Facts) -> Finding {
    let says = |status: ConditionStatus, reason: &str, message| {
        finding(names::RELEASE_ACCEPTED, status, reason, message)
    };
    match (&facts.load.pending, &facts.load.accepted) {
        (
            Some(Pending::Loading {
                candidate, step, ..
            }),
            _,
        ) => says(
            ConditionStatus::Unknown,
            "Loading",
            format!("Loading {}: {step}.", named(candidate)),
        ),
        (
            Some(Pending::Waiting {
                candidate,
                is_automatic: false,
            }),
            _,
        ) => {
            let when = candidate
                .starts_at
                .map(|it| it.to_string())
                .unwrap_or_default();
            let message = format!(
                "{} has passed its checks, and starts when the maintenance window opens at {when}.",
                named(candidate)
            );
            says(ConditionStatus::Unknown, names::WAITING_FOR_WINDOW, message)
        }
        (Some(Pending::Refused(refusal)), _) => {
            let message = format!(
                "{} is not accepted: {}",
                named(&refusal.candidate),
                refusal.message
            );
            says(false.into(), &refusal.step.to_string(), message)
                .since(Some(refusal.refused_since))
        }
        (Some(Pending::Held(error)), _) => says(
            false.into(),
            &LoadStep::LoadPayload.to_string(),
            format!("No release can be accepted: {error}"),
        ),
        (None | Some(Pending::Waiting { .. }), accepted) => {
            let name = accepted
                .as_ref()
                .map(|accepted| format!("{} ({})", accepted.version, accepted.image));
            says(
                true.into(),
                "PayloadLoaded",
                format!("{} is accepted.", name.unwrap_or_default()),
            )
        }
    }
}

pub(super) fn signer_trusted(facts: &Facts) -> Option<Finding> {
    let version = &facts.load.accepted.as_ref()?.version;
    let says = |status: ConditionStatus, reason, message| {
        finding(names::SIGNER_TRUSTED, status, reason, message)
    };
    let Some(signer) = &facts.load.signer else {
        // Until a new process has read the policy, what the last one found stands.
        let shown = facts.shown.condition(names::SIGNER_TRUSTED)?;
        return Some(says(shown.status, &shown.reason, shown.message.clone()));
    };
    Some(match signer {
        SignerTrust::Trusted(signers) => says(
            true.into(),
            "Trusted",
            format!("{version} is signed by {signers}."),
        ),
        SignerTrust::Untrusted(why) => says(
            false.into(),
            "SignerNotTrusted",
            format!("{version} {why}. It keeps running; update to a release by a trusted signer."),
        ),
        SignerTrust::NotVerified => says(
            ConditionStatus::Unknown,
            "NotVerified",
            format!("The signature of {version} was not looked at."),
        ),
        SignerTrust::Unknown(why) => {
            says(ConditionStatus::Unknown, "PolicyUnreadable", why.clone())
        }
    })
}
