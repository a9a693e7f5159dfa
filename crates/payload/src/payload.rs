//! A payload: its files read and checked, but not yet rendered for a cluster.

use std::{collections::BTreeSet, fmt};

use semver::Version;

use crate::metadata::{ListedImages, Metadata};
use crate::{
    Images, Limits, ParameterValues, ReleaseConfig, annotations, deferred::Deferred, images,
    manifest::Manifest,
};

/// The manifests of a release, for every profile and capability.
#[derive(Clone)]
pub struct Payload {
    pub(crate) metadata: Metadata,
    pub(crate) config: ReleaseConfig,
    /// In the order of files and documents.
    pub(crate) manifests: Vec<Manifest>,
    /// Set until a payload that declares parameters is expanded.
    pub(crate) deferred: Option<Deferred>,
    /// The values that it was expanded with.
    pub(crate) parameters: ParameterValues,
    pub(crate) listed_images: ListedImages,
    /// The images of its expansions, as they are written.
    pub(crate) example_images: Images,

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
            .chain(
                self.deferred
                    .iter()
                    .flat_map(|it| &it.documents)
                    .filter_map(|it| it.kind.clone()),
            )
            .collect()
    }

    /// Whether no site could get an object from it.
    pub fn is_empty(&self) -> bool {
        self.manifests.is_empty()
            && self
                .deferred
                .as_ref()
                .is_none_or(|it| it.documents.is_empty() && it.archives.is_empty())
    }

    /// Counts the images of `expanded`, which was made from this payload, among its own, if they are `wanted`.
    pub fn add_images_of(&mut self, expanded: &Self, wanted: impl Fn(&str) -> bool) {
        for (image, uses) in images::find(&expanded.manifests)
            .into_iter()
            .filter(|(image, _)| wanted(image))
        {
            self.example_images.entry(image).or_default().extend(uses);
        }
    }

    /// The values that it was expanded with.
    pub fn parameter_values(&self) -> &ParameterValues {
        &self.parameters
    }

    /// The values with which its author checks it.
    pub fn examples(&self) -> &[crate::Example] {
        &self.config.examples
    }

    /// Whether it has the list of its images that `relsync build` writes.
    pub fn lists_images(&self) -> bool {
        !self.listed_images.by_name.is_empty()
    }

    /// The single versions that may update to it.
    pub fn previous(&self) -> &[Version] {
        &self.metadata.previous
    }

    /// Its `release.yaml`.
    pub fn config(&self) -> &ReleaseConfig {
        &self.config
    }

    /// Every image that it needs under any profile, with its digest if it is pinned.
    pub fn images(&self) -> Images {
        let (mut images, listed) = (Images::new(), &self.listed_images);
        let extra = self
            .config
            .images
            .include
            .iter()
            .chain(listed.by_name.values());
        let extra = extra.map(|image| (image.clone(), Vec::new()));
        for (image, uses) in self.found_images().into_iter().chain(extra) {
            if !self.config.images.excludes(&image) {
                let image = listed.pins.get(&image).cloned().unwrap_or(image);
                images.entry(image).or_default().extend(uses);
            }
        }
        images
    }

    fn found_images(&self) -> Images {
        let mut found = images::find(&self.manifests);
        for (image, uses) in &self.example_images {
            let known = found.entry(image.clone()).or_default();
            for place in uses {
                if !known.contains(place) {
                    known.push(place.clone());
                }
            }
        }
        found
    }

    /// The images that the manifests name and `release.yaml` excludes.
    pub fn excluded_images(&self) -> Vec<String> {
        if self.config.images.exclude.is_empty() {
            return Vec::new();
        }
        let found = self.found_images().into_keys();
        found
            .filter(|image| self.config.images.excludes(image))
            .collect()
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
