use std::collections::BTreeSet;

use serde_json::json;

use super::*;

const POD: &str = "spec: {replicas: 1, template: {spec: {
  initContainers: [{name: setup, image: busybox}],
  containers: [{name: web, image: quay.io/x/web, env: [{name: A, value: a}, {name: B, value: b}]}, {name: proxy}]}}}";

fn patch(kind: Option<PatchKind>, target: &str, text: &str) -> Settings {
    let target = PatchTarget {
        kind: Some(target.to_owned()),
        ..PatchTarget::default()
    };
    let patches = vec![Patch {
        target: Some(target),
        kind,
        patch: text.to_owned(),
    }];
    Settings {
        patches,
        ..Settings::default()
    }
}

fn patched_containers(header: &str, kind: Option<PatchKind>, text: &str) -> Value {
    let target = header.split(' ').nth(1).unwrap();
    let release = render_with(&manifest(header, "", POD), &patch(kind, target, text));
    body(&release, target)["spec"]["template"]["spec"]["containers"].clone()
}

#[test]
fn a_strategic_patch_merges_built_in_lists_by_key() {
    let text = "spec: {template: {spec: {containers: [
        {name: web, image: null, env: [{name: B, value: new}, {name: C, value: c}]},
        {name: proxy, $patch: delete}]}}}";
    let env = json!([{"name": "A", "value": "a"}, {"name": "B", "value": "new"}, {"name": "C", "value": "c"}]);
    assert_eq!(
        patched_containers("apps/v1 Deployment a", None, text),
        json!([{"name": "web", "env": env}])
    );
}

#[test]
fn lists_are_replaced_by_merge_patches_in_custom_kinds_and_on_request() {
    let text = "spec: {template: {spec: {containers: [{name: only}]}}}";
    let replace = text.replace("}]", "}, {$patch: replace}]");
    for containers in [
        patched_containers("apps/v1 Deployment a", Some(PatchKind::Merge), text),
        patched_containers("x.io/v1 Rollout a", None, text),
        patched_containers("apps/v1 Deployment a", None, &replace),
    ] {
        assert_eq!(containers, json!([{"name": "only"}]));
    }
}

#[test]
fn a_list_is_a_json_patch() {
    let text = "[{op: remove, path: /spec/template/spec/containers/0}]";
    assert_eq!(
        patched_containers("apps/v1 Deployment a", None, text),
        json!([{"name": "proxy"}])
    );
}

#[test]
fn a_patched_object_is_normalized_and_its_annotations_count() {
    let text = "{metadata: {annotations: {relsync.dev/prune: 'false'}}, stringData: {a: b}}";
    let secret = manifest("v1 Secret a", "", "stringData: {a: a}");
    let release = render_with(&secret, &patch(None, "Secret", text));
    assert_eq!(body(&release, "Secret")["data"], json!({"a": "Yg=="}));
    assert!(!release.objects[0].directives.prune);
}

#[test]
fn a_patch_that_cannot_work_is_an_error_that_quotes_no_value() {
    let doubling: String = (0..60)
        .map(|n| format!("- {{op: copy, from: /data, path: /data/{n}}}\n"))
        .collect();
    let secret = manifest(
        "v1 Secret a",
        "",
        &format!("data: {{a: {}}}", "MARKER00".repeat(10_000)),
    );
    for (target, text, expected) in [
        (
            "Service",
            "{}",
            r#"patches[0] matches no object; fix or remove its target {"kind":"Service"}"#,
        ),
        ("Secret", "metadata: {name: b}", "cannot change"),
        (
            "Secret",
            "[{op: test, path: /data/a, value: MARKER}]",
            "does not fit Secret default/a (a.yaml:2): at /data/a",
        ),
        (
            "Secret",
            "[{op: MARKER, path: /data/a}]",
            "each operation needs",
        ),
        (
            "Secret",
            "[{op: replace, path: '', value: MARKER}]",
            "no manifest",
        ),
        ("Secret", "stringData: {a: [MARKER", "cannot be read"),
        ("Secret", "MARKER", "must be a list"),
        ("Secret", "$setElementOrder/a: []", "not supported"),
        ("Secret", &doubling, "grows past"),
    ] {
        let report = try_render(&[("a.yaml", &secret)], &patch(None, target, text));
        let report = report.unwrap_err().to_string();
        assert_mentions(&report, expected);
        assert!(!report.contains("MARKER"), "{report}");
    }
}

