//! OpenShift's payloads: the annotations and templates that its cluster-version operator honours.

use std::sync::Arc;

use serde_json::{Value, json, value::RawValue};

use crate::{
    OpenShiftSettings, annotations::names, layout::TEMPLATE_FOLDER, manifest::Manifest, template,
};

pub(crate) const DEFAULT_PROFILE: &str = "self-managed-high-availability";
pub(crate) const CAPABILITY: &str = "capability.openshift.io/name";

const INCLUDE: &str = "include.release.openshift.io/";
const EXCLUDE: &str = "exclude.release.openshift.io/";
const FEATURE_SET: &str = "release.openshift.io/feature-set";
const FEATURE_GATE: &str = "release.openshift.io/feature-gate";
const CREATE_ONLY: &str = "release.openshift.io/create-only";
const DELETE: &str = "release.openshift.io/delete";

/// Whether most manifests are numbered and name their cluster profiles. A few such annotations
/// prove nothing: operators that also ship in OpenShift carry them everywhere.
pub(crate) fn is_payload(manifests: &[Manifest]) -> bool {
    let typical = |manifest: &&Manifest| {
        manifest.origin.file.starts_with("0000_")
            && (manifest.annotations.iter()).any(|(key, _)| key.starts_with(INCLUDE))
    };
    manifests.iter().filter(typical).count() * 2 > manifests.len()
}

/// The rules for one cluster.
pub(crate) struct Rules<'s> {
    pub settings: &'s OpenShiftSettings,
    pub image: Option<&'s str>,
    pub profile: &'s str,
}

impl Rules<'_> {
    /// Whether the cluster gets this manifest, capabilities aside.
    pub fn includes(&self, manifest: &Manifest) -> bool {
        let is_true =
            |prefix, name| manifest.annotation(&format!("{prefix}{name}")) == Some("true");
        let excluded = self.settings.exclude.as_deref();
        let feature_set = self.settings.feature_set.as_deref();
        let feature_set = feature_set.filter(|s| !s.is_empty()).unwrap_or("Default");
        let gate_holds = |gate: &str| match gate.strip_prefix('-') {
            Some(gate) => !self.settings.feature_gates.contains(gate),
            None => gate.is_empty() || self.settings.feature_gates.contains(gate),
        };
        is_true(INCLUDE, self.profile)
            && !excluded.is_some_and(|name| is_true(EXCLUDE, name))
            && (manifest.annotation(FEATURE_SET))
                .is_none_or(|sets| names(sets, ',').any(|set| set == feature_set))
            && (manifest.annotation(FEATURE_GATE))
                .is_none_or(|gates| names(gates, ',').all(gate_holds))
    }

    /// Fills in the template's fields.
    pub fn fill_in(&self, manifest: &mut Manifest) -> Result<(), String> {
        let text = manifest.body.get();
        if !manifest.origin.file.starts_with(TEMPLATE_FOLDER) || !template::has_template_field(text)
        {
            return Ok(());
        }
        let image = match self.image {
            None if text.contains(template::RELEASE_IMAGE) => {
                return Err("its template needs .ReleaseImage, which is not known here".to_owned());
            }
            image => image.unwrap_or_default(),
        };
        let escaped = |value: &str| {
            let quoted = Value::from(value).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        };
        let filled = text
            .replace(template::RELEASE_IMAGE, &escaped(image))
            .replace(template::CLUSTER_PROFILE, &escaped(self.profile));
        if template::has_template_field(&manifest.id.name) {
            return Err("a template field cannot be part of a name".to_owned());
        }
        manifest.body = Arc::from(RawValue::from_string(filled).map_err(|e| e.to_string())?);
        Ok(())
    }
}

/// Turns OpenShift's annotations and conventions into directives.
pub(crate) fn adapt(manifest: &mut Manifest) -> Result<(), String> {
    match manifest.annotation(DELETE) {
        None => {}
        Some("true") => manifest.directives.delete = true,
        Some(_) => return Err(format!("the annotation {DELETE} can only be \"true\"")),
    }
    // OpenShift deletes by annotation alone.
    manifest.directives.prune = false;
    manifest.directives.create_only |= manifest.annotation(CREATE_ONLY) == Some("true");
    if manifest.id.is_cluster_operator() {
        // The component's operator owns the object once it exists.
        manifest.directives.create_only = true;
        manifest.directives.early = !manifest.directives.delete;
        manifest.edit(|_, body| {
            if body.field("spec").is_none_or(|spec| spec.is_null()) {
                body.insert("spec", json!({}));
            }
        });
    }
    manifest.directives.create_only &= !manifest.directives.delete;
    Ok(())
}
