//! Finds what each object needs before it can be applied.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value};

use super::{
    coverage::{self, Coverage},
    order,
    scope::Definitions,
};
use crate::{ApplyPosition, ObjectId, Problems, Until, Wait, body::each, manifest::Manifest};

/// Bounds the work of matching Services to workloads, which grows as their product.
const MAX_COMPARISONS: usize = 2_000_000;

type Labels = Map<String, Value>;

/// The waits of each manifest: for its namespace, its CRD, the workloads behind its webhooks, and
/// the webhooks of its step that cover it.
pub(super) fn find(
    manifests: &[Manifest],
    places: &[ApplyPosition],
    definitions: &Definitions,
    problems: &mut Problems,
) -> Vec<Vec<Wait>> {
    let mut index = Index::new(manifests);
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
    let mut waits: Vec<_> = manifests.iter().map(&mut waits_of).collect();
    index.add_covering_webhooks(places, &mut waits);
    if index.comparisons > MAX_COMPARISONS {
        problems.general("there are too many webhooks and workloads to tell which serves which");
    }
    waits
}

/// Notes the backends of each CRD's conversion webhook, and makes the CRD's objects wait for them.
///
/// The CRD itself gets no wait, since its backends usually cannot start until it exists. The applier
/// defers only a change to it. A CRD whose objects come before its backends keeps its plain order.
pub(super) fn add_conversion_backends(
    manifests: &mut [Manifest],
    places: &[ApplyPosition],
    waits: &mut Vec<Vec<Wait>>,
) {
    let mut index = Index::new(manifests);
    let mut backends_of: HashMap<u32, Vec<u32>> = (manifests.iter().zip(0..))
        .filter_map(|(crd, at)| Some((at, index.backends(&conversion_service(crd)?))))
        .filter(|(_, backends)| !backends.is_empty())
        .collect();
    let needed = coverage::needed_by(
        manifests,
        &backends_of.values().flatten().copied().collect(),
    );
    let mut blocking: Vec<_> = needed.into_iter().map(|at| at as usize).collect();
    // The second round leaves out the CRDs that made the first one deadlock.
    for _ in 0..2 {
        for wait in blocking.iter().flat_map(|&at| &waits[at]) {
            backends_of.remove(&wait.index);
        }
        if backends_of.is_empty() {
            return;
        }
        let mut extended = waits.clone();
        for own in &mut extended {
            let backends = own.iter().find_map(|wait| backends_of.get(&wait.index));
            own.extend(backends.into_iter().flatten().copied().map(until_healthy));
        }
        let deadlocks = order::remove_deadlocks(places, &mut extended);
        if deadlocks.is_empty() {
            for (crd, backends) in backends_of {
                manifests[crd as usize].directives.conversion_backends = backends;
            }
            *waits = extended;
            return;
        }
        blocking = deadlocks.iter().map(|it| it.from).collect();
    }
}

fn until_healthy(index: u32) -> Wait {
    let until = Until::Healthy;
    Wait { index, until }
}

/// The Service that converts between the versions of a CRD that has several.
fn conversion_service(crd: &Manifest) -> Option<ObjectId> {
    #[derive(Deserialize)]
    struct Crd {
        spec: Spec,
    }
    #[derive(Deserialize)]
    struct Spec {
        versions: Vec<IgnoredAny>,
        conversion: Value,
    }
    if !crd.id.is_crd() || !crd.body.get().contains("\"clientConfig\"") {
        return None;
    }
    let Crd { spec } = serde_json::from_str(crd.body.get()).ok()?;
    let service = spec.conversion.pointer("/webhook/clientConfig/service");
    service.filter(|_| spec.versions.len() > 1).map(service_id)
}

fn service_id(service: &Value) -> ObjectId {
    let text = |key| service.get(key).and_then(Value::as_str).unwrap_or_default();
    ObjectId::new("", "Service", text("namespace"), text("name"))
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
            services.insert(service_id(service));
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

impl<'m> Index<'m> {
    fn new(manifests: &'m [Manifest]) -> Self {
        Self {
            manifests,
            positions: (manifests.iter().zip(0..))
                .filter(|(manifest, _)| !manifest.directives.delete)
                .map(|(manifest, position)| (&manifest.id, position))
                .collect(),
            servers: HashMap::new(),
            comparisons: 0,
        }
    }

    /// Makes each custom resource wait for the webhooks and APIServices of its step that cover it.
    fn add_covering_webhooks(&mut self, places: &[ApplyPosition], waits: &mut [Vec<Wait>]) {
        let positions: Vec<u32> = (0..).take(places.len()).collect();
        let manifest = |at: u32| &self.manifests[at as usize];
        for step in positions.chunk_by(|&a, &b| places[a as usize] == places[b as usize]) {
            let shipped = step
                .iter()
                .copied()
                .filter(|&at| !manifest(at).directives.delete);
            let (resources, mut webhooks): (Vec<_>, Vec<_>) =
                shipped.partition(|&at| !manifest(at).id.is_built_in());
            webhooks.retain(|&at| manifest(at).id.is_webhook() || manifest(at).id.is_api_service());
            for webhook in webhooks.into_iter().filter(|_| !resources.is_empty()) {
                let coverage = Coverage::of(manifest(webhook));
                self.comparisons += coverage.size() * resources.len() / 8 + self.manifests.len();
                if self.comparisons > MAX_COMPARISONS {
                    return;
                }
                let backends: HashSet<_> =
                    waits[webhook as usize].iter().map(|it| it.index).collect();
                let needed = coverage::needed_by(self.manifests, &backends);
                for &at in resources.iter().filter(|at| !needed.contains(at)) {
                    if coverage.includes(&manifest(at).id) {
                        waits[at as usize].push(until_healthy(webhook));
                    }
                }
            }
        }
    }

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
