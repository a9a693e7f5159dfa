use serde_json::json;

use super::*;

#[test]
fn every_bad_file_is_reported_at_once_with_its_line() {
    let report = rejection(&[
        ("good.yaml", &manifest("v1 ConfigMap a", "", "")),
        (
            "syntax.yaml",
            "apiVersion: v1\nkind: [ConfigMap\nmetadata: {}\n",
        ),
        ("values.yaml", "# Settings\nreplicas: 2\n"),
        (
            "job.yaml",
            "apiVersion: batch/v1\nkind: Job\nmetadata: {generateName: x-}",
        ),
        (
            "list.yaml",
            "apiVersion: v1\nkind: RoleList\nitems:\n- metadata: {name: a}\n- metadata: {}",
        ),
        ("path.yaml", &manifest("v1 ConfigMap ../secrets/x", "", "")),
        (
            "namespace.yaml",
            &manifest("v1 ConfigMap a", "namespace: a/b", ""),
        ),
        ("group.yaml", &manifest("a/b/v1 ConfigMap a", "", "")),
        (
            "label.yaml",
            &manifest("v1 ConfigMap a", "labels: {version: 1.2}", ""),
        ),
        (
            "typo.yaml",
            &annotated("v1 ConfigMap a", "relsync.dev/versiond: 'true'", ""),
        ),
        ("chart.json", "{\"kind\": \"ConfigMap\"}"),
        (
            "template.yaml",
            "kind: Pod\nmetadata:\n  name: {{ .Name }}\n",
        ),
        ("release.yaml", "updateFrom: '>=1'\nupdatesFrom: x\n"),
    ]);
    insta::assert_snapshot!(report);
}

#[test]
fn pasted_and_mistyped_text_gets_an_error_that_names_the_cause() {
    for (text, expected) in [
        ("apiVersion:\u{a0}v1\nkind: Pod", "no-break space"),
        (
            "{\n// A pod\n\"kind\": \"Pod\"}",
            "a.yaml:2: invalid JSON: key must be a string; JSON has no comments",
        ),
        (
            &manifest("v1 configmap a", "", ""),
            "there is no kind configmap",
        ),
    ] {
        assert_mentions(&rejection(&[("a.yaml", text)]), expected);
    }
    let pasted = manifest("v1 ConfigMap a", "", "data:\n\u{a0}\u{a0}a: b");
    let rendered = try_render(&[("a.yaml", &pasted)], &Settings::default()).unwrap();
    assert_mentions(
        &rendered.warnings[0],
        "a.yaml:6: this key starts with a no-break space",
    );
}

#[test]
fn annotations_that_make_no_sense_are_rejected() {
    for (header, annotation, expected) in [
        (
            "v1 ConfigMap a",
            "prune: 'no'",
            "must be \"true\" or \"false\"",
        ),
        (
            "v1 Service a",
            "versioned: 'true'",
            "only a ConfigMap or a Secret",
        ),
        (
            "v1 PersistentVolumeClaim a",
            "recreate: 'true'",
            "destroy the data",
        ),
        ("v1 Pod a", "ready-when: 'status.phase =='", "invalid CEL"),
        ("v1 Pod a", "capability: 'a,b'", "joined by `+`"),
        ("v1 Pod a", "profile: ''", "joined by `,`"),
    ] {
        let text = annotated(header, &format!("relsync.dev/{annotation}"), "");
        assert_mentions(&rejection(&[("a.yaml", &text)]), expected);
    }
}

#[test]
fn directives_follow_from_kind_and_annotations() {
    let release = render(
        &[
            manifest("batch/v1 Job a", "", ""),
            manifest("v1 PersistentVolumeClaim a", "", ""),
            annotated("v1 Namespace a", "relsync.dev/prune: 'true'", ""),
            annotated("v1 Service a", "relsync.dev/delete: 'true'", ""),
            annotated(
                "v1 Pod a",
                "relsync.dev/create-only: 'true', relsync.dev/ready-when: has(self.status)",
                "",
            ),
            manifest(
                "relsync.dev/v1 ClusterComponent a",
                "",
                "status: {versions: [{name: operator, version: 0.0.1-snapshot}]}",
            ),
        ]
        .concat(),
    );
    let stored = |kind| serde_json::to_value(&object(&release, kind).directives).unwrap();
    assert_eq!(stored("Job"), json!({"recreate": true}));
    assert_eq!(stored("PersistentVolumeClaim"), json!({"prune": false}));
    assert_eq!(stored("Namespace"), json!({}));
    assert_eq!(stored("Service"), json!({"delete": true}));
    assert_eq!(
        stored("Pod"),
        json!({"createOnly": true, "readyWhen": "has(self.status)"})
    );
    assert_eq!(
        stored("ClusterComponent"),
        json!({"expectedVersions": [["operator", "1.2.3"]]})
    );
    assert_eq!(body(&release, "ClusterComponent").get("status"), None);
}

