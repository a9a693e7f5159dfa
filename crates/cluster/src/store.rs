//! The store: what must outlive the process, in Secrets of the operator's namespace.
//!
//! Each release has two records, the loader's and the applier's, and each record has one writer.
//! Anything too large for one Secret goes into immutable chunks, written before the record that
//! points at them. docs/store.md describes the format.

mod blob;
#[cfg(any(fuzzing, test))]
pub mod fuzzing;
mod releases;

pub use releases::{
    AcceptanceInfo, AcceptedRelease, LoaderRecord, Pin, Rejection, RenderSettings, RolledBack,
    Signer, StoredRelease,
};

use std::{marker::PhantomData, sync::Arc};

use base64::prelude::*;
use relsync_api::HistoryEntry;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{ApiError, ApiResource, Cluster, Detail, ObjectRef, Query, off_thread};
use blob::BlobRef;

/// The label, on every Secret of the store, whose value is the release's name.
pub const STORE_LABEL: &str = "relsync.dev/store";
const PART_LABEL: &str = "relsync.dev/store-part";
const FORMAT: u32 = 1;

/// Why the store cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// A Secret is damaged, or a chunk is missing.
    #[error("Secret {secret} of the store is damaged: {cause}")]
    Corrupt {
        /// The Secret's name.
        secret: String,
        /// What is wrong with it.
        cause: String,
    },
    /// A later relsync wrote it.
    #[error(
        "Secret {secret} has store format {found}, and this relsync reads up to {FORMAT}; run the newer relsync again"
    )]
    NewerFormat {
        /// The Secret's name.
        secret: String,
        /// Its format.
        found: u32,
    },
    /// Status shows a later revision than the record has, as after restoring an old backup.
    #[error(
        "the store is at revision {stored} but status shows revision {observed}, so an old backup may have replaced it; restore a newer one, or delete this release's store Secrets (label {STORE_LABEL}) to fetch the release in status again"
    )]
    Outdated {
        /// The record's revision.
        stored: u64,
        /// The revision in status.
        observed: u64,
    },
    /// The record changed since it was read, and must be read again.
    #[error("Secret {0} of the store changed since it was read")]
    Conflict(String),
    /// The API server did not do as asked.
    #[error("cannot reach the store: {0}")]
    Api(#[from] ApiError),
}

impl StoreError {
    /// The reason that status gives while this error holds a worker up.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Outdated { .. } => "StoreOutdated",
            Self::NewerFormat { .. } => "StoreFormatTooNew",
            Self::Corrupt { .. } | Self::Conflict(_) | Self::Api(_) => "StoreUnavailable",
        }
    }
}

/// One release's part of the store.
#[derive(Clone)]
pub struct Store {
    cluster: Cluster,
    namespace: Arc<str>,
    release: Arc<str>,
}

/// The right to read and replace one record, which holds a `T`.
#[derive(Clone)]
pub struct Record<T> {
    store: Store,
    part: &'static str,
    /// The version that the next write replaces; none if there is no Secret.
    resource_version: Option<Arc<str>>,
    chunked: bool,
    content: PhantomData<fn() -> T>,
}

impl Store {
    /// The store of `release`, in `namespace` of `cluster`.
    pub fn new(cluster: &Cluster, namespace: &str, release: &str) -> Self {
        Self {
            cluster: cluster.as_operator().queued(),
            namespace: namespace.into(),
            release: release.into(),
        }
    }

    /// The store of another release, beside this one.
    pub fn sibling(&self, release: &str) -> Self {
        Self {
            release: release.into(),
            ..self.clone()
        }
    }

    /// The loader's record.
    pub fn loader_record(&self) -> Record<LoaderRecord> {
        self.record("loader")
    }

    /// The applier's record, whose type is the applier's own.
    pub fn applier_record<T>(&self) -> Record<T> {
        self.record("applier")
    }

    /// The history in the applier's record.
    pub async fn history(&self) -> Result<Option<Vec<HistoryEntry>>, StoreError> {
        #[derive(Deserialize)]
        struct Head {
            history: Vec<HistoryEntry>,
        }
        Ok(self
            .applier_record::<Head>()
            .read()
            .await?
            .map(|head| head.history))
    }

    /// Deletes all of it.
    pub async fn erase(&self) -> Result<(), StoreError> {
        self.delete_where(&format!("{STORE_LABEL}={}", self.release), |_| true)
            .await
    }

    fn record<T>(&self, part: &'static str) -> Record<T> {
        Record {
            store: self.clone(),
            part,
            resource_version: None,
            chunked: false,
            content: PhantomData,
        }
    }

