//! Every change to the cluster, read from etcd itself.
//!
//! Unlike a watch on the API server, this has one order for all kinds and outlasts a restart.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::discovery::items;
use crate::http::{self, Response, runtime};
use crate::{ControlPlane, eventually};

/// One write that took effect.
#[derive(Clone, Debug)]
pub struct Change {
    /// etcd's revision, which is the object's resourceVersion.
    pub revision: u64,
    /// Such as `/registry/configmaps/NAMESPACE/NAME`.
    pub key: String,
    /// The object as written; null if it was deleted.
    pub object: Value,
}

impl Change {
    /// What this change says, if it is to a record of relsync's store that can be read.
    pub fn store_record(&self) -> Option<Value> {
        let packed = decode(&self.object["data"]["record"]);
        serde_json::from_slice(&zstd::decode_all(&*packed).ok()?).ok()
    }
}

#[derive(Default)]
struct Seen {
    revision: u64,
    by_topic: HashMap<String, Vec<Change>>,
}

/// Follows the etcd of a control plane that was started with [`Recorder::FLAG`].
pub struct Recorder {
    url: String,
    http: reqwest::Client,
    seen: Arc<Mutex<Seen>>,
    task: Mutex<Option<JoinHandle<()>>>,
}

impl Recorder {
    /// Makes the API server store what the recorder can read.
    pub const FLAG: &str = "--storage-media-type=application/json";

    /// Starts to follow.
    pub fn start(plane: &ControlPlane) -> Self {
        let recorder = Self {
            url: plane.etcd_url().to_owned(),
            http: http::streaming_client(None),
            seen: Arc::default(),
            task: Mutex::default(),
        };
        recorder.follow_again();
        recorder
    }

    /// Follows from now on, after etcd has been restarted.
    pub fn follow_again(&self) {
        let range = json!({"key": BASE64_STANDARD.encode("/registry/"), "range_end": BASE64_STANDARD.encode("/registry0")});
        let watch = self.http.post(format!("{}/v3/watch", self.url));
        let watch = runtime()
            .block_on(async { watch.json(&json!({"create_request": range})).send().await });
        self.seen.lock().expect("the changes").revision = 0;
        let task = runtime().spawn(follow(watch.expect("watch etcd"), self.seen.clone()));
        *self.task.lock().expect("the task") = Some(task);
    }

    /// The changes, since the last call for it, to the keys that contain `topic`.
    /// The first call only starts to collect them.
    pub fn take(&self, topic: &str) -> Vec<Change> {
        let mut seen = self.seen.lock().expect("the changes");
        std::mem::take(seen.by_topic.entry(topic.to_owned()).or_default())
    }

    /// Waits until it has seen every write so far. Returns the revision that it has reached.
    pub fn catch_up(&self) -> u64 {
        let mark = json!({"key": BASE64_STANDARD.encode("/registry/lab-mark")});
        let revision =
            number(&self.call("put", &mark).expect("write to etcd")["header"]["revision"]);
        eventually("the recorder has caught up", || {
            self.seen.lock().expect("the changes").revision >= revision
        });
        revision
    }

    /// Makes etcd forget all earlier revisions.
    pub fn compact(&self) {
        match self.call("compaction", &json!({"revision": self.catch_up()})) {
            Err(error) if !error.contains("has been compacted") => {
                panic!("cannot compact: {error}")
            }
            _ => {}
        }
    }

    fn call(&self, verb: &str, body: &Value) -> Result<Value, String> {
        let request = self.http.post(format!("{}/v3/kv/{verb}", self.url));
        Ok(http::send(request.json(body))
            .and_then(Response::success)?
            .json())
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if let Ok(Some(task)) = self.task.get_mut() {
            task.abort();
        }
    }
}

async fn follow(mut watch: reqwest::Response, seen: Arc<Mutex<Seen>>) {
    let mut buffer = Vec::new();
    while let Ok(Some(chunk)) = watch.chunk().await {
        buffer.extend_from_slice(&chunk);
        while let Some(end) = buffer.iter().position(|byte| *byte == b'\n') {
            let message: Value = serde_json::from_slice(&buffer[..end]).expect("etcd sends JSON");
            buffer.drain(..=end);
            let mut seen = seen.lock().expect("the changes");
            for event in items(&message["result"]["events"]) {
                let change = Change {
                    revision: number(&event["kv"]["mod_revision"]),
                    key: String::from_utf8_lossy(&decode(&event["kv"]["key"])).into_owned(),
                    object: serde_json::from_slice(&decode(&event["kv"]["value"]))
                        .unwrap_or_default(),
                };
                seen.revision = change.revision;
                let mut topics = seen.by_topic.iter_mut();
                if let Some((_, changes)) = topics.find(|(topic, _)| change.key.contains(*topic)) {
                    changes.push(change);
                }
            }
        }
    }
}

fn decode(text: &Value) -> Vec<u8> {
    BASE64_STANDARD
        .decode(text.as_str().unwrap_or_default())
        .unwrap_or_default()
}

fn number(text: &Value) -> u64 {
    text.as_str()
        .and_then(|text| text.parse().ok())
        .expect("a revision")
}
