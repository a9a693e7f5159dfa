//! Pins images to their digests, and points them at mirrors.

use crate::images::{self, qualify};
use crate::{ImageMirror, Payload, Problems, manifest::Manifest};

pub(super) fn apply(
    payload: &Payload,
    manifests: &mut [Manifest],
    mirrors: &[ImageMirror],
    problems: &mut Problems,
) {
    if mirrors.is_empty() && payload.listed_images.pins.is_empty() {
        return;
    }
    for (position, ImageMirror { source, mirror }) in mirrors.iter().enumerate() {
        let malformed = |prefix: &str| {
            prefix.is_empty() || prefix.contains("://") || prefix.contains(char::is_whitespace)
        };
        if malformed(source) || malformed(mirror) {
            problems.general(format!(
                "imageMirrors[{position}]: source and mirror must be like quay.io or quay.io/team"
            ));
        }
    }
    for manifest in manifests {
        images::rewrite(manifest, |image| at_site(payload, image, mirrors));
    }
}

/// The reference by which the site pulls `image`, if it is another.
pub(super) fn at_site(payload: &Payload, image: &str, mirrors: &[ImageMirror]) -> Option<String> {
    let pinned = payload.listed_images.pins.get(image).cloned();
    let new = mirrored(pinned.as_deref().unwrap_or(image), mirrors).or(pinned);
    new.filter(|_| !payload.config.images.excludes(image))
}

/// The image under the mirror with the longest matching source.
fn mirrored(image: &str, mirrors: &[ImageMirror]) -> Option<String> {
    let qualified = qualify(image);
    let candidate = |mirror: &ImageMirror| {
        let source = mirror.source.trim_end_matches('/');
        let rest = [qualified.as_str(), image].into_iter().find_map(|image| {
            let rest = image.strip_prefix(source)?;
            // After a bare host, a colon starts a port and not a tag.
            let tagged = rest.starts_with([':', '@']) && !rest.contains('/');
            (rest.is_empty() || rest.starts_with('/') || tagged).then_some(rest)
        })?;
        let mirrored = format!("{}{rest}", mirror.mirror.trim_end_matches('/'));
        Some((rest.len(), mirrored))
    };
    let best = mirrors.iter().filter_map(candidate).min_by_key(|c| c.0);
    best.map(|(_, mirrored)| mirrored)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_source_wins_and_matches_whole_parts_only() {
        let mirrors = [
            ("quay.io", "site/quay"),
            ("quay.io/team/", "site/team/"),
            ("quay.io/team/app", "site/app"),
            ("docker.io", "site/hub"),
        ]
        .map(|(source, mirror)| ImageMirror {
            source: source.into(),
            mirror: mirror.into(),
        });
        for (image, expected) in [
            ("quay.io/other/x:1", Some("site/quay/other/x:1")),
            ("quay.io/team/apple", Some("site/team/apple")),
            ("quay.io/team/app@sha256:0a", Some("site/app@sha256:0a")),
            ("nginx:1", Some("site/hub/library/nginx:1")),
            ("grafana/grafana", Some("site/hub/grafana/grafana")),
            ("quay.io:8443/x", None),
            ("quay.io.example/x", None),
        ] {
            assert_eq!(mirrored(image, &mirrors).as_deref(), expected, "{image}");
        }
    }
}
