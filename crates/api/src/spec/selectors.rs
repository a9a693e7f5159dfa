//! Settings that select objects of a payload: patches and takeovers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A change to some of the payload's objects. One that matches no object is an error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Patch {
    /// The objects to change.
    pub target: Selector,
    /// How to read `patch`. By default a list is a JSON patch, and a map a strategic merge patch.
    #[serde(default, rename = "type", skip_serializing_if = "Option::is_none")]
    pub type_: Option<PatchType>,
    /// The patch, as YAML or JSON text.
    #[schemars(length(min = 1))]
    pub patch: String,
}

/// The format of a patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PatchType {
    /// RFC 7386: lists are replaced.
    Merge,
    /// Like Merge, but the lists of built-in kinds merge by their keys.
    Strategic,
    /// RFC 6902.
    #[serde(rename = "JSON")]
    Json,
}

/// Selects objects. A field that is left out matches anything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Selector {
    /// The API group; empty for the core group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The kind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// Permission to take objects from another release. They keep their UIDs, and the other release
/// neither repairs nor prunes them from then on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TakeOver {
    /// The ClusterRelease that has them now.
    #[schemars(length(min = 1))]
    pub from: String,
    /// Which of its objects.
    #[serde(flatten)]
    pub objects: Selector,
}

impl TakeOver {
    /// Whether this covers the object `[group, kind, namespace, name]` of the release `owner`.
    pub fn covers(&self, owner: &str, object: [&str; 4]) -> bool {
        let Selector {
            group,
            kind,
            namespace,
            name,
        } = &self.objects;
        let mut fields = [group, kind, namespace, name].into_iter().zip(object);
        self.from == owner
            && fields.all(|(wanted, actual)| wanted.as_deref().is_none_or(|w| w == actual))
    }
}
