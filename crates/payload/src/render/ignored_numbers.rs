//! Warns of numbers in paths that look like run levels and order nothing.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    layout::TEMPLATE_FOLDER,
    level::{numbered, split_level},
    manifest::Manifest,
};

/// One warning for each folder that has such numbers.
pub(super) fn warnings(manifests: &[Manifest]) -> Vec<String> {
    let paths: BTreeSet<&str> = manifests.iter().map(|it| &*it.origin.file).collect();
    let mut folders = BTreeMap::<&str, BTreeSet<&str>>::new();
    for path in paths.iter().filter(|_| paths.len() > 1) {
        if numbered(path.strip_prefix(TEMPLATE_FOLDER).unwrap_or(path)).is_some() {
            continue;
        }
        let mut start = 0;
        for name in path.split_inclusive('/') {
            let sets_level = start == 0 && name.strip_suffix('/').and_then(split_level).is_some();
            if !sets_level && looks_like_level(name) {
                folders.entry(&path[..start]).or_default().insert(name);
            }
            start += name.len();
        }
    }
    let warning = |(folder, names): (&str, BTreeSet<&str>)| {
        let first = names.first()?;
        let others = match names.len() - 1 {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        let hides_levels = names.iter().any(|name| name.ends_with('/'))
            && split_level(folder.split('/').next()?).is_none();
        Some(if folder.is_empty() {
            format!(
                "the number in {first}{others} is ignored; a run level comes from a folder like 10-name/ or a file like 0000_10_name_part.yaml"
            )
        } else if hides_levels {
            format!(
                "all of {folder} is one component, since only a folder at the top sets a run level; to order its numbered folders, move them there"
            )
        } else {
            format!(
                "the number in {folder}{first}{others} is ignored, since a component is applied by kind; to order them, give each a folder at the top, like 10-name/"
            )
        })
    };
    folders.into_iter().filter_map(warning).collect()
}

/// True of `10-db.yaml`, `05.base/`, `05/` and `05base/`, but not of `3scale/`, a version or a date.
fn looks_like_level(name: &str) -> bool {
    let rest = name.trim_start_matches(|c: char| c.is_ascii_digit());
    let digits = name.len() - rest.len();
    let is_padded = digits > 1 && name.starts_with('0');
    let stands_alone = (rest.strip_prefix(['-', '_', '.', ' ', '/']))
        .is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()));
    is_padded || ((1..=3).contains(&digits) && stands_alone)
}
