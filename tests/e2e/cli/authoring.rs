//! `relsync build`, `render` and `graph`: what an author does before any cluster is involved.

use std::{
    fs,
    path::{Path, PathBuf},
};

use relsync_lab::prelude::*;

fn folder(files: &[(&str, &str)]) -> PathBuf {
    let dir = scratch_dir("authoring");
    write_files(&dir, files);
    dir
}

fn build(dir: &Path, version: &str) -> Run {
    let run = relsync(&["build", "--version", version]).arg(dir);
    run.arg("--out").arg(scratch_dir("layout"))
}

fn items(run: Run) -> Vec<Value> {
    run.args(["-o", "json"]).json()["items"]
        .as_array()
        .unwrap()
        .clone()
}

fn names(run: Run) -> Vec<String> {
    let name = |item: &Value| item["metadata"]["name"].as_str().unwrap().to_owned();
    items(run).iter().map(name).collect()
}

#[test]
fn the_same_manifests_and_version_give_the_same_digest() {
    let (a, b) = (
        config_map("a", "one"),
        deployment("b", "web:0.0.1-snapshot"),
    );
    let first = build(&folder(&[("10-a/a.yaml", &a), ("b.yaml", &b)]), "1.2.3").ok();

    let windows = format!("\u{feff}{}", b.replace('\n', "\r\n"));
    let checkout = folder(&[
        ("b.yaml", &windows),
        (".git/HEAD", "x"),
        ("10-a/a.yaml", &a),
    ]);
    let file = fs::File::open(checkout.join("b.yaml")).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(
        digest_of(&build(&checkout, "v1.2.3").ok()),
        digest_of(&first)
    );
    assert_ne!(
        digest_of(&build(&checkout, "1.2.4").ok()),
        digest_of(&first)
    );

    // The first build's output, inside the folder, must not become input.
    for _ in 0..2 {
        let again = relsync(&["build", ".", "--version", "1.2.3", "--out", "image"]).dir(&checkout);
        assert_eq!(digest_of(&again.ok()), digest_of(&first));
    }
    let rendered = items(relsync(&["render", &first]));
    assert_eq!(
        rendered[1]["spec"]["template"]["spec"]["containers"][0]["image"],
        "web:1.2.3"
    );
}

#[test]
fn what_is_no_manifest_is_skipped_with_a_notice_on_stderr() {
    let skipped = [
        ".hidden.yaml",
        "README.md",
        "kustomization.yaml",
        "web/Chart.yaml",
        "web/values.yaml",
    ];
    let dir = folder(&skipped.map(|name| (name, "not: [a manifest")));
    assert!(
        build(&dir, "1.0.0")
            .fails()
            .contains("there are no manifests")
    );

    write_files(&dir, &[("a.yaml", &config_map("a", "one"))]);
    let output = build(&dir, "1.0.0").output();
    for name in skipped {
        assert!(
            output.stderr.contains(&format!("skipped {name}: ")),
            "{output:?}"
        );
    }
    assert_eq!(names(relsync(&["render", output.stdout.trim_end()])), ["a"]);
}

#[test]
fn a_rejected_build_names_every_bad_file_and_writes_nothing() {
    let dir = folder(&[("a.yaml", "kind: Pod\n  name: x\n"), ("x/b.json", "{}")]);
    let run = relsync(&["build", ".", "--version", "1.0.0", "--out", "image"]);
    let error = run.dir(&dir).fails();
    assert!(
        error.contains("a.yaml:2: ") && error.contains("x/b.json:1: "),
        "{error}"
    );
    assert!(!dir.join("image").exists());
}

#[test]
fn wrong_sources_and_limits_are_named() {
    let dir = folder(&[("a.yaml", &(config_map("a", "1") + &config_map("b", "2")))]);
    let fails = |args: &[&str], expected: &str| {
        let error = relsync(args).dir(&dir).fails();
        assert!(error.contains(expected), "{error}");
    };
    fails(
        &["render", "./missing"],
        "there is no file or folder ./missing",
    );
    fails(&["render", "-"], "has no manifests");
    fails(&["render", ".", "--limit", "objects=1"], "objects=1");
    fails(
        &["render", ".", "--limit", "file-bytes=10"],
        "a.yaml takes the payload over",
    );
    fails(&["render", ".", "--limit", "size=1"], "alias-bytes");
    fails(
        &["build", ".", "--version", "1.2", "--out", "x"],
        "not a semantic version",
    );
    std::os::unix::fs::symlink(&dir, dir.join("loop")).unwrap();
    fails(&["render", "."], "links to a folder that holds it");
}

