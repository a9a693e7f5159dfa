//! Makes two states of an object fit to be shown side by side.

use relsync_payload::{HASH_ANNOTATION, ObjectId};
use serde_json::Value;

const BOOKKEEPING: [&str; 5] = [
    "creationTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "uid",
];
/// kubectl's holds a copy of the whole object, and a DaemonSet's only counts its templates.
const NOISE: [&str; 3] = [
    "deprecated.daemonset.template.generation",
    HASH_ANNOTATION,
    "kubectl.kubernetes.io/last-applied-configuration",
];
/// Annotations too: several tools copy a Secret's values into one.
const SECRET_PARTS: [&str; 3] = ["/data", "/stringData", "/metadata/annotations"];

/// The states without what no manifest sets, and with a Secret's values hidden.
pub fn comparable(id: &ObjectId, mut states: [Value; 2]) -> [Value; 2] {
    for state in &mut states {
        remove(state, "", &["status"]);
        remove(state, "/metadata", &BOOKKEEPING);
        remove(state, "/metadata/annotations", &NOISE);
        if state["metadata"]["annotations"]
            .as_object()
            .is_some_and(|left| left.is_empty())
        {
            remove(state, "/metadata", &["annotations"]);
        }
    }
    if id.is("", "Secret") {
        let [before, after] = &mut states;
        for part in SECRET_PARTS {
            let old = before.pointer(part).cloned().unwrap_or_default();
            hide(before.pointer_mut(part), &old);
            hide(after.pointer_mut(part), &old);
        }
    }
    states
}

fn remove(state: &mut Value, pointer: &str, keys: &[&str]) {
    if let Some(Value::Object(fields)) = state.pointer_mut(pointer) {
        fields.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

/// Leaves of each value only whether it differs from the one in `old`.
fn hide(part: Option<&mut Value>, old: &Value) {
    let mask = |value: &mut Value, old: &Value| {
        *value = if value == old {
            "(hidden)"
        } else {
            "(hidden, new)"
        }
        .into();
    };
    match part {
        Some(Value::Object(values)) => values
            .iter_mut()
            .for_each(|(key, value)| mask(value, &old[key])),
        Some(malformed) => mask(malformed, old),
        None => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_value_of_a_secret_shows_however_it_is_shaped() {
        let before = json!({"metadata": {"annotations": {"copy": "hunter2"}}, "data": {"a": "hunter2", "b": "hunter2"}});
        let after =
            json!({"data": {"a": "hunter2", "b": {"hunter2": 1}}, "stringData": ["hunter2"]});
        let states = comparable(&ObjectId::new("", "Secret", "n", "s"), [before, after]);
        assert_eq!(
            states[1]["data"],
            json!({"a": "(hidden)", "b": "(hidden, new)"})
        );
        assert!(!format!("{states:?}").contains("hunter2"), "{states:?}");
    }
}
