//! `update`, `status`, `history` and `rollback` with a running operator.

use relsync_lab::prelude::*;

fn update(t: &Fixture, image: &str) -> Run {
    t.relsync(&["update", &t.name, "--to-image", image])
        .args(["--wait", "--timeout=60s"])
}

#[test]
fn wait_reports_progress_in_plain_lines_and_ends_when_ready() {
    let t = Fixture::new("cli-wait");
    t.install("1.0.0", &[("a.yaml", &config_map("a", "1"))]);
    let files = [
        ("10-base/a.yaml", &*config_map("a", "2")),
        ("20-web/web.yaml", &deployment("web", "web:2")),
    ];
    let mut waiting = update(&t, &t.publish("1.1.0", &files)).start();
    let line = t.expand("1 of 2 objects done, waiting for Deployment $NAME/web");
    eventually("it says what it waits for", || {
        waiting
            .log()
            .contains(&line)
            .then_some(())
            .ok_or(waiting.log())
    });
    let status = t.relsync(&["status", &t.name]).ok();
    assert!(
        status.contains("✓ level 10") && status.contains("● level 20"),
        "{status}"
    );
    assert!(waiting.exit_status().is_none());

    t.object("Deployment", "web").mark_ready();
    assert!(waiting.wait().success(), "{}", waiting.log());
    assert!(waiting.log().ends_with("is ready at 1.1.0\n"));
    assert!(!waiting.log().contains(['\x1b', '\r']));
    let release = format!("clusterrelease/{}", t.name);
    t.kubectl(&["wait", "--for=condition=Ready", &release]).ok();
    let row = t.kubectl(&["get", &release, "--no-headers"]).ok();
    let cells: Vec<_> = row.split_whitespace().collect();
    assert_eq!(cells[1..6], ["1.1.0", "True", "False", "True", "Completed"]);
}

#[test]
fn a_rejection_fails_the_wait_and_the_suggested_commands_work() {
    let t = Fixture::new("cli-refusal");
    t.install("2.0.0", &[("a.yaml", &config_map("a", "2"))]);
    let suggested = |part: &str| {
        let status = t.relsync(&["status", &t.name]).ok();
        let line = status.lines().rfind(|line| line.contains(part));
        let words: Vec<_> = line.expect(&status).split_whitespace().collect();
        t.relsync(&words[1..])
            .args(["--wait", "--timeout=60s"])
            .ok()
    };
    let files = [("a.yaml", &*config_map("a", "1"))];
    let error = update(&t, &t.publish_unsigned("3.0.0", &files)).fails();
    assert!(error.contains("rejected at VerifyPayload"), "{error}");
    assert!(suggested("--clear").ends_with("is ready at 2.0.0"));

    let error = update(&t, &t.publish("1.0.0", &files)).fails();
    assert!(error.contains("--waive Downgrade"), "{error}");
    assert!(suggested("--waive").ends_with("is ready at 1.0.0"));
    let history = t.relsync(&["history", &t.name]).ok();
    assert!(
        history.contains("Risks taken for 1.0.0") && history.contains("Downgrade"),
        "{history}"
    );
}

#[test]
fn rollback_leaves_a_failing_update_with_the_registry_down() {
    let t = Fixture::new("cli-rollback");
    let first = t.install("1.0.0", &[("a.yaml", &config_map("a", "1"))]);
    let rollback = || t.relsync(&["rollback", &t.name]);
    assert!(rollback().fails().contains("no earlier completed release"));

    let files = [
        ("10-base/a.yaml", &*config_map("a", "2")),
        ("20-migrate/job.yaml", &job("migrate", "migrate:2")),
    ];
    let second = t.publish("1.1.0", &files);
    let mut waiting = update(&t, &second).start();
    t.object("Job", "migrate").mark_failed();
    assert_eq!(waiting.wait().code(), Some(1));
    let said = waiting.log();
    assert!(
        said.contains("1.1.0 is failing") && said.contains("relsync rollback"),
        "{said}"
    );

    t.registry.stop();
    assert!(
        rollback()
            .arg("--dry-run")
            .ok()
            .contains("from 1.1.0 to 1.0.0")
    );
    assert_eq!(t.release.field("/spec/desiredUpdate/image"), second);
    let said = rollback().args(["--wait", "--timeout=60s"]).ok();
    assert!(said.contains("abandons the unfinished rollout"), "{said}");
    assert_eq!(t.object("ConfigMap", "a").field("/data/value"), "1");
    assert_eq!(
        t.release.field("/spec/desiredUpdate"),
        json!({"image": first})
    );
    let history = t.relsync(&["history", &t.name, "-o", "json"]).json();
    let states = [0, 1, 2].map(|n| history[n]["state"].clone());
    assert_eq!(states, ["Completed", "Partial", "Completed"]);
}
