//! The settings that a payload is rendered with. Their serialized form is stored, and hashed.

use std::{collections::BTreeMap, fmt};

use relsync_api::{ClusterReleaseSpec, Mirror, ParameterSource, Patch};
use relsync_payload::{ContentHash, OpenShiftSettings};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The settings that went into rendering a release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[allow(missing_docs, reason = "the fields are those of ClusterReleaseSpec")]
pub struct RenderSettings {
    pub default_namespace: String,
    pub profile: Option<String>,
    pub capabilities: Option<Vec<String>>,
    pub patches: Vec<Patch>,
    pub image_mirrors: Vec<Mirror>,
    /// Settings that come from the operator and not from the spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rendering: Option<OpenShiftSettings>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub parameters: BTreeMap<String, Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parameters_from: Vec<ParameterSource>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub parameter_rotations: BTreeMap<String, u16>,
    /// What the Secrets in `parameters_from` hold, by parameter.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub secret_values: BTreeMap<String, SecretValue>,
}

/// What was found for a parameter in its Secret.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SecretValue {
    /// The text under one key, or the `cert`, `key` and `ca` of a TLS Secret.
    Found(Value),
    /// Why there is no value.
    Missing(String),
}

/// Leaves out the value.
impl fmt::Debug for SecretValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Found(_) => f.write_str("Found"),
            Self::Missing(cause) => write!(f, "Missing({cause})"),
        }
    }
}

impl RenderSettings {
    /// Equal for equal settings.
    pub fn id(&self) -> ContentHash {
        ContentHash::of(&serde_json::to_vec(self).unwrap_or_default())
    }

    /// An identity that status may show. It leaves out Secrets' values, which could be guessed from it.
    pub fn public_id(&self) -> ContentHash {
        let public = Self {
            secret_values: BTreeMap::new(),
            ..self.clone()
        };
        public.id()
    }

    /// The names of the settings that differ from `other`'s, such as `spec.patches`.
    pub fn changed_from(&self, other: &Self) -> Vec<String> {
        let Self {
            default_namespace,
            profile,
            capabilities,
            patches,
            image_mirrors,
            rendering,
            parameters,
            parameters_from,
            parameter_rotations,
            secret_values,
        } = self;
        let settings = [
            (
                "spec.defaultNamespace",
                *default_namespace != other.default_namespace,
            ),
            ("spec.profile", *profile != other.profile),
            ("spec.capabilities", *capabilities != other.capabilities),
            ("spec.patches", *patches != other.patches),
            ("spec.imageMirrors", *image_mirrors != other.image_mirrors),
            ("the cluster's feature gates", *rendering != other.rendering),
            ("spec.parameters", *parameters != other.parameters),
            (
                "spec.parametersFrom",
                (parameters_from, secret_values) != (&other.parameters_from, &other.secret_values),
            ),
            (
                "spec.parameterRotations",
                *parameter_rotations != other.parameter_rotations,
            ),
        ];
        let changed = settings.into_iter().filter(|(_, differs)| *differs);
        changed.map(|(name, _)| name.to_owned()).collect()
    }
}

impl From<&ClusterReleaseSpec> for RenderSettings {
    fn from(spec: &ClusterReleaseSpec) -> Self {
        Self {
            default_namespace: spec.default_namespace.clone(),
            profile: spec.profile.clone(),
            capabilities: spec.capabilities.clone(),
            patches: spec.patches.clone(),
            image_mirrors: spec.image_mirrors.clone(),
            rendering: None,
            parameters: spec.parameters.clone(),
            parameters_from: spec.parameters_from.clone(),
            parameter_rotations: spec.parameter_rotations.clone(),
            secret_values: BTreeMap::new(),
        }
    }
}
