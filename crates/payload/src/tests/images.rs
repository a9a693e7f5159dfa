//! Finding, pinning and mirroring images outside containers' `image` fields.

use super::*;

fn found(texts: &[(&str, &str)]) -> Vec<String> {
    let payload = Payload::parse(files(texts), Some("1.2.3"), &Limits::default()).unwrap();
    payload.images().into_keys().collect()
}

fn pod(container: &str) -> String {
    manifest(
        "v1 Pod p",
        "",
        &format!("spec: {{containers: [{{name: c, {container}}}]}}"),
    )
}

fn custom(spec: &str) -> String {
    manifest("x.io/v1 Widget w", "", &format!("spec: {spec}"))
}

fn config(data: &str) -> String {
    manifest("v1 ConfigMap c", "", &format!("data: {data}"))
}

#[test]
fn an_image_is_found_by_its_form_or_by_what_names_it() {
    for (text, expected) in [
        (pod("image: nginx"), "nginx"),
        (pod("args: [--reloader=q.io/a/b:v1]"), "q.io/a/b:v1"),
        (
            pod("args: [--helper-image, a/b:1, --images=c:1, x/y:2]"),
            "a/b:1 c:1",
        ),
        (
            pod("command: [sh, -c, 'run --images=a:1,b:2 && exit']"),
            "a:1 b:2",
        ),
        (
            pod("env: [{name: RELATED_IMAGE_DB, value: 'postgres:16.1'}]"),
            "postgres:16.1",
        ),
        (
            pod("env: [{name: AGENT, value: 'localhost:5000/a:1'}]"),
            "localhost:5000/a:1",
        ),
        (
            custom("{image: q.io/a, jobs: [{containers: [{image: b}]}]}"),
            "b q.io/a",
        ),
        (
            custom("{dbImage: {registry: q.io, repository: a/b, tag: v1}}"),
            "q.io/a/b:v1",
        ),
        (custom("{image: q.io/a, tag: v1}"), "q.io/a:v1"),
        (
            config(r#"{a.json: '{"proxyImage": "a/b:1"}', b.yaml: "image: c:2"}"#),
            "a/b:1 c:2",
        ),
    ] {
        assert_eq!(found(&[("a.yaml", &text)]).join(" "), expected, "{text}");
    }
}

#[test]
fn addresses_paths_templates_and_secrets_are_no_images() {
    for text in [
        pod(
            "args: [--db=db.shop:5432, --url=https://q.io/a:1, --image-dir=/var/a:1, --rule=a/b:c]",
        ),
        pod("args: [--image-registry=q.io/team, --image-cache=redis:6379, '--image=q.io/a:v$(V)']"),
        pod("env: [{name: IMAGE, value: 'q.io:5000'}, {name: IMAGE_POLICY, value: Always}]"),
        custom("{image: img/logo.png, expr: 'node:image_pulls:sum node:count'}"),
        config("{notes: 'any image, such as q.io/a:1'}"),
        manifest("v1 Secret s", "", "stringData: {image: 'q.io/a:1'}"),
    ] {
        assert_eq!(found(&[("a.yaml", &text)]), [""; 0], "{text}");
    }
}

#[test]
fn release_yaml_adds_and_excludes_images() {
    let text = pod("image: nginx, args: [q.io/a/b:1, q.io/ab:1, q.io/c:1, q.io/c:2]");
    let rules =
        "images: {include: [q.io/d:1], exclude: [q.io/a, q.io/c:1, docker.io/library/nginx]}";
    assert_eq!(
        found(&[("a.yaml", &text), ("release.yaml", rules)]),
        ["q.io/ab:1", "q.io/c:2", "q.io/d:1"]
    );
    let error = rejection(&[
        ("a.yaml", &text),
        ("release.yaml", "images: {include: [A B]}"),
    ]);
    assert!(error.contains("images.include"), "{error}");
}

#[test]
fn pins_and_mirrors_reach_every_place_that_names_an_image() {
    let text = pod("image: 'q.io/a:1', args: ['--x=q.io/a:1 --y=q.io/skip:1']")
        + &custom("{image: {registry: q.io, repository: a, tag: '1'}}");
    let texts = [
        ("a.yaml", &*text),
        ("release.yaml", "images: {exclude: [q.io/skip]}"),
    ];
    let mut built = assemble(files(&texts), &"1.0.0".parse().unwrap(), &Limits::default()).unwrap();
    let suffix = format!("1@sha256:{}", "0".repeat(64));
    built.pin([("q.io/a:1".into(), format!("q.io/a:{suffix}"))].into());

    let payload = Payload::parse(built.files, None, &Limits::default()).unwrap();
    assert!(
        payload
            .images()
            .into_keys()
            .eq([format!("q.io/a:{suffix}")])
    );
    let settings = Settings {
        image_mirrors: vec![ImageMirror {
            source: "q.io".into(),
            mirror: "site.io/q".into(),
        }],
        ..Settings::default()
    };
    let release = payload.render(&settings, &|_, _| None).unwrap().release;
    let container = &body(&release, "Pod")["spec"]["containers"][0];
    assert_eq!(container["image"], format!("site.io/q/a:{suffix}"));
    assert_eq!(
        container["args"][0],
        format!("--x=site.io/q/a:{suffix} --y=q.io/skip:1")
    );
    let split = serde_json::json!({"registry": "site.io", "repository": "q/a", "tag": suffix});
    assert_eq!(body(&release, "Widget")["spec"]["image"], split);
    assert!(
        release
            .images()
            .into_iter()
            .eq([format!("site.io/q/a:{suffix}")])
    );
}
