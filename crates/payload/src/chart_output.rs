//! Makes of `helm template`'s output what `helm install` would create.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Deserialize;
use serde_json::json;

use crate::{
    Limits, ObjectId, Origin, Problems, collect::Collector, kinds, manifest::Manifest,
    text::decode, yaml::Reader,
};

/// The namespaces that every cluster has.
pub const SYSTEM_NAMESPACES: [&str; 4] =
    ["default", "kube-node-lease", "kube-public", "kube-system"];

/// Before every level that could need them, with its hooks.
const NAMESPACES_FILE: &str = "00-namespaces/charts.yaml";

/// Gives one chart's manifests, which begin at `first`, its `namespace`, and drops those that a subchart repeats.
pub(crate) fn adapt(all: &mut Vec<Manifest>, first: usize, namespace: &str) {
    let mut manifests = all.split_off(first);
    for manifest in &mut manifests {
        let id = &mut manifest.id;
        // Rendering takes it away again from a custom kind that turns out to have none.
        if id.namespace.is_empty() && kinds::namespaced(&id.group, &id.kind) != Some(false) {
            id.namespace = namespace.into();
            manifest.edit(|_, body| {
                body.metadata()
                    .map(|it| it.insert("namespace".into(), namespace.into()));
            });
        }
    }
    let mut seen = HashSet::new();
    manifests.retain(|it| {
        seen.insert((
            it.id.clone(),
            crate::ContentHash::of(it.body.get().as_bytes()),
        ))
    });
    all.append(&mut manifests);
}

/// Adds a Namespace for each of `needed` that `collector` has none for.
pub(crate) fn add_namespaces<'a>(
    collector: &mut Collector,
    needed: impl Iterator<Item = &'a str>,
    problems: &mut Problems,
) {
    let mut missing: BTreeSet<_> = needed
        .filter(|name| !SYSTEM_NAMESPACES.contains(name))
        .collect();
    for manifest in collector
        .manifests
        .iter()
        .filter(|it| it.id.is("", "Namespace"))
    {
        missing.remove(&*manifest.id.name);
    }
    let origin = Origin {
        file: NAMESPACES_FILE.into(),
        line: 0,
    };
    for name in missing {
        collector.collect_json(
            &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
            &origin,
            problems,
        );
    }
}

/// The APIs that the CRDs among `manifests` serve, as Helm names them.
pub(crate) fn apis_of<'a>(manifests: impl Iterator<Item = &'a Manifest>) -> BTreeSet<String> {
    #[derive(Deserialize)]
    struct Crd {
        spec: Spec,
    }
    #[derive(Deserialize)]
    struct Spec {
        group: String,
        names: BTreeMap<String, serde_json::Value>,
        versions: Vec<Version>,
    }
    #[derive(Deserialize)]
    struct Version {
        name: String,
        served: bool,
    }
    let mut apis = BTreeSet::new();
    let crds = manifests.filter(|it| it.id.is_crd() && !it.directives.delete);
    for Crd { spec } in crds.filter_map(|it| serde_json::from_str(it.body.get()).ok()) {
        let kind = spec
            .names
            .get("kind")
            .and_then(|it| it.as_str())
            .unwrap_or_default();
        for Version { name, .. } in spec.versions.iter().filter(|it| it.served) {
            apis.extend([
                format!("{}/{name}", spec.group),
                format!("{}/{name}/{kind}", spec.group),
            ]);
        }
    }
    apis
}

/// The manifests in `output`. What cannot be read is left for whoever adds it to a payload to report.
fn readable(output: &[u8], limits: &Limits) -> Vec<Manifest> {
    let mut collector = Collector::new(limits);
    if let Ok(text) = decode(output) {
        collector.collect_text(
            "",
            &text,
            &mut Reader::new(limits),
            &mut Problems::default(),
        );
    }
    collector.manifests
}

/// The APIs that the CRDs in Helm's `output` serve.
pub fn apis_in_output(output: &[u8], limits: &Limits) -> BTreeSet<String> {
    apis_of(readable(output, limits).iter())
}

/// The objects in Helm's `output` for a release in `namespace`, each with its JSON.
pub fn objects_in_output(
    output: &[u8],
    namespace: &str,
    limits: &Limits,
) -> BTreeMap<ObjectId, String> {
    let mut manifests = readable(output, limits);
    adapt(&mut manifests, 0, namespace);
    manifests
        .into_iter()
        .map(|it| (it.id, it.body.get().to_owned()))
        .collect()
}
