//! What a rollout waits for, and what status says of health between rollouts.

use relsync_lab::manifest::crd;
use relsync_lab::prelude::*;

const WIDGET: &str = "apiVersion: $NAME.example.com/v1\nkind: Widget\nmetadata: {name: w}\n";

/// A release of a Widget, whose CRD prints its phase, and a ConfigMap at the next level.
fn publish_widget(t: &Fixture, version: &str, config: &str) -> String {
    let column =
        "    additionalPrinterColumns: [{name: Phase, type: string, jsonPath: .status.phase}]\n";
    let files = [
        (
            "10-a/crd.yaml",
            &*(crd("$NAME.example.com", "Widget") + column),
        ),
        ("10-a/widget.yaml", WIDGET),
        ("20-b/after.yaml", &config_map("after", version)),
        ("release.yaml", config),
    ];
    t.publish(version, &files)
}

fn set_phase(t: &Fixture, phase: &str) {
    let (kind, patch) = (
        t.expand("widgets.$NAME.example.com"),
        json!({"status": {"phase": phase}}),
    );
    let flags = [
        "--subresource=status",
        "--type=merge",
        "-p",
        &patch.to_string(),
    ];
    t.kubectl(&["patch", "-n", &t.name, &kind, "w"])
        .args(flags)
        .ok();
}

#[test]
fn a_level_waits_for_a_custom_resource_and_a_site_rule_takes_effect_at_once() {
    let t = Fixture::new("conventions");
    t.release.request(&publish_widget(&t, "1.0.0", ""));
    (t.release).wait_message("Progressing", "True", "does not report status.phase yet");
    set_phase(&t, "Provisioning");
    t.release
        .wait_message("Healthy", "False", "status.phase is Provisioning");
    assert!(!t.object("ConfigMap", "after").exists());
    set_phase(&t, "Running");
    t.release.wait_completed("1.0.0");
    t.release.wait_condition("Healthy", "True");

    let rule = json!({"group": t.expand("$NAME.example.com"), "kind": "Widget", "failed": "self.status.phase == 'Running'"});
    t.release.set(json!({"healthRules": [rule]}));
    t.release
        .wait_message("Failing", "True", "in spec.healthRules holds");
    t.release.set(json!({"healthRules": null}));
    t.release.wait_condition("Ready", "True");
    set_phase(&t, "Failed");
    t.release
        .wait_message("Failing", "True", "status.phase is Failed");
}

#[test]
fn a_releases_own_rule_is_stored_with_it() {
    let mut t = Fixture::new("shipped-rule");
    let config =
        "health: [{group: $NAME.example.com, kind: Widget, ready: self.status.phase == 'Pending'}]";
    t.release.request(&publish_widget(&t, "1.0.0", config));
    t.release
        .wait_message("Progressing", "True", "in release.yaml does not hold yet");
    t.operator.kill();
    set_phase(&t, "Pending");
    t.operator.start();
    t.release.wait_completed("1.0.0");
}

#[test]
fn a_guess_does_not_fail_an_object_that_completed_without_it() {
    let t = Fixture::new("guess");
    let unchecked = json!({"rollout": {"waitForHealth": false}});
    t.release
        .request_with(&publish_widget(&t, "1.0.0", ""), unchecked);
    t.release.wait_completed("1.0.0");
    t.release.wait_reason("Healthy", "Unknown", "NotChecked");
    set_phase(&t, "Failed");

    t.release.set(json!({"rollout": {"waitForHealth": true}}));
    t.release
        .wait_message("Healthy", "False", "status.phase is Failed");
    assert_eq!(t.release.condition("Ready")["status"], "True");
    t.release.request(&publish_widget(&t, "1.0.1", ""));
    t.release.wait_completed("1.0.1");
}

