//! Names versioned ConfigMaps and Secrets by their content, and rewrites the references to them.
//!
//! Old pods then keep the old configuration and new pods get the new, however the two are timed.

mod mentions;
mod references;

use std::collections::HashMap;

use serde_json::Value;

use crate::{ApplyPosition, ContentHash, ObjectId, Problems, body::Body, manifest::Manifest};

const HASH_DIGITS: usize = 10;
const MAX_NAME_BYTES: usize = 253;

/// A versioned object, before and after it was renamed.
struct Renamed {
    old: ObjectId,
    name: String,
    level: u32,
}

/// The versioned objects by their old names.
type Renames = HashMap<String, Vec<Renamed>>;

/// Returns whether anything was renamed.
pub(super) fn apply(
    manifests: &mut [Manifest],
    places: &[ApplyPosition],
    problems: &mut Problems,
    warnings: &mut Vec<String>,
) -> bool {
    let mut renames = Renames::new();
    for (manifest, place) in manifests.iter_mut().zip(places) {
        if manifest.directives.versioned {
            let old = manifest.id.clone();
            let name = rename(manifest);
            if name.len() > MAX_NAME_BYTES {
                let cause = format!("{old}: its name leaves no room for the content's hash");
                problems.at(&manifest.origin, cause);
            }
            let level = place.level;
            let namesakes = renames.entry(old.name.to_string()).or_default();
            namesakes.push(Renamed { old, name, level });
        }
    }
    if renames.is_empty() {
        return false;
    }
    for (manifest, place) in manifests.iter_mut().zip(places) {
        let id = &manifest.id;
        let is_data = id.is_crd() || id.is("", "ConfigMap") || id.is("", "Secret");
        if !is_data && !manifest.directives.delete {
            follow(manifest, place, &renames, problems);
            mentions::report(manifest, &renames, problems, warnings);
        }
    }
    true
}

/// Labels and annotations stay out of the hash: they can change in place, with no restart.
fn rename(manifest: &mut Manifest) -> String {
    let mut name = String::new();
    manifest.edit(|id, body| {
        let content = ["type", "data", "binaryData"].map(|key| body.field(key).map(|v| v.clone()));
        let content = Value::from_iter(content).to_string();
        let hash = ContentHash::of(content.as_bytes()).to_string();
        name = format!("{}-{}", id.name, &hash[..HASH_DIGITS]);
        if let Some(field) = body.at("metadata/name") {
            *field = name.as_str().into();
        }
        body.insert("immutable", true.into());
    });
    manifest.id.name = name.as_str().into();
    name
}

fn follow(
    manifest: &mut Manifest,
    place: &ApplyPosition,
    renames: &Renames,
    problems: &mut Problems,
) {
    let mut used = Vec::new();
    manifest.edit(|id, body: &mut Body<'_>| {
        references::each_reference(id, body, &mut |kind, name| {
            let mut namesakes = renames.get(name.as_str()).into_iter().flatten();
            let meant = |r: &&Renamed| r.old.is("", kind) && r.old.namespace == id.namespace;
            if let Some(renamed) = namesakes.find(meant) {
                name.clone_from(&renamed.name);
                used.push(renamed);
            }
        });
    });
    used.sort_by_key(|renamed| &renamed.old);
    used.dedup_by_key(|renamed| &renamed.old);
    for Renamed { old, level, .. } in used {
        let obstacle = if manifest.directives.create_only {
            "is create-only, so it could never follow"
        } else if *level > place.level {
            "is at an earlier run level than, and so would wait for ever for,"
        } else {
            continue;
        };
        let cause = format!("{} {obstacle} the versioned {old}", manifest.id);
        problems.at(&manifest.origin, cause);
    }
}
