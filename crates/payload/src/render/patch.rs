//! Applies one cluster's patches.

use serde::Deserialize;
use serde_json::Value;

use super::{operations, strategic, target::Target};
use crate::{
    Limits, ObjectId, Patch, PatchKind, Problems, body,
    manifest::{Inspector, Manifest},
    yaml::Reader,
};

/// What all patches together may add to a release. A few copies could otherwise fill memory.
const MAX_GROWTH: usize = 64 << 20;

enum Change {
    Merge(Value),
    Strategic(Value),
    Json(json_patch::Patch),
}

pub(super) fn apply(
    manifests: &mut Vec<Manifest>,
    patches: &[Patch],
    default_namespace: &str,
    limits: &Limits,
    problems: &mut Problems,
) {
    let (mut reader, mut inspector) = (Reader::new(limits), Inspector::new(limits));
    let mut growth = 0;
    for (position, patch) in patches.iter().enumerate() {
        let mut report = |cause| problems.general(format!("patches[{position}] {cause}"));
        let changes = read(patch, default_namespace, &mut reader).unwrap_or_else(|cause| {
            report(format!("cannot be read: {cause}"));
            Vec::new()
        });
        for (change, selection) in changes {
            if !manifests.iter().any(|it| selection.matches(it)) {
                report(selection.explain_miss(patch));
            }
            if matches!(&change, Change::Strategic(patch) if strategic::deletes(patch)) {
                manifests.retain(|it| !selection.matches(it));
                continue;
            }
            for manifest in manifests.iter_mut().filter(|it| selection.matches(it)) {
                match change.applied_to(manifest, &mut reader, &mut inspector) {
                    Ok(patched) => {
                        let size = |manifest: &Manifest| manifest.body.get().len();
                        growth += size(&patched).saturating_sub(size(manifest));
                        *manifest = patched;
                    }
                    Err(cause) => report(format!(
                        "does not fit {} ({}): {cause}",
                        manifest.id, manifest.origin
                    )),
                }
                if growth > MAX_GROWTH {
                    report(format!(
                        "makes the patches add over {MAX_GROWTH} bytes; narrow its target"
                    ));
                    return;
                }
            }
        }
    }
}

/// The objects that a change is for.
enum Selection {
    Target(Box<Target>),
    /// The object that the patch itself names.
    Named(ObjectId),
}

impl Selection {
    fn matches(&self, manifest: &Manifest) -> bool {
        let id = &manifest.id;
        match self {
            Self::Target(target) => target.matches(manifest),
            Self::Named(named) => {
                id.is(&named.group, &named.kind)
                    && id.name == named.name
                    && (id.namespace == named.namespace || id.namespace.is_empty())
            }
        }
    }

    fn explain_miss(&self, patch: &Patch) -> String {
        match self {
            Self::Target(_) => {
                let target = serde_json::to_string(&patch.target).unwrap_or_default();
                format!("matches no object; fix or remove its target {target}")
            }
            Self::Named(id) => format!("is for {id}, which the release does not have"),
        }
    }
}

/// A patch with no target may have several documents, each for the object that it names.
fn read(
    patch: &Patch,
    default_namespace: &str,
    reader: &mut Reader,
) -> Result<Vec<(Change, Selection)>, String> {
    let mut documents = Vec::new();
    reader.read(&patch.patch, |document| {
        documents.push(document.map(|(_, node)| body::parse(&node.to_json())));
    });
    if documents.is_empty() || (documents.len() > 1 && patch.target.is_some()) {
        return Err("it must be one document".to_owned());
    }
    let read_one = |document: Value| {
        let selection = match &patch.target {
            Some(target) => Selection::Target(Box::new(Target::new(target)?)),
            None => Selection::Named(header(&document, default_namespace).ok_or(
                "it needs a target, or else the apiVersion, kind and metadata.name of its object",
            )?),
        };
        Ok((Change::new(patch.kind, document)?, selection))
    };
    (documents.into_iter())
        .map(|it| read_one(it.map_err(|e| format!("line {}: {}", e.line, e.cause))?))
        .collect()
}

/// The object that a patch names, if it has the header that kustomize asks for.
fn header(patch: &Value, default_namespace: &str) -> Option<ObjectId> {
    let (api_version, metadata) = (patch["apiVersion"].as_str(), &patch["metadata"]);
    Some(ObjectId::new(
        api_version?.rsplit_once('/').unwrap_or_default().0,
        patch["kind"].as_str()?,
        metadata["namespace"].as_str().unwrap_or(default_namespace),
        metadata["name"].as_str()?,
    ))
}

/// Makes a patch's header that of `object`, since under a target it is a placeholder. Only a header
/// that names this very object can change its API version.
fn addressed_to(mut patch: Value, manifest: &Manifest, object: &Value) -> Value {
    let id = &manifest.id;
    if !patch["kind"].is_string() || !patch["metadata"]["name"].is_string() {
        return patch;
    }
    if header(&patch, &id.namespace).as_ref() != Some(id) {
        patch["apiVersion"] = object["apiVersion"].clone();
        patch["kind"] = object["kind"].clone();
    }
    for key in ["name", "namespace"] {
        patch["metadata"][key] = object["metadata"][key].clone();
    }
    patch
}

impl Change {
    fn new(kind: Option<PatchKind>, value: Value) -> Result<Self, String> {
        match (kind, &value) {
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
        let (id, mut object) = (&manifest.id, body::parse(&manifest.body));
        match self {
            Self::Merge(patch) => {
                let patch = addressed_to(patch.clone(), manifest, &object);
                json_patch::merge(&mut object, &patch);
            }
            Self::Strategic(patch) => {
                let patch = addressed_to(patch.clone(), manifest, &object);
                strategic::merge(id, &mut object, &patch)?;
            }
            Self::Json(patch) => operations::apply(id, &mut object, patch)?,
        }
        if id.is("", "Secret")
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
        let new = &patched.id;
        if !new.is(&id.group, &id.kind) || new.name != id.name {
            return Err("a patch cannot change an object's kind or name".to_owned());
        }
        let may_move =
            matches!(self, Self::Json(_)) && !id.namespace.is_empty() && !new.namespace.is_empty();
        if new.namespace != id.namespace && !may_move {
            return Err(
                "only a JSON patch can move an object, and only from one namespace to another"
                    .to_owned(),
            );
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
