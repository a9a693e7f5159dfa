//! `release.yaml`: what a release demands of the cluster that takes it.

use std::collections::{BTreeMap, BTreeSet};

use semver::Version;
use serde::{Deserialize, Serialize};

use crate::{
    Chart, Example, ImageRules, Kustomization, Parameters, VersionRange, charts,
    manifest::{Inspector, check_name, check_namespace, split_api_version},
    parameters,
    text::LineError,
    version,
};

/// Each gate costs a watch while a candidate waits.
const MAX_GATES: usize = 100;
const MAX_HEALTH_RULES: usize = 100;

/// A gate with one of these names could not be told from the check, nor waived without it.
const CHECK_NAMES: [&str; 9] = [
    "CRDUpgradeSafety",
    "Dependencies",
    "Downgrade",
    "DryRun",
    "KubernetesVersion",
    "Ownership",
    "PruneLimit",
    "UpdatePath",
    "Upgradeable",
];

/// The contents of `release.yaml`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ReleaseConfig {
    /// The versions that may update to this one, besides those in `previous`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update_from: Option<VersionRange>,
    /// The Kubernetes versions that it runs on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes_version: Option<VersionRange>,
    /// Conditions that must hold before an update to it starts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gates: Vec<Gate>,
    /// How to judge the health of its objects, by kind.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub health: Vec<HealthRule>,
    /// The single versions that may update to it.
    #[serde(
        skip_serializing_if = "Vec::is_empty",
        deserialize_with = "version::deserialize_list"
    )]
    pub previous: Vec<Version>,
    /// Free-form facts, such as `url`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, String>,
    /// Corrections to the images that are found in the manifests.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub images: ImageRules,
    /// What a site may set. Only a release that declares this has its expressions replaced.
    #[serde(skip_serializing)]
    pub parameters: Option<Parameters>,
    /// Values with which the release is checked when it is built.
    #[serde(skip_serializing)]
    pub examples: Vec<Example>,
    /// The Helm charts that it includes.
    #[serde(skip_serializing)]
    pub charts: Vec<Chart>,
    /// The kustomizations that it includes.
    #[serde(skip_serializing)]
    pub kustomizations: Vec<Kustomization>,
}

impl ReleaseConfig {
    pub(crate) fn parse(text: &str) -> Result<Self, LineError> {
        let locate = |error: serde_yaml::Error| {
            let line = error.location().map_or(0, |location| location.line());
            let text = error.to_string();
            let cause = text.rsplit_once(" at line ").map_or(&*text, |(c, _)| c);
            LineError::new(u32::try_from(line).unwrap_or(0), cause)
        };
        let mut config = None;
        // A `---` at either end adds an empty document.
        for document in serde_yaml::Deserializer::from_str(text) {
            if let Some(found) = Option::<Self>::deserialize(document).map_err(locate)?
                && config.replace(found).is_some()
            {
                let cause = "the file has several documents; remove the `---` between them";
                return Err(LineError::new(0, cause));
            }
        }
        Ok(config.unwrap_or_default())
    }

    /// Without the keys that say how the manifests come about, which a rendered release does not need.
    pub(crate) fn for_release(&self) -> Self {
        Self {
            parameters: None,
            examples: Vec::new(),
            charts: Vec::new(),
            kustomizations: Vec::new(),
            ..self.clone()
        }
    }

    /// The charts in the order in which they are rendered.
    pub fn charts_by_level(&self) -> Vec<&Chart> {
        let mut charts = Vec::from_iter(&self.charts);
        charts.sort_by_key(|chart| chart.level());
        charts
    }

    /// Whether the site renders `chart`, and not `relsync build`.
    pub fn is_rendered_at_site(&self, chart: &Chart) -> bool {
        self.parameters.is_some() && chart.has_expressions()
    }

