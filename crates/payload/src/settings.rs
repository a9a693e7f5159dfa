//! The render settings: one cluster's choices that change a payload's objects.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// What a payload is rendered with.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The name of the release. When set, each object gets the release label and hash annotation.
    pub owner: Option<String>,
    /// The payload's own reference, for ClusterComponents and for OpenShift's `{{.ReleaseImage}}`.
    pub image: Option<String>,
    /// The namespace of namespaced objects that name none.
    pub default_namespace: String,
    /// The profile that selects objects.
    pub profile: Option<String>,
    /// The capabilities to enable; all of them if `None`.
    pub capabilities: Option<BTreeSet<String>>,
    /// Capabilities that stay enabled whatever `capabilities` says.
    pub capabilities_in_use: BTreeSet<String>,
    /// Changes to objects, applied in order.
    pub patches: Vec<Patch>,
    /// Where workloads pull their images from instead.
    pub image_mirrors: Vec<ImageMirror>,
    /// Reads the payload by OpenShift's rules. A payload that is plainly OpenShift's is read by
    /// them anyway, with the default of these settings.
    pub openshift: Option<OpenShiftSettings>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            owner: None,
            image: None,
            default_namespace: "default".to_owned(),
            profile: None,
            capabilities: None,
            capabilities_in_use: BTreeSet::new(),
            patches: Vec::new(),
            image_mirrors: Vec::new(),
            openshift: None,
        }
    }
}

/// What only OpenShift payloads ask about a cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OpenShiftSettings {
    /// The cluster's feature set; `Default` if `None` or empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub feature_set: Option<String>,
    /// The enabled feature gates.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub feature_gates: BTreeSet<String>,
    /// Leaves out manifests annotated `exclude.release.openshift.io/<this>: "true"`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exclude: Option<String>,
}

/// A change to the objects that `target` selects. It is written as in a ClusterRelease.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Patch {
    /// Which objects it changes. It must match at least one. If `None`, the patch names its object.
    #[serde(default)]
    pub target: Option<PatchTarget>,
    /// How to read `patch`. If `None`, a list is a JSON patch and a map a strategic merge patch.
    #[serde(default, rename = "type")]
    pub kind: Option<PatchKind>,
    /// The patch, as YAML or JSON.
    pub patch: String,
}

/// Selects objects. A field that is `None` matches every object, and those that name an object may
/// be regular expressions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct PatchTarget {
    /// The API group; empty for the core group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The API version, without the group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The namespace, after the default one was filled in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The name as the manifest has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// A selector of labels, as kubectl takes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<String>,
    /// The same for annotations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotation_selector: Option<String>,
}

/// The formats of a [`Patch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum PatchKind {
    /// A JSON merge patch (RFC 7386): lists are replaced whole.
    Merge,
    /// Like a merge patch, but the lists of built-in kinds merge by their keys.
    Strategic,
    /// A JSON patch (RFC 6902).
    #[serde(rename = "JSON")]
    Json,
}

/// Replaces the start of workloads' image references.
#[derive(Clone, Debug, PartialEq)]
pub struct ImageMirror {
    /// A registry, with or without a repository path.
    pub source: String,
    /// What takes its place.
    pub mirror: String,
}
