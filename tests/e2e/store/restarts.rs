//! What status says does not change because the operator restarts.

use relsync_lab::prelude::*;

#[test]
fn a_failing_and_unupgradeable_release_stays_so() {
    let mut t = Fixture::new("still-failing");
    let component =
        "---\n{apiVersion: relsync.dev/v1, kind: ClusterComponent, metadata: {name: $NAME}}\n";
    t.release.request(&t.publish(
        "1.0.0",
        &[("d.yaml", &(deployment("web", "web:1") + component))],
    ));
    t.object("Deployment", "web").mark_ready();
    t.object("ClusterComponent", "$NAME").wait_exists();
    let conditions = [("Available", "True"), ("Upgradeable", "False")].map(
        |(type_, status)| json!({"type": type_, "status": status, "reason": "R", "message": ""}),
    );
    t.object("ClusterComponent", "$NAME")
        .patch_status(json!({"conditions": conditions}));
    t.release.wait_completed("1.0.0");
    t.object("Deployment", "web")
        .patch_status(json!({"availableReplicas": 0}));
    t.release
        .set(json!({"rollout": {"progressDeadline": "1s"}}));
    t.release.wait_reason("Failing", "True", "Unhealthy");

    for suspend in [false, true] {
        t.operator.kill();
        t.release
            .set(json!({"suspend": suspend, "rollout": {"progressDeadline": "30m"}}));
        t.operator.start();
        t.release.wait_condition("Available", "True");
        assert_eq!(
            ["Failing", "Upgradeable"].map(|type_| t.release.condition(type_)["status"].clone()),
            ["True", "False"]
        );
    }
}

#[test]
fn time_spent_suspended_does_not_count_towards_the_deadline() {
    let mut t = Fixture::new("long-pause");
    t.release.request_with(
        &t.publish("1.0.0", &[("d.yaml", &deployment("web", "web:1"))]),
        json!({"rollout": {"progressDeadline": "5s"}}),
    );
    t.release
        .wait_reason("Failing", "True", "ProgressDeadlineExceeded");
    t.release.set(json!({"suspend": true}));
    t.release.wait_reason("Ready", "False", "Suspended");
    t.operator.terminate();
    t.release.set(json!({"suspend": false}));
    t.operator.start();
    t.release.wait_condition("Progressing", "True");
    assert_eq!(t.release.condition("Failing")["status"], "False");
}

#[test]
fn a_lost_store_is_not_rebuilt_with_settings_that_were_rejected() {
    let mut t = Fixture::new("refused-shape");
    t.install("1.0.0", &[("c.yaml", &config_map("c", "one"))]);
    t.operator.kill();
    t.release
        .set(json!({"defaultNamespace": t.operator_namespace}));
    t.object("Secret", "$NAME-system/relsync.$NAME.loader")
        .delete();
    t.operator.start();
    t.release
        .wait_message("ReleaseAccepted", "False", "change them back");
    assert!(t.object("ConfigMap", "c").exists());
    t.release.set(json!({"defaultNamespace": t.name}));
    t.release.wait_completed("1.0.0");
}
