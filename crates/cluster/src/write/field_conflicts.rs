//! Fixes an object that no apply can, because fields that relsync does not own clash with its own.
//!
//! An apply only adds to those fields. So a defaulted `rollingUpdate` blocks `type: Recreate`, an
//! edited port stays beside ours under the same name, and a swapped volume ends up with two types.

use serde_json::{Value, json};

use crate::{error::Cause, pointer};

/// The manifest's own value for a part of the object, and the live one, at a JSON pointer.
struct Part<'a> {
    path: String,
    ours: Option<Value>,
    current: Option<&'a Value>,
}

/// JSON patch operations that put the manifest's own version in place around each invalid field.
///
/// There are none unless they cover every cause. Otherwise the valid part of an invalid manifest
/// would be written.
pub(super) fn operations(manifest: &Value, live: &Value, causes: &[Cause]) -> Vec<Value> {
    let mut operations = Vec::new();
    for cause in causes {
        let part = match cause.field.rsplit_once('[') {
            Some((list, _)) => list_items(manifest, live, list),
            None => enclosing_map(manifest, live, &cause.field),
        };
        let operation = match part {
            None => return Vec::new(),
            // It follows from another cause, as a mount's does from its volume's.
            Some(part) if part.ours.as_ref() == part.current => continue,
            Some(Part {
                path,
                ours: Some(ours),
                ..
            }) => json!({"op": "replace", "path": path, "value": ours}),
            Some(Part { path, .. }) => json!({"op": "remove", "path": path}),
        };
        if !operations.contains(&operation) {
            operations.push(operation);
        }
    }
    operations
}

/// The live list, with our items in place of those of the same name or added. Others' additions stay.
fn list_items<'a>(manifest: &Value, live: &'a Value, list: &str) -> Option<Part<'a>> {
    let path = pointer::of_field(list);
    let current = live.pointer(&path);
    let mut items = current?.as_array()?.clone();
    let known = items.len();
    let mut replaced = Vec::new();
    let ours = counterpart(manifest, live, &path)?.as_array()?;
    // A lone port needs no name, and is the same one whatever its number has become.
    if let ([our], [item]) = (&**ours, &mut *items)
        && our.get("name").or(item.get("name")).is_none()
    {
        *item = our.clone();
    }
    for our in ours {
        let is_it = |index: &usize| !replaced.contains(index) && is_same_item(our, &items[*index]);
        match (0..known).find(is_it) {
            Some(index) => {
                items[index] = our.clone();
                replaced.push(index);
            }
            None => items.push(our.clone()),
        }
    }
    let ours = Some(items.into());
    Some(Part {
        path,
        ours,
        current,
    })
}

/// An item without a name is known by its fields, to which the server may have added.
fn is_same_item(our: &Value, live: &Value) -> bool {
    match (our.get("name"), our.as_object()) {
        (Some(name), _) => live.get("name") == Some(name),
        (None, Some(fields)) => fields
            .iter()
            .all(|(key, value)| live.get(key) == Some(value)),
        (None, None) => our == live,
    }
}

/// The part of the manifest that `path` means in `live`, where an injected item may shift indexes.
fn counterpart<'a>(mut manifest: &'a Value, mut live: &Value, path: &str) -> Option<&'a Value> {
    for step in path.split('/').skip(1) {
        if let Some(items) = live.as_array() {
            live = items.get(step.parse::<usize>().ok()?)?;
            manifest = manifest
                .as_array()?
                .iter()
                .find(|item| item.get("name") == live.get("name"))?;
        } else {
            (manifest, live) = (manifest.get(step)?, live.get(step)?);
        }
    }
    Some(manifest)
}

/// The map that holds the field, unless that is all of `spec` or any of the metadata.
fn enclosing_map<'a>(manifest: &Value, live: &'a Value, field: &str) -> Option<Part<'a>> {
    let (parent, _) = field.rsplit_once('.')?;
    if !parent.starts_with("spec.") || parent.ends_with("spec") {
        return None;
    }
    let path = pointer::of_field(parent);
    Some(Part {
        ours: manifest.pointer(&path).cloned(),
        current: Some(live.pointer(&path)?),
        path,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(manifest: Value, live: Value, field: &str) -> Vec<Value> {
        operations(
            &manifest,
            &live,
            &[Cause {
                field: field.into(),
            }],
        )
    }

    #[test]
    fn an_edited_item_is_replaced_and_an_injected_one_stays() {
        let ours = json!({"name": "web", "ports": [{"name": "http", "port": 80}]});
        let edited =
            json!({"name": "web", "ports": [{"name": "http", "port": 81}, {"name": "debug"}]});
        let live = json!({"spec": {"containers": [{"name": "sidecar"}, edited]}});
        let manifest = json!({"spec": {"containers": [ours]}});
        let ports = json!([{"name": "http", "port": 80}, {"name": "debug"}]);
        assert_eq!(
            resolve(manifest, live, "spec.containers[1].ports[2].name"),
            [json!({"op": "replace", "path": "/spec/containers/1/ports", "value": ports})]
        );
    }

    #[test]
    fn a_whole_spec_is_never_replaced() {
        let (manifest, live) = (json!({"spec": {"a": 1}}), json!({"spec": {"b": 2}}));
        assert!(resolve(manifest, live, "spec.b").is_empty());
    }
}
