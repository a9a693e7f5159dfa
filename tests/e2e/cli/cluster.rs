//! The commands that talk to a cluster, as far as they need no operator.

use relsync_lab::free_port;
use relsync_lab::prelude::*;

const IMAGE: &str = "registry.invalid/platform:1.0.0";

#[track_caller]
fn fails_in_one_line(run: Run, part: &str) -> String {
    let error = run.fails();
    assert!(error.contains(part), "{error}");
    assert_eq!(error.lines().count(), 1, "{error}");
    error
}

fn without_operator(label: &str) -> Fixture {
    let t = Fixture::stopped(ControlPlane::shared(), label);
    t.release.request(IMAGE);
    t
}

#[test]
fn a_cluster_that_cannot_be_used_is_one_line() {
    let plane = ControlPlane::private();
    let status = |kubeconfig| relsync(&["status", "a"]).env("KUBECONFIG", kubeconfig);
    fails_in_one_line(relsync(&["status"]), "no cluster is configured");
    let closed = format!("https://127.0.0.1:{}", free_port());
    fails_in_one_line(status(plane.kubeconfig_for(&closed, "x")), "cannot reach");
    fails_in_one_line(status(plane.kubeconfig_for(plane.url(), "x")), "log in");
    fails_in_one_line(status(plane.kubeconfig("nobody")), "no permission");
    fails_in_one_line(plane.relsync(&["status", "--context=x"]), "no context");
    for args in [
        &["status"][..],
        &["status", "--watch"],
        &["history", "a"],
        &["rollback", "a"],
        &["update", "a", "--clear"],
        &["init", "a", "--image", IMAGE, "--insecure-skip-verify"],
    ] {
        fails_in_one_line(plane.relsync(args), "no ClusterRelease CRD");
    }

    plane.install_crds();
    fails_in_one_line(plane.relsync(&["status", "a"]), "no ClusterRelease \"a\"");
    assert!(plane.relsync(&["status"]).ok().contains("relsync init"));
}

#[test]
fn a_malformed_kubeconfig_is_not_quoted() {
    let dir = scratch_dir("kubeconfig");
    write_files(&dir, &[("k", "users:\n- user: {token: hunter2}}\n")]);
    let run = relsync(&["status", "--kubeconfig"]).arg(dir.join("k"));
    assert!(!fails_in_one_line(run, "malformed").contains("hunter2"));
}

#[test]
fn the_flag_beats_kubeconfig_whose_missing_files_are_skipped() {
    let t = without_operator("kubeconfig");
    let (admin, nobody) = (t.plane.kubeconfig("admin"), t.plane.kubeconfig("nobody"));
    let status = || relsync(&["status", &t.name, "--context=lab"]);
    let flagged = status().env("KUBECONFIG", nobody).arg("--kubeconfig");
    assert!(flagged.arg(&admin).ok().contains(IMAGE));
    let list = format!("/no/such/file:{}", admin.display());
    assert!(status().env("KUBECONFIG", list).ok().contains(IMAGE));
}

#[test]
fn update_replaces_the_whole_request() {
    let t = without_operator("replace");
    let update = |args: &[&str]| {
        t.relsync(&["update", &t.name]).args(args).ok();
        t.release.read()["spec"].get("desiredUpdate").cloned()
    };
    let waive = json!([{"check": "DryRun", "version": "2.0.0"}]);
    assert_eq!(
        update(&["--to", "2.0.0", "--force", "--waive", "DryRun"]),
        Some(json!({"version": "2.0.0", "force": true, "waive": waive}))
    );
    let latest = "registry.invalid/platform:latest";
    assert_eq!(
        update(&["--to-image", latest]),
        Some(json!({"image": latest}))
    );
    let vague = t.relsync(&["update", &t.name, "--to-image", latest, "--waive=DryRun"]);
    fails_in_one_line(vague, "--waive DryRun@VERSION");
    assert_eq!(
        update(&["--to-image", latest, "--waive", "DryRun@2.0.0"]),
        Some(json!({"image": latest, "waive": waive}))
    );
    assert_eq!(update(&["--clear"]), None);
    assert_eq!(update(&["--clear"]), None);
}

#[test]
fn wait_fails_at_its_timeout_even_if_nobody_reads_its_output() {
    let t = without_operator("timeout");
    let script = r#"exec 3>&1; { "$0" update "$1" --to 2.0.0 --wait --timeout 1s 2>&3; echo "exit $?" >&3; } | :"#;
    let run = Run::program("sh").args(["-c", script]);
    let run = run.arg(tools::relsync_binary()).arg(&t.name);
    let said = run.env("KUBECONFIG", t.plane.kubeconfig("admin")).ok();
    assert!(said.contains("timed out after 1s"), "{said}");
    assert!(said.ends_with("Waiting for the operator\nexit 1"), "{said}");
}

#[test]
fn init_takes_a_public_key_and_never_a_private_one() {
    let t = Fixture::stopped(ControlPlane::shared(), "init");
    let init = |key: &str| t.relsync(&["init", &t.name, "--image", IMAGE, "--key", key]);
    fails_in_one_line(init(&t.signer.cosign_key_file()), "private key");
    fails_in_one_line(init("/dev/null"), "--key /dev/null");
    let public = t.signer.public_key_file();
    let printed = init(&public).arg("--dry-run").ok();
    assert!(!t.release.exists());

    init(&public).ok();
    let spec = t.release.field("/spec");
    assert_eq!(
        spec["verification"]["keys"][0]["key"],
        t.signer.public_key()
    );
    let applied = t.cluster.apply(printed);
    assert_eq!(applied[0]["spec"], spec);
    fails_in_one_line(init(&public), "exists");
}

#[test]
fn watch_prints_a_line_for_each_change_until_the_release_is_deleted() {
    let t = without_operator("watch");
    let mut watch = t.relsync(&["status", &t.name, "--watch"]).start();
    eventually("it has begun", || !watch.log().is_empty());
    t.release.patch_status(json!({"observedGeneration": 1}));
    eventually("it has seen it", || watch.log().contains("Checking"));
    t.release.delete();
    assert_eq!(watch.wait().code(), Some(1));
    let expected =
        "$NAME: Waiting for the operator\n$NAME: Checking the request\nerror: $NAME was deleted\n";
    assert_eq!(watch.log(), t.expand(expected));
}

#[test]
fn bash_completes_commands_and_flags() {
    let complete = |words: &str| {
        let script = format!(
            r#"source /dev/stdin; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _relsync relsync "${{COMP_WORDS[COMP_CWORD]}}" ""; echo "${{COMPREPLY[@]}}""#
        );
        let bash = Run::program("bash").args(["-c", &script]);
        bash.stdin(&relsync(&["completions", "bash"]).ok()).ok()
    };
    assert_eq!(complete("relsync rol"), "rollback rollout");
    assert_eq!(complete("relsync update --cl"), "--clear");
}
