//! Applies one cluster's patches.

use json_patch::PatchOperation;
use serde::Deserialize;
use serde_json::Value;

use super::strategic;
use crate::{
    Limits, ObjectId, Patch, PatchKind, PatchTarget, Problems, body,
    manifest::{Inspector, MAX_OBJECT_BYTES, Manifest},
    yaml::{MAX_DEPTH, Reader},
};

/// What all patches together may add to a release. A few copies could otherwise fill memory.
const MAX_GROWTH: usize = 64 << 20;

enum Change {
    Merge(Value),
    Strategic(Value),
    Json(json_patch::Patch),
}

pub(super) fn apply(
    manifests: &mut [Manifest],
    patches: &[Patch],
    limits: &Limits,
    problems: &mut Problems,
) {
    let (mut reader, mut inspector) = (Reader::new(limits), Inspector::new(limits));
    let mut growth = 0;
    for (position, patch) in patches.iter().enumerate() {
        let mut report = |cause| problems.general(format!("patches[{position}] {cause}"));
        let change = match Change::read(patch, &mut reader) {
            Ok(change) => change,
            Err(cause) => {
                report(format!("cannot be read: {cause}"));
                continue;
            }
        };
        let targets = manifests.iter_mut().filter(|m| patch.target.matches(&m.id));
        let mut targets = targets.peekable();
        if targets.peek().is_none() {
            let target = serde_json::to_string(&patch.target).unwrap_or_default();
            report(format!(
                "matches no object; fix or remove its target {target}"
            ));
        }
        for manifest in targets {
            match change.applied_to(manifest, &mut reader, &mut inspector) {
                Ok(patched) => {
                    growth += patched
                        .body
                        .get()
                        .len()
                        .saturating_sub(manifest.body.get().len());
                    if growth > MAX_GROWTH {
                        return report(format!(
                            "makes the patches add over {MAX_GROWTH} bytes; narrow its target"
                        ));
                    }
                    *manifest = patched;
                }
                Err(cause) => report(format!(
                    "does not fit {} ({}): {cause}",
                    manifest.id, manifest.origin
                )),
            }
        }
    }
}

impl PatchTarget {
    fn matches(&self, id: &ObjectId) -> bool {
        let fits =
            |wanted: &Option<String>, actual: &str| wanted.as_ref().is_none_or(|w| w == actual);
        fits(&self.group, &id.group)
            && fits(&self.kind, &id.kind)
            && fits(&self.namespace, &id.namespace)
            && fits(&self.name, &id.name)
    }
}

impl Change {
    fn read(patch: &Patch, reader: &mut Reader) -> Result<Self, String> {
        let mut documents = Vec::new();
        reader.read(&patch.patch, |document| {
            documents.push(document.map(|(_, node)| body::parse(&node.to_json())));
        });
        let documents: Result<Vec<_>, _> = documents.into_iter().collect();
        let documents = documents.map_err(|e| format!("line {}: {}", e.line, e.cause))?;
        let [value] = <[Value; 1]>::try_from(documents).map_err(|_| "it must be one document")?;
        match (patch.kind, &value) {
            (None | Some(PatchKind::Strategic), Value::Object(_)) => Ok(Self::Strategic(value)),
            (Some(PatchKind::Merge), Value::Object(_)) => Ok(Self::Merge(value)),
            // Serde's own message could quote a value that is meant for a Secret.
            (None | Some(PatchKind::Json), Value::Array(_)) => {
                json_patch::Patch::deserialize(value)
                    .map(Self::Json)
                    .map_err(|_| {
                        "each operation needs an op, a path from /, and its value or from".into()
                    })
            }
            _ => Err("a JSON patch must be a list, and any other patch a map".to_owned()),
        }
    }

    fn applied_to(
        &self,
        manifest: &Manifest,
        reader: &mut Reader,
        inspector: &mut Inspector,
    ) -> Result<Manifest, String> {
        let mut object = body::parse(&manifest.body);
        match self {
            Self::Merge(patch) => json_patch::merge(&mut object, patch),
            Self::Strategic(patch) => strategic::merge(&manifest.id, &mut object, patch)?,
            Self::Json(operations) => apply_operations(&mut object, operations)?,
        }
        if manifest.id.is("", "Secret")
            && let Self::Merge(patch) | Self::Strategic(patch) = self
        {
            remove_string_data(&mut object, patch);
        }
        // The result gets every check that a file's manifest gets.
        let mut patched = Err("nothing is left of the object".to_owned());
        reader.read(&object.to_string(), |document| {
            patched = (document.map_err(|error| error.cause))
                .and_then(|(_, node)| inspector.inspect(&node, manifest.origin.clone()));
        });
        let mut patched = patched?;
        if patched.id != manifest.id {
            return Err("a patch cannot change an object's kind, namespace or name".to_owned());
        }
        let expected = &mut patched.directives.expected_versions;
        if expected.is_empty() {
            expected.clone_from(&manifest.directives.expected_versions);
        }
        Ok(patched)
    }
}

/// A manifest's `stringData` is in `data` by now, where a patch's nulls would miss it.
fn remove_string_data(secret: &mut Value, patch: &Value) {
    if let Some(Value::Object(data)) = secret.get_mut("data") {
        data.retain(|key, _| patch["stringData"].get(key) != Some(&Value::Null));
    }
}

fn apply_operations(object: &mut Value, operations: &json_patch::Patch) -> Result<(), String> {
    let mut handled = 0;
    for operation in operations.iter() {
        let value = match operation {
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
        json_patch::patch(object, std::slice::from_ref(operation))
            .map_err(|error| format!("at {}: {}", error.path, error.kind))?;
    }
    Ok(())
}

fn depth(value: &Value) -> usize {
    let deepest = match value {
        Value::Array(items) => items.iter().map(depth).max(),
        Value::Object(map) => map.values().map(depth).max(),
        _ => None,
    };
    deepest.map_or(0, |deepest| deepest + 1)
}
