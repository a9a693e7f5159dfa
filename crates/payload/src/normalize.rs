//! Removes from a manifest what would make applying it fail, or cause a field conflict.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value};

use crate::{
    HASH_ANNOTATION, ObjectId, RELEASE_LABEL,
    body::{Body, each},
    template::has_template_field,
    workload,
};

/// Metadata that the API server writes, and that manifests exported from a cluster carry along.
const SERVER_METADATA: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

const FOREIGN_ANNOTATIONS: [&str; 3] = [
    HASH_ANNOTATION,
    "deployment.kubernetes.io/revision",
    "kubectl.kubernetes.io/last-applied-configuration",
];

/// Normalizes `body`, which was opened from `text`.
pub(crate) fn normalize(id: &ObjectId, body: &mut Body<'_>, text: &str) -> Result<(), String> {
    body.remove("status");
    if let Some(metadata) = body.metadata() {
        metadata.retain(|key, _| !SERVER_METADATA.contains(&key.as_str()));
        clean_marks(metadata, "labels", &[RELEASE_LABEL])?;
        clean_marks(metadata, "annotations", &FOREIGN_ANNOTATIONS)?;
    }
    if id.is("", "Secret") {
        fold_string_data(body)?;
    }
    // The controller manager fills in the rules; applying any would empty them again.
    if id.is("rbac.authorization.k8s.io", "ClusterRole")
        && body.field("aggregationRule").is_some_and(|r| r.is_object())
    {
        body.remove("rules");
    }
    if text.contains("\"caBundle\":") {
        drop_empty_ca_bundles(id, body, text);
    }
    if text.contains("\"creationTimestamp\":null")
        && let Some(template) = workload::pod_spec_path(id).and_then(|p| p.strip_suffix("/spec"))
        && let Some(Value::Object(metadata)) = body.at(&format!("{template}/metadata"))
    {
        metadata.remove("creationTimestamp");
    }
    Ok(())
}

/// Checks that labels or annotations are strings, and drops those that are not the author's.
fn clean_marks(
    metadata: &mut Map<String, Value>,
    section: &str,
    foreign: &[&str],
) -> Result<(), String> {
    match metadata.get_mut(section) {
        None | Some(Value::Null) => {}
        Some(Value::Object(marks)) => {
            marks.retain(|key, _| !foreign.contains(&key.as_str()));
            require_strings(marks, &format!("metadata.{section}"))?;
            if !marks.is_empty() {
                return Ok(());
            }
        }
        Some(_) => return Err(format!("metadata.{section} must be a map")),
    }
    metadata.remove(section);
    Ok(())
}

/// Rejects values that are not strings, without quoting them. Null is the empty string to Go.
fn require_strings(map: &mut Map<String, Value>, path: &str) -> Result<(), String> {
    for (key, value) in map {
        match value {
            Value::String(_) => {}
            Value::Null => *value = "".into(),
            _ => return Err(format!("{path}[{key:?}] must be a string; quote its value")),
        }
    }
    Ok(())
}

/// Server-side apply tracks `stringData` but stores `data`, so it would never remove a key.
fn fold_string_data(body: &mut Body<'_>) -> Result<(), String> {
    let mut data = take_strings(body, "data")?;
    for (key, value) in &data {
        let encoded = value.as_str().unwrap_or_default().replace(['\r', '\n'], "");
        let alphabet = |b: u8| b.is_ascii_alphanumeric() || b == b'+' || b == b'/';
        if encoded.len() % 4 != 0 || !encoded.trim_end_matches('=').bytes().all(alphabet) {
            return Err(format!(
                "data[{key:?}] is not base64; put plain text under stringData"
            ));
        }
    }
    for (key, value) in take_strings(body, "stringData")? {
        let text = value.as_str().unwrap_or_default();
        if has_template_field(text) {
            return Err(format!(
                "stringData[{key:?}] cannot hold a template field; put it in a ConfigMap"
            ));
        }
        data.insert(key, BASE64_STANDARD.encode(text).into());
    }
    if !data.is_empty() {
        body.insert("data", data.into());
    }
    Ok(())
}

fn take_strings(body: &mut Body<'_>, field: &str) -> Result<Map<String, Value>, String> {
    let value = body.field(field).map(Value::take);
    body.remove(field);
    match value {
        None | Some(Value::Null) => Ok(Map::new()),
        Some(Value::Object(mut map)) => require_strings(&mut map, field).map(|()| map),
        Some(_) => Err(format!("{field} must be a map")),
    }
}

/// An empty bundle is a placeholder for one that another controller injects. `Cg==`, a line
/// break, is the one that Kubebuilder used to write.
fn drop_empty_ca_bundles(id: &ObjectId, body: &mut Body<'_>, text: &str) {
    let placeholders = [Value::Null, "".into(), "Cg==".into()];
    let present = |placeholder: &Value| text.contains(&format!("\"caBundle\":{placeholder}"));
    let (field, path) = match id {
        _ if !placeholders.iter().any(present) => return,
        _ if id.is_webhook() => ("webhooks", "*/clientConfig"),
        _ if id.is_api_service() => ("spec", ""),
        _ if id.is_crd() => ("spec", "conversion/webhook/clientConfig"),
        _ => return,
    };
    if let Some(field) = body.field(field) {
        each(field, path, &mut |config| {
            if let Value::Object(config) = config {
                config.retain(|key, value| key != "caBundle" || !placeholders.contains(value));
            }
        });
    }
}
