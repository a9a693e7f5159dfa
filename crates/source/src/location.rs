//! Where an image is or goes: a registry or an OCI layout.

use std::path::{Path, PathBuf};
use std::{fmt, str::FromStr};

use crate::error::{Error, Result};
use crate::{Digest, Reference, reference};

/// An image in a registry or in an OCI layout.
///
/// Parsing looks at the disk: `DIR`, `DIR:tag` and `DIR@digest` name a layout if `DIR` is one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Location {
    /// In a registry.
    Registry(Reference),
    /// In a folder.
    Layout(LayoutPath),
}

/// An image in an OCI layout.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LayoutPath {
    pub(crate) dir: PathBuf,
    /// Keeps the tags of a release's workloads apart from each other and from the release's own.
    pub(crate) repository: Option<String>,
    pub(crate) tag: Option<String>,
    pub(crate) digest: Option<Digest>,
}

impl Location {
    /// The layout in `dir`. To be read with no tag or digest, it must hold one release.
    pub fn layout(dir: impl Into<PathBuf>) -> Self {
        Self::Layout(LayoutPath {
            dir: dir.into(),
            repository: None,
            tag: None,
            digest: None,
        })
    }

    /// Where the layout in `dir` keeps its copy of a workload's `image`.
    pub fn workload_in_layout(dir: impl Into<PathBuf>, image: &Reference) -> Self {
        Self::Layout(LayoutPath {
            dir: dir.into(),
            repository: Some(image.name()),
            tag: image.tag().map(str::to_owned),
            digest: image.digest(),
        })
    }

    /// Whether `dir` is an OCI layout: a folder, or an uncompressed tar file of one.
    pub fn is_layout(dir: &Path) -> bool {
        crate::layout::is_layout(dir)
    }

    /// The same place at `tag`, with no digest.
    pub fn with_tag(&self, tag: &str) -> Result<Self> {
        reference::check_tag(tag)?;
        Ok(match self {
            Self::Registry(reference) => Self::Registry(reference.with_tag(tag)?),
            Self::Layout(path) => Self::Layout(LayoutPath {
                tag: Some(tag.to_owned()),
                digest: None,
                ..path.clone()
            }),
        })
    }

    /// The same place at `digest`, with no tag.
    pub fn with_digest(&self, digest: Digest) -> Self {
        match self {
            Self::Registry(reference) => Self::Registry(reference.with_digest(digest)),
            Self::Layout(path) => Self::Layout(LayoutPath {
                tag: None,
                digest: Some(digest),
                ..path.clone()
            }),
        }
    }

    /// The tag, if one was written.
    pub fn tag(&self) -> Option<&str> {
        match self {
            Self::Registry(reference) => reference.tag(),
            Self::Layout(path) => path.tag.as_deref(),
        }
    }

    pub(crate) fn digest(&self) -> Option<Digest> {
        match self {
            Self::Registry(reference) => reference.digest(),
            Self::Layout(path) => path.digest,
        }
    }
}

impl LayoutPath {
    /// The layout's folder.
    pub fn dir(&self) -> &Path {
        &self.dir
    }
}

impl FromStr for Location {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if Self::is_layout(Path::new(text)) {
            return Ok(Self::layout(text));
        }
        match reference::split(text) {
            Ok((dir, tag, digest)) if Self::is_layout(Path::new(dir)) => {
                Ok(Self::Layout(LayoutPath {
                    dir: dir.into(),
                    repository: None,
                    tag: tag.map(str::to_owned),
                    digest,
                }))
            }
            // A mistyped folder must not be looked for on Docker Hub.
            _ if text.starts_with(['.', '/']) || Path::new(text).exists() => {
                Err(crate::ErrorKind::Invalid.because(format!(
                    "{text} is not an OCI layout: it has no oci-layout file"
                )))
            }
            _ => text.parse().map(Self::Registry),
        }
    }
}

impl From<Reference> for Location {
    fn from(reference: Reference) -> Self {
        Self::Registry(reference)
    }
}

impl From<&Reference> for Location {
    fn from(reference: &Reference) -> Self {
        Self::Registry(reference.clone())
    }
}

impl From<&Location> for Location {
    fn from(location: &Location) -> Self {
        location.clone()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Registry(reference) => reference.fmt(f),
            Self::Layout(path) => {
                write!(f, "{}", path.dir.display())?;
                if let Some(repository) = &path.repository {
                    write!(f, "'s copy of {repository}")?;
                }
                reference::write_suffix(f, path.tag.as_deref(), path.digest)
            }
        }
    }
}
