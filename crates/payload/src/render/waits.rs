//! Finds what each object needs before it can be applied.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Map, Value};

use super::scope::Definitions;
use crate::{ObjectId, Problems, Until, Wait, body::each, manifest::Manifest};

/// Bounds the work of matching Services to workloads, which grows as their product.
const MAX_COMPARISONS: usize = 2_000_000;

type Labels = Map<String, Value>;

/// The waits of each manifest: for its namespace, its CRD and the workloads behind its webhooks.
pub(super) fn find(
    manifests: &[Manifest],
    definitions: &Definitions,
    problems: &mut Problems,
) -> Vec<Vec<Wait>> {
    let mut index = Index {
        manifests,
        positions: (manifests.iter().zip(0..))
            .filter(|(manifest, _)| !manifest.directives.delete)
            .map(|(manifest, position)| (&manifest.id, position))
            .collect(),
        servers: HashMap::new(),
        comparisons: 0,
    };
    let namespaces: HashMap<&str, u32> = (index.positions.iter())
        .filter(|(id, _)| id.is("", "Namespace"))
        .map(|(id, position)| (&*id.name, *position))
        .collect();
    let mut waits_of = |manifest: &Manifest| {
        if manifest.directives.delete {
            return Vec::new();
        }
        let namespace = namespaces.get(&*manifest.id.namespace).copied();
        let crd = definitions.crd_of(&manifest.id);
        let crd = crd.and_then(|crd| index.positions.get(crd)).copied();
        let backends: BTreeSet<u32> = (services(manifest).iter())
            .flat_map(|service| index.backends(service))
            .collect();
        let wait = |until| move |index| Wait { index, until };
        (namespace.into_iter().chain(crd).map(wait(Until::Applied)))
            .chain(backends.into_iter().map(wait(Until::Healthy)))
            .collect()
    };
    let waits = manifests.iter().map(&mut waits_of).collect();
    if index.comparisons > MAX_COMPARISONS {
        problems.general("there are too many webhooks and workloads to tell which serves which");
    }
    waits
}

/// The Services that the API server will call because of this manifest.
fn services(manifest: &Manifest) -> BTreeSet<ObjectId> {
    let mut services = BTreeSet::new();
    let (field, path) = match &manifest.id {
        id if id.is_webhook() => ("webhooks", "*/clientConfig/service"),
        id if id.is_api_service() => ("spec", "service"),
        _ => return services,
    };
    if let Some(field) = manifest.open().field(field) {
        each(field, path, &mut |service| {
            let text = |key| service.get(key).and_then(Value::as_str).unwrap_or_default();
            services.insert(ObjectId::new(
                "",
                "Service",
                text("namespace"),
                text("name"),
            ));
        });
    }
    services
}

struct Index<'m> {
    manifests: &'m [Manifest],
    positions: HashMap<&'m ObjectId, u32>,
    /// The pod labels of each namespace's long-running workloads, read when first needed.
    servers: HashMap<String, Vec<(u32, Labels)>>,
    comparisons: usize,
}

impl Index<'_> {
    /// The workloads whose pods a Service selects.
    fn backends(&mut self, service: &ObjectId) -> Vec<u32> {
        let manifest = self.positions.get(service);
        self.comparisons +=
            manifest.map_or(0, |&at| self.manifests[at as usize].body.get().len() / 64);
        let manifest = manifest.filter(|_| self.comparisons <= MAX_COMPARISONS);
        let selector =
            manifest.and_then(|&at| labels(&self.manifests[at as usize], "spec/selector"));
        let Some(selector) = selector.filter(|selector| !selector.is_empty()) else {
            return Vec::new();
        };
        let servers = self.servers.entry(service.namespace.to_string());
        let servers = servers.or_insert_with(|| {
            (self.manifests.iter().zip(0..))
                .filter(|(m, _)| m.id.namespace == service.namespace && !m.directives.delete)
                .filter_map(|(manifest, position)| Some((position, server_labels(manifest)?)))
                .collect()
        });
        self.comparisons += servers.len();
        (servers.iter())
            .filter(|(_, labels)| selector.iter().all(|(k, v)| labels.get(k) == Some(v)))
            .map(|(position, _)| *position)
            .collect()
    }
}

/// Jobs are left out even if their labels match: one may be waiting for the very webhook.
fn server_labels(manifest: &Manifest) -> Option<Labels> {
    match (&*manifest.id.group, &*manifest.id.kind) {
        ("", "Pod") => labels(manifest, "metadata/labels"),
        ("apps", _) | ("", "ReplicationController") => {
            labels(manifest, "spec/template/metadata/labels")
        }
        _ => None,
    }
}

fn labels(manifest: &Manifest, path: &str) -> Option<Labels> {
    manifest
        .open()
        .at(path)?
        .as_object_mut()
        .map(std::mem::take)
}
