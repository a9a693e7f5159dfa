//! Finds the overrides that name no object, and so do nothing.

use std::collections::HashSet;

use relsync_api::Override;
use relsync_model::id_parts;

use super::Rollout;
use crate::UnmatchedOverride;

impl Rollout {
    pub(super) fn unmatched_overrides(&self) -> Vec<UnmatchedOverride> {
        let overrides = self.policy.overrides();
        if overrides.is_empty() || self.policy.teardown {
            return Vec::new();
        }
        let ids = || {
            (self.objects.iter().map(|object| &object.entry.id))
                .chain(self.release.hooks.iter().map(|it| &it.id))
        };
        let known: HashSet<_> = ids().map(id_parts).collect();
        let is_unmatched =
            |it: &&Override| !known.contains(&[&*it.group, &it.kind, &it.namespace, &it.name]);
        let with_hint = |entry: &Override| UnmatchedOverride {
            entry: entry.clone(),
            similar: ids()
                .find(|id| *id.name == entry.name && id.kind.eq_ignore_ascii_case(&entry.kind))
                .cloned(),
        };
        overrides
            .iter()
            .filter(is_unmatched)
            .map(with_hint)
            .collect()
    }
}
