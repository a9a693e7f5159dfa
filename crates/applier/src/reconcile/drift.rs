//! Says what had happened to an object that drifted. It names fields, and never their values.

use std::collections::BTreeSet;

use relsync_cluster::Live;
use relsync_model::truncate;
use serde_json::Value;

pub(super) const DELETED: &str = "was deleted";
const MAX_FIELDS: usize = 5;

pub(super) fn edited(live: &Live) -> String {
    live.meta
        .last_editor()
        .map_or("was edited".to_owned(), |manager| {
            format!("was edited by {manager}")
        })
}

/// What had happened to an object, if applying its manifest made a difference.
pub(super) fn drift(before: Option<&Live>, after: &Live) -> Option<String> {
    let Some(before) = before else {
        return Some(DELETED.to_owned());
    };
    (!before.has_same_content(after)).then(|| {
        let mut fields = Vec::new();
        differences(&content(before), &content(after), "", &mut fields);
        let more = if fields.len() > MAX_FIELDS {
            format!(" and {} more", fields.len() - MAX_FIELDS)
        } else {
            String::new()
        };
        fields.truncate(MAX_FIELDS);
        format!(
            "{} ({}{more})",
            edited(before),
            truncate(&fields.join(", "), 400)
        )
    })
}

fn content(live: &Live) -> Value {
    let mut object = live.value();
    object["status"] = Value::Null;
    object["metadata"] =
        serde_json::json!({"labels": live.meta.labels, "annotations": live.meta.annotations});
    object
}

/// Adds the JSON pointers, as `relsync hold --field` takes them, of the places where the two differ.
fn differences(before: &Value, after: &Value, pointer: &str, found: &mut Vec<String>) {
    match (before, after) {
        _ if before == after => {}
        (Value::Object(old), Value::Object(new)) => {
            for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                let pointer = format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
                differences(&before[key], &after[key], &pointer, found);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                differences(old, new, &format!("{pointer}/{index}"), found);
            }
        }
        _ => found.push(pointer.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_fields_are_named_and_their_values_are_not() {
        let live = |version: &str, text: &str| {
            let metadata =
                json!({"resourceVersion": version, "labels": {"a/b": text, "same": "1"}});
            Live::try_from(&json!({"metadata": metadata, "data": {"key": text}, "list": [{"x": 1}, {"x": text}], "status": text})).unwrap()
        };
        let said = drift(Some(&live("1", "hunter2")), &live("2", "swordfish"));
        assert_eq!(
            said.unwrap(),
            "was edited (/data/key, /list/1/x, /metadata/labels/a~1b)"
        );
        assert_eq!(drift(Some(&live("1", "a")), &live("2", "a")), None);
    }
}
