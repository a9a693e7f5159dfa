//! Rewriting managedFields: taking over from a former installer, and leaving an old API version.

use relsync_api::FIELD_MANAGER;
use relsync_payload::Object;
use serde_json::{Value, json};

use crate::{ApiError, Meta, live::ManagedFields};

/// Managers whose fields came from a manifest. Left alone, they would keep alive whatever a later
/// release drops. Controllers are not among them, nor are `kubectl edit` and `kubectl patch`.
const INSTALLERS: [&str; 10] = [
    FIELD_MANAGER,
    "argocd-controller",
    "before-first-apply",
    "helm",
    "helm-controller",
    "kubectl",
    "kubectl-client-side-apply",
    "kubectl-last-applied",
    "kustomize-controller",
    "Helm",
];

/// `meta`'s managedFields with every former installer's fields made ours, if there are any.
pub(super) fn adopt_field_managers(object: &Object, meta: &Meta) -> Option<Vec<ManagedFields>> {
    // A volume's binding and a shared namespace's labels outweigh a tidy field set.
    if object.id.group.is_empty()
        && matches!(
            &*object.id.kind,
            "Namespace" | "PersistentVolume" | "PersistentVolumeClaim"
        )
    {
        return None;
    }
    let is_former = |entry: &&ManagedFields| {
        !entry.is_our_apply()
            && entry.subresource.is_empty()
            && INSTALLERS.contains(&&*entry.manager)
    };
    let (former, kept): (Vec<_>, Vec<_>) = meta.managed_fields.iter().partition(is_former);
    if former.is_empty() {
        return None;
    }
    let mut entries: Vec<_> = kept.into_iter().cloned().collect();
    let ours = entries.iter_mut().find(|entry| entry.is_our_apply())?;
    let mut fields = ours.fields();
    for entry in former {
        let mut theirs = entry.fields();
        for protected in [
            "/f:status",
            "/f:metadata/f:finalizers",
            "/f:metadata/f:ownerReferences",
        ] {
            super::pointer::set(&mut theirs, protected, None);
        }
        unite(&mut fields, theirs);
    }
    ours.fields_v1 = serde_json::value::to_raw_value(&fields).ok();
    Some(entries)
}

fn unite(into: &mut Value, other: Value) {
    if let (Value::Object(into), Value::Object(other)) = (into, other) {
        for (key, fields) in other {
            unite(into.entry(key).or_insert_with(|| json!({})), fields);
        }
    }
}

/// Whether an apply failed because a manager's fields are recorded in a version that is gone.
pub(super) fn is_stale_version(error: &ApiError) -> bool {
    error
        .to_string()
        .contains("request to convert CR to an invalid group/version")
}

/// `meta`'s managedFields, all recorded in `api_version`.
pub(super) fn migrate(meta: &Meta, api_version: &str) -> Vec<ManagedFields> {
    let moved = |entry: &ManagedFields| ManagedFields {
        api_version: api_version.to_owned(),
        ..entry.clone()
    };
    meta.managed_fields.iter().map(moved).collect()
}

/// The JSON patch operation that stores `entries`.
pub(super) fn replace(entries: Vec<ManagedFields>) -> Value {
    json!({"op": "replace", "path": "/metadata/managedFields", "value": entries})
}