#[test]
fn fields_that_others_own_are_dropped() {
    let release = render(
        &[
            manifest(
                "v1 Secret a",
                "uid: x, resourceVersion: '7'",
                "data: {a: YQ==, b: YQ==}\nstringData: {b: b}",
            ),
            manifest(
                "rbac.authorization.k8s.io/v1 ClusterRole a",
                "",
                "aggregationRule: {}\nrules: []",
            ),
            manifest(
                "admissionregistration.k8s.io/v1 MutatingWebhookConfiguration a",
                "",
                "webhooks: [{clientConfig: {caBundle: ''}}, {clientConfig: {caBundle: eA==}}]",
            ),
            manifest(
                "apps/v1 Deployment a",
                "",
                "spec: {template: {metadata: {creationTimestamp: null}}}",
            ),
        ]
        .concat(),
    );
    assert_eq!(
        body(&release, "Secret"),
        json!({
            "apiVersion": "v1", "kind": "Secret",
            "metadata": {"name": "a", "namespace": "default"},
            "data": {"a": "YQ==", "b": "Yg=="},
        })
    );
    assert_eq!(body(&release, "ClusterRole").get("rules"), None);
    assert_eq!(
        body(&release, "MutatingWebhookConfiguration")["webhooks"],
        json!([{"clientConfig": {}}, {"clientConfig": {"caBundle": "eA=="}}])
    );
    assert_eq!(
        body(&release, "Deployment")["spec"],
        json!({"template": {"metadata": {}}})
    );
}

#[test]
fn a_secrets_values_reach_no_error_or_debug_output() {
    for rest in [
        "stringData: {a: MARKER, b: 31337}",
        "stringData: {a: [MARKER]}",
        "stringData: MARKER",
        "data: {a: MARKER!}",
        "data: {a: !!int MARKER}",
        "data: {a: *MARKER}",
        "data: {a: !MARKER!x y}",
        "data: {a: \"MARKER}",
        "data:\n  a: MARKER: x",
    ] {
        let report = rejection(&[("a.yaml", &manifest("v1 Secret a", "", rest))]);
        assert!(
            !report.contains("MARKER") && !report.contains("31337"),
            "{report}"
        );
    }
    let text = manifest("v1 Secret a", "", "data: {a: MARKER00}");
    let payload = Payload::parse(
        files(&[("a.yaml", &text)]),
        Some("1.0.0"),
        &Limits::default(),
    );
    assert!(!format!("{payload:?} {:?}", render(&text)).contains("MARKER"));
}

#[test]
fn scope_comes_from_the_payload_then_the_cluster_then_the_table() {
    let text = [
        crd("Own", "Cluster"),
        manifest("x.io/v1 Own own", "namespace: mention", ""),
        manifest("x.io/v1 Asked asked", "", ""),
        manifest("x.io/v1 Unknown unknown", "", ""),
        manifest("v1 Service service", "", ""),
        manifest("v1 Namespace namespace", "namespace: mention", ""),
    ]
    .concat();
    let payload = Payload::parse(
        files(&[("a.yaml", &text)]),
        Some("1.0.0"),
        &Limits::default(),
    );
    let settings = Settings {
        default_namespace: "here".into(),
        ..Settings::default()
    };
    let cluster = |_: &str, kind: &str| matches!(kind, "Own" | "Asked").then_some(true);
    let release = payload
        .unwrap()
        .render(&settings, &cluster)
        .unwrap()
        .release;
    for (kind, expected) in [
        ("Own", ""),
        ("Asked", "here"),
        ("Unknown", ""),
        ("Service", "here"),
        ("Namespace", ""),
    ] {
        assert_eq!(&*object(&release, kind).id.namespace, expected, "{kind}");
        let written = &body(&release, kind)["metadata"]["namespace"];
        assert_eq!(written.as_str().unwrap_or_default(), expected, "{kind}");
    }
}

#[test]
fn one_object_under_two_spellings_is_a_duplicate() {
    let report = rejection(&[
        (
            "a.yaml",
            &manifest("autoscaling/v1 HorizontalPodAutoscaler x", "", ""),
        ),
        (
            "b.yaml",
            &manifest(
                "autoscaling/v2 HorizontalPodAutoscaler x",
                "namespace: default",
                "",
            ),
        ),
    ]);
    assert_mentions(
        &report,
        "b.yaml:2: HorizontalPodAutoscaler default/x is also defined in a.yaml:2",
    );
}

#[test]
fn the_owners_marks_are_added_after_hashing_and_survive_the_store() {
    let text = manifest(
        "v1 ConfigMap a",
        "labels: {relsync.dev/release: other, app: a}",
        "",
    );
    let bare = render(&text);
    let owned = render_with(
        &text,
        &Settings {
            owner: Some("mine".into()),
            ..Settings::default()
        },
    );
    let hash = ContentHash::of(bare.objects[0].body.get().as_bytes());
    assert_eq!(owned.objects[0].hash, hash);
    let metadata = &body(&owned, "ConfigMap")["metadata"];
    assert_eq!(
        metadata["labels"],
        json!({"app": "a", RELEASE_LABEL: "mine"})
    );
    assert_eq!(metadata["annotations"], json!({HASH_ANNOTATION: hash}));
    let stored = serde_json::to_string(&owned).unwrap();
    assert_eq!(serde_json::from_str::<Release>(&stored).unwrap(), owned);
}
