//! What relsync reports about a ClusterRelease.

mod updates;

pub use updates::*;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Condition, ConditionStatus, PreflightStatus, Time, conditions, is_default};

/// The observed state of the release. relsync rebuilds all of it if it is edited or wiped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterReleaseStatus {
    /// The `metadata.generation` that this status is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The accepted release, which relsync rolls out and repairs. Never a rejected candidate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub desired: Option<DesiredRelease>,
    /// The requested release, while it is not accepted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub candidate: Option<Candidate>,
    /// The answer to `spec.preflight`, once there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preflight: Option<PreflightStatus>,
    /// An opaque mark of the `spec.desiredUpdate` that automatic updates have gone past, so that a
    /// lost store does not lead back to that release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub superseded_request: Option<String>,
    /// How far the rollout of the accepted release has come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    /// Objects that cannot be applied or pruned, or are unhealthy: the first 20.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<ObjectNote>,
    /// Objects that differ from the release and are not being restored at once: the first 20.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drift: Vec<ObjectNote>,
    /// Objects that the release dropped and that still exist, with the reason: the first 20.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_behind: Vec<ObjectNote>,
    /// What the preflight checks and the API server warned of when the release was accepted, and
    /// overrides that match no object. None of it blocks a rollout.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
    /// The operator that wrote this status. Status is out of date once its Lease is no longer renewed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator: Option<OperatorRef>,
    /// The host and port of the API server that `spec.target` leads to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_address: Option<String>,
    /// The accepted release's optional capabilities.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<Capabilities>,
    /// The rollouts so far, newest first: at most 50.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<HistoryEntry>,
    /// The updates that the channel recommends for this cluster, newest first: at most 100.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub available_updates: Vec<AvailableUpdate>,
    /// The channel's updates with known risks, newest first: at most 100. Those that are
    /// recommended all the same are in `availableUpdates` too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditional_updates: Vec<ConditionalUpdate>,
    /// The versions that the signed channel has recalled, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recalls: Vec<Recall>,
    /// ReleaseAccepted, Available, Progressing, Failing, Healthy, Upgradeable, RetrievedUpdates,
    /// SignerTrusted, Recalled, PreflightPassed, Ready, Reconciling and Stalled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

impl ClusterReleaseStatus {
    /// The condition of that type.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|c| c.type_ == type_)
    }

    /// Whether the condition of that type is True.
    pub fn is_true(&self, type_: &str) -> bool {
        self.condition(type_)
            .is_some_and(|c| c.status == ConditionStatus::True)
    }

    /// Since when `ReleaseAccepted` has not been True. Waiting for a maintenance window does not count.
    pub fn unaccepted_since(&self) -> Option<Time> {
        let accepted = self.condition(conditions::RELEASE_ACCEPTED)?;
        let is_unaccepted = accepted.status != ConditionStatus::True
            && accepted.reason != conditions::WAITING_FOR_WINDOW;
        accepted.last_transition_time.filter(|_| is_unaccepted)
    }

    /// The newest rollout that completed.
    pub fn last_completed(&self) -> Option<&HistoryEntry> {
        self.history.iter().find(|entry| entry.is_completed())
    }
}

/// Where an operator runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OperatorRef {
    /// The namespace of its Lease and of the release store.
    pub namespace: String,
    /// The name of its Lease, unless it runs without leader election.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<String>,
    /// Its `--shard-selector`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard_selector: Option<String>,
}

/// An accepted release.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DesiredRelease {
    /// Its version.
    pub version: String,
    /// Its payload, by digest.
    pub image: String,
    /// Counts acceptances: a new digest, or new render settings, make a new revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: u64,
    /// A hash of its render settings, so that a lost release store is not rebuilt with other settings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shaping: Option<String>,
}

/// A release that was requested and is not accepted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Candidate {
    /// Its version, as requested or, once known, as in the payload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Its payload, as requested or, once known, by digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// Every preflight check's result, once the payload has loaded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
    /// What the preflight checks and the API server warn of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
    /// When the maintenance window opens, if that is all that it waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub starts_at: Option<Time>,
    /// Render settings, such as `spec.patches`, whose changes wait with this candidate and are not
    /// applied to the accepted release.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waiting_settings: Vec<String>,
}

/// Something to look at that does not block a release.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Warning {
    /// Where it comes from: a preflight check's name, or `Overrides`.
    pub source: String,
    /// What was found.
    pub message: String,
}

