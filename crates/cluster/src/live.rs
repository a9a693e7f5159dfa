//! Objects as the API server returns them, and the little of them that is worth remembering.

use std::{collections::BTreeMap, sync::Arc};

use base64::prelude::*;
use bytes::Bytes;
use relsync_api::{Condition, FIELD_MANAGER};
use relsync_model::{CachedMeta, JobEnd};
use relsync_payload::{ContentHash, HASH_ANNOTATION, RELEASE_LABEL};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use crate::ApiError;

/// An object in the cluster. Only its metadata is parsed ahead of need.
#[derive(Clone)]
pub struct Live {
    /// Its metadata.
    pub meta: Meta,
    /// What the API server warned of in the reply that held it.
    pub warnings: Vec<String>,
    /// The HorizontalPodAutoscaler that has its replica count, if [`Cluster::read_for`](crate::Cluster::read_for) found one.
    pub autoscaler: Option<Arc<str>>,
    json: Bytes,
}

/// The metadata that relsync reads.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[allow(missing_docs, reason = "the fields are those of ObjectMeta")]
pub struct Meta {
    pub name: Arc<str>,
    pub namespace: Arc<str>,
    pub uid: Arc<str>,
    pub resource_version: Arc<str>,
    pub generation: Option<i64>,
    pub deletion_timestamp: Option<String>,
    pub finalizers: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub(crate) managed_fields: Vec<ManagedFields>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ManagedFields {
    pub manager: String,
    pub operation: String,
    pub api_version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
    pub fields_type: String,
    pub fields_v1: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subresource: String,
}

impl ManagedFields {
    /// The entry of an apply of relsync's that set `fields`.
    pub fn our_apply(api_version: &str, fields: &Value) -> Self {
        Self {
            manager: FIELD_MANAGER.to_owned(),
            operation: "Apply".to_owned(),
            api_version: api_version.to_owned(),
            fields_type: "FieldsV1".to_owned(),
            fields_v1: serde_json::value::to_raw_value(fields).ok(),
            ..Self::default()
        }
    }

    pub fn is_our_apply(&self) -> bool {
        self.manager == FIELD_MANAGER && self.operation == "Apply" && self.subresource.is_empty()
    }

    /// Whether it records an apply or a patch of relsync's.
    pub fn is_ours(&self) -> bool {
        self.manager == FIELD_MANAGER && self.subresource.is_empty()
    }

    pub fn text(&self) -> &str {
        self.fields_v1.as_deref().map_or("{}", RawValue::get)
    }

    /// The field set. A Secret's `stringData` is tracked under that name, but stored in `data`.
    pub fn fields(&self) -> Value {
        let mut fields: serde_json::Map<_, _> =
            serde_json::from_str(self.text()).unwrap_or_default();
        if self.api_version == "v1"
            && let Some(Value::Object(keys)) = fields.remove("f:stringData")
            && let Value::Object(data) = fields
                .entry("f:data")
                .or_insert_with(|| serde_json::json!({}))
        {
            data.extend(keys);
        }
        fields.into()
    }
}

impl Meta {
    /// The release that the object is labelled with.
    pub fn owner(&self) -> Option<&str> {
        self.labels.get(RELEASE_LABEL).map(String::as_str)
    }

    /// When an apply of ours last changed the object, in RFC 3339.
    pub fn applied_at(&self) -> Option<&str> {
        let mut entries = self.managed_fields.iter();
        entries.find(|entry| entry.is_our_apply())?.time.as_deref()
    }

    /// Which manifest was last applied to it.
    pub fn applied_hash(&self) -> Option<ContentHash> {
        self.annotations.get(HASH_ANNOTATION)?.parse().ok()
    }

    /// Whether an annotation or a label forbids pruning it.
    pub fn opts_out_of_pruning(&self) -> bool {
        let mark = |key: &str| self.annotations.get(key).or(self.labels.get(key));
        relsync_payload::forbids_pruning(|key| mark(key).map(String::as_str))
    }

