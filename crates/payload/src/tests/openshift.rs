use serde_json::json;

use super::*;

const INCLUDED: &str = "include.release.openshift.io/self-managed-high-availability: 'true'";
const FILE: &str = "release-manifests/0000_50_x_00.yaml";

fn included(header: &str, annotations: &str, rest: &str) -> String {
    annotated(header, &format!("{INCLUDED}, {annotations}"), rest)
}

fn settings(openshift: OpenShiftSettings) -> Settings {
    Settings {
        openshift: Some(openshift),
        ..Settings::default()
    }
}

#[test]
fn annotations_select_by_profile_feature_and_capability() {
    let text = [
        included("v1 Pod plain", "", ""),
        manifest("v1 Pod unannotated", "", ""),
        annotated(
            "v1 Pod hosted",
            "include.release.openshift.io/hypershift: 'true'",
            "",
        ),
        included(
            "v1 Pod excluded",
            "exclude.release.openshift.io/internal: 'true'",
            "",
        ),
        included(
            "v1 Pod stable",
            "release.openshift.io/feature-set: Default",
            "",
        ),
        included(
            "v1 Pod preview",
            "release.openshift.io/feature-set: 'OKD,TechPreviewNoUpgrade'",
            "",
        ),
        included(
            "v1 Pod gated",
            "release.openshift.io/feature-gate: 'A,-B'",
            "",
        ),
        included(
            "v1 Pod ungated",
            "release.openshift.io/feature-gate: '-A'",
            "",
        ),
        included(
            "v1 Pod console",
            "capability.openshift.io/name: Console+Ingress",
            "",
        ),
    ]
    .concat();
    let selected =
        |settings| names(&try_render(&[(FILE, &text)], &settings).unwrap().release).join(" ");
    assert_eq!(
        selected(Settings::default()),
        "plain excluded stable ungated console"
    );
    assert_eq!(
        selected(Settings {
            profile: Some("hypershift".into()),
            ..Settings::default()
        }),
        "hosted"
    );
    let mut other = settings(OpenShiftSettings {
        feature_set: Some("TechPreviewNoUpgrade".into()),
        feature_gates: ["A".to_owned()].into(),
        exclude: Some("internal".into()),
    });
    other.capabilities = Some(["Console".to_owned()].into());
    assert_eq!(selected(other), "plain preview gated");
}

#[test]
fn a_borrowed_annotation_does_not_make_a_payload_openshifts() {
    let text = included("v1 Pod a", "", "") + &manifest("v1 Pod b", "", "");
    assert_eq!(names(&render(&text)), ["a", "b"]);
}

#[test]
fn objects_are_deleted_by_annotation_alone_and_cluster_operators_only_created() {
    let text = included("v1 Pod a", "release.openshift.io/delete: 'true'", "")
        + &included(
            "v1 Secret a",
            "release.openshift.io/create-only: 'true'",
            "",
        )
        + &included(
            "config.openshift.io/v1 ClusterOperator a",
            "",
            "status: {versions: [{name: operator, version: '4'}]}",
        );
    let release = try_render(&[(FILE, &text)], &Settings::default())
        .unwrap()
        .release;
    let stored = |kind| serde_json::to_value(&object(&release, kind).directives).unwrap();
    assert_eq!(stored("Pod"), json!({"delete": true, "prune": false}));
    assert_eq!(
        stored("Secret"),
        json!({"createOnly": true, "prune": false})
    );
    assert_eq!(
        stored("ClusterOperator"),
        json!({"createOnly": true, "early": true, "prune": false, "expectedVersions": [["operator", "4"]]})
    );
    assert_eq!(body(&release, "ClusterOperator")["spec"], json!({}));

    let unclear = included("v1 Pod a", "release.openshift.io/delete: 'false'", "");
    assert_mentions(&rejection(&[(FILE, &unclear)]), "can only be \"true\"");
}

#[test]
fn only_the_manifests_folder_holds_templates() {
    let template = included(
        "v1 ConfigMap a",
        "",
        r#"data:
  image: '{{.ReleaseImage}}'
  profile: {{ .ClusterProfile }}
  alert: is {{ "{{ $labels.name | \"x\" }}" }} {{- `down` -}} !"#,
    );
    let literal = included("v1 Pod a", "", "spec: {hostname: '{{ .Values }}'}");
    let payload = [
        ("manifests/0000_00_cvo_00.yaml", &*template),
        (FILE, &*literal),
    ];
    let image = "registry.example/'release\"";
    let known = Settings {
        image: Some(image.into()),
        ..settings(OpenShiftSettings::default())
    };
    let release = try_render(&payload, &known).unwrap().release;
    assert_eq!(
        body(&release, "ConfigMap")["data"],
        json!({"image": image, "profile": "self-managed-high-availability", "alert": "is {{ $labels.name | \"x\" }}down!"})
    );
    assert_eq!(body(&release, "Pod")["spec"]["hostname"], "{{ .Values }}");
    assert_eq!(release.objects[0].place.level, 0);
    assert_mentions(&rejection(&payload), "needs .ReleaseImage");
}

#[test]
fn a_template_that_cannot_be_rendered_is_rejected_by_name() {
    for action in [
        "{{ if .Hosted }}",
        "{{ .ReleaseImages }}",
        "{{ .ReleaseImage | quote }}",
        "{{ \"open",
    ] {
        let report = rejection(&[
            (
                "manifests/0000_00_cvo_00.yaml",
                &format!("a: b\nc: {action}"),
            ),
            (FILE, ""),
        ]);
        assert_mentions(
            &report,
            "manifests/0000_00_cvo_00.yaml:2: cannot render the template action",
        );
    }
}

#[test]
fn a_namespace_of_a_later_level_is_no_rejection_and_is_awaited_only_in_parallel() {
    let early = manifest(
        "v1 ConfigMap a",
        &format!("namespace: late, annotations: {{{INCLUDED}}}"),
        "",
    );
    let late = included("v1 Namespace late", "", "");
    let payload = [
        ("release-manifests/0000_05_x_00.yaml", &*early),
        (FILE, &*late),
    ];
    let rendered = try_render(&payload, &settings(OpenShiftSettings::default())).unwrap();
    let (index, until) = (1, crate::Until::AppliedIfParallel);
    assert_eq!(
        rendered.release.objects[0].waits,
        [crate::Wait { index, until }]
    );
}

#[test]
fn a_template_field_is_rejected_where_it_would_be_encoded_unfilled() {
    let secret = included(
        "v1 Secret a",
        "",
        "stringData: {image: '{{.ReleaseImage}}'}",
    );
    let payload = [("manifests/0000_00_cvo_00.yaml", &*secret), (FILE, "")];
    assert_mentions(&rejection(&payload), "cannot hold a template field");
}
