//! How a candidate's objects differ from the accepted release's.

use std::collections::HashMap;

use relsync_api::Override;
use relsync_cluster::{ApiResource, ObjectRef};
use relsync_model::id_parts;
use relsync_payload::{Object, ObjectId, Release};
use serde::Deserialize;
use serde_json::value::RawValue;

/// Both releases' objects by identity. Those marked for deletion count as not shipped.
pub(crate) struct Delta<'a> {
    accepted: &'a [Object],
    candidate: &'a [Object],
    default_namespace: &'a str,
    before: HashMap<&'a ObjectId, &'a Object>,
    after: HashMap<&'a ObjectId, &'a Object>,
    overrides: &'a [Override],
}

fn shipped(objects: &[Object]) -> impl Iterator<Item = &Object> {
    objects.iter().filter(|object| !object.directives.delete)
}

impl<'a> Delta<'a> {
    pub fn new(
        accepted: Option<&'a Release>,
        candidate: &'a Release,
        overrides: &'a [Override],
    ) -> Self {
        let accepted = accepted.map_or(&[][..], |release| &release.objects);
        let by_id = |object: &'a Object| (&object.id, object);
        Self {
            accepted,
            candidate: &candidate.objects,
            default_namespace: &candidate.info.default_namespace,
            before: shipped(accepted).map(by_id).collect(),
            after: candidate.objects.iter().map(by_id).collect(),
            overrides,
        }
    }

    /// The accepted release's objects, in apply order.
    pub fn accepted(&self) -> impl Iterator<Item = &'a Object> + use<'a> {
        shipped(self.accepted)
    }

    /// The candidate's objects, in apply order.
    pub fn candidate(&self) -> impl Iterator<Item = &'a Object> + use<'a> {
        shipped(self.candidate)
    }

    /// The candidate's manifests that are marked for deletion.
    pub fn deletions(&self) -> impl Iterator<Item = &'a Object> + use<'a> {
        self.candidate
            .iter()
            .filter(|object| object.directives.delete)
    }

    /// The accepted release's manifest for `id`.
    pub fn before(&self, id: &ObjectId) -> Option<&'a Object> {
        self.before.get(id).copied()
    }

    /// The candidate's manifest for `id`.
    pub fn after(&self, id: &ObjectId) -> Option<&'a Object> {
        let object = self.after.get(id).copied();
        object.filter(|object| !object.directives.delete)
    }

    /// The managed objects that the candidate adds or changes, in apply order.
    pub fn changed(&self) -> Vec<&'a Object> {
        self.candidate()
            .filter(|object| self.changes(object))
            .collect()
    }

    /// Whether the candidate's `object` is managed, and new or changed.
    pub fn changes(&self, object: &Object) -> bool {
        let before = self.before(&object.id);
        before.is_none_or(|before| before.hash != object.hash) && !self.is_unmanaged(&object.id)
    }

    /// As [`Self::changes`], for its `spec` alone. Many releases restamp every label.
    pub fn changes_spec(&self, object: &Object) -> bool {
        let differs =
            |before: &Object| !object.directives.create_only && spec(before) != spec(object);
        self.changes(object) && self.before(&object.id).is_none_or(differs)
    }

    /// Whether rolling the candidate out deletes `id`.
    pub fn removes(&self, id: &ObjectId) -> bool {
        let removed = match self.after.get(id) {
            Some(object) => object.directives.delete,
            None => self
                .before(id)
                .is_some_and(|object| object.directives.prune),
        };
        removed && !self.is_unmanaged(id)
    }

    /// The candidate's APIService that serves `object`'s kind.
    pub fn api_service_of(&self, object: &Object) -> Option<&'a Object> {
        let name = format!("{}.{}", object.version, object.id.group);
        self.after(&ObjectId::new(
            "apiregistration.k8s.io",
            "APIService",
            "",
            &name,
        ))
    }

    /// Where `id` goes. An object of a kind that was unknown at rendering may lack its namespace.
    pub fn address(&self, id: &ObjectId, resource: &ApiResource) -> ObjectRef {
        let namespace = match &*id.namespace {
            "" => self.default_namespace,
            namespace => namespace,
        };
        resource.at(namespace, &id.name)
    }

    pub fn is_unmanaged(&self, id: &ObjectId) -> bool {
        Override::of(self.overrides, id_parts(id)).any(|it| it.unmanaged)
    }

    /// The fields of `id` that keep their live values.
    pub fn ignored(&self, id: &ObjectId) -> Vec<String> {
        Override::of(self.overrides, id_parts(id))
            .flat_map(|it| it.ignore_fields.clone())
            .collect()
    }
}

fn spec(object: &Object) -> Option<&str> {
    #[derive(Deserialize)]
    struct Manifest<'a> {
        #[serde(borrow)]
        spec: &'a RawValue,
    }
    let Manifest { spec } = serde_json::from_str(object.body.get()).ok()?;
    Some(spec.get())
}