    /// Whether relsync has applied to it. A copied label does not make this true.
    pub fn is_applied_by_relsync(&self) -> bool {
        self.managed_fields.iter().any(ManagedFields::is_our_apply)
    }

    /// Whoever else last wrote to it, status aside.
    pub fn last_editor(&self) -> Option<&str> {
        (self.managed_fields.iter())
            .filter(|entry| entry.manager != FIELD_MANAGER && entry.subresource != "status")
            .max_by_key(|entry| &entry.time)
            .map(|entry| entry.manager.as_str())
    }

    fn our_fields(&self) -> &str {
        let ours = self
            .managed_fields
            .iter()
            .find(|entry| entry.is_our_apply());
        ours.map_or("{}", ManagedFields::text)
    }

    /// Our part of the metadata, as text to hash: which keys we own, and their values.
    fn our_metadata(&self) -> String {
        #[derive(Default, Deserialize)]
        struct Fields {
            #[serde(default, rename = "f:metadata")]
            metadata: Value,
        }
        let Fields { metadata } = serde_json::from_str(self.our_fields()).unwrap_or_default();
        let mut text = metadata.to_string();
        for (field, values) in [
            ("f:labels", &self.labels),
            ("f:annotations", &self.annotations),
        ] {
            for key in metadata[field]
                .as_object()
                .into_iter()
                .flat_map(|keys| keys.keys())
            {
                text.push('\0');
                text.extend(
                    key.strip_prefix("f:")
                        .and_then(|key| values.get(key))
                        .cloned(),
                );
            }
        }
        text
    }
}

/// resourceVersions of one kind are comparable integers. A server that has others is never behind.
pub fn version_number(resource_version: &str) -> u64 {
    resource_version.parse().unwrap_or(u64::MAX)
}

impl Live {
    pub(crate) fn parse(json: Bytes) -> Result<Self, ApiError> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Meta,
        }
        let Head { metadata } = serde_json::from_slice(&json).map_err(ApiError::malformed)?;
        Ok(Self {
            meta: metadata,
            warnings: Vec::new(),
            autoscaler: None,
            json,
        })
    }

    /// The object, or as much of it as `T` asks for.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        serde_json::from_slice(&self.json).map_err(ApiError::malformed)
    }

    /// The whole object.
    pub fn value(&self) -> Value {
        self.decode().unwrap_or_default()
    }

    /// One top-level field, such as `status`; null if it is absent.
    pub fn field(&self, name: &str) -> Value {
        let parsed = self
            .fields()
            .get(name)
            .map(|raw| serde_json::from_str(raw.get()));
        parsed.and_then(Result::ok).unwrap_or_default()
    }

    /// The conditions in its status, less any that are malformed.
    pub fn conditions(&self) -> Vec<Condition> {
        let listed = self.field("status")["conditions"].take();
        (listed.as_array().into_iter().flatten())
            .filter_map(|condition| Condition::deserialize(condition).ok())
            .collect()
    }

    /// The decoded values, if this is a Secret.
    pub fn secret_data(&self) -> BTreeMap<String, Vec<u8>> {
        let data: BTreeMap<String, String> =
            serde_json::from_value(self.field("data")).unwrap_or_default();
        (data.into_iter())
            .filter_map(|(key, value)| Some((key, BASE64_STANDARD.decode(value).ok()?)))
            .collect()
    }

    fn fields(&self) -> BTreeMap<String, &RawValue> {
        serde_json::from_slice(&self.json).unwrap_or_default()
    }

    /// What an informer would cache of this object, which is a `kind` of `group`.
    pub fn cached_meta(&self, group: &str, kind: &str) -> CachedMeta {
        let meta = &self.meta;
        // Edits do not move a PriorityClass's generation.
        let generation = meta
            .generation
            .filter(|_| (group, kind) != ("scheduling.k8s.io", "PriorityClass"));
        let metadata_hash = generation.map(|generation| {
            let (uid, deleting) = (&meta.uid, meta.deletion_timestamp.is_some());
            let text = format!(
                "{uid} {generation} {deleting} {}{}",
                meta.our_fields(),
                meta.our_metadata()
            );
            ContentHash::of(text.as_bytes())
        });
        CachedMeta {
            uid: meta.uid.clone(),
            resource_version: meta.resource_version.clone(),
            owner: meta.owner().map(Arc::from),
            applied_hash: meta.applied_hash(),
            metadata_hash,
            job_end: ((group, kind) == ("batch", "Job"))
                .then(|| self.job_end())
                .flatten(),
        }
    }

    /// How the object ended, if it is a Job.
    pub fn job_end(&self) -> Option<JobEnd> {
        let status = self.field("status");
        let mut holding = status["conditions"]
            .as_array()?
            .iter()
            .filter(|c| c["status"] == "True");
        holding.find_map(|condition| match condition["type"].as_str()? {
            "Complete" => Some(JobEnd::Complete),
            "Failed" => Some(JobEnd::Failed(
                condition["message"].as_str().unwrap_or_default().into(),
            )),
            _ => None,
        })
    }

    /// A hash of all that an apply could have set, less the JSON pointers in `ignored`.
    ///
    /// Comparing it with the hash of what our last apply returned finds drift without knowing how
    /// the server defaults and normalises values.
    pub fn content_hash(&self, ignored: &[&str]) -> ContentHash {
        self.hash_content(self.meta.our_metadata(), ignored)
    }

    /// Whether the two differ in nothing but status and the server's own bookkeeping.
    pub fn has_same_content(&self, other: &Self) -> bool {
        let hash = |live: &Self| live.hash_content(String::new(), &[]);
        self.meta.labels == other.meta.labels
            && self.meta.annotations == other.meta.annotations
            && hash(self) == hash(other)
    }

    fn hash_content(&self, mut summary: String, ignored: &[&str]) -> ContentHash {
        for (name, raw) in self.fields() {
            // Items of a list of built-in objects lack their apiVersion and kind.
            if matches!(name.as_str(), "apiVersion" | "kind" | "metadata" | "status") {
                continue;
            }
            let inside = |pointer: &&str| {
                let rest = pointer.strip_prefix('/')?.strip_prefix(name.as_str())?;
                (rest.is_empty() || rest.starts_with('/')).then(|| rest.to_owned())
            };
            let ignored: Vec<_> = ignored.iter().filter_map(inside).collect();
            let hash = if ignored.is_empty() {
                ContentHash::of(raw.get().as_bytes())
            } else {
                let mut value: Value = serde_json::from_str(raw.get()).unwrap_or_default();
                for pointer in &ignored {
                    crate::pointer::set(&mut value, pointer, None);
                }
                ContentHash::of(value.to_string().as_bytes())
            };
            summary += &format!("\0{name}={hash}");
        }
        ContentHash::of(summary.as_bytes())
    }
}