#[test]
fn helm_and_kustomize_output_builds_from_stdin() {
    if !tools::available(&["helm", "kustomize"]) {
        return;
    }
    let dir = folder(&[
        (
            "kustomization.yaml",
            "namePrefix: site-\nresources: [web.yaml]\n",
        ),
        (
            "web.yaml",
            &(deployment("web", "web:1") + &config_map("settings", "0644")),
        ),
    ]);
    Run::tool("helm", &["create", "chart"]).dir(&dir).ok();
    for (tool, args, expected) in [
        (
            "helm",
            &["template", "x", "chart", "--skip-tests"][..],
            &["x-chart"; 3][..],
        ),
        ("kustomize", &["build"], &["site-settings", "site-web"]),
    ] {
        let manifests = Run::tool(tool, args).dir(&dir).ok();
        let image = build(Path::new("-"), "1.0.0").stdin(&manifests).ok();
        assert_eq!(names(relsync(&["render", &image])), expected);
    }
    let with_hooks = Run::tool("helm", &["template", "x", "chart"])
        .dir(&dir)
        .ok();
    assert!(with_hooks.contains("x-chart-test-connection"));
    let image = build(Path::new("-"), "1.0.0").stdin(&with_hooks).ok();
    assert_eq!(
        names(relsync(&["render", &image])),
        ["x-chart"; 3],
        "a test hook is never applied"
    );
}

fn push_example(registry: &Registry) -> String {
    let dir = folder(&[
        (
            "20-web/web.yaml",
            &deployment("web", "registry.example/team/web:0.0.1-snapshot"),
        ),
        (
            "release.yaml",
            "previous: [1.2.0]\nmetadata: {url: 'https://example.com/notes'}\n",
        ),
    ]);
    registry.build("platform", "1.3.0", &dir)
}

#[test]
fn crane_and_render_read_what_build_pushes() {
    if !tools::available(&["crane"]) {
        return;
    }
    let registry = Registry::start();
    let image = push_example(&registry);
    let tagged = format!("{}/platform:1.3.0", registry.host());
    assert_eq!(
        Run::tool("crane", &["digest", &tagged]).ok(),
        digest_of(&image)
    );
    Run::tool("crane", &["validate", "--remote", &image]).ok();
    let archive = Run::tool("crane", &["export", &image, "-"]).ok();
    assert!(archive.contains("release-manifests/20-web/web.yaml"));
    assert_eq!(names(relsync(&["render", &tagged])), ["web"]);
}

#[test]
fn oc_adm_release_info_reads_what_build_pushes() {
    if !tools::available(&["oc"]) {
        return;
    }
    let registry = Registry::start();
    let image = push_example(&registry);
    let info = || Run::tool("oc", &["adm", "release", "info", "--insecure", &image]);
    let json = info().args(["-o", "json"]).json();
    assert_eq!(json["metadata"]["version"], "1.3.0");
    assert_eq!(json["metadata"]["previous"], json!(["1.2.0"]));
    assert_eq!(
        json["metadata"]["metadata"]["url"],
        "https://example.com/notes"
    );
    assert_eq!(
        info().arg("--image-for=web").ok(),
        "registry.example/team/web:1.3.0"
    );
    assert!(info().ok().contains("1.3.0"));
}

