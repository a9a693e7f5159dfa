//! Sets of fields in the `FieldsV1` form of managedFields: `f:NAME`, `k:KEYS`, `v:VALUE` and `.`.

use serde_json::{Value, json};

/// The fields that are in any of `sets`.
pub(super) fn union(sets: impl IntoIterator<Item = Value>) -> Value {
    fn add(into: &mut Value, other: Value) {
        if let (Value::Object(into), Value::Object(other)) = (into, other) {
            for (key, fields) in other {
                add(into.entry(key).or_insert_with(|| json!({})), fields);
            }
        }
    }
    let mut all = json!({});
    sets.into_iter().for_each(|set| add(&mut all, set));
    all
}

/// Removes from `value` the fields of `released` that are not in `owned`, as server-side apply
/// does when a manager stops setting them.
pub(super) fn remove_unowned(value: &mut Value, released: &Value, owned: &Value) {
    for (key, released) in released.as_object().into_iter().flatten() {
        let owned = &owned[key];
        match (key.split_once(':'), &mut *value) {
            (Some(("f", name)), Value::Object(fields)) if owned.is_null() => {
                drop(fields.remove(name))
            }
            (Some(("f", name)), Value::Object(fields)) => {
                if let Some(inner) = fields.get_mut(name) {
                    remove_unowned(inner, released, owned);
                }
            }
            (Some((form, selector)), Value::Array(items)) => {
                let selector = serde_json::from_str(selector).unwrap_or_default();
                // Owning one field of a list item does not keep the item.
                let goes = has_item_itself(released) && !has_item_itself(owned);
                items.retain_mut(|item| {
                    if !is_selected(item, form, &selector) {
                        return true;
                    }
                    remove_unowned(item, released, owned);
                    !goes
                });
            }
            _ => {}
        }
    }
}

/// Where a set has the field at the JSON pointer `at`, provided that no list is on the way.
pub(super) fn path(at: &str) -> String {
    at.replace('/', "/f:")
}

/// The members of `set` that select parts of a value: their form, their selector and their own set.
fn members(set: &Value) -> impl Iterator<Item = (&str, &str, &Value)> {
    let all = set.as_object().into_iter().flatten();
    all.filter_map(|(key, inner)| {
        key.split_once(':')
            .map(|(form, selector)| (form, selector, inner))
    })
}

/// Whether `set` has a value as a whole, and none of its parts.
fn is_leaf(set: &Value) -> bool {
    set.as_object().is_some_and(|fields| fields.is_empty())
}

/// The set of the list item `item`, and the keys that select it.
fn set_of_item<'a>(set: &'a Value, item: &Value) -> Option<(Value, &'a Value)> {
    members(set).find_map(|(form, selector, inner)| {
        let selector = serde_json::from_str(selector).ok()?;
        is_selected(item, form, &selector).then_some((selector, inner))
    })
}

/// Removes from `value` all that is not in `set`. A list item that stays keeps its keys.
pub(super) fn retain(value: &mut Value, set: &Value) {
    match value {
        _ if is_leaf(set) && !value.is_object() => {}
        Value::Object(fields) => fields.retain(|name, inner| {
            let set = set.get(format!("f:{name}"));
            set.inspect(|set| {
                if !is_leaf(set) {
                    retain(inner, set)
                }
            })
            .is_some()
        }),
        Value::Array(items) => items.retain_mut(|item| {
            let Some((keys, inner)) = set_of_item(set, item) else {
                return false;
            };
            retain(item, inner);
            if let (Value::Object(fields), Value::Object(keys)) = (item, keys) {
                fields.extend(keys);
            }
            true
        }),
        _ => {}
    }
}

