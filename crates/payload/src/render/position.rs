//! Gives each manifest its run level, component and step, from its file's path.

use std::{collections::HashMap, sync::Arc};

use crate::{
    ApplyPosition,
    kinds::Phase,
    layout::{TEMPLATE_FOLDER, file_name},
    level::{DEFAULT_LEVEL, numbered, split_level},
    manifest::Manifest,
};

const DEFAULT_COMPONENT: &str = "default";

/// What orders a manifest within its component. If a component has both, numbered files go first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank<'a> {
    Document { file: &'a str, position: usize },
    Kind(Phase),
}

/// The manifests in apply order, and the place of each.
pub(super) fn sort(mut manifests: Vec<Manifest>) -> (Vec<ApplyPosition>, Vec<Manifest>) {
    let mut keys: Vec<_> = (manifests.iter().enumerate())
        .map(|(position, manifest)| (key(manifest, position), position))
        .collect();
    keys.sort_unstable();

    let mut components = HashMap::<&str, Arc<str>>::new();
    let mut places = Vec::with_capacity(keys.len());
    for component in keys.chunk_by(|(a, _), (b, _)| (a.0, a.1) == (b.0, b.1)) {
        for (step, members) in (0..).zip(component.chunk_by(|(a, _), (b, _)| a == b)) {
            places.extend(members.iter().map(|&((level, name, _), _)| {
                ApplyPosition {
                    level,
                    component: components
                        .entry(name)
                        .or_insert_with(|| name.into())
                        .clone(),
                    step,
                }
            }));
        }
    }
    let order = keys.into_iter().map(|(_, position)| position).collect();
    rearrange(&mut manifests, order);
    (places, manifests)
}

/// Moves the item at `order[n]` to `n`, without a second copy of what may be a very long list.
fn rearrange<T>(items: &mut [T], mut order: Vec<usize>) {
    for start in 0..items.len() {
        let mut slot = start;
        while order[slot] != start {
            let from = std::mem::replace(&mut order[slot], slot);
            items.swap(slot, from);
            slot = from;
        }
        order[slot] = slot;
    }
}

fn key(manifest: &Manifest, position: usize) -> (u32, &str, Rank<'_>) {
    let path = &*manifest.origin.file;
    if let Some((level, component)) = numbered(path.strip_prefix(TEMPLATE_FOLDER).unwrap_or(path)) {
        let file = file_name(path);
        return (level, component, Rank::Document { file, position });
    }
    let (level, component) = match path.split_once('/') {
        Some((folder, _)) => split_level(folder).unwrap_or((DEFAULT_LEVEL, folder)),
        None => (DEFAULT_LEVEL, DEFAULT_COMPONENT),
    };
    (level, component, Rank::Kind(manifest.id.phase()))
}