#[test]
fn render_shows_what_one_cluster_would_get() {
    let optional =
        |name, key, value| relsync_lab::manifest::annotated(&config_map(name, ""), key, value);
    let dir = folder(&[
        ("release/web.yaml", &deployment("web", "quay.io/web:1")),
        (
            "release/edge.yaml",
            &optional("edge", "relsync.dev/profile", "edge"),
        ),
        (
            "release/extra.yaml",
            &optional("extra", "relsync.dev/capability", "Extra"),
        ),
        (
            "patches.yaml",
            "- target: {kind: Deployment}\n  type: JSON\n  patch: '[{op: add, path: /spec/replicas, value: 3}]'\n",
        ),
    ]);
    let flags = "--profile edge --capabilities= --default-namespace site --patches patches.yaml \
                 --image-mirror quay.io=site.example/quay";
    let run = relsync(&["render", "release"]).args(flags.split_whitespace());
    let [edge, web] = &items(run.dir(&dir))[..] else {
        panic!("expected two objects");
    };
    assert_eq!(edge["metadata"]["name"], "edge");
    assert_eq!(web["metadata"]["namespace"], "site");
    assert_eq!(web["spec"]["replicas"], 3);
    assert_eq!(
        web["spec"]["template"]["spec"]["containers"][0]["image"],
        "site.example/quay/web:1"
    );
}

#[test]
fn graph_draws_levels_and_waits_and_keeps_names_as_text() {
    let dir = folder(&[
        ("10-base/a.yaml", &config_map("base", "")),
        (
            "a\"] --> <b>/a.yaml",
            "{apiVersion: v1, kind: Namespace, metadata: {name: default}}",
        ),
        (
            "web/a.yaml",
            &deployment("web", "web:1").replacen("name: web", "name: web\n  namespace: default", 1),
        ),
    ]);
    let graph = |style| {
        relsync(&["graph", "--default-namespace", "other", "-o", style])
            .arg(&dir)
            .ok()
    };
    assert_eq!(
        graph("mermaid"),
        r#"flowchart TB
  subgraph level10["level 10"]
    c0["base (1)"]
  end
  subgraph level50["level 50"]
    c1["a#34;#93; --#62; #60;b#62; (1)"]
    c2["web (1)"]
  end
  level10 ==> level50
  c1 -.->|"Namespace default"| c2"#
    );
    let dot = graph("dot");
    assert!(
        dot.contains(r#"c1 [label="a&#34;&#93; --&#62; &#60;b&#62; (1)"]"#),
        "{dot}"
    );
    assert!(
        dot.contains("c0 -> c2 [ltail=cluster_10, lhead=cluster_50"),
        "{dot}"
    );
    assert!(graph("text").ends_with("1. Deployment default/web  (after Namespace default)"));
}

#[test]
fn the_platform_corpus_is_rejected_for_its_duplicates_and_builds_without_them() {
    let Some(corpus) = tools::corpus("platform/v1") else {
        return;
    };
    let error = build(&corpus, "1.0.0").fails();
    for (object, other) in [
        (
            "ClusterRole system:aggregated-metrics-reader",
            "clusterRoleAggregatedMetricsReader",
        ),
        ("APIService v1beta1.metrics.k8s.io", "apiService"),
    ] {
        let line = error.lines().find(|line| line.contains(object)).unwrap();
        assert!(line.contains("metrics-server/components.yaml:"), "{line}");
        assert!(
            line.contains(&format!("kube-prometheus/prometheusAdapter-{other}.yaml:")),
            "{line}"
        );
    }

    let dir = scratch_dir("platform");
    for entry in fs::read_dir(&corpus).unwrap().map(Result::unwrap) {
        if entry.file_name() != "metrics-server" {
            std::os::unix::fs::symlink(entry.path(), dir.join(entry.file_name())).unwrap();
        }
    }
    let plan = relsync(&["graph", "-o", "text", &build(&dir, "1.0.0").ok()]).ok();
    assert_eq!(
        plan.lines().filter(|line| line.starts_with("    ")).count(),
        204
    );
    let wait = "ingress-nginx-admission  (once Deployment ingress-nginx/ingress-nginx-controller is healthy)";
    assert!(plan.contains(wait), "{plan}");
}

#[test]
fn the_openshift_corpus_has_638_objects_for_the_default_profile() {
    let Some(corpus) = tools::corpus("openshift") else {
        return;
    };
    let objects = items(relsync(&["render", "--release-image", "example.com/release"]).arg(corpus));
    assert_eq!(objects.len(), 638);
    let is_operator = |o: &&Value| {
        o["kind"] == "Deployment" && o["metadata"]["name"] == "cluster-version-operator"
    };
    let pod = &objects.iter().find(is_operator).unwrap()["spec"]["template"]["spec"];
    assert_eq!(pod["containers"][0]["image"], "example.com/release");
}
