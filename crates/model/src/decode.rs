//! Decodes a spec or a status field by field, so that one unreadable field does not hide the rest.
//!
//! A field is unreadable if a newer relsync, or a CRD with looser bounds, let a value in.

use std::fmt;

use relsync_api::{ClusterReleaseSpec, ClusterReleaseStatus};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::truncate;

/// A top-level field that was left out because it cannot be decoded.
#[derive(Clone, Debug, PartialEq)]
pub struct UnreadableField {
    /// Its name, such as `pruneLimit`.
    pub name: String,
    /// Where in it the fault is, and what was expected there.
    pub cause: String,
}

impl fmt::Display for UnreadableField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

/// The spec, with the default in place of each unreadable field.
pub fn decode_spec(spec: Value) -> (ClusterReleaseSpec, Vec<UnreadableField>) {
    let (spec, unreadable) = decode_over("spec", json!({}), spec);
    (spec.unwrap_or_default(), unreadable)
}

/// The status, less its unreadable fields. `desired` and each entry of `history` keep whatever
/// can be read of them, since their revisions are what exposes an old backup of the store.
pub fn decode_status(raw: Value) -> (ClusterReleaseStatus, Vec<UnreadableField>) {
    if let Ok(status) = serde::Deserialize::deserialize(&raw) {
        return (status, Vec::new());
    }
    let (status, unreadable) = decode_over("status", json!({}), raw.clone());
    let mut status: ClusterReleaseStatus = status.unwrap_or_default();
    if raw["desired"].is_object() {
        let blank = json!({"version": "", "image": ""});
        status.desired = decode_over("", blank, raw["desired"].clone()).0;
    }
    let blank = json!({
        "state": "Partial",
        "version": "",
        "image": "",
        "startedTime": "1970-01-01T00:00:00Z",
        "verified": false,
    });
    let entries = raw["history"].as_array().into_iter().flatten();
    let entries = entries.filter_map(|entry| decode_over("", blank.clone(), entry.clone()).0);
    status.history = entries.collect();
    (status, unreadable)
}

/// Sets each field of `value` on `base`, unless the result would not be a `T`.
fn decode_over<T: DeserializeOwned>(
    path: &str,
    mut base: Value,
    value: Value,
) -> (Option<T>, Vec<UnreadableField>) {
    if let Ok(whole) = T::deserialize(&value) {
        return (Some(whole), Vec::new());
    }
    let fields = match value {
        Value::Object(fields) => fields,
        _ => Map::new(),
    };
    let mut unreadable = Vec::new();
    for (name, field) in fields {
        let mut attempt = base.clone();
        attempt[&name] = field;
        match serde_path_to_error::deserialize::<_, T>(&attempt) {
            Ok(_) => base = attempt,
            Err(error) => {
                let cause = truncate(&format!("{path}.{error}"), 300);
                unreadable.push(UnreadableField { name, cause });
            }
        }
    }
    (T::deserialize(base).ok(), unreadable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unreadable_field_is_named_and_the_others_are_kept() {
        let spec = json!({"pruneLimit": {"minObjects": 9_999_999_999_u64}, "drift": "Mend", "suspend": true});
        let (spec, unreadable) = decode_spec(spec);
        assert!(spec.suspend);
        let names = Vec::from_iter(unreadable.iter().map(|it| &*it.name));
        assert_eq!(names, ["drift", "pruneLimit"]);
        let cause = unreadable[1].to_string();
        assert!(cause.starts_with("spec.pruneLimit.minObjects: "), "{cause}");
    }

    #[test]
    fn an_unreadable_status_keeps_its_revisions() {
        let entry = |state, revision| json!({"state": state, "version": "1.0.0", "image": "r", "revision": revision, "startedTime": "2026-01-01T00:00:00Z", "verified": true});
        let (status, unreadable) = decode_status(json!({
            "desired": {"version": 7, "image": "r", "revision": 5},
            "history": [entry("Skipped", 5), entry("Completed", 4)],
            "progress": {"done": -1, "total": 1},
        }));
        assert_eq!(status.desired.unwrap().revision, 5);
        let history = status
            .history
            .iter()
            .map(|it| (it.revision, it.is_completed()));
        assert_eq!(Vec::from_iter(history), [(5, false), (4, true)]);
        assert_eq!(unreadable.len(), 3);
    }

    #[test]
    fn a_missing_status_is_empty_and_readable() {
        assert_eq!(decode_status(Value::Null), Default::default());
    }
}