    /// What is wrong with the gates, images and health rules.
    pub(crate) fn faults(&self, inspector: &mut Inspector) -> Vec<String> {
        if self.gates.len() > MAX_GATES {
            return vec![format!("more than the limit of {MAX_GATES} gates")];
        }
        if self.health.len() > MAX_HEALTH_RULES {
            return vec![format!(
                "more than the limit of {MAX_HEALTH_RULES} health rules"
            )];
        }
        let mut taken = BTreeSet::from(CHECK_NAMES);
        let mut faults: Vec<_> = self.images.faults().collect();
        faults.extend(self.parameters.iter().flat_map(parameters::faults));
        faults.extend(charts::faults(
            &self.charts,
            &self.kustomizations,
            self.parameters.is_some(),
        ));
        if self.parameters.is_none() && !self.examples.is_empty() {
            faults.push("examples give values to parameters, and there are none".into());
        }
        for gate in &self.gates {
            let checked = if taken.insert(&gate.name) {
                gate.check(inspector)
            } else {
                Err("another gate or a built-in check has this name".to_owned())
            };
            faults.extend(checked.err().map(|e| format!("gate {:?}: {e}", gate.name)));
        }
        let mut kinds = BTreeSet::new();
        for rule in &self.health {
            let checked = match kinds.insert((&rule.group, &rule.kind)) {
                true => rule.check(inspector),
                false => Err("another rule is for the same kind".to_owned()),
            };
            faults.extend(
                checked
                    .err()
                    .map(|e| format!("health rule for {:?}: {e}", rule.kind)),
            );
        }
        faults
    }
}

/// How to judge the objects of one kind, in CEL over the object, `self`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HealthRule {
    /// The kind's API group; empty for the core group.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    /// The kind.
    pub kind: String,
    /// An object is healthy when this holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready: Option<String>,
    /// An object has failed when this holds, whatever `ready` says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed: Option<String>,
}

impl HealthRule {
    fn check(&self, inspector: &mut Inspector) -> Result<(), String> {
        check_name(&self.kind).map_err(|cause| format!("kind {cause}"))?;
        if self.group.contains('/') {
            return Err("write the group without a version".to_owned());
        }
        if self.ready.is_none() && self.failed.is_none() {
            return Err("set ready, failed or both".to_owned());
        }
        for (key, source) in [("ready", &self.ready), ("failed", &self.failed)] {
            (source
                .iter()
                .try_for_each(|it| inspector.check_expression(it)))
            .map_err(|cause| format!("{key}: {cause}"))?;
        }
        Ok(())
    }
}

/// A condition on one object in the cluster that holds an update back until it is true.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gate {
    /// The name under which it is reported and waived.
    pub name: String,
    /// The object that it reads.
    pub object: GateObject,
    /// A CEL expression over that object, as `self`.
    pub condition: String,
    /// The current versions that it applies to; every update if `None`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<VersionRange>,
    /// What to do while it is closed.
    pub message: String,
}

impl Gate {
    fn check(&self, inspector: &mut Inspector) -> Result<(), String> {
        let allowed = |b: u8| b.is_ascii_alphanumeric() || b"-_.".contains(&b);
        if !(1..=63).contains(&self.name.len()) || !self.name.bytes().all(allowed) {
            return Err("its name must be up to 63 letters, digits, `-`, `_` and `.`".to_owned());
        }
        if self.message.trim().is_empty() {
            return Err("its message must say what to do".to_owned());
        }
        split_api_version(&self.object.api_version)?;
        check_name(&self.object.kind).map_err(|cause| format!("object.kind {cause}"))?;
        check_name(&self.object.name).map_err(|cause| format!("object.name {cause}"))?;
        if let Some(namespace) = &self.object.namespace {
            check_namespace(namespace)?;
        }
        inspector.check_expression(&self.condition)
    }

    /// Whether it guards an update from `current`. No gate guards a first install.
    pub fn applies_to(&self, current: Option<&Version>) -> bool {
        current.is_some_and(|current| self.from.as_ref().is_none_or(|from| from.matches(current)))
    }
}

/// The object that a [`Gate`] reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GateObject {
    /// Its `apiVersion`.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its namespace, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
}

impl GateObject {
    /// The group and the version of its `apiVersion`.
    pub fn group_version(&self) -> (&str, &str) {
        let api_version = self.api_version.as_str();
        api_version.split_once('/').unwrap_or(("", api_version))
    }
}
