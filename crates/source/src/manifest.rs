//! OCI and Docker manifests and indexes.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json, value::RawValue};

use crate::Digest;
use crate::error::{ErrorKind, Result, excerpt};

pub(crate) const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub(crate) const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub(crate) const OCI_CONFIG: &str = "application/vnd.oci.image.config.v1+json";
pub(crate) const DOCKER_CONFIG: &str = "application/vnd.docker.container.image.v1+json";
pub(crate) const ACCEPTED: &str = "application/vnd.oci.image.manifest.v1+json, \
    application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, \
    application/vnd.docker.distribution.manifest.list.v2+json";
pub(crate) const VERSION_ANNOTATION: &str = "org.opencontainers.image.version";

pub(crate) type Annotations = BTreeMap<String, String>;

/// A pointer to a blob or a manifest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub artifact_type: Option<String>,
    #[serde(
        default,
        deserialize_with = "null_as_default",
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    pub annotations: Annotations,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub platform: Option<Platform>,
}

/// Typed, not free JSON: a manifest is parsed before it is trusted, and a tree of tiny JSON values
/// takes a hundred times its size in memory.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Platform {
    pub architecture: String,
    pub os: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    variant: Option<String>,
}

impl Descriptor {
    pub fn of(media_type: &str, bytes: &[u8]) -> Self {
        Self {
            media_type: media_type.to_owned(),
            digest: Digest::of(bytes),
            size: bytes.len() as u64,
            artifact_type: None,
            annotations: Annotations::new(),
            platform: None,
        }
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations.get(name).map(String::as_str)
    }

    fn is_for(&self, test: impl Fn(&Platform) -> bool) -> bool {
        self.platform.as_ref().is_some_and(test)
    }
}

/// A manifest or an index, with the exact bytes that its digest is of.
#[derive(Debug, Clone)]
pub(crate) struct Manifest {
    pub bytes: Bytes,
    pub digest: Digest,
    pub fields: Fields,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Fields {
    schema_version: u32,
    media_type: Option<String>,
    pub artifact_type: Option<String>,
    pub config: Option<Descriptor>,
    pub subject: Option<Descriptor>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub layers: Vec<Descriptor>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub manifests: Vec<Descriptor>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub annotations: Annotations,
}

impl Manifest {
    pub fn parse(bytes: Bytes) -> Result<Self> {
        let bad = |why: String| {
            ErrorKind::Content.because(format!("not an OCI or Docker manifest: {why}"))
        };
        let fields: Fields = serde_json::from_slice(&bytes).map_err(|error| bad(excerpt(error)))?;
        if fields.schema_version != 2 {
            return Err(bad(format!(
                "it has schema version {}; push it again with a current tool",
                fields.schema_version
            )));
        }
        // Tools that disagreed on which of the two it is would see different content under one digest.
        if !fields.manifests.is_empty() && (fields.config.is_some() || !fields.layers.is_empty()) {
            return Err(bad("it is both an index and an image".into()));
        }
        Ok(Self {
            digest: Digest::of(&bytes),
            bytes,
            fields,
        })
    }

    pub fn from_json(json: &Value) -> Result<Self> {
        Self::parse(json.to_string().into())
    }

    pub fn index_of(manifests: &[Descriptor]) -> Result<Self> {
        Self::from_json(
            &json!({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": manifests}),
        )
    }

    /// The list of referrers `existing` with one more entry. Unreadable entries are kept, but are
    /// missing from the result's `fields`.
    pub fn index_with(existing: Option<&[u8]>, entry: &Descriptor) -> Result<Self> {
        let kept = existing.map(raw_entries).transpose()?.unwrap_or_default();
        let entries = kept
            .iter()
            .map(ToString::to_string)
            .chain([json!(entry).to_string()]);
        let entries = entries.collect::<Vec<_>>().join(",");
        let bytes =
            format!(r#"{{"manifests":[{entries}],"mediaType":"{OCI_INDEX}","schemaVersion":2}}"#);
        let bytes = Bytes::from(bytes);
        Ok(Self {
            fields: Self::index_of(&readable_entries(&bytes)?)?.fields,
            digest: Digest::of(&bytes),
            bytes,
        })
    }

    pub fn is_index(&self) -> bool {
        self.fields.config.is_none() && self.fields.layers.is_empty()
    }

    pub fn media_type(&self) -> &str {
        let by_shape = if self.is_index() {
            OCI_INDEX
        } else {
            OCI_MANIFEST
        };
        self.fields.media_type.as_deref().unwrap_or(by_shape)
    }

    pub fn descriptor(&self) -> Descriptor {
        Descriptor::of(self.media_type(), &self.bytes)
    }

    /// The entry of an index that holds the payload. The choice does not depend on this machine,
    /// so every replica and every laptop reads the same files.
    pub fn payload_entry(&self) -> Option<&Descriptor> {
        // BuildKit lists attestations as images for the platform unknown/unknown.
        let images = self.fields.manifests.iter().filter(|entry| {
            !entry.is_for(|platform| platform.os == "unknown")
                && entry.annotation("vnd.docker.reference.type").is_none()
        });
        images.min_by_key(|entry| {
            (
                !entry.is_for(|platform| platform.os == "linux"),
                !entry.is_for(|platform| platform.architecture == "amd64"),
            )
        })
    }
}

/// The entries of a list of referrers, unparsed.
pub(crate) fn raw_entries(index: &[u8]) -> Result<Vec<&RawValue>> {
    #[derive(Deserialize)]
    struct Index<'a> {
        #[serde(borrow)]
        manifests: Option<Vec<&'a RawValue>>,
    }
    let index: Index = serde_json::from_slice(index).map_err(|error| {
        ErrorKind::Content.because(format!(
            "the list of referrers is malformed: {}",
            excerpt(error)
        ))
    })?;
    Ok(index.manifests.unwrap_or_default())
}

/// The entries of a list of referrers that relsync can read. Another tool's entry, say with a
/// SHA-512 digest, must not hide the signature beside it.
pub(crate) fn readable_entries(index: &[u8]) -> Result<Vec<Descriptor>> {
    let entries = raw_entries(index)?.into_iter();
    Ok(entries
        .filter_map(|entry| serde_json::from_str(entry.get()).ok())
        .collect())
}

/// Go writes an empty list or map as `null`.
pub(crate) fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
