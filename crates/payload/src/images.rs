//! The container images of a payload: which there are, and the digests that they are pinned to.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::image_fields::{self, Form, repository_of};
use crate::{ObjectId, Origin, manifest::Manifest, template::has_template_field};

/// `images` in `release.yaml`: corrections to the images that are found in the manifests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ImageRules {
    /// Images that the release needs and no manifest names in full.
    pub include: Vec<String>,
    /// Images, repositories or path prefixes that are not listed, pinned or mirrored.
    pub exclude: Vec<String>,
}

impl ImageRules {
    pub(crate) fn faults(&self) -> impl Iterator<Item = String> {
        let invalid = self
            .include
            .iter()
            .filter(|image| Form::of(image).is_none());
        invalid.map(|image| format!("images.include: {image:?} is not an image reference"))
    }

    pub(crate) fn excludes(&self, image: &str) -> bool {
        let names = [image.to_owned(), qualify(image)];
        self.exclude.iter().any(|entry| {
            let (entry, folder) = (
                entry.trim_end_matches('/'),
                format!("{}/", entry.trim_end_matches('/')),
            );
            names.iter().any(|name| {
                name == entry || repository_of(name) == entry || name.starts_with(&folder)
            })
        })
    }
}

/// One place that names an image.
#[derive(Clone, Debug, PartialEq)]
pub struct ImageUse {
    /// The object.
    pub id: ObjectId,
    /// Its manifest.
    pub origin: Origin,
}

/// The objects that name each image. An image that is only listed has none.
pub type Images = BTreeMap<String, Vec<ImageUse>>;

/// For each image as it is written, the same with its digest.
pub type Pins = BTreeMap<String, String>;

/// The images that `manifests` name, as they are written.
pub(crate) fn find(manifests: &[Manifest]) -> Images {
    let mut images = Images::new();
    for Manifest {
        id, origin, body, ..
    } in manifests.iter().filter(|it| !it.directives.delete)
    {
        for image in image_fields::list(id, body)
            .into_iter()
            .filter(|it| !has_template_field(it))
        {
            let place = ImageUse {
                id: id.clone(),
                origin: origin.clone(),
            };
            images.entry(image).or_default().push(place);
        }
    }
    images
}

/// Replaces each image of `manifest` for which `replace` returns another.
pub(crate) fn rewrite(manifest: &mut Manifest, replace: impl Fn(&str) -> Option<String>) {
    if !image_fields::may_name_images(&manifest.id, manifest.body.get()) {
        return;
    }
    let (mut body, mut is_changed) = (manifest.open(), false);
    image_fields::visit(&manifest.id, &mut body, &mut |image| {
        replace(image).inspect(|_| is_changed = true)
    });
    if is_changed {
        manifest.body = body.to_json().into();
    }
}

/// Spells out Docker Hub's short names, as container runtimes do.
pub(crate) fn qualify(image: &str) -> String {
    let path = match image.split_once('/') {
        Some(("docker.io" | "index.docker.io" | "registry-1.docker.io", path)) => path,
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => {
            return image.to_owned();
        }
        _ => image,
    };
    let library = if path.contains('/') { "" } else { "library/" };
    format!("docker.io/{library}{path}")
}
