//! What the applier tells the status writer.

use std::sync::Arc;

use relsync_api::{Condition, HistoryEntry, ObjectNote, Override, Progress};
use relsync_model::{ApplyPolicy, Reason, RollbackOutlook, truncate};
use relsync_payload::ObjectId;

pub(crate) const MAX_MESSAGE_BYTES: usize = 600;

/// Where the applier stands.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ApplyState {
    /// The policy that this state follows from.
    pub policy: Arc<ApplyPolicy>,
    /// The revision of the accepted release that this state is about.
    pub revision: Option<u64>,
    /// The history, exactly as it is stored.
    pub history: Vec<HistoryEntry>,
    /// Whether the accepted release can be undone; none if the release before it cannot be read.
    pub rollback: Option<RollbackOutlook>,
    /// How far the rollout has come.
    pub progress: Progress,
    /// What it waits for.
    pub waiting: Notes,
    /// What cannot be applied or pruned, or is unhealthy.
    pub failures: Notes,
    /// How healthy the objects are at this moment.
    pub health: HealthReport,
    /// The overrides that name no object.
    pub unmatched_overrides: Vec<UnmatchedOverride>,
    /// What differs from the release, while it is suspended or under `drift: Report`.
    pub drifted: Notes,
    /// What another controller keeps changing back.
    pub contested: Notes,
    /// What was dropped and still exists.
    pub left_behind: Notes,
    /// What the release's components say of themselves.
    pub components: Vec<ComponentReport>,
    /// Whether some that exist have not been read yet, and are missing from `components`.
    pub has_unread_components: bool,
    /// Whether the rollout has passed its progress deadline.
    pub overdue: bool,
    /// What the rollout waited for when it passed the deadline.
    pub overdue_cause: Option<String>,
    /// Whether a teardown has finished.
    pub torn_down: bool,
    /// Why the applier cannot go on, if it cannot.
    pub blocked: Option<Blocked>,
}

/// The health of a release's objects, with no grace period.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HealthReport {
    /// The objects that were applied and are gone.
    pub missing: Notes,
    /// The objects that are not healthy, are flapping, or have not been created yet.
    pub unhealthy: Notes,
    /// The objects that cannot be read.
    pub unknown: Notes,
    /// How many exist and are not judged, because the rollout does not wait for health.
    pub unchecked: usize,
    /// Whether some have not been looked at yet.
    pub has_unread: bool,
}

/// An override that names no object of the release.
#[derive(Clone, Debug, PartialEq)]
pub struct UnmatchedOverride {
    /// The override.
    pub entry: Override,
    /// An object of the same kind and name, which may be the one that is meant.
    pub similar: Option<ObjectId>,
}

/// Something outside the release that keeps the applier from working.
#[derive(Clone, Debug, PartialEq)]
pub struct Blocked {
    /// The cause, in CamelCase.
    pub reason: &'static str,
    /// The cause, and what to do.
    pub message: String,
}

/// The conditions of one component.
#[derive(Clone, Debug, PartialEq)]
pub struct ComponentReport {
    /// The component's name.
    pub name: Arc<str>,
    /// Its conditions.
    pub conditions: Vec<Condition>,
}

/// The first few of possibly very many notes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Notes {
    /// The first ones, in rollout order.
    pub first: Vec<ObjectNote>,
    /// How many there are.
    pub count: usize,
}

impl Notes {
    pub(crate) const MAX: usize = 20;
    const MAX_FAILURES: usize = 100;

    pub(crate) fn add(&mut self, id: &ObjectId, reason: Reason, message: &str) {
        self.add_within(Self::MAX, id, reason, message);
    }

    /// More of these are kept, since each needs someone to act.
    pub(crate) fn add_failure(&mut self, id: &ObjectId, reason: Reason, message: &str) {
        self.add_within(Self::MAX_FAILURES, id, reason, message);
    }

    fn add_within(&mut self, limit: usize, id: &ObjectId, reason: Reason, message: &str) {
        self.count += 1;
        if self.first.len() < limit {
            self.first.push(note(id, reason, message));
        }
    }
}

impl std::fmt::Display for Notes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const SHOWN: usize = 3;
        f.write_str(&relsync_model::join_limited(
            self.first.iter().take(SHOWN),
            SHOWN,
        ))?;
        match self.count.saturating_sub(SHOWN) {
            0 => Ok(()),
            rest => write!(f, "; and {rest} more"),
        }
    }
}

pub(crate) fn note(id: &ObjectId, reason: Reason, message: &str) -> ObjectNote {
    ObjectNote {
        group: id.group.to_string(),
        kind: id.kind.to_string(),
        namespace: id.namespace.to_string(),
        name: id.name.to_string(),
        reason: reason.to_string(),
        message: truncate(message, MAX_MESSAGE_BYTES),
    }
}

/// Something that the applier did.
#[derive(Clone, Debug, PartialEq)]
pub enum ApplyEvent {
    /// The rollout of this version began.
    Started(String),
    /// The rollout of this version completed.
    Completed(String),
    /// An object was restored.
    Repaired {
        /// The object.
        object: ObjectId,
        /// What had happened to it, and who did it if that is known.
        cause: String,
    },
    /// A dropped object was deleted.
    Pruned(ObjectId),
    /// A dropped object was orphaned.
    LeftBehind(ObjectNote),
}