#[test]
fn mirrors_rewrite_workloads_after_patches_and_nothing_else() {
    let mut settings = patch(
        None,
        "Deployment",
        "spec: {template: {spec: {containers: [{name: proxy, image: envoy}]}}}",
    );
    settings.image_mirrors = vec![ImageMirror {
        source: "docker.io".into(),
        mirror: "site/hub".into(),
    }];
    let text = manifest("apps/v1 Deployment a", "", POD)
        + &manifest("v1 ConfigMap a", "", "data: {image: busybox}");
    let release = render_with(&text, &settings);
    let pod = &body(&release, "Deployment")["spec"]["template"]["spec"];
    assert_eq!(
        pod["initContainers"][0]["image"],
        "site/hub/library/busybox"
    );
    assert_eq!(pod["containers"][0]["image"], "quay.io/x/web");
    assert_eq!(pod["containers"][1]["image"], "site/hub/library/envoy");
    assert_eq!(body(&release, "ConfigMap")["data"]["image"], "busybox");
}

#[test]
fn a_profile_selects_the_objects_that_name_it_or_none() {
    let text = manifest("v1 Pod always", "", "")
        + &annotated("v1 Pod small", "relsync.dev/profile: 'edge, lab'", "")
        + &annotated("v1 Pod large", "relsync.dev/profile: default", "");
    for (profile, expected, warnings) in [
        (None, &["always", "large"][..], 0),
        (Some("lab"), &["always", "small"], 0),
        (Some("egde"), &["always"], 1),
    ] {
        let settings = Settings {
            profile: profile.map(str::to_owned),
            ..Settings::default()
        };
        let rendered = try_render(&[("a.yaml", &text)], &settings).unwrap();
        assert_eq!(names(&rendered.release), expected);
        assert_eq!(rendered.warnings.len(), warnings);
    }
}

#[test]
fn an_object_needs_all_its_capabilities_and_one_in_use_stays_on() {
    let text = annotated("v1 Pod a", "relsync.dev/capability: A", "")
        + &annotated("v1 Pod both", "relsync.dev/capability: A+B", "");
    let set = |names: &[&str]| names.iter().map(|n| n.to_string()).collect::<BTreeSet<_>>();
    assert_eq!(names(&render(&text)), ["a", "both"]);

    let mut settings = Settings {
        capabilities: Some(set(&["A"])),
        ..Settings::default()
    };
    let release = render_with(&text, &settings);
    assert_eq!(names(&release), ["a"]);
    let expected = Capabilities {
        known: set(&["A", "B"]),
        enabled: set(&["A"]),
    };
    assert_eq!(release.info.capabilities, expected);

    settings.capabilities_in_use = set(&["B", "Retired"]);
    let rendered = try_render(&[("a.yaml", &text)], &settings).unwrap();
    assert_eq!(names(&rendered.release), ["a", "both"]);
    assert_eq!(
        rendered.warnings,
        ["the capability B is in use, so it stays enabled"]
    );
}

#[test]
fn ports_of_one_number_are_told_apart_by_protocol() {
    let service = manifest(
        "v1 Service dns",
        "",
        "spec: {ports: [{port: 53, protocol: UDP}]}",
    );
    let both = patch(
        None,
        "Service",
        "spec: {ports: [{port: 53, protocol: TCP}]}",
    );
    let ports = json!([{"port": 53, "protocol": "UDP"}, {"port": 53, "protocol": "TCP"}]);
    assert_eq!(
        body(&render_with(&service, &both), "Service")["spec"]["ports"],
        ports
    );
}

#[test]
fn a_null_removes_a_key_of_string_data() {
    let secret = manifest("v1 Secret a", "", "stringData: {a: a, b: b}");
    let release = render_with(&secret, &patch(None, "Secret", "stringData: {b: null}"));
    assert_eq!(body(&release, "Secret")["data"], json!({"a": "YQ=="}));
}

#[test]
fn patches_cannot_overflow_the_stack_or_fill_memory() {
    let rejection = |objects: usize, operations: Vec<Value>| {
        let text =
            String::from_iter((0..objects).map(|n| manifest(&format!("x.io/v1 A a{n}"), "", "")));
        let settings = patch(None, "A", &json!(operations).to_string());
        try_render(&[("a.yaml", &text)], &settings)
            .unwrap_err()
            .to_string()
    };
    let add = |value| json!({"op": "add", "path": "/x", "value": value});
    let copy = |path| json!({"op": "copy", "from": "/x", "path": path});
    let deeper = (0..17).map(|n| copy(format!("/x{}/-", "/0".repeat((1 << n) - 1))));
    assert_mentions(
        &rejection(1, [add(json!([]))].into_iter().chain(deeper).collect()),
        "120 levels",
    );
    let wider = (0..9).map(|_| copy("/x/-".into()));
    let large = add(json!(["a".repeat(5000)]));
    assert_mentions(
        &rejection(30, [large].into_iter().chain(wider).collect()),
        "narrow its target",
    );
}
