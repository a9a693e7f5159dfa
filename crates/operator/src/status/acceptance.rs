//! The conditions that follow from the loader's state.

use relsync_api::{Candidate, ConditionStatus, LoadStep, conditions as names};
use relsync_loader::{Pending, SignerTrust};
use relsync_model::Reason;

use super::{
    StatusInput,
    draft::{ConditionDraft, DraftReason, draft},
};

fn named(candidate: &Candidate) -> String {
    match (&candidate.version, &candidate.image) {
        (Some(version), Some(image)) => format!("{version} ({image})"),
        (Some(name), None) | (None, Some(name)) => name.clone(),
        (None, None) => "The request".to_owned(),
    }
}

/// A sentence about the settings that wait with `candidate`, if any do.
fn waiting_settings(candidate: &Candidate) -> String {
    match &*candidate.waiting_settings {
        [] => String::new(),
        names => format!(
            " Changes to {} wait with it. To apply them to the accepted release now, clear spec.desiredUpdate.",
            names.join(", ")
        ),
    }
}

pub(super) fn release_accepted(input: &StatusInput) -> ConditionDraft {
    let mut condition = match input.invalid_spec() {
        Some(message) => draft(
            names::RELEASE_ACCEPTED,
            false,
            LoadStep::PreconditionChecks,
            message,
        ),
        None => from_load_state(input),
    };
    if let Some(resumed) = &input.resumed {
        condition.message = format!("{}. {resumed}", condition.message.trim_end_matches('.'));
    }
    condition
}

fn from_load_state(input: &StatusInput) -> ConditionDraft {
    let says = |status: ConditionStatus, reason: DraftReason, message| {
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
            Reason::Loading.into(),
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
                "{} has passed its checks, and starts when the maintenance window opens at {when}.{}",
                named(candidate),
                waiting_settings(candidate)
            );
            says(
                ConditionStatus::Unknown,
                Reason::WaitingForWindow.into(),
                message,
            )
        }
        (Some(Pending::Rejected(rejection)), _) => {
            let waiting = waiting_settings(&rejection.candidate);
            let message = format!(
                "{} is not accepted: {}{}{}",
                named(&rejection.candidate),
                rejection.message,
                if waiting.is_empty() { "" } else { "." },
                waiting
            );
            says(false.into(), rejection.step.into(), message).since(Some(rejection.rejected_since))
        }
        (Some(Pending::StoreUnavailable(error)), _) => says(
            false.into(),
            LoadStep::LoadPayload.into(),
            format!("No release can be accepted: {error}"),
        ),
        (None | Some(Pending::Waiting { .. }), accepted) => {
            let name = accepted
                .as_ref()
                .map(|accepted| format!("{} ({})", accepted.version, accepted.image));
            let settings = accepted
                .as_ref()
                .and_then(|it| it.rollback_settings.as_ref());
            let settings = settings.map(|it| format!(" {it}")).unwrap_or_default();
            says(
                true.into(),
                Reason::PayloadLoaded.into(),
                format!("{} is accepted.{settings}", name.unwrap_or_default()),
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
        let earlier = input.observed_status.condition(names::SIGNER_TRUSTED)?;
        return Some(ConditionDraft::carried_over(names::SIGNER_TRUSTED, earlier));
    };
    Some(match signer {
        SignerTrust::Trusted(signers) => says(
            true.into(),
            Reason::Trusted,
            format!("{version} is signed by {signers}."),
        ),
        SignerTrust::Untrusted(why) => says(
            false.into(),
            Reason::SignerNotTrusted,
            format!("{version} {why}. It keeps running; update to a release by a trusted signer."),
        ),
        SignerTrust::NotVerified => says(
            ConditionStatus::Unknown,
            Reason::NotVerified,
            format!("The signature of {version} was not looked at."),
        ),
        SignerTrust::Unknown(why) => says(
            ConditionStatus::Unknown,
            Reason::PolicyUnreadable,
            why.clone(),
        ),
    })
}
