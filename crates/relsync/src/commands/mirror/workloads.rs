//! Which container images go with a release.

use std::collections::BTreeSet;

use anyhow::Context;
use relsync_payload::{Limits, Payload, VERSION_PLACEHOLDER};
use relsync_source::{Contents, Reference};

use crate::output;

/// The images to copy. Each one that is left out is named on stderr.
///
/// The manifests are searched too, since an earlier relsync listed only those of pod specs.
pub fn to_copy(
    contents: &Contents,
    limits: &Limits,
    payload_only: bool,
) -> anyhow::Result<BTreeSet<Reference>> {
    let version = contents
        .version_annotation
        .as_deref()
        .unwrap_or(VERSION_PLACEHOLDER);
    let payload = match Payload::parse(contents.files.clone(), Some(version), limits) {
        Err(_) if payload_only => return Ok(BTreeSet::new()),
        parsed => parsed
            .context("cannot find the release's images; --payload-only copies it without them")?,
    };
    let left_out = |image: &str, why: &str| {
        output::notice(format_args!("Left out {}: {why}", output::one_line(image)))
    };
    for image in payload.excluded_images() {
        left_out(&image, "release.yaml excludes it");
    }
    let mut images = BTreeSet::new();
    for (image, uses) in payload.images() {
        if payload_only {
            left_out(&image, "--payload-only is set");
            continue;
        }
        let place = uses
            .first()
            .map_or("image-references".into(), |it| it.origin.to_string());
        images.insert(image.parse().context(place)?);
    }
    Ok(images)
}
