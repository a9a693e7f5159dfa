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

fn has_item_itself(set: &Value) -> bool {
    set.as_object()
        .is_some_and(|fields| fields.is_empty() || fields.contains_key("."))
}

fn is_selected(item: &Value, form: &str, selector: &Value) -> bool {
    match (form, selector) {
        ("k", Value::Object(keys)) => keys.iter().all(|(key, value)| item[key] == *value),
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
