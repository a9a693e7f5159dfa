//! JSON patches (RFC 6902), with the liberties that kustomize and kubectl take.

use base64::{Engine, prelude::BASE64_STANDARD};
use json_patch::{AddOperation, PatchOperation, jsonptr::PointerBuf};
use serde_json::{Value, json};

use crate::{ObjectId, manifest::MAX_OBJECT_BYTES, yaml::MAX_DEPTH};

pub(super) fn apply(
    id: &ObjectId,
    object: &mut Value,
    operations: &json_patch::Patch,
) -> Result<(), String> {
    // Reading drops these when they are empty, and so does the reading of the result.
    if let Some(metadata) = object["metadata"].as_object_mut() {
        for section in ["labels", "annotations"] {
            metadata.entry(section).or_insert(json!({}));
        }
    }
    let mut handled = 0;
    for mut operation in operations.iter().cloned() {
        let is_insertion = matches!(
            operation,
            PatchOperation::Add(_) | PatchOperation::Copy(_) | PatchOperation::Move(_)
        );
        let (path, from) = pointers(&mut operation);
        let from = from.map(|from| (from, false));
        for (pointer, is_insertion) in from.into_iter().chain([(path, is_insertion)]) {
            count_from_end(object, pointer, is_insertion);
            if id.is("", "Secret") {
                restore_string_data(object, pointer);
            }
        }
        let operation = match operation {
            // A map's key need not exist to be replaced.
            PatchOperation::Replace(replace) if is_in_map(object, &replace.path) => {
                PatchOperation::Add(AddOperation {
                    path: replace.path,
                    value: replace.value,
                })
            }
            other => other,
        };
        let value = match &operation {
            PatchOperation::Add(add) => Some(&add.value),
            PatchOperation::Replace(replace) => Some(&replace.value),
            PatchOperation::Copy(copy) => object.pointer(copy.from.as_str()),
            PatchOperation::Move(moved) => object.pointer(moved.from.as_str()),
            PatchOperation::Remove(_) | PatchOperation::Test(_) => None,
        };
        // Repeated copies double an object's size or its depth, and would overflow the stack before the end.
        if let Some(value) = value {
            handled += value.to_string().len();
            if handled > MAX_OBJECT_BYTES || operation.path().count() + depth(value) > MAX_DEPTH {
                return Err(format!(
                    "the object grows past {MAX_OBJECT_BYTES} bytes or {MAX_DEPTH} levels"
                ));
            }
        }
        json_patch::patch(object, &[operation])
            .map_err(|error| format!("at {}: {}", error.path, error.kind))?;
    }
    Ok(())
}

/// An operation's `path`, and its `from`.
fn pointers(operation: &mut PatchOperation) -> (&mut PointerBuf, Option<&mut PointerBuf>) {
    match operation {
        PatchOperation::Add(it) => (&mut it.path, None),
        PatchOperation::Remove(it) => (&mut it.path, None),
        PatchOperation::Replace(it) => (&mut it.path, None),
        PatchOperation::Test(it) => (&mut it.path, None),
        PatchOperation::Copy(it) => (&mut it.path, Some(&mut it.from)),
        PatchOperation::Move(it) => (&mut it.path, Some(&mut it.from)),
    }
}

fn is_in_map(object: &Value, pointer: &PointerBuf) -> bool {
    let parent = pointer.parent().and_then(|it| object.pointer(it.as_str()));
    parent.is_some_and(Value::is_object)
}

/// Turns negative indexes into plain ones. -1 is a list's last item, or its end for an insertion.
fn count_from_end(object: &Value, pointer: &mut PointerBuf, is_insertion: bool) {
    let (mut plain, mut at, depth) = (PointerBuf::new(), Some(object), pointer.count());
    for (position, token) in pointer.tokens().enumerate() {
        let mut key = token.decoded().into_owned();
        at = match at {
            Some(Value::Array(items)) => {
                let end = items.len() + usize::from(is_insertion && position + 1 == depth);
                let back = key.strip_prefix('-').and_then(|it| it.parse().ok());
                if let Some(index) = back.and_then(|back| end.checked_sub(back)) {
                    key = index.to_string();
                }
                key.parse().ok().and_then(|index: usize| items.get(index))
            }
            other => other.and_then(|map| map.get(&key)),
        };
        plain.push_back(key);
    }
    *pointer = plain;
}

/// A manifest's `stringData` is in `data` by now. The key that `pointer` names there is moved back.
fn restore_string_data(secret: &mut Value, pointer: &PointerBuf) {
    let tokens: Vec<_> = pointer
        .tokens()
        .map(|it| it.decoded().into_owned())
        .collect();
    let [field, key] = tokens.as_slice() else {
        return;
    };
    let Some(secret) = secret.as_object_mut().filter(|_| field == "stringData") else {
        return;
    };
    let data = secret.get_mut("data").and_then(Value::as_object_mut);
    let text = data.and_then(|data| {
        let bytes = BASE64_STANDARD.decode(data.get(key)?.as_str()?).ok()?;
        let text = String::from_utf8(bytes).ok()?;
        data.remove(key).and(Some(text))
    });
    let strings = secret.entry(field).or_insert(json!({})).as_object_mut();
    if let Some((strings, text)) = strings.zip(text) {
        strings.entry(key).or_insert(text.into());
    }
}

fn depth(value: &Value) -> usize {
    let deepest = match value {
        Value::Array(items) => items.iter().map(depth).max(),
        Value::Object(map) => map.values().map(depth).max(),
        _ => None,
    };
    deepest.map_or(0, |deepest| deepest + 1)
}
