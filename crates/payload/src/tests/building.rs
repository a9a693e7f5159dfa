use serde_json::json;

use super::*;

const CONFIG: &str = "
updateFrom: '>=1.1 <1.3'
kubernetesVersion: 1.34
previous: [v1.0.0]
metadata: {url: https://example.com/notes}
gates:
- name: Backup
  object: {apiVersion: v1, kind: ConfigMap, namespace: ops, name: backups}
  condition: self.data.done == 'true'
  from: <1.2
  message: Take a backup.
";

fn build(texts: &[(&str, &str)]) -> Result<Assembled, Problems> {
    assemble(
        files(texts),
        &parse_version("1.2.3").unwrap(),
        &Limits::default(),
    )
}

fn pod(name: &str, image: &str) -> String {
    manifest(
        &format!("v1 Pod {name}"),
        "",
        &format!("spec: {{containers: [{{image: '{image}'}}]}}"),
    )
}

#[test]
fn a_built_image_renders_as_its_folder_does() {
    let pod = pod("a", "web:0.0.1-snapshot");
    let folder = [("20-web/pod.yaml", &*pod), ("release.yaml", CONFIG)];
    let image = Payload::parse(build(&folder).unwrap().files, None, &Limits::default()).unwrap();
    let release = image
        .render(&Settings::default(), &|_, _| None)
        .unwrap()
        .release;
    assert_eq!(
        release,
        try_render(&folder, &Settings::default()).unwrap().release
    );
    assert_eq!(Vec::from_iter(image.images().into_keys()), ["web:1.2.3"]);

    let version = |text| parse_version(text).unwrap();
    let ReleaseInfo {
        previous,
        metadata,
        config,
        ..
    } = release.info;
    assert_eq!(previous, [version("1.0.0")]);
    assert_eq!(metadata["url"], "https://example.com/notes");
    assert!(
        config
            .kubernetes_version
            .unwrap()
            .matches(&version("v1.34.3-eks-1"))
    );
    let applies = |current: Option<&str>| {
        config.gates[0].applies_to(current.map(|c| parse_version(c).unwrap()).as_ref())
    };
    assert_eq!(
        [Some("1.1.0"), Some("1.2.0"), None].map(applies),
        [true, false, false]
    );
}

#[test]
fn only_the_placeholder_itself_becomes_the_version() {
    let text = manifest(
        "v1 ConfigMap a",
        "",
        "data: {a: v0.0.1-snapshot, b: 10.0.1-snapshot}",
    );
    let data = &body(&render(&text), "ConfigMap")["data"];
    assert_eq!(*data, json!({"a": "v1.2.3", "b": "10.0.1-snapshot"}));
}

#[test]
fn images_with_the_same_last_name_are_all_listed() {
    let pods = pod("a", "one.example/web:1") + &pod("b", "two.example/web@sha256:0a");
    let built = build(&[("a.yaml", &pods)]).unwrap();
    let stream: Value =
        serde_json::from_slice(&built.files["release-manifests/image-references"]).unwrap();
    let tags = stream["spec"]["tags"].as_array().unwrap();
    let listed: Vec<_> = tags
        .iter()
        .map(|tag| json!([tag["name"], tag["from"]["name"]]))
        .collect();
    assert_eq!(
        listed,
        [
            json!(["web", "one.example/web:1"]),
            json!(["web-2", "two.example/web@sha256:0a"])
        ]
    );
}

#[test]
fn a_fault_in_any_profile_fails_the_build() {
    let only = |profile| annotated("v1 Pod a", &format!("relsync.dev/profile: {profile}"), "");
    assert!(build(&[("a.yaml", &only("edge")), ("b.yaml", &only("core"))]).is_ok());
    let clash = build(&[("a.yaml", &only("edge")), ("b.yaml", &only("'core,edge'"))]);
    assert_mentions(&clash.err().unwrap().to_string(), "also defined in a.yaml");
}

#[test]
fn a_release_yaml_that_holds_manifests_is_manifests() {
    let text = manifest("helm.toolkit.fluxcd.io/v2 HelmRelease a", "", "");
    let rendered = try_render(&[("release.yaml", &text)], &Settings::default()).unwrap();
    assert_eq!(names(&rendered.release), ["a"]);
}

#[test]
fn mistakes_in_release_yaml_are_named() {
    for (from, to, expected) in [
        ("'>=1.1 <1.3'", "latest", "\"latest\" is not a range"),
        ("v1.0.0", "'1.0'", "\"1.0\" is not a semantic version"),
        (
            "name: Backup",
            "name: DryRun",
            "a built-in check has this name",
        ),
        (
            "self.data",
            "data",
            "gate \"Backup\": invalid CEL: data is not defined",
        ),
        ("name: backups", "name: ../backups", "object.name cannot be"),
        ("  message: Take a backup.", "", "missing field `message`"),
        (
            "from: <1.2",
            "form: <1.2",
            "release.yaml:10: gates[0]: unknown field `form`",
        ),
    ] {
        assert_mentions(
            &rejection(&[("release.yaml", &CONFIG.replace(from, to))]),
            expected,
        );
    }
}

#[test]
fn a_payload_needs_a_version_and_its_own_wins() {
    let parse = |texts: &[_], hint| Payload::parse(files(texts), hint, &Limits::default());
    assert_mentions(
        &parse(&[], None).unwrap_err().to_string(),
        "no release-metadata",
    );
    let metadata = r#"{"kind": "cincinnati-metadata-v0", "version": "v2.0.0", "previous": null}"#;
    let image = [
        ("release-manifests/release-metadata", metadata),
        ("etc/base.yaml", "["),
    ];
    assert_eq!(
        parse(&image, Some("1.0.0")).unwrap().version().to_string(),
        "2.0.0"
    );
    let broken = parse(
        &[("release-manifests/release-metadata", "{")],
        Some("1.0.0"),
    );
    assert_mentions(&broken.unwrap_err().to_string(), "release-metadata: EOF");
}
