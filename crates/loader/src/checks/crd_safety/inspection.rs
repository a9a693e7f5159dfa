//! Keeps count of what a new schema makes of the stored objects, over all pages.

use std::{collections::BTreeSet, sync::Arc};

use relsync_model::{crd::Judgement, join_limited};
use relsync_payload::{ObjectId, Origin};

/// How many invalid objects are remembered by name.
const NAMED: usize = 4;

#[derive(Default)]
pub(super) struct Inspection {
    pub objects: usize,
    pub invalid_objects: Vec<InvalidObject>,
    unnamed: usize,
    lost_status: BTreeSet<String>,
    unjudged_rule: Option<String>,
    has_unjudged_patterns: bool,
}

pub(super) struct InvalidObject {
    pub id: ObjectId,
    pub resource_version: Arc<str>,
    causes: String,
}

impl Inspection {
    /// Adds the `judgement` of a page, whose objects have these IDs and resourceVersions.
    pub fn add(&mut self, objects: Vec<(ObjectId, Arc<str>)>, judgement: Judgement) {
        self.objects += objects.len();
        for ((id, resource_version), causes) in objects.into_iter().zip(judgement.causes) {
            match (causes.is_empty(), self.invalid_objects.len()) {
                (true, _) => {}
                (false, NAMED) => self.unnamed += 1,
                (false, _) => self.invalid_objects.push(InvalidObject {
                    id,
                    resource_version,
                    causes: join_limited(causes, 3),
                }),
            }
        }
        let room = (NAMED * 2).saturating_sub(self.lost_status.len());
        self.lost_status
            .extend(judgement.lost_status.into_iter().take(room));
        self.unjudged_rule = self.unjudged_rule.take().or(judgement.unjudged_rule);
        self.has_unjudged_patterns |= judgement.has_unjudged_patterns;
    }

    /// The invalid objects, in words. `origin` is the CRD's.
    pub fn failures(&self, version: &str, origin: &Origin) -> Vec<String> {
        let named = |InvalidObject { id, causes, .. }: &InvalidObject| {
            format!("{id} does not fit the new schema of {version} ({origin}): {causes}")
        };
        let rest = (self.unnamed > 0).then(|| format!("nor do {} more of that kind", self.unnamed));
        self.invalid_objects.iter().map(named).chain(rest).collect()
    }

    /// What is worth knowing about the CRD, though no reason to reject it.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let lost = Vec::from_iter(self.lost_status.iter().map(String::as_str)).join(", ");
        let rule = self.unjudged_rule.as_ref();
        [
            (!lost.is_empty())
                .then(|| format!("drops status fields that hold data, such as {lost}")),
            rule.map(|rule| format!("has new CEL rules that were not judged, such as `{rule}`")),
            (self.has_unjudged_patterns)
                .then(|| "has patterns that could not be judged".to_owned()),
        ]
        .into_iter()
        .flatten()
    }
}
