//! Rules for widely used kinds that the conventions misjudge, after each project's API reference.

use relsync_payload::ObjectId;

pub(super) struct BuiltInRule {
    /// `*.` matches any subgroup.
    pub groups: &'static [&'static str],
    pub kinds: &'static [&'static str],
    pub ready: &'static str,
    pub failed: Option<&'static str>,
}

/// CEL for: `$holder` has a condition `c` of `$type` with `$status`, about the current generation, for which `$also` holds.
macro_rules! condition {
    ($holder:literal, $type:literal, $status:literal $(, $also:literal)?) => {
        concat!(
            $holder, ".?conditions.orValue([]).exists(c, c.type == '", $type, "' && c.status == '", $status,
            "' && c.?observedGeneration.orValue(self.metadata.generation) >= self.metadata.generation",
            $(" && ", $also,)? ")"
        )
    };
    ($type:literal = $status:literal $(, $also:literal)?) => {
        condition!("self.?status", $type, $status $(, $also)?)
    };
}

const GATEWAY_API: &[&str] = &["gateway.networking.k8s.io"];
const CLUSTER_API: &[&str] = &["cluster.x-k8s.io"];

pub(super) const RULES: &[BuiltInRule] = &[
    BuiltInRule {
        groups: GATEWAY_API,
        kinds: &["GatewayClass"],
        ready: condition!("Accepted" = "True"),
        failed: None,
    },
    BuiltInRule {
        groups: GATEWAY_API,
        kinds: &["Gateway"],
        ready: concat!(
            condition!("Programmed" = "True"),
            " && !",
            condition!("Accepted" = "False"),
            " && !self.status.?listeners.orValue([]).exists(l, ",
            condition!("l", "Accepted", "False"),
            " || ",
            condition!("l", "ResolvedRefs", "False"),
            ")"
        ),
        failed: None,
    },
    // A route's status is empty until a parent's controller takes it up.
    BuiltInRule {
        groups: GATEWAY_API,
        kinds: &["HTTPRoute", "GRPCRoute", "TLSRoute", "TCPRoute", "UDPRoute"],
        ready: concat!(
            "(size(self.?status.?parents.orValue([])) > 0 || size(self.?spec.?parentRefs.orValue([])) == 0)",
            " && self.?status.?parents.orValue([]).all(p, ",
            condition!("p", "Accepted", "True"),
            " && !",
            condition!("p", "ResolvedRefs", "False"),
            ")"
        ),
        failed: None,
    },
    // After a failed issuance, cert-manager waits an hour before it tries again. A failed renewal leaves Ready true.
    BuiltInRule {
        groups: &["cert-manager.io"],
        kinds: &["Certificate"],
        ready: condition!("Ready" = "True"),
        failed: Some(concat!(
            condition!("Issuing" = "False", "c.reason == 'Failed'"),
            " && !",
            condition!("Ready" = "True")
        )),
    },
    BuiltInRule {
        groups: &["cert-manager.io"],
        kinds: &["Issuer", "ClusterIssuer"],
        ready: condition!("Ready" = "True"),
        failed: None,
    },
    // Argo Rollouts writes observedGeneration as a string. Versions before 1.0 have no phase.
    BuiltInRule {
        groups: &["argoproj.io"],
        kinds: &["Rollout"],
        ready: concat!(
            "has(self.status.phase) ? self.status.phase == 'Healthy'",
            " && string(self.status.observedGeneration) == string(self.metadata.generation) : ",
            condition!("Available" = "True"),
            " && !",
            condition!("Progressing" = "False"),
            " && self.status.?updatedReplicas.orValue(0) == self.status.?replicas.orValue(0)"
        ),
        failed: Some(
            "self.status.phase == 'Degraded' && string(self.status.observedGeneration) == string(self.metadata.generation)",
        ),
    },
    // The summary condition is Ready in v1beta1 and Available in v1beta2.
    BuiltInRule {
        groups: CLUSTER_API,
        kinds: &["Cluster"],
        ready: concat!(
            "self.status.phase == 'Provisioned' && (",
            condition!("Ready" = "True"),
            " || ",
            condition!("Available" = "True"),
            ")"
        ),
        failed: Some("self.status.phase == 'Failed'"),
    },
    BuiltInRule {
        groups: CLUSTER_API,
        kinds: &["Machine", "MachinePool"],
        ready: concat!(
            "self.status.phase == 'Running' && !",
            condition!("Ready" = "False")
        ),
        failed: Some("self.status.phase == 'Failed'"),
    },
    BuiltInRule {
        groups: CLUSTER_API,
        kinds: &["MachineDeployment"],
        ready: "self.status.phase == 'Running' && self.status.?replicas.orValue(0) == \
            self.status.?upToDateReplicas.orValue(self.status.?updatedReplicas.orValue(0))",
        failed: Some("self.status.phase == 'Failed'"),
    },
    BuiltInRule {
        groups: &["pkg.crossplane.io"],
        kinds: &["Provider", "Configuration", "Function"],
        ready: concat!(
            condition!("Installed" = "True"),
            " && ",
            condition!("Healthy" = "True")
        ),
        failed: None,
    },
    BuiltInRule {
        groups: &["apiextensions.crossplane.io"],
        kinds: &["CompositeResourceDefinition"],
        ready: condition!("Established" = "True"),
        failed: None,
    },
    // Active=False only says that there is no load, and Fallback=True that a scaler is failing.
    BuiltInRule {
        groups: &["keda.sh"],
        kinds: &["ScaledObject", "ScaledJob"],
        ready: concat!(
            "(",
            condition!("Ready" = "True"),
            " || ",
            condition!("Paused" = "True"),
            ") && !",
            condition!("Fallback" = "True")
        ),
        failed: None,
    },
    // Yellow means that replica shards are unassigned, as they always are on one node.
    BuiltInRule {
        groups: &["elasticsearch.k8s.elastic.co"],
        kinds: &["Elasticsearch"],
        ready: "self.status.phase == 'Ready' && self.status.health in ['green', 'yellow']",
        failed: Some("self.status.phase == 'Invalid'"),
    },
    BuiltInRule {
        groups: &["*.k8s.elastic.co"],
        kinds: &[
            "Kibana",
            "ApmServer",
            "EnterpriseSearch",
            "Beat",
            "Agent",
            "Logstash",
        ],
        ready: "self.status.health == 'green'",
        failed: None,
    },
    // Flux prints a Ready column, and writes no status for a repository of type oci.
    BuiltInRule {
        groups: &["source.toolkit.fluxcd.io"],
        kinds: &["HelmRepository"],
        ready: concat!(
            "self.?spec.?type.orValue('') == 'oci' || ",
            condition!("Ready" = "True")
        ),
        failed: Some(condition!("Stalled" = "True")),
    },
];

pub(super) fn find(id: &ObjectId) -> Option<&'static BuiltInRule> {
    let is_group = |pattern: &&str| match pattern.strip_prefix('*') {
        Some(suffix) => id.group.ends_with(suffix),
        None => **pattern == *id.group,
    };
    (RULES.iter()).find(|rule| rule.kinds.contains(&&*id.kind) && rule.groups.iter().any(is_group))
}
