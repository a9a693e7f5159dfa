//! Which files of an image or folder make up a payload.

use std::collections::HashSet;

use crate::Files;

pub(crate) const RELEASE_FOLDER: &str = "release-manifests/";

/// Where OpenShift's payloads keep the version operator's own manifests, which are templates.
pub(crate) const TEMPLATE_FOLDER: &str = "manifests/";

pub(crate) const METADATA: &str = "release-metadata";
pub(crate) const IMAGE_REFERENCES: &str = "image-references";
pub(crate) const CONFIG: &str = "release.yaml";
/// How the name of Helm's output ends.
pub(crate) const CHART_OUTPUT: &str = ".chart.yaml";
/// How the name of a chart ends that the site renders.
pub(crate) const CHART_ARCHIVE: &str = ".chart.tgz";

/// The version that authors write, and that the release's own replaces.
pub const VERSION_PLACEHOLDER: &str = "0.0.1-snapshot";

/// What a file is to the payload.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Manifests,
    Template,
    /// `release.yaml`, unless it turns out to hold manifests, as Flux's and Tekton's do.
    Config,
    Metadata,
    ImageReferences,
    ChartArchive,
    /// Left out, for this reason.
    Skipped(&'static str),
}

/// A file under its name among the manifests.
pub(crate) struct Entry {
    pub name: String,
    pub role: Role,
    pub bytes: Vec<u8>,
}

/// Whether a file with this name could be part of a payload, so that it is worth reading.
pub fn is_payload_file(path: &str) -> bool {
    let name = file_name(path);
    let extension = name.rsplit_once('.').unwrap_or_default().1;
    let is = |known: &&str| extension.eq_ignore_ascii_case(known);
    ["yaml", "yml", "json"].iter().any(is)
        || name == METADATA
        || name == IMAGE_REFERENCES
        || name.ends_with(CHART_ARCHIVE)
}

pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether the files have the layout of a release image, rather than being a plain folder.
pub(crate) fn is_image(files: &Files) -> bool {
    files.keys().any(|path| path.starts_with(RELEASE_FOLDER))
}

/// The files in the order of their names. In an image, whatever its base brought is left out.
pub(crate) fn entries(files: Files) -> Vec<Entry> {
    let image = is_image(&files);
    let charts: HashSet<String> = (files.keys())
        .filter_map(|path| Some(path.strip_suffix("Chart.yaml")?.to_owned()))
        .collect();
    let entry = |(path, bytes): (String, Vec<u8>)| {
        let (name, role) = if !image {
            (path.as_str(), role(&path))
        } else if let Some(name) = path.strip_prefix(RELEASE_FOLDER) {
            (name, role(name))
        } else if path.strip_prefix(TEMPLATE_FOLDER)?.starts_with("0000_") {
            is_payload_file(&path).then_some((path.as_str(), Role::Template))?
        } else {
            return None;
        };
        let (folder, file) = path.split_at(path.len() - file_name(&path).len());
        let role = if file.starts_with("values") && charts.contains(folder) {
            Role::Skipped("it configures a Helm chart")
        } else {
            role
        };
        let name = name.to_owned();
        Some(Entry { name, role, bytes })
    };
    files.into_iter().filter_map(entry).collect()
}

pub(crate) fn is_hidden(path: &str) -> bool {
    path.split('/')
        .any(|part| part.starts_with('.') || part == "__MACOSX")
}

pub(crate) fn holds_manifests(path: &str) -> bool {
    role(path) == Role::Manifests
}

pub(crate) fn is_config(path: &str) -> bool {
    role(path) == Role::Config
}

fn role(path: &str) -> Role {
    let name = file_name(path).to_ascii_lowercase();
    match name.as_str() {
        _ if is_hidden(path) => Role::Skipped("it is hidden"),
        _ if path == METADATA => Role::Metadata,
        _ if path == IMAGE_REFERENCES => Role::ImageReferences,
        "release.yaml" | "release.yml" if !path.contains('/') => Role::Config,
        "kustomization.yaml" | "kustomization.yml" => Role::Skipped(
            "it is for Kustomize; to apply it, list its folder under `kustomizations` in release.yaml",
        ),
        "chart.yaml" => Role::Skipped(
            "it is for Helm; to apply it, list its folder under `charts` in release.yaml",
        ),
        _ if name.ends_with(CHART_ARCHIVE) => Role::ChartArchive,
        _ if name.contains('.') && is_payload_file(path) => Role::Manifests,
        _ => Role::Skipped("its name does not end in .yaml, .yml or .json"),
    }
}

/// Replaces each [`VERSION_PLACEHOLDER`] that is not the tail of another version.
pub fn fill_in_version(text: &str, version: &str) -> String {
    let mut filled = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once(VERSION_PLACEHOLDER) {
        let is_tail = before.ends_with(|c: char| c.is_ascii_digit());
        filled.push_str(before);
        filled.push_str(if is_tail {
            VERSION_PLACEHOLDER
        } else {
            version
        });
        rest = after;
    }
    filled + rest
}
