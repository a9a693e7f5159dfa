//! Settings that select objects of a payload: patches and takeovers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A change to some of the payload's objects. One that matches no object is an error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Patch {
    /// The objects to change. Its group, version, kind, namespace and name may be regular
    /// expressions. Without a target, the patch is for the object that it names by `apiVersion`,
    /// `kind` and `metadata`.
    #[serde(
        default = "Selector::omitted",
        skip_serializing_if = "Selector::is_omitted"
    )]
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
#[serde(rename_all = "camelCase")]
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
    /// The API version, without the group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// A selector of labels, such as `tier=front,env in (a,b)`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<String>,
    /// A selector of annotations, written like one of labels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub annotation_selector: Option<String>,
    /// Whether it stands for a target that was left out. An empty target matches every object.
    #[serde(skip)]
    pub omitted: bool,
}

impl Selector {
    /// The target of a patch that names its own object.
    pub fn omitted() -> Self {
        Self {
            omitted: true,
            ..Self::default()
        }
    }

    fn is_omitted(&self) -> bool {
        self.omitted
    }

    /// Whether it asks about more than an object's group, kind, namespace and name.
    pub fn needs_manifest(&self) -> bool {
        self.version.is_some()
            || self.label_selector.is_some()
            || self.annotation_selector.is_some()
    }
}

/// Permission to take objects from another release. They keep their UIDs, and the other release
/// neither repairs nor prunes them from then on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = without_manifest_selectors)]
pub struct TakeOver {
    /// The ClusterRelease that has them now.
    #[schemars(length(min = 1))]
    pub from: String,
    /// Which of its objects.
    #[serde(flatten)]
    pub objects: Selector,
}

/// An owner's inventory has no versions, labels or annotations to select by.
fn without_manifest_selectors(schema: &mut schemars::Schema) {
    if let Some(fields) = schema
        .get_mut("properties")
        .and_then(|it| it.as_object_mut())
    {
        for name in ["version", "labelSelector", "annotationSelector"] {
            fields.remove(name);
        }
    }
}

impl TakeOver {
    /// Whether this covers the object `[group, kind, namespace, name]` of the release `owner`.
    pub fn covers(&self, owner: &str, object: [&str; 4]) -> bool {
        let Selector {
            group,
            kind,
            namespace,
            name,
            ..
        } = &self.objects;
        let mut fields = [group, kind, namespace, name].into_iter().zip(object);
        self.from == owner
            && !self.objects.needs_manifest()
            && fields.all(|(wanted, actual)| wanted.as_deref().is_none_or(|w| w == actual))
    }
}
