//! What a rollout notes on each of its members.

use relsync_api::{Condition, Preflight};
use relsync_model::truncate;
use serde::{Deserialize, Serialize};

/// The annotation that holds a [`Claim`], as JSON.
pub const CLAIM_ANNOTATION: &str = "relsync.dev/rollout";
const MAX_MESSAGE_BYTES: usize = 600;

/// Which rollout last wrote a member's spec, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    /// The rollout's name.
    pub name: String,
    /// The rollout's UID.
    pub uid: String,
    /// The rollout's `status.request.generation`.
    pub generation: i64,
    /// What the member was asked for.
    pub stage: Stage,
    /// The wave that it was updated in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wave: Option<String>,
    /// The payload that it had last completed before the update.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<String>,
    /// Its own `spec.preflight`, while the rollout uses that field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own_preflight: Option<Preflight>,
    /// Why it was skipped, if that is because it failed the preflight.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
}

/// What a rollout has asked of a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// To check the release.
    Preflight,
    /// To run the release.
    Update,
    /// To run its earlier release again.
    Rollback,
    /// Nothing more: the rollout ended without updating it.
    Skipped,
}

/// Why a member fails.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    /// For programs, and for grouping.
    pub reason: String,
    /// For people.
    pub message: String,
}

impl Cause {
    pub(crate) fn new(reason: &str, message: &str) -> Self {
        Self {
            reason: reason.to_owned(),
            message: truncate(message, MAX_MESSAGE_BYTES),
        }
    }

    pub(crate) fn of(condition: &Condition) -> Self {
        Self::new(&condition.reason, &condition.message)
    }
}
