//! Which lists of Kubernetes' kinds a strategic patch merges, and by which keys.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::Deserialize;
use serde_json::Value;

use crate::ObjectId;

/// What `cargo xtask schemas` took from an API server's OpenAPI documents: the fields that are
/// merged lists, or lead to one.
#[derive(Deserialize)]
struct Table {
    /// The type of each `group/Kind`.
    kinds: BTreeMap<String, String>,
    types: BTreeMap<String, BTreeMap<String, Declaration>>,
}

#[derive(Deserialize)]
struct Declaration {
    /// The type of the field, or of its items.
    #[serde(rename = "type")]
    type_name: Option<String>,
    merge: Option<MergeKeys>,
}

/// How the items of a merged list are matched.
#[derive(Deserialize)]
pub(super) struct MergeKeys {
    /// None in a list of plain values.
    key: Option<String>,
    /// Further keys, with their defaults. They count if the patch has them, as a port's protocol does.
    #[serde(default)]
    also: BTreeMap<String, Value>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    serde_json::from_str(include_str!("merge_keys.json")).expect("the generated table is valid")
});

/// A place in an object.
#[derive(Clone, Copy, Default)]
pub(super) struct Field {
    type_name: Option<&'static str>,
    merge: Option<&'static MergeKeys>,
}

impl Field {
    /// The top of an object. A custom resource has no merged lists.
    pub fn of_kind(id: &ObjectId) -> Self {
        let type_name = TABLE.kinds.get(&format!("{}/{}", id.group, id.kind));
        Self {
            type_name: type_name.map(String::as_str),
            merge: None,
        }
    }

    /// The field `name` of this map, or of this list's items.
    pub fn inner(self, name: &str) -> Self {
        let declared = (self.type_name).and_then(|it| TABLE.types.get(it)?.get(name));
        declared.map_or_else(Self::default, |it| Self {
            type_name: it.type_name.as_deref(),
            merge: it.merge.as_ref(),
        })
    }

    pub fn merge_keys(self) -> Option<&'static MergeKeys> {
        self.merge
    }
}

impl MergeKeys {
    /// Whether the list holds plain values. As with kubectl, a patch's own come first.
    pub fn is_set(&self) -> bool {
        self.key.is_none()
    }

    /// Checks that an item of a patch says which item it is about.
    pub fn require(&self, change: &Value) -> Result<(), String> {
        match &self.key {
            Some(key) if change[key].is_null() => Err(format!("each item needs its {key}")),
            None if change.is_object() => Err("each item must be a plain value".to_owned()),
            _ => Ok(()),
        }
    }

    /// Whether the patch's item `change` is about `item`.
    pub fn matches(&self, change: &Value, item: &Value) -> bool {
        let Some(key) = &self.key else {
            return change == item;
        };
        let agrees = |(key, default): (&String, &Value)| {
            change[key].is_null() || change[key] == *item.get(key).unwrap_or(default)
        };
        change[key] == item[key] && self.also.iter().all(agrees)
    }
}
