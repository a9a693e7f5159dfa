//! What the loader tells the status writer.

use std::{sync::Arc, time::Duration};

use relsync_api::{Candidate, LoadStep, Time};
use relsync_model::Rejection;
use relsync_payload::{Capabilities, ContentHash};
use relsync_store::{AcceptedRelease, StoreError};

use crate::Request;

/// Where the loader stands.
#[derive(Clone, Debug)]
pub struct LoadState {
    /// The request that this state answers.
    pub request: Arc<Request>,
    /// The accepted release.
    pub accepted: Option<Arc<Accepted>>,
    /// Why the request is not met, if it is not.
    pub pending: Option<Pending>,
    /// Whether the policy still trusts the accepted release's signer.
    pub signer: Option<SignerTrust>,
}

/// What there is to say of the accepted release. Unlike the release itself, it cannot be applied.
#[derive(Clone, Debug)]
pub struct Accepted {
    /// Its version.
    pub version: semver::Version,
    /// Its payload, by digest.
    pub image: String,
    /// Counts acceptances.
    pub revision: u64,
    /// Identifies the settings that shaped its objects.
    pub render_settings: ContentHash,
    /// Its optional parts.
    pub capabilities: Capabilities,
}

impl Accepted {
    pub(crate) fn of(release: &AcceptedRelease) -> Arc<Self> {
        let info = release.info();
        Arc::new(Self {
            version: release.version().clone(),
            image: info.image.clone(),
            revision: info.revision,
            render_settings: info.render_settings.id(),
            capabilities: release.release().info.capabilities.clone(),
        })
    }
}

/// A request that is not met.
#[derive(Clone, Debug)]
pub enum Pending {
    /// Its first attempt is under way.
    Loading {
        /// What is known of the candidate.
        candidate: Candidate,
        /// The step that it is in.
        step: LoadStep,
        /// Since when one request or another has not been accepted.
        unaccepted_since: Time,
    },
    /// It has passed every check, and is checked again when the maintenance window opens.
    Waiting {
        /// The candidate, with the time of that.
        candidate: Candidate,
        /// The spec's own request is met, and this comes on top.
        is_automatic: bool,
    },
    /// Its last attempt failed. It stays so during retries.
    Rejected(Rejection),
    /// The store cannot be used, so nothing is tried.
    StoreUnavailable(StoreError),
}

/// How the accepted release stands with today's trust policy. It keeps running in any case.
#[derive(Clone, Debug, PartialEq)]
pub enum SignerTrust {
    /// These signers are still trusted.
    Trusted(String),
    /// It would not be accepted today, for this reason.
    Untrusted(String),
    /// Its signature was never looked at, and the policy asks for none.
    NotVerified,
    /// The policy cannot be read, for this reason.
    Unknown(String),
}

/// Something that the loader did.
#[derive(Clone, Debug)]
pub enum LoadEvent {
    /// A step ended.
    Step {
        /// Which one.
        step: LoadStep,
        /// How long it took.
        took: Duration,
        /// What it found, or why it failed.
        outcome: Result<String, String>,
    },
    /// A release was accepted.
    Accepted(Arc<AcceptedRelease>),
    /// The rollout of this version passed its deadline, and the last completed release is back.
    RolledBack(String),
}
