//! The settings that a payload is rendered with. Their serialized form is stored, and hashed.

use relsync_api::{ClusterReleaseSpec, Mirror, Patch};
use relsync_payload::{ContentHash, OpenShiftSettings};
use serde::{Deserialize, Serialize};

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
}

impl RenderSettings {
    /// Equal for equal settings.
    pub fn id(&self) -> ContentHash {
        ContentHash::of(&serde_json::to_vec(self).unwrap_or_default())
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
        }
    }
}
