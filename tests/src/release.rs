//! Steering and watching one ClusterRelease.

use std::ops::Deref;
use std::time::Duration;

use serde_json::{Value, json};

use crate::discovery::items;
use crate::object::condition;
use crate::{Client, Object, eventually};

/// A handle on a ClusterRelease. It is also an [`Object`], to read, patch or delete.
#[derive(Clone)]
pub struct Release {
    object: Object,
    template: Value,
}

impl Release {
    /// A handle that creates the ClusterRelease, on first use, with these labels and this spec.
    pub fn new(client: &Client, name: &str, labels: Value, spec: Value) -> Self {
        let template = json!({
            "apiVersion": "relsync.dev/v1",
            "kind": "ClusterRelease",
            "metadata": {"name": name, "labels": labels},
            "spec": spec,
        });
        Self {
            object: client.object("ClusterRelease", name),
            template,
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.object.name
    }

    /// The same handle, whose waits give up after `limit`.
    pub fn within(&self, limit: Duration) -> Self {
        Self {
            object: self.object.within(limit),
            ..self.clone()
        }
    }

    /// Asks for an image, dropping any earlier `version` and `force`.
    #[track_caller]
    pub fn request(&self, image: &str) {
        self.request_with(image, json!({}));
    }

    /// Like [`request`](Self::request), merging `spec` in with the same write.
    #[track_caller]
    pub fn request_with(&self, image: &str, spec: Value) {
        let mut patch = json!({"desiredUpdate": {"image": image, "version": null, "force": null}});
        merge(&mut patch, spec);
        self.set(patch);
    }

    /// Merge-patches the spec, creating the ClusterRelease if need be.
    #[track_caller]
    pub fn set(&self, spec: Value) {
        let patch = json!({"spec": spec});
        if self.exists() {
            self.patch(patch);
        } else {
            let mut object = self.template.clone();
            merge(&mut object, patch);
            drop_nulls(&mut object);
            self.client.apply(object);
        }
    }

    /// Its status.
    #[track_caller]
    pub fn status(&self) -> Value {
        self.field("/status")
    }

    /// Its history, newest first, as `"1.1.0 Partial"`, `"1.0.0 Completed"`.
    #[track_caller]
    pub fn history(&self) -> Vec<String> {
        let describe =
            |entry: &Value| format!("{} {}", text(&entry["version"]), text(&entry["state"]));
        items(&self.status()["history"])
            .iter()
            .map(describe)
            .collect()
    }

    /// Waits until a condition has this status for the current generation. Returns the condition.
    #[track_caller]
    pub fn wait_condition(&self, kind: &str, status: &str) -> Value {
        self.wait_current(kind, status, "", |_| true)
    }

    /// Like [`wait_condition`](Self::wait_condition), with this reason. Returns the message.
    #[track_caller]
    pub fn wait_reason(&self, kind: &str, status: &str, reason: &str) -> String {
        let found = self.wait_current(kind, status, reason, |it| it["reason"] == reason);
        text(&found["message"]).to_owned()
    }

    /// Like [`wait_condition`](Self::wait_condition), with `part` in the message, which it returns.
    #[track_caller]
    pub fn wait_message(&self, kind: &str, status: &str, part: &str) -> String {
        let found = self.wait_current(kind, status, part, |it| text(&it["message"]).contains(part));
        text(&found["message"]).to_owned()
    }

    /// Waits until the candidate is rejected at this step. Returns the message.
    #[track_caller]
    pub fn wait_rejected(&self, reason: &str) -> String {
        self.wait_reason("ReleaseAccepted", "False", reason)
    }

    /// Waits until this version is the accepted release.
    #[track_caller]
    pub fn wait_accepted(&self, version: &str) {
        self.wait(&format!("has accepted {version}"), |release| {
            release["status"]["desired"]["version"] == version
                && holds(release, "ReleaseAccepted", "True")
        });
    }

    /// Waits until this version is Completed and the release is Ready. Returns the status.
    #[track_caller]
    pub fn wait_completed(&self, version: &str) -> Value {
        let mut release = self.wait(&format!("has completed {version}"), |release| {
            let newest = &release["status"]["history"][0];
            newest["version"] == version
                && newest["state"] == "Completed"
                && holds(release, "Ready", "True")
        });
        release["status"].take()
    }

    /// The Events about it, from all namespaces.
    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        let about = format!(
            "involvedObject.kind=ClusterRelease,involvedObject.name={}",
            self.name()
        );
        self.client
            .in_namespace("")
            .list_where("v1/Event", &[("fieldSelector", &about)])
    }

    /// Waits for an Event with this reason, and returns it.
    #[track_caller]
    pub fn wait_event(&self, reason: &str) -> Value {
        eventually(&format!("{} has an Event {reason}", self.object), || {
            let events = self.events();
            let seen: Vec<_> = events.iter().map(|event| text(&event["reason"])).collect();
            events
                .iter()
                .find(|event| event["reason"] == reason)
                .cloned()
                .ok_or(seen.join(", "))
        })
    }

    #[track_caller]
    fn wait_current(
        &self,
        kind: &str,
        status: &str,
        detail: &str,
        test: impl Fn(&Value) -> bool,
    ) -> Value {
        let release = self.wait(&format!("has {kind}={status} {detail}"), |release| {
            holds(release, kind, status) && test(condition(release, kind))
        });
        condition(&release, kind).clone()
    }

    /// The conditions and history, for a failure message.
    pub(crate) fn summary(&self) -> String {
        let release = self.try_get().ok().flatten().unwrap_or_default();
        let conditions = items(&release["status"]["conditions"])
            .iter()
            .map(|condition| {
                ["type", "status", "reason", "message"]
                    .map(|field| text(&condition[field]))
                    .join(" ")
            });
        let history = items(&release["status"]["history"])
            .iter()
            .map(Value::to_string);
        conditions.chain(history).collect::<Vec<_>>().join("\n")
    }
}

impl Deref for Release {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.object
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn holds(release: &Value, kind: &str, status: &str) -> bool {
    let condition = condition(release, kind);
    condition["status"] == status
        && condition["observedGeneration"] == release["metadata"]["generation"]
}

/// Combines two merge patches, keeping their nulls.
fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            for (key, value) in patch {
                merge(target.entry(key).or_insert(Value::Null), value);
            }
        }
        (target, patch) => *target = patch,
    }
}

fn drop_nulls(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|_, field| !field.is_null());
        fields.values_mut().for_each(drop_nulls);
    }
}
