//! Kubernetes Events: best effort, in the background, and without repeats.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::StreamExt;
use parking_lot::Mutex;
use relsync_api::Time;
use relsync_cluster::{ApiResource, Cluster};
use relsync_model::truncate;
use relsync_payload::ContentHash;
use serde_json::json;
use tokio::{sync::mpsc, time::Instant};

/// The API server keeps the Events of cluster-scoped objects here and nowhere else.
const NAMESPACE: &str = "default";
/// The same Event is not repeated within this time.
const QUIET: Duration = Duration::from_mins(10);
/// How many Events about single objects one release gets within [`QUIET`].
const DETAILS: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Severity {
    Normal,
    /// Normal, about a single object, and left out when there are many.
    Detail,
    Warning,
}

struct Event {
    subject: Arc<Subject>,
    severity: Severity,
    reason: String,
    message: String,
    at: jiff::Timestamp,
}

struct Subject {
    resource: ApiResource,
    name: Arc<str>,
    uid: Arc<str>,
}

/// The queue of all releases' Events. What is queued is still sent once this is dropped.
pub(crate) struct Events {
    queue: mpsc::Sender<Event>,
    /// The kind that they are about.
    resource: ApiResource,
}

/// Records the Events of one ClusterRelease.
pub(crate) struct Recorder {
    queue: mpsc::Sender<Event>,
    subject: Arc<Subject>,
    recent: Mutex<HashMap<ContentHash, Instant>>,
}

impl Events {
    pub fn start(cluster: Cluster, resource: ApiResource) -> Self {
        let (queue, mut queued) = mpsc::channel(20_000);
        tokio::spawn(async move {
            let events = futures::stream::poll_fn(|context| queued.poll_recv(context));
            events
                .for_each_concurrent(4, |event| send(&cluster, event))
                .await;
        });
        Self { queue, resource }
    }

    pub fn recorder(&self, name: &Arc<str>, uid: &Arc<str>) -> Recorder {
        let subject = Arc::new(Subject {
            resource: self.resource.clone(),
            name: name.clone(),
            uid: uid.clone(),
        });
        Recorder {
            queue: self.queue.clone(),
            subject,
            recent: Mutex::default(),
        }
    }
}

impl Recorder {
    /// Queues an Event, unless it is a repeat. Returns whether it was news.
    pub fn record(&self, severity: Severity, reason: &str, message: &str) -> bool {
        let mut recent = self.recent.lock();
        recent.retain(|_, at| at.elapsed() < QUIET);
        let key = ContentHash::of(format!("{reason} {message}").as_bytes());
        if recent.contains_key(&key) || (severity == Severity::Detail && recent.len() >= DETAILS) {
            return false;
        }
        recent.insert(key, Instant::now());
        let (subject, at) = (self.subject.clone(), relsync_cluster::clock::timestamp());
        // A full queue loses the Event, and never holds up a worker.
        let _ = self.queue.try_send(Event {
            subject,
            severity,
            reason: reason.into(),
            message: truncate(message, 4000),
            at,
        });
        true
    }
}

async fn send(cluster: &Cluster, event: Event) {
    let Event {
        subject,
        severity,
        reason,
        message,
        at,
    } = event;
    let name = format!("{}.{:x}", subject.name, at.as_nanosecond());
    let body = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": name},
        "involvedObject": {"apiVersion": subject.resource.api_version(), "kind": subject.resource.kind(), "name": subject.name, "uid": subject.uid},
        "type": if severity == Severity::Warning { "Warning" } else { "Normal" },
        "reason": reason,
        "message": message,
        "source": {"component": "relsync"},
        "firstTimestamp": Time::from(at),
        "lastTimestamp": Time::from(at),
        "count": 1,
    });
    let address = ApiResource::new("v1", "Event", "events", true).at(NAMESPACE, &name);
    if let Err(error) = cluster.create(&address, &body).await {
        tracing::debug!(%error, reason, "cannot record an Event");
    }
}
