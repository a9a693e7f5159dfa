//! A payload: its files read and checked, but not yet rendered for a cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use semver::Version;

use crate::{
    Limits, ReleaseConfig, annotations, manifest::Manifest, metadata::Metadata, template, workload,
};

/// The manifests of a release, for every profile and capability.
#[derive(Clone)]
pub struct Payload {
    pub(crate) metadata: Metadata,
    pub(crate) config: ReleaseConfig,
    /// In the order of files and documents.
    pub(crate) manifests: Vec<Manifest>,
    pub(crate) listed_images: BTreeMap<String, String>,
    pub(crate) openshift: bool,
    pub(crate) limits: Limits,
    pub(crate) warnings: Vec<String>,
}

impl Payload {
    /// The release's version.
    pub fn version(&self) -> &Version {
        &self.metadata.version
    }

    /// The group, version and kind of every manifest.
    pub fn kinds(&self) -> BTreeSet<(String, String, String)> {
        let kinds: BTreeSet<_> = (self.manifests.iter())
            .map(|m| (&m.id.group, &m.version, &m.id.kind))
            .collect();
        (kinds.into_iter())
            .map(|(group, version, kind)| {
                (group.to_string(), version.to_string(), kind.to_string())
            })
            .collect()
    }

    /// The images of its workloads under any profile, and those in its `image-references`.
    pub(crate) fn images(&self) -> BTreeSet<String> {
        let kept = self.manifests.iter().filter(|m| !m.directives.delete);
        let mut images = workload::images(kept.map(|m| (&m.id, &*m.body)));
        images.retain(|image| !template::has_template_field(image));
        images.extend(self.listed_images.values().cloned());
        images
    }

    /// Whether it is plainly one of OpenShift's, and so is rendered by OpenShift's rules.
    pub fn is_openshift(&self) -> bool {
        self.openshift
    }

    /// The profiles that `relsync.dev/profile` annotations name.
    pub(crate) fn profiles(&self) -> BTreeSet<&str> {
        (self.manifests.iter())
            .filter_map(|manifest| manifest.annotation(annotations::PROFILE))
            .flat_map(|list| annotations::names(list, ','))
            .collect()
    }
}

/// Leaves out the manifests, some of which may be Secrets.
impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Payload")
            .field("version", self.version())
            .field("manifests", &self.manifests.len())
            .finish_non_exhaustive()
    }
}
