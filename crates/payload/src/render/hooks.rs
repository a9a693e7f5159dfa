//! Sets a release's hooks apart from its objects.

use std::collections::HashMap;

use super::{
    hook_annotations::{self, Role},
    position,
    scope::Definitions,
};
use crate::{ApplyPosition, ObjectId, Problems, Until, Wait, manifest::Manifest};

/// Gives each hook its directive, and drops the manifests that are never applied.
pub(super) fn classify(
    manifests: &mut Vec<Manifest>,
    problems: &mut Problems,
    warnings: &mut Vec<String>,
) {
    manifests.retain_mut(|manifest| {
        match hook_annotations::role(manifest, warnings) {
            Ok(Role::NeverApplied) => return false,
            Ok(Role::Object) => {}
            Ok(Role::Hook(hook)) => manifest.directives.hook = Some(Box::new(hook)),
            Err(cause) => problems.at(&manifest.origin, format!("{}: {cause}", manifest.id)),
        }
        true
    });
}

/// Takes the hooks out of the sorted `manifests`, in the order in which they run.
pub(super) fn split_off(
    places: &mut Vec<ApplyPosition>,
    manifests: &mut Vec<Manifest>,
) -> Vec<(ApplyPosition, Manifest)> {
    let hooks: Vec<_> = manifests
        .extract_if(.., |it| it.directives.hook.is_some())
        .collect();
    if hooks.is_empty() {
        return Vec::new();
    }
    (*places, *manifests) = position::sort(std::mem::take(manifests));
    let (places, hooks) = position::sort(hooks);
    let mut hooks = Vec::from_iter(
        places
            .into_iter()
            .map(|place| ApplyPosition { step: 0, ..place })
            .zip(hooks),
    );
    hooks.sort_by_key(|(place, it)| {
        let weight = it.directives.hook.as_ref().map(|hook| hook.weight);
        (place.clone(), weight, it.id.phase(), it.id.name.clone())
    });
    hooks
}

/// The waits of each hook: for its Namespace and its CRD, if those are among `objects`.
pub(super) fn waits(
    hooks: &[(ApplyPosition, Manifest)],
    objects: &[Manifest],
    definitions: &Definitions,
) -> Vec<Vec<Wait>> {
    if hooks.is_empty() {
        return Vec::new();
    }
    let shipped = objects
        .iter()
        .zip(0..)
        .filter(|(it, _)| !it.directives.delete);
    let positions: HashMap<_, _> = shipped.map(|(it, index)| (&it.id, index)).collect();
    let of_hook = |(_, hook): &(_, Manifest)| {
        let namespace = ObjectId::new("", "Namespace", "", &hook.id.namespace);
        let needed = definitions.crd_of(&hook.id).into_iter().chain([&namespace]);
        let indexes = needed.filter_map(|id| positions.get(id).copied());
        indexes
            .map(|index| Wait {
                index,
                until: Until::Applied,
            })
            .collect()
    };
    hooks.iter().map(of_hook).collect()
}
