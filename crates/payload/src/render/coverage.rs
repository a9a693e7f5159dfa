//! Which custom resources have to wait for a webhook or an APIService.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::{ObjectId, body::each, manifest::Manifest, workload};

/// The kinds of object that a webhook configuration admits, or that an APIService serves.
pub(super) struct Coverage(Vec<Value>);

impl Coverage {
    pub fn of(manifest: &Manifest) -> Self {
        let (mut body, mut rules) = (manifest.open(), Vec::new());
        if let Some(webhooks) = body.field("webhooks") {
            each(webhooks, "*/rules/*", &mut |rule| rules.push(rule.take()));
        } else if let Some(group) = body.at("spec/group") {
            let all = ["*"];
            rules.push(
                serde_json::json!({"apiGroups": [group], "resources": all, "operations": all}),
            );
        }
        Self(rules)
    }

    /// How many rules [`Self::includes`] looks at.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Whether a write of `id` may reach the webhook. Versions and selectors are not looked at, and
    /// the kind's plural is matched by its stem, so the answer errs towards waiting.
    pub fn includes(&self, id: &ObjectId) -> bool {
        let kind = id.kind.to_lowercase();
        let stem = kind.trim_end_matches('y');
        self.0.iter().any(|rule| {
            let lists = |field: &str, matches: &dyn Fn(&str) -> bool| {
                let items = rule[field].as_array().into_iter().flatten();
                items
                    .filter_map(Value::as_str)
                    .any(|item| matches!(item, "*" | "*/*") || matches(item))
            };
            lists("apiGroups", &|group| group == &*id.group)
                && lists("operations", &|it| matches!(it, "CREATE" | "UPDATE"))
                && lists("resources", &|it| it.starts_with(stem) && !it.contains('/'))
        })
    }
}

/// The custom resources without which a webhook's backend may not start: those that name a Secret
/// which one of `backends` mounts, as a Certificate does, and those that they name, such as an Issuer.
pub(super) fn needed_by(manifests: &[Manifest], backends: &HashSet<u32>) -> HashSet<u32> {
    let mut secrets = HashSet::new();
    for backend in backends.iter().map(|&at| &manifests[at as usize]) {
        let mut body = backend.open();
        let Some(pod) = workload::pod_spec(&backend.id, &mut body) else {
            continue;
        };
        for path in [
            "volumes/*/secret/secretName",
            "volumes/*/projected/sources/*/secret/name",
        ] {
            each(pod, path, &mut |name| {
                secrets.extend(
                    name.as_str()
                        .map(|it| (backend.id.namespace.clone(), it.to_owned())),
                );
            });
        }
    }
    if secrets.is_empty() {
        return HashSet::new();
    }
    let (mut by_name, mut pending) = (HashMap::<&str, Vec<u32>>::new(), Vec::new());
    for (manifest, at) in manifests
        .iter()
        .zip(0..)
        .filter(|(it, _)| !it.id.is_built_in())
    {
        by_name.entry(&manifest.id.name).or_default().push(at);
        let is_mounted = |name| secrets.contains(&(manifest.id.namespace.clone(), name));
        if texts_in_spec(manifest).into_iter().any(is_mounted) {
            pending.push(at);
        }
    }
    let mut needed = HashSet::new();
    while let Some(at) = pending.pop() {
        if needed.insert(at) {
            let names = texts_in_spec(&manifests[at as usize]);
            pending.extend(
                names
                    .iter()
                    .filter_map(|it| by_name.remove(it.as_str()))
                    .flatten(),
            );
        }
    }
    needed
}

fn texts_in_spec(manifest: &Manifest) -> Vec<String> {
    let mut pending = Vec::from_iter(manifest.open().field("spec").map(Value::take));
    let mut texts = Vec::new();
    while let Some(value) = pending.pop() {
        match value {
            Value::String(text) => texts.push(text),
            Value::Array(items) => pending.extend(items),
            Value::Object(fields) => pending.extend(fields.into_values()),
            _ => {}
        }
    }
    texts
}
