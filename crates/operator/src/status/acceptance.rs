//! The conditions that follow from the loader's state.

use relsync_api::{Candidate, ConditionStatus, LoadStep, conditions as names};
use relsync_loader::{Pending, SignerTrust};

use super::{
    StatusInput,
    conditions::{ConditionDraft, draft},
};

fn named(candidate: &Candidate) -> String {
    match (&candidate.version, &candidate.image) {
        (Some(version), Some(image)) => format!("{version} ({image})"),
        (Some(name), None) | (None, Some(name)) => name.clone(),
        (None, None) => "The request".to_owned(),
    }
}

pub(super) fn release_accepted(input: &StatusInput) -> ConditionDraft {
    let says = |status: ConditionStatus, reason: &str, message| {
        draft(names::RELEASE_ACCEPTED, status, reason, message)
    };
    match (&input.load.pending, &input.load.accepted) {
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
        (Some(Pending::Rejected(rejection)), _) => {
            let message = format!(
                "{} is not accepted: {}",
                named(&rejection.candidate),
                rejection.message
            );
            says(false.into(), &rejection.step.to_string(), message)
                .since(Some(rejection.rejected_since))
        }
        (Some(Pending::StoreUnavailable(error)), _) => says(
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

pub(super) fn signer_trusted(input: &StatusInput) -> Option<ConditionDraft> {
    let version = &input.load.accepted.as_ref()?.version;
    let says = |status: ConditionStatus, reason, message| {
        draft(names::SIGNER_TRUSTED, status, reason, message)
    };
    let Some(signer) = &input.load.signer else {
        // Until a new process has read the policy, what the last one found stands.
        let observed_status = input.observed_status.condition(names::SIGNER_TRUSTED)?;
        return Some(says(
            observed_status.status,
            &observed_status.reason,
            observed_status.message.clone(),
        ));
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
