//! The loader's record. These types are the stored format.

use std::{collections::BTreeSet, num::NonZeroU32, sync::Arc};

use relsync_api::{Candidate, ChangeKind, HistoryEntry, LoadStep, Time, Warning};
use relsync_payload::{ContentHash, ParameterValues};
use serde::{Deserialize, Serialize};

use crate::RenderSettings;

/// How many unfinished rollouts stay stored. Their objects are repaired until a later rollout reaches them.
const MAX_PARTIAL: usize = 3;

/// What the loader remembers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LoaderRecord {
    /// The accepted release, then earlier ones that repairs or a rollback may need.
    pub releases: Vec<StoredRelease>,
    /// The digest that the requested tag is pinned to.
    pub pin: Option<Pin>,
    /// Why the candidate was last rejected.
    #[serde(rename = "refusal")]
    pub rejection: Option<Rejection>,
    /// The candidate that has passed its checks and waits for a maintenance window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window_wait: Option<WindowWait>,
    /// The request that was rolled back automatically.
    pub rolled_back: Option<RolledBack>,
    /// The revision whose [`AcceptanceInfo::supersedes_request`] no longer holds, because the spec has named another release since.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "caughtUp")]
    pub supersession_ended: Option<u64>,
}

/// A tag, and the digest that it was resolved to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    /// The image as requested.
    pub requested: String,
    /// The same, by digest.
    pub image: String,
}

/// A failed attempt to load a candidate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rejection {
    /// Identifies the request that was rejected.
    pub request: ContentHash,
    /// The step that failed.
    pub step: LoadStep,
    /// Why, and what to do.
    pub message: String,
    /// What is known of the candidate.
    pub candidate: Candidate,
    /// When this request was first rejected.
    #[serde(rename = "refusedSince")]
    pub rejected_since: Time,
    /// Since when one request or another has not been accepted.
    pub unaccepted_since: Time,
}

/// A candidate that waits for a maintenance window.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowWait {
    /// Identifies the request that waits.
    pub request: ContentHash,
    /// The candidate, with the time at which the window opens.
    pub candidate: Candidate,
    /// The candidate is an automatic update, so the spec's own request is satisfied.
    pub automatic: bool,
}

/// A request that is not tried again, because its rollout passed the deadline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RolledBack {
    /// Identifies the request.
    pub request: ContentHash,
    /// The version that it led to.
    pub version: String,
    /// What its rollout still waited for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

impl std::fmt::Display for RolledBack {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} passed its progress deadline", self.version)?;
        (self.cause.iter()).try_for_each(|cause| write!(f, " while it waited for {cause}"))
    }
}

/// Which payload was accepted, with which settings, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AcceptanceInfo {
    /// Counts acceptances.
    pub revision: u64,
    /// The payload, by digest.
    pub image: String,
    /// Who signed it; nobody if it was not verified.
    pub signers: Vec<Signer>,
    /// What was waived or forced.
    pub accepted_risks: Option<String>,
    /// The settings that its objects were rendered with.
    #[serde(rename = "shaping")]
    pub render_settings: RenderSettings,
    /// Identifies a request that automatic updates have gone past, and that therefore counts as satisfied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "overtakes")]
    pub supersedes_request: Option<ContentHash>,
    /// Set if this is a rollback that could not use the requested render settings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings_fallback: Option<SettingsFallback>,
    /// What kind of change it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<ChangeKind>,
    /// The field manager that asked for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requested_by: Option<String>,
    /// Whether it took the place of an update that passed its progress deadline.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_automatic_rollback: bool,
    /// What the checks warned of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
}

impl AcceptanceInfo {
    /// Why this acceptance stands in for one with the `requested` settings, if it does.
    pub fn fallback_for(&self, requested: &RenderSettings) -> Option<&SettingsFallback> {
        (self.settings_fallback.as_ref()).filter(|it| it.requested == requested.id())
    }

    /// Whether a request for this payload with the `requested` settings needs no new acceptance.
    pub fn satisfies(&self, requested: &RenderSettings) -> bool {
        self.render_settings == *requested || self.fallback_for(requested).is_some()
    }
}

/// Why a rollback kept the render settings that the earlier release had.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SettingsFallback {
    /// Identifies the settings that were requested.
    pub requested: ContentHash,
    /// Why they could not be used.
    pub cause: String,
}

/// Someone whose signature of a release was found good.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signer {
    /// What the policy called the key.
    pub name: String,
    /// The key's fingerprint, or a keyless identity.
    pub identity: String,
}

/// A stored release, less its objects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredRelease {
    /// Its version.
    pub version: semver::Version,
    /// Why it was accepted.
    #[serde(rename = "verdict")]
    pub info: AcceptanceInfo,
    /// Its rendered objects.
    pub objects: BlobRef,
    /// The format number that a reader of its objects must know. None is format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub format: Option<NonZeroU32>,
    /// Its verified payload. Stores from before payloads were kept have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payload: Option<PayloadRef>,
    /// Its enabled capabilities, which must stay enabled even if its objects are lost.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub capabilities: BTreeSet<String>,
    /// The values that it was rendered with.
    #[serde(default, skip_serializing_if = "ParameterValues::is_empty")]
    pub parameters: ParameterValues,
}

/// Where a compressed payload is.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PayloadRef {
    /// In the record, as base64, so that a small release needs no further Secret.
    Inline(Arc<str>),
    /// In chunks of its own.
    Chunks(BlobRef),
}

/// Leaves out the content, which may include Secrets.
impl std::fmt::Debug for PayloadRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Inline(text) => write!(f, "Inline({} bytes)", text.len()),
            Self::Chunks(blob) => blob.fmt(f),
        }
    }
}

/// Names the chunks of one blob.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlobRef {
    /// The digest of the compressed content, in hex.
    pub sha256: String,
    /// How many Secrets hold it.
    pub chunks: usize,
}

impl LoaderRecord {
    /// The accepted release, if there is one.
    pub fn accepted(&self) -> Option<&StoredRelease> {
        self.releases.first()
    }

    /// The stored releases, newest first.
    pub fn stored(&self) -> &[StoredRelease] {
        &self.releases
    }

    /// Keeps the rollouts since the last completed one, and the last `limit` payloads that completed.
    pub fn trim(&mut self, history: &[HistoryEntry], limit: usize) {
        let (mut partial, mut completed) = (0, Vec::new());
        self.releases.retain(|StoredRelease { info, .. }| {
            if !history
                .iter()
                .any(|entry| entry.revision == info.revision && entry.is_completed())
            {
                partial += 1;
                return completed.is_empty() && partial <= MAX_PARTIAL;
            }
            let wanted = completed.len() < limit && !completed.contains(&info.image);
            completed.extend(wanted.then(|| info.image.clone()));
            wanted
        });
    }
}
