//! Changing a JSON value at a pointer.

use serde_json::Value;

/// Sets the value at `pointer`, or removes it. Missing maps on the way are created; a pointer that
/// leads anywhere else changes nothing.
pub(crate) fn set(root: &mut Value, pointer: &str, value: Option<Value>) {
    let Some((parent, last)) = pointer.rsplit_once('/') else {
        *root = value.unwrap_or_default();
        return;
    };
    if value.is_some() && root.pointer(parent).is_none() {
        set(root, parent, Some(Value::Object(Default::default())));
    }
    match root.pointer_mut(parent) {
        Some(Value::Object(map)) => {
            let key = last.replace("~1", "/").replace("~0", "~");
            match value {
                Some(value) => map.insert(key, value),
                None => map.remove(&key),
            };
        }
        // Removing an item would shift the ones that other pointers mean.
        Some(Value::Array(items)) => {
            if let Some(item) = last
                .parse()
                .ok()
                .and_then(|index: usize| items.get_mut(index))
            {
                *item = value.unwrap_or_default();
            }
        }
        _ => {}
    }
}
