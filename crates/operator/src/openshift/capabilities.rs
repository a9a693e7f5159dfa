//! OpenShift's optional components, and the named sets of them.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{items, text};

/// Each capability, and the `v4.N` from which on the sets include it.
const SINCE: [(&str, u32); 17] = [
    ("baremetal", 11),
    ("marketplace", 11),
    ("openshift-samples", 11),
    ("MachineAPI", 11),
    ("Console", 12),
    ("Insights", 12),
    ("Storage", 12),
    ("CSISnapshot", 12),
    ("NodeTuning", 13),
    ("Build", 14),
    ("DeploymentConfig", 14),
    ("ImageRegistry", 14),
    ("OperatorLifecycleManager", 15),
    ("CloudCredential", 15),
    ("Ingress", 16),
    ("CloudControllerManager", 16),
    ("OperatorLifecycleManagerV1", 18),
];

/// The names that a ClusterVersion's status can hold, under the CRD that `version` ships.
pub(super) fn known(version: Option<&str>) -> BTreeSet<&'static str> {
    let minor = |version: &str| version.strip_prefix("4.")?.split('.').next()?.parse().ok();
    let minor = version.map_or(0, |version| minor(version).unwrap_or(u32::MAX));
    let known = SINCE.iter().filter(|(_, since)| *since <= minor);
    known.map(|(name, _)| *name).collect()
}

/// What `spec.capabilities` asks for; none for all that the payload has.
pub(super) fn requested(spec: &Value) -> Result<Option<BTreeSet<String>>, String> {
    let minor = match text(&spec["baselineCapabilitySet"]) {
        None | Some("vCurrent") => return Ok(None),
        Some("None") => 0,
        Some(set) => {
            (set.strip_prefix("v4.").and_then(|minor| minor.parse().ok())).ok_or_else(|| {
                format!("capabilities.baselineCapabilitySet is {set:?}; use None, v4.N or vCurrent")
            })?
        }
    };
    let baseline = SINCE.iter().filter(|(_, since)| *since <= minor);
    let additional = items(&spec["additionalEnabledCapabilities"])
        .iter()
        .filter_map(text);
    let names = baseline.map(|(name, _)| *name).chain(additional);
    Ok(Some(names.map(str::to_owned).collect()))
}
