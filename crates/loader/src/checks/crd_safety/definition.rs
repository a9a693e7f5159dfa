//! Compares two versions of a CRD, and says which stored objects need a look.

use relsync_cluster::ApiResource;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

/// A CRD, with its schemas left as text.
#[derive(Deserialize)]
pub(in crate::checks) struct Definition {
    spec: Spec,
    #[serde(default)]
    status: Option<Status>,
}

#[derive(Deserialize)]
struct Spec {
    group: String,
    names: Names,
    scope: String,
    versions: Vec<Version>,
    conversion: Option<Conversion>,
}

#[derive(Deserialize)]
struct Names {
    kind: String,
    plural: String,
}

#[derive(Deserialize)]
struct Conversion {
    strategy: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    stored_versions: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Version {
    name: String,
    #[serde(default)]
    served: bool,
    #[serde(default)]
    storage: bool,
    schema: Option<Box<RawValue>>,
}

#[derive(Default)]
pub(super) struct Comparison {
    /// What is wrong whatever is stored.
    pub failures: Vec<String>,
    /// What cannot be judged.
    pub unjudged: Vec<String>,
    pub readings: Vec<Reading>,
}

/// Objects to list, and the schemas to hold them against.
pub(super) struct Reading {
    pub group: String,
    pub resource: ApiResource,
    /// The version that `new` is the schema of.
    pub version: String,
    /// Whether other versions of the kind may have other fields.
    pub is_converted: bool,
    pub old: Value,
    pub new: Value,
}

impl Version {
    fn schema(&self) -> Value {
        let text = self.schema.as_deref().map_or("{}", RawValue::get);
        let mut wrapper: Value = serde_json::from_str(text).unwrap_or_default();
        let mut schema = wrapper
            .get_mut("openAPIV3Schema")
            .map(Value::take)
            .unwrap_or_default();
        super::schema::strip_prose(&mut schema);
        schema
    }
}

impl Definition {
    pub fn parse(json: &str) -> serde_json::Result<Self> {
        serde_json::from_str(json)
    }

    pub fn serves(&self, version: &str) -> bool {
        self.version(version).is_some_and(|version| version.served)
    }

    fn version(&self, name: &str) -> Option<&Version> {
        self.spec
            .versions
            .iter()
            .find(|version| version.name == name)
    }

    fn has_webhook(&self) -> bool {
        (self.spec.conversion.as_ref()).is_some_and(|c| c.strategy.as_deref() == Some("Webhook"))
    }

    /// What replacing this live CRD with `new` means.
    pub(super) fn compare(&self, new: &Self) -> Comparison {
        let mut comparison = Comparison::default();
        let Spec {
            group,
            names,
            scope,
            ..
        } = &self.spec;
        if *scope != new.spec.scope {
            comparison.failures.push(format!(
                "changes its scope from {scope} to {}, which takes a CRD of another name",
                new.spec.scope
            ));
        }
        let stored = self
            .status
            .iter()
            .flat_map(|status| &status.stored_versions)
            .flatten();
        let stored: Vec<_> = stored.collect();
        for name in stored.iter().filter(|name| new.version(name).is_none()) {
            comparison.failures.push(format!(
                "removes version {name}, which status.storedVersions still lists: first run a release that \
                 stores another version, write every {} once more, and take {name} out of status.storedVersions",
                names.kind
            ));
        }

        let served = || self.spec.versions.iter().filter(|version| version.served);
        let plainest = served().find(|version| version.storage).or(served().next());
        let holds_objects = |version: &&Version| version.storage || stored.contains(&&version.name);
        let is_converted = new.has_webhook();
        for version in new.spec.versions.iter().filter(holds_objects) {
            let itself = self.version(&version.name).filter(|version| version.served);
            // Without a webhook, objects move to a new storage version just as they are.
            let source = match (is_converted, version.storage) {
                (true, _) => itself,
                (false, true) => plainest,
                (false, false) => itself.or(plainest),
            };
            let Some(source) = source else {
                let name = &version.name;
                (comparison.unjudged).push(format!(
                    "does not serve {name} yet, so its schema was not judged"
                ));
                continue;
            };
            let (old, new) = (source.schema(), version.schema());
            if old != new {
                let api_version = format!("{group}/{}", source.name);
                comparison.readings.push(Reading {
                    is_converted,
                    group: group.clone(),
                    resource: ApiResource::new(
                        &api_version,
                        &names.kind,
                        &names.plural,
                        scope != "Cluster",
                    ),
                    version: version.name.clone(),
                    old,
                    new,
                });
            }
        }
        comparison
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A CRD that has stored v1. Each version is a name and a schema; the last is for storage.
    fn crd(strategy: &str, versions: &[(&str, Value)]) -> Definition {
        let storage = versions.last().unwrap().0;
        let version = |(name, schema): &(&str, Value)| json!({"name": name, "served": true, "storage": *name == storage, "schema": {"openAPIV3Schema": schema}});
        let spec = json!({
            "group": "x.io", "names": {"kind": "W", "plural": "ws"}, "scope": "Cluster",
            "conversion": {"strategy": strategy}, "versions": Vec::from_iter(versions.iter().map(version)),
        });
        Definition::parse(&json!({"spec": spec, "status": {"storedVersions": ["v1"]}}).to_string())
            .unwrap()
    }

    #[test]
    fn new_descriptions_need_no_list() {
        let schema = |text| json!({"description": text, "properties": {"description": {"description": text}}});
        let comparison =
            crd("None", &[("v1", schema("a"))]).compare(&crd("None", &[("v1", schema("b"))]));
        assert!(comparison.readings.is_empty());
        let without = crd("None", &[("v1", json!({"properties": {}}))]);
        assert_eq!(
            crd("None", &[("v1", schema("a"))])
                .compare(&without)
                .readings
                .len(),
            1
        );
    }

    #[test]
    fn a_new_storage_version_is_judged_by_the_old_objects_unless_a_webhook_converts_them() {
        let versions = [
            ("v1", json!({"type": "object"})),
            ("v2", json!({"required": ["spec"]})),
        ];
        let live = crd("None", &versions[..1]);
        let plain = live.compare(&crd("None", &versions));
        let [reading] = &plain.readings[..] else {
            panic!("expected one reading");
        };
        assert_eq!(
            (reading.resource.api_version(), &*reading.version),
            ("x.io/v1", "v2")
        );
        let converted = live.compare(&crd("Webhook", &versions));
        assert_eq!((converted.readings.len(), converted.unjudged.len()), (0, 1));
    }
}
