//! Simulating the controllers that report a workload's status.

use serde_json::{Value, json};

use crate::Object;

impl Object {
    /// Waits for a Deployment, DaemonSet, StatefulSet or Job to exist, then reports its current
    /// generation as rolled out or complete.
    ///
    /// During an update, first wait for the new spec, with [`wait_for`](Self::wait_for).
    #[track_caller]
    pub fn mark_ready(&self) {
        self.report(true);
    }

    /// Like [`mark_ready`](Self::mark_ready), but a Deployment has passed its progress deadline, a
    /// Job has failed, and the Pods of the others are unavailable.
    #[track_caller]
    pub fn mark_failed(&self) {
        self.report(false);
    }

    /// Like [`mark_ready`](Self::mark_ready), but only if the object is still the one that was `seen`,
    /// and without waiting. Says whether it was.
    pub fn try_mark_ready(&self, seen: &Value) -> bool {
        let metadata = json!({"uid": seen["metadata"]["uid"]});
        let patch = json!({"metadata": metadata, "status": status(seen, true)});
        let controller = self.as_manager("kube-controller-manager");
        controller
            .try_patch("status", "merge-patch+json", &patch)
            .is_ok()
    }

    #[track_caller]
    fn report(&self, healthy: bool) {
        let status = status(&self.wait_exists(), healthy);
        self.as_manager("kube-controller-manager")
            .patch_status(status);
    }
}

fn status(object: &Value, healthy: bool) -> Value {
    let now = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
    let condition = |kind: &str, status: &str, reason: &str| json!({"type": kind, "status": status, "reason": reason, "message": reason, "lastTransitionTime": now});
    let generation = &object["metadata"]["generation"];
    let wanted = object["spec"]["replicas"].as_u64().unwrap_or(1);
    let ready = if healthy { wanted } else { 0 };
    let mut replicated = json!({
        "observedGeneration": generation,
        "replicas": wanted,
        "updatedReplicas": wanted,
        "readyReplicas": ready,
        "availableReplicas": ready,
    });
    match object["kind"].as_str().unwrap_or_default() {
        "Deployment" => {
            replicated["unavailableReplicas"] = json!(wanted - ready);
            replicated["conditions"] = if healthy {
                json!([
                    condition("Available", "True", "MinimumReplicasAvailable"),
                    condition("Progressing", "True", "NewReplicaSetAvailable"),
                ])
            } else {
                json!([
                    condition("Available", "False", "MinimumReplicasUnavailable"),
                    condition("Progressing", "False", "ProgressDeadlineExceeded"),
                ])
            };
            replicated
        }
        "StatefulSet" => {
            replicated["currentReplicas"] = json!(wanted);
            replicated["currentRevision"] = json!(format!("revision-{generation}"));
            replicated["updateRevision"] = replicated["currentRevision"].clone();
            replicated
        }
        "DaemonSet" => json!({
            "observedGeneration": generation,
            "desiredNumberScheduled": 1,
            "currentNumberScheduled": 1,
            "updatedNumberScheduled": 1,
            "numberMisscheduled": 0,
            "numberReady": ready,
            "numberAvailable": ready,
            "numberUnavailable": 1 - ready,
        }),
        "Job" if healthy => json!({
            "startTime": now,
            "completionTime": now,
            "succeeded": 1,
            "conditions": (["SuccessCriteriaMet", "Complete"].map(|kind| condition(kind, "True", "CompletionsReached"))),
        }),
        "Job" => json!({
            "startTime": now,
            "failed": 1,
            "conditions": (["FailureTarget", "Failed"].map(|kind| condition(kind, "True", "BackoffLimitExceeded"))),
        }),
        other => panic!("the lab plays no controller for {other}"),
    }
}