/// Sets the fields of `manifest` in `value`, whose own fields are those of `set`.
pub(super) fn overlay(value: &mut Value, manifest: &Value, set: &Value) {
    match (value, manifest) {
        (Value::Object(fields), Value::Object(wanted)) => {
            for (name, wanted) in wanted {
                let (slot, set) = (
                    fields.entry(name).or_insert(Value::Null),
                    &set[format!("f:{name}")],
                );
                match is_leaf(set) {
                    true => *slot = wanted.clone(),
                    false => overlay(slot, wanted, set),
                }
            }
        }
        (Value::Array(items), Value::Array(wanted)) => {
            let mut others = std::mem::take(items);
            for wanted in wanted {
                let own = set_of_item(set, wanted);
                let same = own.as_ref().and_then(|(keys, _)| {
                    others
                        .iter()
                        .position(|it| it == keys || is_selected(it, "k", keys))
                });
                let mut item = same.map(|index| others.remove(index)).unwrap_or_default();
                overlay(
                    &mut item,
                    wanted,
                    own.map_or(&Value::Null, |(_, inner)| inner),
                );
                items.push(item);
            }
            others.retain(|item| !items.contains(item));
            items.extend(others);
        }
        (value, _) => *value = manifest.clone(),
    }
}

/// How many of the fields in `set` `value` has. The keys of list items do not count, since whoever
/// adds to an item by an apply owns them too.
pub(super) fn count_in(set: &Value, value: &Value) -> usize {
    match value {
        Value::Null => 0,
        _ if is_leaf(set) => 1,
        Value::Array(items) => (items.iter())
            .filter_map(|item| {
                let (keys, inner) = set_of_item(set, item)?;
                Some(count_in(inner, item).saturating_sub(count_in(inner, &keys)))
            })
            .sum(),
        _ => members(set)
            .map(|(_, name, inner)| count_in(inner, &value[name]))
            .sum(),
    }
}

/// About how many fields `manifest` sets outside its metadata. A list counts as one, as it may be atomic.
pub(super) fn count_content(manifest: &Value) -> usize {
    fn count(value: &Value) -> usize {
        value
            .as_object()
            .map_or(1, |fields| fields.values().map(count).sum())
    }
    let sections = manifest.as_object().into_iter().flatten();
    let content =
        sections.filter(|(name, _)| !matches!(name.as_str(), "apiVersion" | "kind" | "metadata"));
    content.map(|(_, value)| count(value)).sum()
}

fn has_item_itself(set: &Value) -> bool {
    set.as_object()
        .is_some_and(|fields| fields.is_empty() || fields.contains_key("."))
}

fn is_selected(item: &Value, form: &str, selector: &Value) -> bool {
    match (form, selector) {
        // A manifest may leave out a key that has a default, such as a port's protocol.
        ("k", Value::Object(keys)) => {
            let mut given = keys
                .iter()
                .filter(|(key, _)| !item[key].is_null())
                .peekable();
            given.peek().is_some() && given.all(|(key, value)| item[key] == *value)
        }
        ("v", value) => item == value,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_nobody_else_owns_is_removed() {
        let mut object = json!({"data": {"theirs": 1, "shared": 2, "unowned": 3}, "tags": ["a", "b"], "env": [{"name": "P", "value": "1", "extra": true}, {"name": "Q", "value": "2"}]});
        let item = json!({".": {}, "f:name": {}, "f:value": {}, "f:extra": {}});
        let released = json!({"f:data": {"f:theirs": {}, "f:shared": {}}, "f:tags": {"v:\"a\"": {}}, "f:env": {r#"k:{"name":"P"}"#: item, r#"k:{"name":"Q"}"#: item}});
        let owned = json!({"f:data": {"f:shared": {}}, "f:tags": {"v:\"b\"": {}}, "f:env": {r#"k:{"name":"P"}"#: {".": {}, "f:name": {}, "f:value": {}}}});
        remove_unowned(&mut object, &released, &owned);
        assert_eq!(
            object,
            json!({"data": {"shared": 2, "unowned": 3}, "tags": ["b"], "env": [{"name": "P", "value": "1"}]})
        );
    }
}
