//! A condition before it gets its transition time and generation.

use std::fmt;

use relsync_api::{Condition, ConditionStatus, LoadStep, Time};
use relsync_model::Reason;

#[derive(Clone)]
pub(super) struct ConditionDraft {
    pub type_: &'static str,
    pub status: ConditionStatus,
    pub reason: DraftReason,
    pub message: String,
    /// When it came about, if the store knows.
    pub since: Option<Time>,
}

#[derive(Clone)]
pub(super) enum DraftReason {
    /// Decided here, so other conditions may depend on it.
    Own(Reason),
    /// Copied from a worker or from the earlier status, and only displayed.
    Copied(String),
}

pub(super) fn draft(
    type_: &'static str,
    status: impl Into<ConditionStatus>,
    reason: impl Into<DraftReason>,
    message: impl Into<String>,
) -> ConditionDraft {
    ConditionDraft {
        type_,
        status: status.into(),
        reason: reason.into(),
        message: message.into(),
        since: None,
    }
}

impl ConditionDraft {
    /// Repeats what the previous process reported, until this one has found out for itself.
    pub fn carried_over(type_: &'static str, earlier: &Condition) -> Self {
        draft(type_, earlier.status, &*earlier.reason, &earlier.message)
    }

    pub fn since(self, since: Option<Time>) -> Self {
        Self { since, ..self }
    }

    pub fn holds(&self) -> bool {
        self.status == ConditionStatus::True
    }

    pub fn has_reason(&self, reason: Reason) -> bool {
        matches!(self.reason, DraftReason::Own(own) if own == reason)
    }
}

impl From<Reason> for DraftReason {
    fn from(reason: Reason) -> Self {
        Self::Own(reason)
    }
}

impl From<LoadStep> for DraftReason {
    fn from(step: LoadStep) -> Self {
        Self::Copied(step.to_string())
    }
}

impl From<&str> for DraftReason {
    fn from(reason: &str) -> Self {
        Self::Copied(reason.to_owned())
    }
}

impl fmt::Display for DraftReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own(reason) => reason.fmt(f),
            Self::Copied(reason) => reason.fmt(f),
        }
    }
}
