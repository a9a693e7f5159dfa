//! Rewriting managedFields: taking over from a former installer, and leaving an old API version.

use relsync_api::FIELD_MANAGER;
use relsync_payload::Object;
use serde_json::{Value, json};

use super::field_set;
use crate::{Meta, live::ManagedFields};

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

/// The move of former installers' fields to relsync's field manager.
pub(super) struct Adoption {
    /// The entries of relsync and of everyone who is no former installer.
    kept: Vec<ManagedFields>,
    /// The fields that move.
    fields: Value,
}

impl Adoption {
    /// The adoption that is due after an apply of `object` returned `meta`, if any is.
    pub fn of(object: &Object, meta: &Meta) -> Option<Self> {
        // Removing such fields could unbind a volume, or unlabel a namespace that others share.
        if matches!(
            (&*object.id.group, &*object.id.kind),
            (
                "",
                "Namespace" | "PersistentVolume" | "PersistentVolumeClaim"
            )
        ) {
            return None;
        }
        let is_former = |entry: &&ManagedFields| {
            !entry.is_our_apply()
                && entry.subresource.is_empty()
                && INSTALLERS.contains(&&*entry.manager)
        };
        let (former, kept): (Vec<_>, Vec<_>) = meta.managed_fields.iter().partition(is_former);
        if former.is_empty() || !meta.is_applied_by_relsync() {
            return None;
        }
        let mut fields = field_set::union(former.iter().map(|entry| entry.fields()));
        for protected in [
            "/f:status",
            "/f:metadata/f:finalizers",
            "/f:metadata/f:ownerReferences",
        ] {
            crate::pointer::set(&mut fields, protected, None);
        }
        Some(Self {
            kept: kept.into_iter().cloned().collect(),
            fields,
        })
    }

    /// The managedFields in which the move has happened.
    pub fn into_entries(mut self) -> Vec<ManagedFields> {
        if let Some(ours) = self.kept.iter_mut().find(|entry| entry.is_our_apply()) {
            let fields = field_set::union([ours.fields(), self.fields]);
            ours.fields_v1 = serde_json::value::to_raw_value(&fields).ok();
        }
        self.kept
    }

    /// JSON patch operations that turn the stored object into `applied`, less what the adoption removes.
    pub fn removal_patch(&self, applied: &Value) -> Vec<Value> {
        let mut after = applied.clone();
        let owned = field_set::union(self.kept.iter().map(ManagedFields::fields));
        field_set::remove_unowned(&mut after, &self.fields, &owned);
        vec![json!({"op": "replace", "path": "", "value": after})]
    }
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