#[test]
fn a_claim_waits_for_its_class_and_not_for_its_first_pod() {
    let t = Fixture::new("first-use");
    let claim = "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: data}
spec: {storageClassName: $NAME, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
    t.release.request(&t.publish("1.0.0", &[("a.yaml", claim)]));
    let missing = t.expand("StorageClass $NAME does not exist");
    t.release.wait_message("Progressing", "True", &missing);
    t.cluster.apply(t.expand(
        "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $NAME}, provisioner: example.com/disk, volumeBindingMode: WaitForFirstConsumer}",
    ));
    t.release.wait_completed("1.0.0");
}

#[test]
fn a_suspended_release_is_still_observed_and_never_written() {
    let mut t = Fixture::new("observed");
    let files = [(
        "a.yaml",
        &*(config_map("a", "1") + &deployment("web", "web:1")),
    )];
    t.release.request(&t.publish("1.0.0", &files));
    let (map, web) = (t.object("ConfigMap", "a"), t.object("Deployment", "web"));
    web.mark_ready();
    t.release.wait_completed("1.0.0");
    t.release.set(json!({"suspend": true}));
    t.release.wait_condition("Healthy", "True");
    let audit = t.audit();

    web.patch_status(json!({"availableReplicas": 0, "readyReplicas": 0}));
    t.release
        .wait_message("Healthy", "False", "0 of 1 Pods are available");
    assert_eq!(t.release.condition("Failing")["status"], "False");
    web.mark_ready();
    t.release.wait_condition("Healthy", "True");
    t.operator.kill();
    map.delete();
    t.operator.start();
    t.release.wait_reason("Ready", "False", "Missing");
    t.release.wait_for("/status/drift/0/message", "was deleted");
    assert!(
        audit
            .writes_in(&t.name)
            .iter()
            .all(|it| it.resource != "configmaps" && it.resource != "deployments")
    );

    t.release.set(json!({"suspend": false}));
    t.release.wait_condition("Healthy", "True");
    assert!(map.exists());
}

#[test]
fn a_workload_that_keeps_losing_its_pods_is_reported_as_flapping() {
    let t = Fixture::new("flapping");
    t.release
        .request(&t.publish("1.0.0", &[("a.yaml", &deployment("web", "web:1"))]));
    let web = t.object("Deployment", "web");
    for _ in 0..3 {
        web.mark_ready();
        t.release.wait_condition("Healthy", "True");
        web.patch_status(json!({"availableReplicas": 0, "readyReplicas": 0}));
        t.release.wait_condition("Healthy", "False");
    }
    web.mark_ready();
    t.release
        .wait_message("Healthy", "False", "web: is flapping");
}

#[test]
fn an_override_that_matches_no_object_is_reported_with_the_one_it_may_mean() {
    let t = Fixture::new("unmatched");
    let no_group =
        json!({"kind": "Deployment", "namespace": t.name, "name": "web", "unmanaged": true});
    let image = t.publish("1.0.0", &[("a.yaml", &deployment("web", "web:1"))]);
    t.release
        .request_with(&image, json!({"overrides": [no_group]}));
    let release = t.release.wait_for("/status/warnings/0/source", "Overrides");
    let message = release["status"]["warnings"][0]["message"]
        .as_str()
        .unwrap();
    assert!(
        message.contains("matches no object") && message.contains("group: \"apps\""),
        "{message}"
    );
    t.release
        .wait_message("Upgradeable", "False", "matches no object");
}

#[test]
fn a_container_restart_starts_min_healthy_time_again_and_the_next_level_waits() {
    let t = Fixture::new("min-healthy");
    let files = [
        ("10-a/a.yaml", &*deployment("web", "web:1")),
        ("20-b/b.yaml", &config_map("after", "")),
    ];
    t.cluster
        .apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}");
    t.cluster.apply("{apiVersion: v1, kind: Pod, metadata: {name: web, labels: {app: web}}, spec: {containers: [{name: main, image: web}]}}");
    let restart = |count: u32| {
        let last = json!({"terminated": {"exitCode": 3, "reason": "Error"}});
        let container = json!({"name": "main", "image": "web", "imageID": "", "ready": true, "restartCount": count, "lastState": last});
        (t.object("Pod", "web")).patch_status(json!({"containerStatuses": [container]}));
    };
    t.release.request_with(
        &t.publish("1.0.0", &files),
        json!({"rollout": {"minHealthyTime": "2s"}}),
    );
    t.object("Deployment", "web").mark_ready();
    let mut restarts = 0;
    eventually("the restart is reported", || {
        restarts += 1;
        restart(restarts);
        let said = t.release.condition("Progressing")["message"].to_string();
        said.contains(
            "container main ended with exit code 3 (Error) and restarted; must stay healthy for 2s",
        )
    });
    assert!(!t.object("ConfigMap", "after").exists());
    t.release.wait_completed("1.0.0");
}
