//! Finds the pods in an object.

use serde_json::Value;

use crate::{ObjectId, body::Body};

/// The lists of containers in a pod's spec.
pub(crate) const CONTAINERS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];

/// Where an object of this kind would hold a pod's spec. A custom resource counts if it has one
/// where a Deployment does, as Argo's Rollout and OpenShift's DeploymentConfig do.
pub(crate) fn pod_spec_path(id: &ObjectId) -> Option<&'static str> {
    match (&*id.group, &*id.kind) {
        ("", "Pod") => Some("spec"),
        ("", "PodTemplate") => Some("template/spec"),
        ("batch", "CronJob") => Some("spec/jobTemplate/spec/template/spec"),
        ("apps" | "batch", _) | ("", "ReplicationController") => Some("spec/template/spec"),
        _ if id.is_built_in() => None,
        _ => Some("spec/template/spec"),
    }
}

pub(crate) fn pod_spec<'b>(id: &ObjectId, body: &'b mut Body<'_>) -> Option<&'b mut Value> {
    let spec = body.at(pod_spec_path(id)?)?;
    spec.get("containers")?.is_array().then_some(spec)
}
