//! The loader's record. These types are the stored format.

use relsync_api::{Candidate, HistoryEntry, LoadStep, Time};
use relsync_payload::ContentHash;
use serde::{Deserialize, Serialize};

use crate::RenderSettings;

/// How many abandoned rollouts stay stored, to repair what they wrote until a later one gets there.
const MAX_PARTIAL: usize = 3;

/// What the loader remembers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LoaderRecord {
    /// The accepted release, then earlier ones that repairs or a rollback may need.
    pub releases: Vec<StoredRelease>,
    /// The digest that the requested tag is pinned to.
    pub pin: Option<Pin>,
    /// Why the candidate was last refused.
    #[serde(rename = "refusal")]
    pub rejection: Option<Rejection>,
    /// The request that was rolled back automatically.
    pub rolled_back: Option<RolledBack>,
    /// The revision whose [`AcceptanceInfo::supersedes_request`] has lapsed, because the spec has caught up with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "caughtUp")]
    pub supersession_ended: Option<u64>,
}

/// A tag, and what it stood for.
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
    /// Identifies the request that was refused.
    pub request: ContentHash,
    /// The step that failed.
    pub step: LoadStep,
    /// Why, and what to do.
    pub message: String,
    /// What is known of the candidate.
    pub candidate: Candidate,
    /// When this request was first refused.
    #[serde(rename = "refusedSince")]
    pub rejected_since: Time,
    /// Since when one request or another has not been accepted.
    pub unaccepted_since: Time,
}

/// A request that is not tried again, because its rollout passed the deadline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RolledBack {
    /// Identifies the request.
    pub request: ContentHash,
    /// The version that it led to.
    pub version: String,
}

/// On what grounds a release is accepted.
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
    /// The settings that shaped its objects.
    #[serde(rename = "shaping")]
    pub render_settings: RenderSettings,
    /// Identifies a request that automatic updates have gone past, and that so counts as met.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "overtakes")]
    pub supersedes_request: Option<ContentHash>,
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

    /// The blobs that the record points at.
    pub fn blobs(&self) -> Vec<BlobRef> {
        self.releases.iter().map(|it| it.objects.clone()).collect()
    }

    /// Keeps the rollouts since the last completed one, that one, and the payload that completed before it.
    pub fn trim(&mut self, history: &[HistoryEntry]) {
        let (mut partial, mut completed) = (0, Vec::new());
        self.releases.retain(|StoredRelease { info, .. }| {
            if !history
                .iter()
                .any(|entry| entry.revision == info.revision && entry.is_completed())
            {
                partial += 1;
                return completed.is_empty() && partial <= MAX_PARTIAL;
            }
            let wanted = completed.len() < 2 && !completed.contains(&info.image);
            completed.push(info.image.clone());
            completed.dedup();
            wanted
        });
    }
}
