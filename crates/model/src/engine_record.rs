//! The engine's record: where a release is, and what must survive an unreadable spec. These types
//! are the stored format. A release that leaves the record at its default has none.

use relsync_api::ClusterReleaseSpec;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{UnreadableField, decode_spec};

/// Fields that choose, fetch, render, check or pace a candidate. Repairs do not depend on them.
const NOT_FOR_REPAIRS: [&str; 19] = [
    "autoUpdate",
    "capabilities",
    "channel",
    "defaultNamespace",
    "dependsOn",
    "desiredUpdate",
    "imageMirrors",
    "loadTimeout",
    "maintenanceWindows",
    "parameterRotations",
    "parameters",
    "parametersFrom",
    "patches",
    "profile",
    "pruneLimit",
    "registry",
    "rollout",
    "upstream",
    "verification",
];
/// Without a value for these, objects would go to the wrong cluster or be written with too many rights.
const NO_SAFE_DEFAULT: [&str; 2] = ["serviceAccountRef", "target"];

/// What the engine remembers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EngineRecord {
    /// The cluster that the release is on; none if it has never had a `target`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterId>,
    /// Whether its ClusterRelease was deleted and left the objects in the cluster.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub orphaned: bool,
    /// The newest revision that a re-created ClusterRelease took over from the deleted one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed_revision: Option<u64>,
    /// The last readable value of each spec field that repairs depend on, unless it is the default.
    #[serde(skip_serializing_if = "Map::is_empty")]
    settings: Map<String, Value>,
}

/// Identifies a cluster, whatever address and credentials reach it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ClusterId {
    /// The cluster that holds the store. A backup that is restored elsewhere takes this along.
    Management,
    /// The UID of a remote cluster's `kube-system` Namespace.
    Uid(String),
    /// The server's address, for credentials that may not read that Namespace.
    Address(String),
}

impl ClusterId {
    /// Whether the two are known to be different clusters. An address cannot be compared with a UID.
    pub fn is_other_than(&self, other: &Self) -> bool {
        matches!(self, Self::Address(_)) == matches!(other, Self::Address(_)) && self != other
    }
}

impl std::fmt::Display for ClusterId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Management => f.write_str("the operator's own cluster"),
            Self::Uid(uid) => write!(f, "the cluster whose kube-system has the UID {uid}"),
            Self::Address(address) => write!(f, "the cluster at {address}"),
        }
    }
}

impl EngineRecord {
    /// Notes the readable fields of `spec` as the last good ones. Returns whether any changed.
    pub fn remember(&mut self, spec: &ClusterReleaseSpec, unreadable: &[UnreadableField]) -> bool {
        let defaults = json!(ClusterReleaseSpec::default());
        let Value::Object(mut settings) = json!(spec) else {
            return false;
        };
        settings
            .retain(|name, value| !NOT_FOR_REPAIRS.contains(&&**name) && defaults[name] != *value);
        for UnreadableField { name, .. } in unreadable {
            settings.extend(self.settings.get(name).map(|it| (name.clone(), it.clone())));
        }
        std::mem::replace(&mut self.settings, settings) != self.settings
    }

    /// `spec` with the last good value of each unreadable field; none if one has no usable value.
    pub fn last_good(
        &self,
        spec: &ClusterReleaseSpec,
        unreadable: &[UnreadableField],
    ) -> Option<ClusterReleaseSpec> {
        let mut fields = json!(spec);
        for UnreadableField { name, .. } in unreadable {
            match self.settings.get(name) {
                Some(value) => fields[name] = value.clone(),
                None if NO_SAFE_DEFAULT.contains(&&**name) => return None,
                None => {}
            }
        }
        let (spec, still_unreadable) = decode_spec(fields);
        still_unreadable.is_empty().then_some(spec)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remembering(specs: &[Value]) -> EngineRecord {
        let mut record = EngineRecord::default();
        for spec in specs {
            let (spec, unreadable) = decode_spec(spec.clone());
            record.remember(&spec, &unreadable);
        }
        record
    }

    fn last_good(record: &EngineRecord, spec: Value) -> Option<ClusterReleaseSpec> {
        let (spec, unreadable) = decode_spec(spec);
        record.last_good(&spec, &unreadable)
    }

    #[test]
    fn an_ordinary_release_needs_no_record() {
        let spec = json!({"desiredUpdate": {"image": "r/a:1"}, "drift": "Repair", "rollout": {"waitForHealth": false}});
        assert_eq!(json!(remembering(&[spec])), json!({}));
    }

    #[test]
    fn an_unreadable_field_keeps_its_last_good_value_while_the_others_move_on() {
        let good = json!({"overrides": [{"kind": "A", "name": "a", "unmanaged": true}], "drift": "Report"});
        let bad = json!({"overrides": 7, "suspend": true});
        let spec = last_good(&remembering(&[good, bad.clone()]), bad).unwrap();
        assert!(spec.overrides[0].unmanaged && spec.suspend);
        assert_eq!(spec.drift, relsync_api::DriftPolicy::Repair);
    }

    #[test]
    fn nothing_is_guessed_about_the_cluster_or_a_value_from_a_newer_relsync() {
        assert_eq!(
            last_good(&EngineRecord::default(), json!({"target": 7})),
            None
        );
        let newer = json!({"settings": {"drift": "Ask"}});
        let newer = serde_json::from_value(newer).unwrap();
        assert_eq!(last_good(&newer, json!({"drift": "Ask"})), None);
    }

    #[test]
    fn the_stored_names_stay() {
        let stored = json!({"cluster": {"uid": "u"}, "orphaned": true, "resumedRevision": 2, "settings": {"suspend": true}});
        let record: EngineRecord = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(json!(record), stored);
    }
}
