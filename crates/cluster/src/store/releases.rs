//! The loader's record, and the only way to an [`AcceptedRelease`].

use std::sync::Arc;

use relsync_api::{Candidate, ClusterReleaseSpec, HistoryEntry, LoadStep, Mirror, Patch, Time};
use relsync_payload::{ContentHash, OpenShiftSettings, Release};
use serde::{Deserialize, Serialize};

use super::{Record, Store, StoreError, blob, blob::BlobRef};
use crate::off_thread;

const RELEASE_PART: &str = "release";
/// How many abandoned rollouts stay stored, to repair what they wrote until a later one gets there.
const MAX_PARTIAL: usize = 3;

/// What the loader remembers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LoaderRecord {
    /// The accepted release, then earlier ones that repairs or a rollback may need.
    releases: Vec<StoredRelease>,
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

/// The settings that went into rendering a release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[allow(missing_docs, reason = "the fields are those of ClusterReleaseSpec")]
pub struct RenderSettings {
    pub default_namespace: String,
    pub profile: Option<String>,
    pub capabilities: Option<Vec<String>>,
    pub patches: Vec<Patch>,
    pub image_mirrors: Vec<Mirror>,
    /// Settings that come from the operator and not from the spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rendering: Option<OpenShiftSettings>,
}

impl RenderSettings {
    /// Equal for equal settings.
    pub fn id(&self) -> ContentHash {
        ContentHash::of(&serde_json::to_vec(self).unwrap_or_default())
    }
}

impl From<&ClusterReleaseSpec> for RenderSettings {
    fn from(spec: &ClusterReleaseSpec) -> Self {
        Self {
            default_namespace: spec.default_namespace.clone(),
            profile: spec.profile.clone(),
            capabilities: spec.capabilities.clone(),
            patches: spec.patches.clone(),
            image_mirrors: spec.image_mirrors.clone(),
            rendering: None,
        }
    }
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
    objects: BlobRef,
}

/// A release that is in the store as the accepted one. Nothing else can be applied.
#[derive(Debug)]
pub struct AcceptedRelease {
    acceptance: StoredRelease,
    earlier: Vec<StoredRelease>,
    release: Arc<Release>,
}

impl AcceptedRelease {
    /// Its version.
    pub fn version(&self) -> &semver::Version {
        &self.acceptance.version
    }

    /// Why it was accepted.
    pub fn info(&self) -> &AcceptanceInfo {
        &self.acceptance.info
    }

    /// Its objects.
    pub fn release(&self) -> &Arc<Release> {
        &self.release
    }

    /// The stored releases that were accepted before it, newest first.
    pub fn earlier(&self) -> &[StoredRelease] {
        &self.earlier
    }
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

    fn blobs(&self) -> Vec<BlobRef> {
        self.releases.iter().map(|it| it.objects.clone()).collect()
    }

    fn publish(&self, release: Arc<Release>) -> Option<Arc<AcceptedRelease>> {
        let (acceptance, earlier) = self.releases.split_first()?;
        let (acceptance, earlier) = (acceptance.clone(), earlier.to_vec());
        Some(Arc::new(AcceptedRelease {
            acceptance,
            earlier,
            release,
        }))
    }

    /// Keeps the rollouts since the last completed one, that one, and the payload that completed before it.
    fn trim(&mut self, history: &[HistoryEntry]) {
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

impl Store {
    /// The objects of a stored release.
    pub async fn objects(&self, acceptance: &StoredRelease) -> Result<Arc<Release>, StoreError> {
        let packed = self.read_blob(RELEASE_PART, &acceptance.objects).await?;
        let secret = self.address(RELEASE_PART).name.to_string();
        off_thread(move || blob::unpack(&packed))
            .await
            .map_err(|cause| StoreError::Corrupt { secret, cause })
    }

    /// The release that `record`, as read from this store, has accepted.
    pub async fn accepted(
        &self,
        record: &LoaderRecord,
    ) -> Result<Option<Arc<AcceptedRelease>>, StoreError> {
        match record.accepted() {
            Some(acceptance) => Ok(record.publish(self.objects(acceptance).await?)),
            None => Ok(None),
        }
    }
}

impl Record<LoaderRecord> {
    /// Stores `release` and makes it the accepted one in `record`. The write of the record is the
    /// moment of acceptance; after an error, only reading it again tells whether that happened.
    pub async fn accept(
        &mut self,
        record: &mut LoaderRecord,
        release: Arc<Release>,
        info: AcceptanceInfo,
        history: &[HistoryEntry],
    ) -> Result<Arc<AcceptedRelease>, StoreError> {
        let packing = release.clone();
        let packed = off_thread(move || blob::pack(&packing)).await;
        let objects = self.store.write_blob(RELEASE_PART, &packed).await;
        if matches!(&objects, Err(StoreError::Api(error)) if !error.is_transient()) {
            // The chunks that got in would use up the room of a smaller release.
            self.store.sweep(RELEASE_PART, &record.blobs()).await;
        }
        let objects = objects?;
        let is_first = info.revision == 1;
        let acceptance = StoredRelease {
            version: release.info.version.clone(),
            info,
            objects,
        };

        let mut next = record.clone();
        next.releases
            .retain(|earlier| earlier.info.revision < acceptance.info.revision);
        next.trim(history);
        let earlier = next.releases.clone();
        next.releases.insert(0, acceptance.clone());
        self.write(next.clone()).await?;
        *record = next;

        if !is_first {
            self.store.sweep(RELEASE_PART, &record.blobs()).await;
        }
        Ok(Arc::new(AcceptedRelease {
            acceptance,
            earlier,
            release,
        }))
    }
}
