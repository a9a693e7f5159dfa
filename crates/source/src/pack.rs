//! Files to an image, reproducibly.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use serde_json::json;

use crate::Digest;
use crate::error::{ErrorKind, Result};
use crate::manifest::{Descriptor, Manifest, OCI_CONFIG, OCI_MANIFEST, VERSION_ANNOTATION};

/// An image in memory, ready for [`Client::push`](crate::Client::push).
#[derive(Debug, Clone)]
pub struct PackedImage {
    pub(crate) manifest: Manifest,
    pub(crate) blobs: [(Descriptor, Bytes); 2],
    pub(crate) default_tag: String,
}

impl PackedImage {
    /// The digest that it has wherever it is pushed.
    pub fn digest(&self) -> Digest {
        self.manifest.digest
    }
}

/// Makes a one-layer image of `files`, whose paths are relative to the image's root, such as
/// `release-manifests/release-metadata`. The same files and version give the same digest.
pub fn pack(files: &BTreeMap<String, Vec<u8>>, version: &str) -> Result<PackedImage> {
    let failed =
        |error: io::Error| ErrorKind::Invalid.because(format!("cannot pack the payload: {error}"));
    let archive = archive(files).map_err(failed)?;
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    let layer = gzip
        .write_all(&archive)
        .and_then(|()| gzip.finish())
        .map_err(failed)?;
    let config = json!({
        "architecture": "amd64",
        "os": "linux",
        "created": "1970-01-01T00:00:00Z",
        "config": {"Labels": {"io.openshift.release": version}},
        "rootfs": {"type": "layers", "diff_ids": [Digest::of(&archive)]},
        "history": [{"created": "1970-01-01T00:00:00Z", "created_by": "relsync build"}],
    });
    let blobs = [
        (OCI_CONFIG, config.to_string().into_bytes()),
        ("application/vnd.oci.image.layer.v1.tar+gzip", layer),
    ]
    .map(|(media_type, bytes)| (Descriptor::of(media_type, &bytes), Bytes::from(bytes)));
    let manifest = Manifest::from_json(&json!({
        "schemaVersion": 2,
        "mediaType": OCI_MANIFEST,
        "config": blobs[0].0,
        "layers": [blobs[1].0],
        "annotations": {VERSION_ANNOTATION: version},
    }))?;
    // A tag cannot hold the + of semver's build metadata. Helm writes it the same way.
    let default_tag = version.replace('+', "_");
    crate::reference::check_tag(&default_tag)?;
    Ok(PackedImage {
        manifest,
        blobs,
        default_tag,
    })
}

/// Makes an OCI artifact whose one layer is `content`, to be pushed under `tag` by default.
pub fn pack_artifact(media_type: &str, content: Vec<u8>, tag: &str) -> Result<PackedImage> {
    crate::reference::check_tag(tag)?;
    let blobs = [
        ("application/vnd.oci.empty.v1+json", b"{}".to_vec()),
        (media_type, content),
    ]
    .map(|(media_type, bytes)| (Descriptor::of(media_type, &bytes), Bytes::from(bytes)));
    let manifest = Manifest::from_json(&json!({
        "schemaVersion": 2,
        "mediaType": OCI_MANIFEST,
        "artifactType": media_type,
        "config": blobs[0].0,
        "layers": [blobs[1].0],
    }))?;
    Ok(PackedImage {
        manifest,
        blobs,
        default_tag: tag.to_owned(),
    })
}

/// A tar archive with no trace of when, where or by whom it was made.
fn archive(files: &BTreeMap<String, Vec<u8>>) -> io::Result<Vec<u8>> {
    let mut builder = tar::Builder::new(Vec::new());
    let mut append = |kind, mode, path: &str, content: &[u8]| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        header.set_size(content.len() as u64);
        builder
            .append_data(&mut header, path, content)
            .map_err(|error| io::Error::other(format!("{path}: {error}")))
    };
    let mut folders = BTreeSet::new();
    for (path, content) in files {
        if path.split('/').any(|part| part.starts_with(".wh.")) {
            return Err(io::Error::other(format!(
                "{path}: in an image, a name that starts with .wh. deletes a file; rename it"
            )));
        }
        for (end, _) in path.match_indices('/') {
            if folders.insert(&path[..=end]) {
                append(tar::EntryType::Directory, 0o755, &path[..=end], &[])?;
            }
        }
        append(tar::EntryType::Regular, 0o644, path, content)?;
    }
    builder.into_inner()
}
