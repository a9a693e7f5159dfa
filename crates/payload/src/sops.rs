//! Recognizes files that SOPS has encrypted.

use serde_json::Value;

use crate::{Problems, manifest::Manifest, yaml::Node};

pub(crate) const ENCRYPTED: &str = "the file is encrypted with SOPS, which relsync does not decrypt. A release is the same for every site, so keep secrets out of it and let each site set them";

/// Whether a document has the metadata that SOPS adds to it.
pub(crate) fn is_encrypted(document: &Node<'_>) -> bool {
    (document.get("sops")).is_some_and(|sops| sops.get("version").is_some())
}

/// Refuses encrypted objects of Kubernetes' kinds. A custom resource may have a controller that
/// decrypts it.
pub(crate) fn check(manifests: &[Manifest], problems: &mut Problems, warnings: &mut Vec<String>) {
    let has_metadata = |manifest: &&Manifest| {
        manifest.body.get().contains("\"sops\":{")
            && (manifest.open().at("sops/version")).is_some_and(|it| *it != Value::Null)
    };
    for Manifest { id, origin, .. } in manifests.iter().filter(has_metadata) {
        match id.is_built_in() {
            true => problems.at(origin, format!("{id}: {ENCRYPTED}")),
            false => warnings.push(format!(
                "{origin}: {id} is encrypted with SOPS, and is applied that way; that works only if its controller decrypts it"
            )),
        }
    }
}
