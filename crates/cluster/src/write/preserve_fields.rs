//! Keeps the live values of fields that are not relsync's to set: ignored fields and autoscaled replicas.

use relsync_payload::Object;
use serde::Deserialize;
use serde_json::Value;

use super::{Write, manifest};
use crate::{Live, live::ManagedFields, pointer};

pub(super) const REPLICAS: &str = "/spec/replicas";

/// Whether an autoscaler could be in charge of this object's replica count.
pub(super) fn is_scalable(object: &Object) -> bool {
    matches!(
        (&*object.id.group, &*object.id.kind),
        ("apps", "Deployment" | "StatefulSet" | "ReplicaSet") | ("", "ReplicationController")
    ) || sets_replicas(object)
}

fn sets_replicas(object: &Object) -> bool {
    #[derive(Deserialize)]
    struct Manifest {
        spec: Spec,
    }
    #[derive(Deserialize)]
    struct Spec {
        replicas: Option<serde::de::IgnoredAny>,
    }
    let body = object.body.get();
    body.contains("\"replicas\"")
        && serde_json::from_str(body)
            .is_ok_and(|manifest: Manifest| manifest.spec.replicas.is_some())
}

fn owns_replicas(entry: &ManagedFields) -> bool {
    !entry.fields()["f:spec"]["f:replicas"].is_null()
}

/// An autoscaler writes through `/scale`. So does `kubectl scale`, but that is drift.
fn is_autoscaled(live: &Live) -> bool {
    live.meta.managed_fields.iter().any(|entry| {
        entry.subresource == "scale"
            && !entry.manager.starts_with("kubectl")
            && owns_replicas(entry)
    })
}

/// Whether the live replica count stands, whatever it is.
pub(super) fn leaves_replicas(object: &Object, live: &Live) -> bool {
    is_scalable(object) && (!sets_replicas(object) || is_autoscaled(live))
}

/// The body to apply over `live`, if it differs from the manifest.
pub(super) fn to_live(write: Write<'_>, live: &Live) -> Option<Value> {
    let leaves_replicas = leaves_replicas(write.object, live);
    if write.ignored.is_empty() && !leaves_replicas {
        return None;
    }
    let (mut body, current) = (manifest(write.object), live.value());
    for field in write.ignored {
        let value = current.pointer(field).cloned();
        // A field that the manifest does not set stays with whoever set it.
        if body.pointer(field).is_some() {
            pointer::set(&mut body, field, value);
        }
    }
    if leaves_replicas {
        // Were its last owner to let go of the count, the server would reset it to 1.
        let owners = live
            .meta
            .managed_fields
            .iter()
            .filter(|entry| owns_replicas(entry));
        let only_ours = owners
            .map(ManagedFields::is_our_apply)
            .reduce(|a, b| a && b)
            == Some(true);
        pointer::set(
            &mut body,
            REPLICAS,
            current.pointer(REPLICAS).filter(|_| only_ours).cloned(),
        );
    }
    // The values that were copied must still be the live ones.
    let version = Value::from(&*live.meta.resource_version);
    pointer::set(&mut body, "/metadata/resourceVersion", Some(version));
    Some(body)
}