    fn address(&self, suffix: &str) -> ObjectRef {
        ApiResource::secrets().at(
            &self.namespace,
            &format!("relsync.{}.{suffix}", self.release),
        )
    }

    fn secret(&self, address: &ObjectRef, part: &str, key: &str, bytes: &[u8]) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": STORE_LABEL,
            "metadata": {"name": address.name, "labels": {STORE_LABEL: self.release, PART_LABEL: part}},
            "data": {"format": BASE64_STANDARD.encode(FORMAT.to_string()), key: BASE64_STANDARD.encode(bytes)},
        })
    }

    async fn delete_where(
        &self,
        selector: &str,
        unwanted: impl Fn(&str) -> bool,
    ) -> Result<(), StoreError> {
        let query =
            Query::all(ApiResource::secrets(), Detail::Metadata).in_namespace(&self.namespace);
        let mut found = Vec::new();
        self.cluster
            .list(&query.labelled(selector), |live| found.push(live.meta))
            .await?;
        // Records go first: chunks without a record are only litter.
        found.sort_by_key(|meta| meta.name.ends_with(|c: char| c.is_ascii_digit()));
        for meta in found.iter().filter(|meta| unwanted(&meta.name)) {
            self.cluster
                .delete(
                    &ApiResource::secrets().at(&self.namespace, &meta.name),
                    meta,
                )
                .await?;
        }
        Ok(())
    }
}

impl<T: Send + 'static> Record<T> {
    fn chunk_part(&self) -> String {
        format!("{}-chunk", self.part)
    }

    /// Reads the record. Even a damaged one may be replaced by the next write.
    pub async fn read(&mut self) -> Result<Option<T>, StoreError>
    where
        T: DeserializeOwned,
    {
        let address = self.store.address(self.part);
        let live = self.store.cluster.get(&address).await?;
        self.resource_version = live.as_ref().map(|live| live.meta.resource_version.clone());
        let Some(mut data) = live.map(|live| live.secret_data()) else {
            return Ok(None);
        };
        let secret = address.name.to_string();
        let corrupt = |cause: &str| StoreError::Corrupt {
            secret: secret.clone(),
            cause: cause.into(),
        };
        let format = data
            .get("format")
            .and_then(|text| str::from_utf8(text).ok()?.parse().ok());
        match format {
            Some(FORMAT) => {}
            Some(found) if found > FORMAT => return Err(StoreError::NewerFormat { secret, found }),
            _ => return Err(corrupt("it names no format")),
        }
        self.chunked = !data.contains_key("record");
        let packed = match data.remove("record") {
            Some(packed) => packed,
            None => {
                let blob = data
                    .get("chunks")
                    .and_then(|text| serde_json::from_slice(text).ok());
                let blob: BlobRef = blob.ok_or_else(|| corrupt("it holds no record"))?;
                self.store.read_blob(&self.chunk_part(), &blob).await?
            }
        };
        off_thread(move || blob::unpack(&packed))
            .await
            .map(Some)
            .map_err(|cause| corrupt(&cause))
    }

    /// Replaces the record, provided that nobody else has since it was read or written.
    pub async fn write(&mut self, content: T) -> Result<(), StoreError>
    where
        T: Serialize,
    {
        let packed = off_thread(move || blob::pack(&content)).await;
        let (store, address) = (&self.store, self.store.address(self.part));
        let blob = match packed.len() > blob::CHUNK_BYTES {
            true => Some(store.write_blob(&self.chunk_part(), &packed).await?),
            false => None,
        };
        let mut secret = match &blob {
            Some(blob) => store.secret(
                &address,
                self.part,
                "chunks",
                json!(blob).to_string().as_bytes(),
            ),
            None => store.secret(&address, self.part, "record", &packed),
        };
        let written = match &self.resource_version {
            Some(version) => {
                secret["metadata"]["resourceVersion"] = json!(version);
                store.cluster.replace(&address, &secret).await
            }
            None => store.cluster.create(&address, &secret).await,
        };
        let written = written.map_err(|error| match (error.code(), &self.resource_version) {
            (Some(409), _) | (Some(404), Some(_)) => StoreError::Conflict(address.name.to_string()),
            _ => error.into(),
        })?;
        self.resource_version = Some(written.meta.resource_version);
        if std::mem::replace(&mut self.chunked, blob.is_some()) {
            self.store.sweep(&self.chunk_part(), blob.as_slice()).await;
        }
        Ok(())
    }
}
