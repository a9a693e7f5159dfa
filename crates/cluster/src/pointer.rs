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

/// `spec.containers[0].ports`, as the API server names a field, as a JSON pointer.
pub(crate) fn of_field(field: &str) -> String {
    format!("/{}", field.replace(['.', '['], "/").replace(']', ""))
}

/// The pointers to the parts just below `at` in which `a` and `b` differ. There are none unless both
/// have maps there, or lists of one length.
pub(crate) fn differing_children(a: &Value, b: &Value, at: &str) -> Vec<String> {
    match (a.pointer(at), b.pointer(at)) {
        (Some(Value::Object(a)), Some(Value::Object(b))) => (a.keys())
            .chain(b.keys().filter(|key| !a.contains_key(*key)))
            .filter(|key| a.get(*key) != b.get(*key))
            .map(|key| format!("{at}/{}", key.replace('~', "~0").replace('/', "~1")))
            .collect(),
        (Some(Value::Array(a)), Some(Value::Array(b))) if a.len() == b.len() => (0..a.len())
            .filter(|index| a[*index] != b[*index])
            .map(|index| format!("{at}/{index}"))
            .collect(),
        _ => Vec::new(),
    }
}

/// The pointers to the ports and addresses in `service` that only one Service can have.
pub(crate) fn allocated_in_service(service: &Value) -> Vec<String> {
    let ports = service["spec"]["ports"].as_array().map_or(0, Vec::len);
    let ports = (0..ports).map(|index| format!("/spec/ports/{index}/nodePort"));
    let others = ["clusterIP", "clusterIPs", "healthCheckNodePort"].map(|it| format!("/spec/{it}"));
    let is_set = |at: &String| {
        service
            .pointer(at)
            .is_some_and(|it| *it != "None" && it[0] != "None")
    };
    ports.chain(others).filter(is_set).collect()
}
