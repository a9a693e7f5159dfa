//! Strategic merge patches: merge patches in which the lists of built-in kinds merge by key.

use serde_json::{Map, Value};

use super::merge_keys::{Field, MergeKeys};
use crate::ObjectId;

const DIRECTIVE: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";

/// Whether `patch` removes what it is applied to.
pub(super) fn deletes(patch: &Value) -> bool {
    patch[DIRECTIVE] == "delete"
}

pub(super) fn merge(id: &ObjectId, object: &mut Value, patch: &Value) -> Result<(), String> {
    merge_value(object, patch, Field::of_kind(id), "")
}

fn merge_value(target: &mut Value, patch: &Value, field: Field, name: &str) -> Result<(), String> {
    match (patch, field.merge_keys()) {
        (Value::Object(patch), _) => {
            let is_replaced = directive(patch)? == Some("replace");
            let mut map = match target.take() {
                Value::Object(map) if !is_replaced => map,
                _ => Map::new(),
            };
            merge_map(&mut map, patch, field)?;
            *target = map.into();
        }
        (Value::Array(patch), Some(keys)) => {
            let items = target.as_array_mut().map(std::mem::take);
            let merged = merge_list(items.unwrap_or_default(), patch, field, keys);
            *target = merged.map_err(|cause| format!("{name}: {cause}"))?.into();
        }
        (Value::Array(patch), None) => {
            let items: Vec<_> = patch.iter().filter(|it| !replaces_list(it)).collect();
            if items.iter().any(|item| item.get(DIRECTIVE).is_some()) {
                return Err(format!(
                    "{name} is replaced whole, so {DIRECTIVE} means nothing in its items; use a JSON patch"
                ));
            }
            *target = items.into_iter().cloned().collect();
        }
        _ => *target = patch.clone(),
    }
    Ok(())
}

fn merge_map(
    map: &mut Map<String, Value>,
    patch: &Map<String, Value>,
    field: Field,
) -> Result<(), String> {
    for (key, value) in patch {
        let unsupported = ["$setElementOrder/", "$deleteFromPrimitiveList/"];
        if unsupported.iter().any(|prefix| key.starts_with(prefix)) {
            return Err(format!("{key} is not supported; use a JSON patch"));
        } else if key == DIRECTIVE || key == RETAIN_KEYS {
            continue;
        } else if value.is_null() || deletes(value) {
            map.remove(key);
        } else {
            let inner = map.entry(key).or_insert(Value::Null);
            merge_value(inner, value, field.inner(key), key)?;
        }
    }
    match patch.get(RETAIN_KEYS) {
        None => {}
        Some(Value::Array(kept)) => map.retain(|key, _| kept.iter().any(|it| it == key)),
        Some(_) => return Err(format!("{RETAIN_KEYS} must be a list of field names")),
    }
    Ok(())
}

/// The item `{$patch: replace}`, which stands for its whole list.
fn replaces_list(item: &Value) -> bool {
    item[DIRECTIVE] == "replace" && item.as_object().is_some_and(|map| map.len() == 1)
}

fn merge_list(
    mut items: Vec<Value>,
    patch: &[Value],
    field: Field,
    keys: &MergeKeys,
) -> Result<Vec<Value>, String> {
    if patch.iter().any(replaces_list) {
        items.clear();
    }
    let changes = patch.iter().filter(|item| !replaces_list(item));
    changes.clone().try_for_each(|it| keys.require(it))?;
    let (deletions, changes): (Vec<_>, Vec<_>) = changes.partition(|it| deletes(it));
    items.retain(|item| !deletions.iter().any(|it| keys.matches(it, item)));

    let (existing, mut listed) = (items.len(), Vec::new());
    for change in changes {
        let found = items.iter().position(|item| keys.matches(change, item));
        let position = found.unwrap_or_else(|| {
            items.push(Value::Null);
            items.len() - 1
        });
        merge_value(&mut items[position], change, field, "")?;
        if !listed.contains(&position) {
            listed.push(position);
        }
    }
    let order = match keys.is_set() {
        true => (listed.iter().copied())
            .chain((0..existing).filter(|it| !listed.contains(it)))
            .collect(),
        false => order(existing, &listed),
    };
    let order = order.into_iter();
    Ok(order.map(|position| items[position].take()).collect())
}

/// The order of a merged list, whose first `existing` items were there before. Those that the patch
/// has `listed` keep the patch's order, and the others stay where they are. So a new item goes
/// before the next existing one that the patch lists, or else last.
fn order(existing: usize, listed: &[usize]) -> Vec<usize> {
    let mut groups = listed.split_inclusive(|position| *position < existing);
    let mut order = Vec::with_capacity(existing + listed.len());
    for position in 0..existing {
        match listed.contains(&position) {
            true => order.extend(groups.next().unwrap_or_default()),
            false => order.push(position),
        }
    }
    order.extend(groups.flatten());
    order
}

fn directive(patch: &Map<String, Value>) -> Result<Option<&str>, String> {
    match patch.get(DIRECTIVE).map(Value::as_str) {
        None => Ok(None),
        Some(known @ Some("merge" | "replace" | "delete")) => Ok(known),
        Some(_) => Err(format!("{DIRECTIVE} must be merge, replace or delete")),
    }
}
