//! Small releases for the checks' unit tests.

use std::sync::Arc;

use relsync_model::{Applied, Baseline, InventoryEntry, Revision};
use relsync_payload::{Files, Limits, Object, Payload, Release, Settings};
use semver::Version;
use serde_json::json;

pub(super) fn version(text: &str) -> Version {
    text.parse().unwrap()
}

/// Release 2.0.0, from pairs of a path and a text.
pub(super) fn release(files: &[(&str, &str)]) -> Release {
    let metadata = r#"{"kind": "cincinnati-metadata-v0", "version": "2.0.0"}"#;
    let files: Files = (files.iter().chain(&[("release-metadata", metadata)]))
        .map(|(path, text)| (format!("release-manifests/{path}"), text.as_bytes().into()))
        .collect();
    let payload = Payload::parse(files, None, &Limits::default()).unwrap();
    let rendered = payload.render(&Settings::default(), &|_, _| None);
    rendered.unwrap().release
}

/// A manifest whose further top-level fields are `rest`, in flow style.
pub(super) fn manifest(api_version: &str, kind: &str, name: &str, rest: &str) -> String {
    format!(
        "---\n{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: {name}}}, {rest}}}\n"
    )
}

/// A cluster that has completed `completed` as 1.0.0. It may have accepted `stuck` since, as 1.1.0,
/// and applied none of it.
pub(super) fn baseline(completed: &Release, stuck: Option<&Release>) -> Baseline {
    let (mut revisions, mut history) = (Vec::new(), Vec::new());
    let rollouts = [
        (Some(completed), "1.0.0", "Completed"),
        (stuck, "1.1.0", "Partial"),
    ];
    for ((release, name, state), number) in rollouts.into_iter().zip(1..) {
        let Some(mut release) = release.cloned() else {
            continue;
        };
        release.info.version = version(name);
        let (image, time) = (format!("r@{name}"), "2026-01-01T00:00:00Z");
        let entry = json!({"state": state, "version": name, "image": image, "revision": number, "startedTime": time, "verified": true});
        history.insert(0, serde_json::from_value(entry).unwrap());
        revisions.insert(
            0,
            Revision {
                number,
                image,
                release: Arc::new(release),
            },
        );
    }
    let entry = |object: &Object| {
        let applied = Applied {
            manifest: object.hash,
            uid: "uid".into(),
            resource_version: "1".into(),
            metadata_hash: None,
            content_hash: object.hash,
            ignoring: None,
            healthy: true,
            healthy_by: None,
        };
        InventoryEntry {
            applied: Some(applied),
            ..InventoryEntry::new(object)
        }
    };
    Baseline::new(
        revisions,
        completed.objects.iter().map(entry).collect(),
        history,
    )
}
