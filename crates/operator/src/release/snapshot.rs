//! A ClusterRelease as its watch last showed it.

use std::sync::Arc;

use relsync_api::{ClusterReleaseSpec, ClusterReleaseStatus, DeletionPolicy, FINALIZER};
use relsync_cluster::{ApiResource, Live, ObjectRef};
use relsync_payload::OpenShiftSettings;
use serde_json::Value;

use crate::frontend::Frontend;

#[derive(Clone)]
pub(crate) struct Snapshot {
    resource: ApiResource,
    pub name: Arc<str>,
    pub uid: Arc<str>,
    pub resource_version: Arc<str>,
    pub generation: i64,
    pub is_deleted: bool,
    pub finalizers: Vec<String>,
    /// The annotation by which a shard says that it is writing for this release.
    pub claim: Option<String>,
    /// Unreadable only if the CRD is not the one that this operator knows.
    pub spec: Result<Arc<ClusterReleaseSpec>, String>,
    pub status: Arc<ClusterReleaseStatus>,
    /// As in [`Decoded`](crate::api::Reading).
    pub own_status: Option<Arc<Value>>,
    /// As in [`Decoded`](crate::api::Reading).
    pub rendering: Option<OpenShiftSettings>,
}

impl Snapshot {
    pub fn of(live: &Live, frontend: &dyn Frontend) -> Self {
        let (meta, decoded) = (&live.meta, frontend.read(live));
        Self {
            resource: frontend.resource(),
            name: meta.name.clone(),
            uid: meta.uid.clone(),
            resource_version: meta.resource_version.clone(),
            generation: meta.generation.unwrap_or(0),
            is_deleted: meta.deletion_timestamp.is_some(),
            finalizers: meta.finalizers.clone(),
            claim: meta.annotations.get(super::claim::ANNOTATION).cloned(),
            spec: decoded.spec.map(Arc::new),
            status: Arc::new(decoded.status),
            own_status: decoded.own_status.map(Arc::new),
            rendering: decoded.rendering,
        }
    }

    pub fn address(&self) -> ObjectRef {
        self.resource.at("", &self.name)
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers
            .iter()
            .any(|finalizer| finalizer == FINALIZER)
    }

    pub fn deletes_objects(&self) -> bool {
        self.spec.as_ref().map_or(self.has_finalizer(), |spec| {
            spec.deletion_policy == DeletionPolicy::Delete
        })
    }

    pub fn is_tearing_down(&self) -> bool {
        self.is_deleted && self.deletes_objects()
    }
}
