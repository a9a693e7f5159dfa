//! Settles which namespace each object is in.

use std::{collections::HashMap, sync::Arc};

use serde::Deserialize;

use crate::{ObjectId, kinds, manifest::Manifest};

/// The kinds that a release's own CRDs define, by group and kind.
pub(super) struct Definitions(HashMap<(Arc<str>, Arc<str>), Definition>);

struct Definition {
    crd: ObjectId,
    namespaced: bool,
}

/// The few fields of a CRD that matter here; its schemas are skipped without being built.
#[derive(Deserialize)]
struct Crd {
    spec: CrdSpec,
}

#[derive(Deserialize)]
struct CrdSpec {
    group: Arc<str>,
    names: CrdNames,
    scope: String,
}

#[derive(Deserialize)]
struct CrdNames {
    kind: Arc<str>,
}

impl Definitions {
    pub fn of(manifests: &[Manifest]) -> Self {
        let define = |manifest: &Manifest| {
            // A malformed CRD defines nothing, and the API server will say why.
            let Crd { spec } = serde_json::from_str(manifest.body.get()).ok()?;
            let crd = ObjectId {
                namespace: Arc::default(),
                ..manifest.id.clone()
            };
            let namespaced = spec.scope != "Cluster";
            Some((
                (spec.group, spec.names.kind),
                Definition { crd, namespaced },
            ))
        };
        let crds = manifests.iter().filter(|manifest| manifest.id.is_crd());
        Self(crds.filter_map(define).collect())
    }

    /// The CRD that defines the kind of `id`.
    pub fn crd_of(&self, id: &ObjectId) -> Option<&ObjectId> {
        self.get(id).map(|definition| &definition.crd)
    }

    fn get(&self, id: &ObjectId) -> Option<&Definition> {
        self.0.get(&(id.group.clone(), id.kind.clone()))
    }

    /// Gives namespaced objects a namespace, and takes it from the others.
    pub fn resolve_namespaces(
        &self,
        manifests: &mut [Manifest],
        default: &str,
        ask: &dyn Fn(&str, &str) -> Option<bool>,
    ) {
        let default = Arc::<str>::from(default);
        for manifest in manifests {
            let id = &mut manifest.id;
            let namespaced = (self.get(id).map(|definition| definition.namespaced))
                .or_else(|| ask(&id.group, &id.kind))
                .or_else(|| kinds::namespaced(&id.group, &id.kind));
            id.namespace = match (namespaced, id.namespace.is_empty()) {
                (Some(true), true) => default.clone(),
                (Some(false), false) => Arc::default(),
                _ => continue,
            };
            manifest.edit(|id, body| {
                if let Some(metadata) = body.metadata() {
                    match &*id.namespace {
                        "" => metadata.remove("namespace"),
                        namespace => metadata.insert("namespace".to_owned(), namespace.into()),
                    };
                }
            });
        }
    }
}
