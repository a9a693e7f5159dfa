//! Which field manager set which field of a spec, so that history can say who asked for a change.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::{RenderSettings, truncate};

const DESIRED_UPDATE: &str = "spec.desiredUpdate";

/// The latest field manager of each top-level field, by names such as `spec.patches`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SpecManagers(BTreeMap<String, String>);

impl SpecManagers {
    /// From the `metadata.managedFields` of a ClusterRelease.
    pub fn of(managed_fields: &Value) -> Self {
        let mut entries: Vec<_> = managed_fields.as_array().into_iter().flatten().collect();
        entries.sort_by_key(|entry| entry["time"].as_str());
        let mut managers = BTreeMap::new();
        for entry in entries {
            for (key, inner) in entry["fieldsV1"]["f:spec"]
                .as_object()
                .into_iter()
                .flatten()
            {
                let (Some(field), Some(manager)) =
                    (key.strip_prefix("f:"), entry["manager"].as_str())
                else {
                    continue;
                };
                // Whoever adds a waiver has not chosen the release.
                if field != "desiredUpdate"
                    || ["f:image", "f:version"]
                        .iter()
                        .any(|it| inner.get(it).is_some())
                {
                    managers.insert(format!("spec.{field}"), manager.to_owned());
                }
            }
        }
        Self(managers)
    }

    /// For a spec that `manager` gave as a whole.
    pub fn all(manager: &str, settings: &RenderSettings) -> Self {
        let fields = settings
            .changed_from(&RenderSettings::default())
            .into_iter()
            .chain([DESIRED_UPDATE.to_owned()]);
        Self(fields.map(|field| (field, manager.to_owned())).collect())
    }

    /// Only the managers of the fields that make a candidate with these `settings`.
    pub fn of_candidate(&self, settings: &RenderSettings) -> Self {
        let mut fields = Self::all("", settings).0;
        fields.retain(|field, manager| {
            self.0
                .get(field)
                .map(|found| manager.clone_from(found))
                .is_some()
        });
        Self(fields)
    }

    /// Who named the requested release.
    pub fn of_update(&self) -> Option<String> {
        self.0.get(DESIRED_UPDATE).cloned()
    }

    /// Who changed the settings `before` to `after`. A field that was removed has no manager.
    pub fn of_settings(&self, before: &RenderSettings, after: &RenderSettings) -> Option<String> {
        let changed = after.changed_from(before);
        let managers: BTreeSet<_> = changed
            .iter()
            .filter_map(|field| Some(self.0.get(field)?.as_str()))
            .collect();
        (!managers.is_empty()).then(|| truncate(&Vec::from_iter(managers).join(", "), 256))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_change_is_put_down_to_whoever_last_set_its_fields() {
        let entry = |manager, time, spec| json!({"manager": manager, "time": time, "fieldsV1": {"f:spec": spec}});
        let managers = SpecManagers::of(&json!([
            entry(
                "on-call",
                "3",
                json!({"f:desiredUpdate": {"f:waive": {}}, "f:profile": {}})
            ),
            entry(
                "flux",
                "2",
                json!({"f:desiredUpdate": {"f:image": {}}, "f:defaultNamespace": {}})
            ),
            entry(
                "relsync",
                "1",
                json!({"f:desiredUpdate": {".": {}, "f:version": {}}})
            ),
        ]));
        assert_eq!(managers.of_update().unwrap(), "flux");
        let before = RenderSettings {
            capabilities: Some(Vec::new()),
            ..RenderSettings::default()
        };
        let edge = RenderSettings {
            profile: Some("edge".into()),
            ..before.clone()
        };
        assert_eq!(managers.of_settings(&before, &edge).unwrap(), "on-call");
        assert_eq!(
            managers.of_settings(&before, &RenderSettings::default()),
            None
        );
    }
}
