//! Rollouts across suspensions and restarts.

use relsync_lab::prelude::*;

#[test]
fn what_was_changed_during_a_suspension_is_not_restored_before_its_update() {
    let mut t = Fixture::new("resume");
    let maps = |value| {
        String::from_iter(["edited", "deleted", "untouched"].map(|name| config_map(name, value)))
            + &config_map("same", "1")
    };
    t.install(
        "1.0.0",
        &[("20-app/a.yaml", &(maps("1") + &config_map("dropped", "1")))],
    );
    t.release.set(json!({"suspend": true}));
    t.release.wait_condition("Ready", "True");
    let [edited, deleted, dropped, same, untouched] =
        ["edited", "deleted", "dropped", "same", "untouched"]
            .map(|name| t.object("ConfigMap", name));
    edited.patch(json!({"data": {"value": "migrated"}}));
    [&deleted, &dropped, &same]
        .iter()
        .for_each(|it| it.delete());
    t.release.request(&t.publish(
        "1.1.0",
        &[
            ("10-db/db.yaml", &deployment("db", "db:1")),
            ("20-app/a.yaml", &maps("2")),
        ],
    ));
    t.release.wait_reason("Progressing", "False", "Suspended");

    t.release.set(json!({"suspend": false}));
    let drifted = |release: &Value| release["status"]["drift"].as_array().map(Vec::len) == Some(3);
    t.release.wait("lists the drift that it leaves", drifted);
    same.wait_exists();
    t.operator.terminate();
    t.operator.start();
    // An edit from after the suspension is repaired as usual.
    untouched.patch(json!({"data": {"value": "edited"}}));
    untouched.wait_for("/data/value", "1");
    assert_eq!(edited.field("/data/value"), "migrated");
    assert!(!deleted.exists() && !dropped.exists());

    t.object("Deployment", "db").mark_ready();
    t.release.wait_completed("1.1.0");
    assert_eq!(
        [edited, deleted].map(|it| it.field("/data/value")),
        ["2", "2"]
    );
}

#[test]
fn a_failed_job_that_its_ttl_removed_is_run_again_by_a_new_release_and_not_by_a_restart() {
    let mut t = Fixture::new("failed-restart");
    let files = [
        (
            "j.yaml",
            job("migrate", "m:1") + "  ttlSecondsAfterFinished: 0\n",
        ),
        ("a.yaml", config_map("canary", "1")),
    ];
    let files = files.each_ref().map(|(path, text)| (*path, &**text));
    t.release.request(&t.publish("1.0.0", &files));
    let (job, canary) = (t.object("Job", "migrate"), t.object("ConfigMap", "canary"));
    job.mark_failed();
    job.delete();
    t.release.wait_message("Failing", "True", "relsync retry");

    t.operator.terminate();
    t.release
        .patch_status(json!({"conditions": null, "failures": null}));
    canary.delete();
    t.operator.start();
    canary.wait_exists();
    t.release.wait_message("Failing", "True", "relsync retry");
    assert!(!job.exists());

    t.release.request(&t.publish("1.0.1", &files));
    job.mark_ready();
    t.release.wait_completed("1.0.1");
}

#[test]
fn a_custom_kind_that_is_called_job_is_repaired_like_any_other() {
    let t = Fixture::new("custom-job");
    let nightly = "{apiVersion: $NAME.example.com/v1, kind: Job, metadata: {name: nightly}}";
    t.install(
        "1.0.0",
        &[
            ("crd.yaml", &crd("$NAME.example.com", "Job")),
            ("job.yaml", nightly),
        ],
    );
    let job = t.object(&t.expand("Job.$NAME.example.com"), "nightly");
    let audit = t.audit();
    job.patch_status(json!({"conditions": [{"type": "Complete", "status": "True"}]}));
    eventually("the operator has read the status", || {
        audit.requests().iter().any(|it| it.resource == "jobs")
    });
    job.delete();
    job.wait_exists();
}
