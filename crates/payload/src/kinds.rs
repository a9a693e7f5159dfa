//! What is known about kinds without asking a cluster.

use crate::ObjectId;

pub(crate) const ADMISSION: &str = "admissionregistration.k8s.io";

/// Kubernetes' own groups, each with its cluster-scoped kinds.
const BUILT_IN: &[(&str, &[&str])] = &[
    (
        "",
        &["ComponentStatus", "Namespace", "Node", "PersistentVolume"],
    ),
    (
        ADMISSION,
        &[
            "MutatingAdmissionPolicy",
            "MutatingAdmissionPolicyBinding",
            "MutatingWebhookConfiguration",
            "ValidatingAdmissionPolicy",
            "ValidatingAdmissionPolicyBinding",
            "ValidatingWebhookConfiguration",
        ],
    ),
    ("apiextensions.k8s.io", &["CustomResourceDefinition"]),
    ("apiregistration.k8s.io", &["APIService"]),
    ("apps", &[]),
    ("autoscaling", &[]),
    ("batch", &[]),
    (
        "certificates.k8s.io",
        &["CertificateSigningRequest", "ClusterTrustBundle"],
    ),
    ("coordination.k8s.io", &[]),
    ("discovery.k8s.io", &[]),
    ("events.k8s.io", &[]),
    (
        "flowcontrol.apiserver.k8s.io",
        &["FlowSchema", "PriorityLevelConfiguration"],
    ),
    (
        "networking.k8s.io",
        &["IPAddress", "IngressClass", "ServiceCIDR"],
    ),
    ("node.k8s.io", &["RuntimeClass"]),
    ("policy", &["PodSecurityPolicy"]),
    (
        "rbac.authorization.k8s.io",
        &["ClusterRole", "ClusterRoleBinding"],
    ),
    (
        "resource.k8s.io",
        &["DeviceClass", "DeviceTaintRule", "ResourceSlice"],
    ),
    ("scheduling.k8s.io", &["PriorityClass"]),
    (
        "storage.k8s.io",
        &[
            "CSIDriver",
            "CSINode",
            "StorageClass",
            "VolumeAttachment",
            "VolumeAttributesClass",
        ],
    ),
];

/// Whether a kind is namespaced, if it is Kubernetes' or relsync's own.
pub(crate) fn namespaced(group: &str, kind: &str) -> Option<bool> {
    if group == "relsync.dev" {
        return Some(false);
    }
    let (_, cluster_scoped) = BUILT_IN.iter().find(|(known, _)| *known == group)?;
    Some(!cluster_scoped.contains(&kind))
}

/// The order within a component that is ordered by kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    /// Namespaces and CRDs.
    Definitions,
    /// Accounts, RBAC, policy and configuration.
    Configuration,
    /// Services and workloads.
    Workloads,
    /// Webhooks, APIServices and custom resources. One of the last waits for those that cover it.
    Extensions,
}

impl ObjectId {
    pub(crate) fn phase(&self) -> Phase {
        match (&*self.group, &*self.kind) {
            _ if self.is_crd() || self.is("", "Namespace") => Phase::Definitions,
            _ if self.is_webhook() => Phase::Extensions,
            ("apiregistration.k8s.io", _) => Phase::Extensions,
            ("apps" | "batch" | "autoscaling" | "discovery.k8s.io", _)
            | ("", "Service" | "Endpoints" | "Pod" | "ReplicationController")
            | ("networking.k8s.io", "Ingress") => Phase::Workloads,
            // A custom resource, but pods are refused until it exists.
            ("security.openshift.io", "SecurityContextConstraints") => Phase::Configuration,
            _ if self.is_built_in() => Phase::Configuration,
            _ => Phase::Extensions,
        }
    }

    /// Whether its group is one of Kubernetes' own.
    pub fn is_built_in(&self) -> bool {
        BUILT_IN.iter().any(|(group, _)| **group == *self.group)
    }

    /// Whether it is a CustomResourceDefinition.
    pub fn is_crd(&self) -> bool {
        self.is("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    /// Whether it is a webhook configuration, an admission policy or a policy's binding.
    pub fn is_admission_rule(&self) -> bool {
        &*self.group == ADMISSION
    }

    /// Whether it is a validating or mutating webhook configuration.
    pub fn is_webhook(&self) -> bool {
        &*self.group == ADMISSION && self.kind.ends_with("WebhookConfiguration")
    }

    pub(crate) fn is_api_service(&self) -> bool {
        self.is("apiregistration.k8s.io", "APIService")
    }

    pub(crate) fn is_cluster_operator(&self) -> bool {
        self.is("config.openshift.io", "ClusterOperator")
    }

    /// Whether deleting the object would take users' data with it.
    pub fn holds_data(&self) -> bool {
        let core = ["Namespace", "PersistentVolume", "PersistentVolumeClaim"];
        self.is_crd() || core.iter().any(|kind| self.is("", kind))
    }
}
