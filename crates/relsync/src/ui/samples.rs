//! ClusterReleases in the states that the screens tell apart.

use relsync_api::ClusterRelease;
use serde_json::{Value, json};

pub const NOW: &str = "2026-03-04T12:00:00Z";

pub fn release(sample: Value) -> ClusterRelease {
    serde_json::from_value(sample).unwrap()
}

/// `sample` after a JSON merge patch.
pub fn with(mut sample: Value, patch: Value) -> Value {
    json_patch::merge(&mut sample, &patch);
    sample
}

pub fn image(digit: char) -> String {
    let digits = digit.to_string().repeat(64);
    format!("registry.example/platform@sha256:{digits}")
}

pub fn condition(type_: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({
        "type": type_, "status": status, "reason": reason, "message": message,
        "lastTransitionTime": "2026-03-04T11:48:00Z",
    })
}

pub fn completed(version: &str, digit: char) -> Value {
    json!({
        "state": "Completed", "version": version, "image": image(digit), "verified": true,
        "startedTime": "2026-03-01T09:00:00Z", "completionTime": "2026-03-01T09:03:20Z",
    })
}

pub fn note(kind: &str, name: &str, message: &str) -> Value {
    json!({"kind": kind, "namespace": "shop", "name": name, "reason": "Any", "message": message})
}

fn progress(done: [u32; 4], waiting_for: &[Value]) -> Value {
    json!({"done": done.iter().sum::<u32>(), "total": 20, "components": [
        {"name": "crds", "level": 10, "done": done[0], "total": 4},
        {"name": "database", "level": 20, "done": done[1], "total": 6, "waitingFor": waiting_for},
        {"name": "queue", "level": 20, "done": done[2], "total": 3},
        {"name": "storefront", "level": 50, "done": done[3], "total": 7},
    ]})
}

pub fn ready() -> Value {
    json!({
        "apiVersion": "relsync.dev/v1",
        "kind": "ClusterRelease",
        "metadata": {"name": "platform", "generation": 7},
        "spec": {"desiredUpdate": {"image": image('a')}},
        "status": {
            "observedGeneration": 7,
            "desired": {"version": "1.2.0", "image": image('a')},
            "progress": progress([4, 6, 3, 7], &[]),
            "history": [completed("1.2.0", 'a')],
            "conditions": [
                condition("ReleaseAccepted", "True", "PayloadLoaded", ""),
                condition("RetrievedUpdates", "False", "NoChannel", "No channel is set"),
                condition("Ready", "True", "Completed", ""),
            ],
        },
    })
}

pub fn rejected() -> Value {
    let check = |name, result, message| json!({"name": name, "result": result, "message": message});
    let blocked = "Component database is migrating its schema";
    let patch = json!({
        "spec": {"desiredUpdate": {"image": "registry.example/platform:1.3.0"}},
        "status": {
            "candidate": {"version": "1.3.0", "image": image('b'), "checks": [
                check("Downgrade", "Passed", ""),
                check("UpdatePath", "Waived", "1.3.0 does not list 1.2.0 as previous"),
                check("BackupTaken", "Failed", "Take a backup of the database, then set done: \"1.3.0\" in ConfigMap shop/backup"),
                check("DryRun", "CouldNotCheck", "webhook policy.example timed out"),
                check("Ownership", "Passed", ""),
            ]},
            "conditions": [
                condition("ReleaseAccepted", "False", "PreconditionChecks", "BackupTaken failed"),
                condition("Upgradeable", "False", "Component", blocked),
            ],
        },
    });
    with(ready(), patch)
}

pub fn progressing() -> Value {
    let waiting = note(
        "StatefulSet",
        "postgres",
        "1 of 3 replicas are updated and ready",
    );
    let patch = json!({
        "spec": {"desiredUpdate": {"image": image('b')}},
        "status": {
            "desired": {"version": "1.3.0", "image": image('b')},
            "progress": progress([4, 5, 3, 0], &[waiting]),
            "history": [
                {
                    "state": "Partial", "version": "1.3.0", "image": image('b'), "verified": false,
                    "startedTime": "2026-03-04T11:57:30Z", "acceptedRisks": "UpdatePath was waived",
                },
                completed("1.2.0", 'a'),
            ],
            "conditions": [condition("ReleaseAccepted", "True", "PayloadLoaded", "")],
        },
    });
    with(ready(), patch)
}

pub fn failing() -> Value {
    let failure = note("Job", "migrate", "BackoffLimitExceeded");
    let patch = json!({"status": {
        "progress": progress([4, 5, 3, 0], std::slice::from_ref(&failure)),
        "failures": [failure],
        "drift": [note("ConfigMap", "flags", "edited by helm again and again")],
        "leftBehind": [note("PersistentVolumeClaim", "cache", "storage is not pruned")],
        "conditions": [
            condition("ReleaseAccepted", "True", "PayloadLoaded", ""),
            condition("Failing", "True", "Unhealthy", "1 object of 1.3.0 is unhealthy"),
        ],
    }});
    with(progressing(), patch)
}

pub fn unhealthy() -> Value {
    let cause = format!(
        "Deployment shop/web: container app cannot pull image {} (ImagePullBackOff): not found; 0 of 1 Pods are available",
        image('c')
    );
    let held = json!({"group": "apps", "kind": "Deployment", "namespace": "shop", "name": "web", "ignoreFields": ["/spec/replicas"]});
    let patch = json!({
        "spec": {"overrides": [held], "target": {"kubeconfigSecretRef": {"name": "north"}}},
        "status": {
            "targetAddress": "north.example:6443",
            "warnings": [{"source": "DryRun", "message": "Endpoints shop/db: v1 Endpoints is deprecated in v1.33+"}],
            "conditions": [
                condition("ReleaseAccepted", "True", "PayloadLoaded", ""),
                condition("Progressing", "False", "Completed", ""),
                condition("Healthy", "False", "Unhealthy", &cause),
                condition("Ready", "True", "Completed", ""),
            ],
        },
    });
    with(ready(), patch)
}
