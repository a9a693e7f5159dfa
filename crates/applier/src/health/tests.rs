use relsync_payload::{Limits, Payload, Settings};
use serde_json::{Value, json};

use super::*;

/// The verdict on an object at generation 2, written at noon, as `healthy`, `waiting: …` or `failed: …`.
fn judge(api_version: &str, kind: &str, mut manifest: Value, status: Value) -> String {
    (manifest["apiVersion"], manifest["kind"]) = (api_version.into(), kind.into());
    manifest["metadata"]["name"] = "x".into();
    let files = [("x.json".to_owned(), manifest.to_string().into_bytes())];
    let payload = Payload::parse(files.into(), Some("1.0.0"), &Limits::default()).unwrap();
    let release = payload
        .render(&Settings::default(), &|_, _| None)
        .unwrap()
        .release;
    (manifest["metadata"]["generation"], manifest["status"]) = (2.into(), status);
    manifest["metadata"]["managedFields"] =
        json!([{"manager": "relsync", "operation": "Apply", "time": "2026-01-01T12:00:00Z"}]);
    match of(&release.objects[0], &Live::try_from(&manifest).unwrap()) {
        Health::Healthy => "healthy".into(),
        Health::Waiting(why) => format!("waiting: {why}"),
        Health::Failed(why) => format!("failed: {why}"),
    }
}

fn with(type_: &str, status: &str) -> Value {
    json!({"conditions": [{"type": type_, "status": status}]})
}

#[test]
fn workloads_are_healthy_once_the_current_generation_has_rolled_out() {
    let three = || json!({"spec": {"replicas": 3}});
    let deployment = |seen, all, updated, available| {
        let status = json!({"observedGeneration": seen, "replicas": all, "updatedReplicas": updated, "availableReplicas": available});
        judge("apps/v1", "Deployment", three(), status)
    };
    assert_eq!(
        deployment(1, 3, 3, 3),
        "waiting: its controller has not yet seen generation 2"
    );
    assert_eq!(deployment(2, 3, 1, 3), "waiting: 1 of 3 Pods are updated");
    assert_eq!(
        deployment(2, 4, 3, 3),
        "waiting: 1 old Pods are still running"
    );
    assert_eq!(deployment(2, 3, 3, 2), "waiting: 2 of 3 Pods are available");
    assert_eq!(deployment(2, 3, 3, 3), "healthy");
    let mut stuck = with("Progressing", "False");
    stuck["observedGeneration"] = 2.into();
    assert_eq!(
        judge("apps/v1", "Deployment", three(), stuck),
        "failed: Progressing=False"
    );

    let one_updated = json!({"observedGeneration": 2, "updatedReplicas": 1, "readyReplicas": 3});
    let partitioned =
        json!({"spec": {"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 2}}}});
    assert_eq!(
        judge("apps/v1", "StatefulSet", three(), one_updated.clone()),
        "waiting: 1 of 3 Pods are updated"
    );
    assert_eq!(
        judge("apps/v1", "StatefulSet", partitioned, one_updated),
        "healthy"
    );

    // A new DaemonSet's status is all zeroes, which adds up.
    let zeroes = json!({"desiredNumberScheduled": 0});
    assert!(judge("apps/v1", "DaemonSet", json!({}), zeroes).starts_with("waiting"));
    let rolling = json!({"observedGeneration": 2, "desiredNumberScheduled": 2, "updatedNumberScheduled": 2, "numberAvailable": 1});
    assert_eq!(
        judge("apps/v1", "DaemonSet", json!({}), rolling),
        "waiting: 1 of 2 Pods are available"
    );
}

#[test]
fn other_kinds_need_their_own_evidence() {
    let balanced = json!({"spec": {"type": "LoadBalancer"}});
    let once = json!({"spec": {"restartPolicy": "Never"}});
    let stale =
        json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]});
    let none = || json!({});
    for (api_version, kind, manifest, status, expected) in [
        ("batch/v1", "Job", none(), json!({"active": 1}), "waiting"),
        (
            "batch/v1",
            "Job",
            none(),
            with("Complete", "True"),
            "healthy",
        ),
        ("batch/v1", "Job", none(), with("Failed", "True"), "failed"),
        ("v1", "Pod", none(), with("Ready", "True"), "healthy"),
        ("v1", "Pod", once.clone(), with("Ready", "True"), "waiting"),
        ("v1", "Pod", once, json!({"phase": "Succeeded"}), "healthy"),
        ("v1", "Service", none(), none(), "healthy"),
        ("v1", "Service", balanced.clone(), none(), "waiting"),
        (
            "v1",
            "Service",
            balanced,
            json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}),
            "healthy",
        ),
        (
            "v1",
            "PersistentVolumeClaim",
            none(),
            json!({"phase": "Pending"}),
            "waiting",
        ),
        (
            "v1",
            "PersistentVolumeClaim",
            none(),
            json!({"phase": "Bound"}),
            "healthy",
        ),
        (
            "apiregistration.k8s.io/v1",
            "APIService",
            none(),
            none(),
            "waiting",
        ),
        (
            "apiregistration.k8s.io/v1",
            "APIService",
            none(),
            with("Available", "True"),
            "healthy",
        ),
        ("example.com/v1", "Widget", none(), Value::Null, "healthy"),
        (
            "example.com/v1",
            "Widget",
            none(),
            with("Ready", "False"),
            "waiting",
        ),
        (
            "example.com/v1",
            "Widget",
            none(),
            with("Reconciling", "True"),
            "waiting",
        ),
        (
            "example.com/v1",
            "Widget",
            none(),
            with("Stalled", "True"),
            "failed",
        ),
        ("example.com/v1", "Widget", none(), stale, "waiting"),
    ] {
        let health = judge(api_version, kind, manifest, status.clone());
        assert!(
            health.starts_with(expected),
            "{kind} with {status} is {health}"
        );
    }
}

#[test]
fn a_deployment_is_not_failed_by_the_timeout_of_its_former_rollout() {
    let timed_out_at = |time: &str| {
        let timeout = json!({"type": "Progressing", "status": "False", "lastUpdateTime": time});
        let status = json!({"observedGeneration": 2, "replicas": 2, "updatedReplicas": 1, "conditions": [timeout]});
        judge("apps/v1", "Deployment", json!({}), status)
    };
    assert!(timed_out_at("2026-01-01T12:00:00Z").starts_with("waiting"));
    assert!(timed_out_at("2026-01-01T12:00:05Z").starts_with("failed"));
}
