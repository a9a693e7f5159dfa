//! Images and artifacts as other tools make them, and ours as other tools read them.

use relsync_lab::prelude::*;
use relsync_lab::tar_gz;

/// Each ConfigMap's name, in apply order.
fn rendered(source: &str) -> Vec<String> {
    let list = relsync(&["render", source, "-o", "json"]).json();
    list["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item["metadata"]["name"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn what_oras_pushes_is_read_as_a_plain_folder() {
    let (registry, dir) = (Registry::start(), scratch_dir("oras"));
    write_files(
        &dir,
        &[
            ("platform/10-z/z.yaml", &config_map("first", "1")),
            ("platform/a.yaml", &config_map("second", "2")),
        ],
    );
    let image = format!("{}/platform:1", registry.host());
    for (from, paths) in [
        ("", &["platform/"][..]),
        ("platform", &["."]),
        ("platform", &["a.yaml", "10-z"]),
        ("platform", &["a.yaml", "10-z/z.yaml"]),
    ] {
        Run::tool(
            "oras",
            &[
                "push",
                "--plain-http",
                "--annotation=org.opencontainers.image.version=1.0.0",
                &image,
            ],
        )
        .args(paths)
        .dir(dir.join(from))
        .ok();
        assert_eq!(rendered(&image), ["first", "second"], "{paths:?}");
    }
}

#[test]
fn a_docker_image_made_by_crane_is_read_with_its_whiteouts() {
    let (registry, dir) = (Registry::start(), scratch_dir("crane"));
    let (old, new) = (config_map("old", "1"), config_map("new", "2"));
    let metadata = br#"{"kind": "cincinnati-metadata-v0", "version": "1.0.0"}"#;
    let base = tar_gz(&[
        ("bin/sh", b"\x7fELF"),
        ("release-manifests/old.yaml", old.as_bytes()),
        ("release-manifests/release-metadata", metadata),
    ]);
    let top = tar_gz(&[
        ("release-manifests/.wh.old.yaml", b""),
        ("release-manifests/new.yaml", new.as_bytes()),
    ]);
    std::fs::write(dir.join("base.tgz"), base).unwrap();
    std::fs::write(dir.join("top.tgz"), top).unwrap();
    let image = format!("{}/platform:1", registry.host());
    Run::tool(
        "crane",
        &["append", "-f", "base.tgz", "-f", "top.tgz", "-t", &image],
    )
    .dir(&dir)
    .ok();
    assert!(
        Run::tool("crane", &["manifest", &image])
            .ok()
            .contains("application/vnd.docker.distribution.manifest.v2+json")
    );
    assert_eq!(rendered(&image), ["new"]);
}

#[test]
fn other_tools_read_our_layouts_and_we_read_theirs() {
    let (registry, signer, dir) = (
        Registry::start(),
        Signer::generate(),
        scratch_dir("layouts"),
    );
    write_files(&dir, &[("platform/a.yaml", &config_map("settings", "1"))]);
    let built = relsync(&["build", "platform", "--version=1.0.0", "--out=ours"])
        .dir(&dir)
        .ok();
    let image = Run::tool(
        "crane",
        &["push", "ours", &format!("{}/platform:1", registry.host())],
    )
    .dir(&dir)
    .ok();
    assert_eq!(digest_of(&image), digest_of(&built));
    Run::tool("crane", &["validate", "--remote", &image]).ok();

    signer.cosign(&registry, &image, SignatureFormat::Bundle);
    Run::tool(
        "oras",
        &[
            "copy",
            "--recursive",
            "--from-plain-http",
            "--to-oci-layout",
            &image,
            "theirs:1",
        ],
    )
    .dir(&dir)
    .ok();
    crate::signatures::cosign::verify("theirs", &signer)
        .dir(&dir)
        .ok();
    assert_eq!(rendered(dir.join("theirs").to_str().unwrap()), ["settings"]);
}