impl std::fmt::Display for Warning {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.source, self.message)
    }
}

/// The result of one preflight check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    /// The check's name, or a gate's or risk's own.
    pub name: String,
    /// How it ended.
    pub result: CheckResult,
    /// What it found and, if it did not pass, what to do.
    pub message: String,
}

/// How a check ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CheckResult {
    /// The check passed.
    Passed,
    /// The check failed, so the candidate is rejected.
    Failed,
    /// The check could not run, so the candidate is rejected.
    CouldNotCheck,
    /// It did not pass, and `force` or `waive` lets the candidate through.
    Waived,
}

impl CheckResult {
    /// Whether this result keeps a candidate from being accepted.
    pub fn refuses(self) -> bool {
        matches!(self, Self::Failed | Self::CouldNotCheck)
    }
}

/// The state of a rollout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// How many objects are applied and healthy. It never falls during a rollout.
    #[schemars(range(max = u32::MAX))]
    pub done: u32,
    /// How many objects the release has.
    #[schemars(range(max = u32::MAX))]
    pub total: u32,
    /// The same for each component, in rollout order: the first 200.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub components: Vec<ComponentProgress>,
}

/// The state of one component at one run level.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ComponentProgress {
    /// The component's name.
    pub name: String,
    /// Its run level.
    #[schemars(range(max = u32::MAX))]
    pub level: u32,
    /// How many of its objects are applied and healthy.
    #[schemars(range(max = u32::MAX))]
    pub done: u32,
    /// How many objects it has.
    #[schemars(range(max = u32::MAX))]
    pub total: u32,
    /// What it waits for: the first 5.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waiting_for: Vec<ObjectNote>,
}

/// A problem with one object, or what it waits for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct ObjectNote {
    /// Its API group.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    /// Its kind.
    pub kind: String,
    /// Its namespace.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// The cause, in CamelCase, for programs.
    pub reason: String,
    /// The cause, for people.
    pub message: String,
}

impl std::fmt::Display for ObjectNote {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            kind,
            namespace,
            name,
            message,
            ..
        } = self;
        let slash = if namespace.is_empty() { "" } else { "/" };
        write!(f, "{kind} {namespace}{slash}{name}: {message}")
    }
}

/// The optional parts of a release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Capabilities {
    /// Those that the payload names.
    pub known: Vec<String>,
    /// Those that are installed.
    pub enabled: Vec<String>,
}

/// One rollout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HistoryEntry {
    /// Whether it completed.
    pub state: HistoryState,
    /// The release's version.
    pub version: String,
    /// The release's payload, by digest.
    pub image: String,
    /// The acceptance that it rolled out, as in `status.desired.revision`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: u64,
    /// When it began.
    pub started_time: Time,
    /// When it completed, or when another release took over from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
    /// Whether a trusted signature was found.
    pub verified: bool,
    /// What was waived, forced or accepted to let it through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted_risks: Option<String>,
    /// What kind of change it was. Entries of early versions of relsync have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<ChangeKind>,
    /// The field manager that set the fields of the spec that led to it, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested_by: Option<String>,
}

impl HistoryEntry {
    /// Whether this rollout completed.
    pub fn is_completed(&self) -> bool {
        self.state == HistoryState::Completed
    }
}

/// The digest of an image reference, or all of it if it has none. The digest identifies a
/// payload in any registry.
pub fn payload_digest(image: &str) -> &str {
    image.rsplit_once('@').map_or(image, |(_, digest)| digest)
}

/// Where a rollback from the payload `accepted` goes: the newest other one that completed.
pub fn rollback_target<'a>(
    history: &'a [HistoryEntry],
    accepted: &str,
) -> Option<&'a HistoryEntry> {
    let is_other = |entry: &HistoryEntry| payload_digest(&entry.image) != payload_digest(accepted);
    history
        .iter()
        .find(|entry| entry.is_completed() && is_other(entry))
}

/// What led to a rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum ChangeKind {
    /// The first release.
    Install,
    /// The spec named another payload.
    Update,
    /// The render settings changed, and the payload stayed.
    Settings,
    /// The spec went back to a payload that had completed.
    Rollback,
    /// `autoUpdate` took what the channel recommended.
    AutomaticUpdate,
    /// `autoRollback` went back, at the progress deadline.
    AutomaticRollback,
}

/// Whether a rollout completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum HistoryState {
    /// Every object was applied and healthy.
    Completed,
    /// It is under way, or another release took over.
    Partial,
}