impl std::fmt::Debug for Live {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // Not even the annotations: kubectl copies a Secret's data into one.
        write!(f, "Live({}/{})", self.meta.namespace, self.meta.name)
    }
}

impl TryFrom<&Value> for Live {
    type Error = ApiError;

    fn try_from(object: &Value) -> Result<Self, ApiError> {
        Self::parse(object.to_string().into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The inventory stores both. If they moved, updating relsync would apply every object again.
    #[test]
    fn the_stored_hashes_of_an_object_stay_what_they_were() {
        let fields =
            json!({"f:metadata": {"f:labels": {"f:app": {}}}, "f:spec": {"f:replicas": {}}});
        let manager = json!({"manager": "relsync", "operation": "Apply", "fieldsV1": fields});
        let metadata = json!({"uid": "u", "generation": 3, "labels": {"app": "web"}, "managedFields": [manager]});
        let live = Live::try_from(&json!({"metadata": metadata, "spec": {"replicas": 2}})).unwrap();
        let hashes = [
            live.cached_meta("apps", "Deployment")
                .metadata_hash
                .unwrap(),
            live.content_hash(&[]),
        ];
        assert_eq!(
            hashes.map(|it| it.to_string()),
            ["c84f0b7197857176", "b23efca191558cd6"]
        );
    }
}
