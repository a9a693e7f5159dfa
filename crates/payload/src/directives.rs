//! How the applier treats one object. The serialized form is stored.

use serde::{Deserialize, Serialize};

use crate::is_default;

/// What an object's annotations and kind ask of the applier. By default only `prune` is set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Directives {
    /// It is immutable and named by its content.
    #[serde(skip_serializing_if = "is_default")]
    pub versioned: bool,
    /// A CEL expression over `self` that says when it is healthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_when: Option<String>,
    /// A CEL expression over `self` that says when it has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_when: Option<String>,
    /// It is created if missing and never changed.
    #[serde(skip_serializing_if = "is_default")]
    pub create_only: bool,
    /// It is created as soon as the rollout begins. Its health still counts at its own place.
    #[serde(skip_serializing_if = "is_default")]
    pub early: bool,
    /// It is deleted and created anew when an immutable field changes.
    #[serde(skip_serializing_if = "is_default")]
    pub recreate: bool,
    /// It is deleted once a later release lacks it.
    #[serde(skip_serializing_if = "is_true")]
    pub prune: bool,
    /// It must not exist.
    #[serde(skip_serializing_if = "is_default")]
    pub delete: bool,
    /// The names and versions that a component must report in `status.versions`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub expected_versions: Vec<(String, String)>,
    /// For a CRD, the positions in the release of the workloads behind its conversion webhook.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conversion_backends: Vec<u32>,
    /// Set for the objects in [`crate::Release::hooks`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hook: Option<Box<crate::Hook>>,
}

impl Default for Directives {
    fn default() -> Self {
        Self {
            versioned: false,
            ready_when: None,
            failed_when: None,
            create_only: false,
            early: false,
            recreate: false,
            prune: true,
            delete: false,
            expected_versions: Vec::new(),
            conversion_backends: Vec::new(),
            hook: None,
        }
    }
}

fn is_true(value: &bool) -> bool {
    *value
}
