//! Elections on a paused clock, against a server that keeps only Leases and can be slow.

use std::{collections::BTreeMap, convert::Infallible};

use http::{Method, Request, Response};
use kube::client::Body;
use parking_lot::Mutex;
use relsync_cluster::RequestCounts;
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::*;

/// The last resourceVersion, and the Leases by namespace.
#[derive(Clone, Default)]
struct Server(Arc<Mutex<(u64, BTreeMap<String, Value>)>>);

impl Server {
    fn handle(&self, method: &Method, path: &str, body: &[u8]) -> (u16, Value) {
        let (version, leases) = &mut *self.0.lock();
        let namespace = path.split('/').nth(5).unwrap_or_default().to_owned();
        let stored = leases.get(&namespace).cloned();
        let sent = serde_json::from_slice::<Value>(body).unwrap_or_default();
        let version_of = |lease: &Value| lease["metadata"]["resourceVersion"].clone();
        let mut lease = match (method.as_str(), stored) {
            ("GET", _) if path.ends_with("/leases") => {
                let items = leases
                    .iter()
                    .filter(|(it, _)| namespace.is_empty() || **it == namespace);
                let (items, version) = (Vec::from_iter(items.map(|it| it.1)), version.to_string());
                return (
                    200,
                    json!({"metadata": {"resourceVersion": version}, "items": items}),
                );
            }
            ("POST", None) if path.ends_with("/leases") => sent,
            (_, None) => return (404, json!({})),
            ("GET", Some(stored)) => return (200, stored),
            ("DELETE", _) => return (200, json!(leases.remove(&namespace))),
            ("PUT", Some(stored)) if version_of(&stored) == version_of(&sent) => sent,
            ("PATCH", Some(mut stored)) => {
                let patch: json_patch::Patch = serde_json::from_value(sent).unwrap();
                if json_patch::patch(&mut stored, &patch).is_err() {
                    return (422, json!({}));
                }
                stored
            }
            _ => return (409, json!({})),
        };
        *version += 1;
        lease["metadata"]["resourceVersion"] = version.to_string().into();
        lease["metadata"]["namespace"] = namespace.clone().into();
        leases.insert(namespace, lease.clone());
        (200, lease)
    }
}

/// How late one replica's replies come, in seconds. The server acts on each request at once.
#[derive(Clone, Copy, Default)]
struct Lag {
    reads: u64,
    writes: u64,
}

struct Replica {
    lag: Arc<Mutex<Lag>>,
    /// The fence of each of its terms.
    terms: Arc<Mutex<Vec<Fence>>>,
    metrics: Arc<Metrics>,
    _task: AbortOnDropHandle<()>,
}

impl Replica {
    fn start(server: &Server, namespace: &str, lag: Lag) -> Self {
        let (lag, terms) = (Arc::new(Mutex::new(lag)), Arc::<Mutex<Vec<_>>>::default());
        let (server, lagging, led) = (server.clone(), lag.clone(), terms.clone());
        let answer = move |request: Request<Body>| {
            let (server, lag) = (server.clone(), *lagging.lock());
            async move {
                let (head, body) = request.into_parts();
                // A watch that says nothing is the worst case for a standby.
                if head.uri.to_string().contains("watch=true") {
                    std::future::pending::<()>().await;
                }
                let body = body.collect_bytes().await.unwrap();
                let (code, reply) = server.handle(&head.method, head.uri.path(), &body);
                sleep(secs(if head.method == Method::GET {
                    lag.reads
                } else {
                    lag.writes
                }))
                .await;
                let reply = Body::from(reply.to_string().into_bytes());
                Ok::<_, Infallible>(Response::builder().status(code).body(reply).unwrap())
            }
        };
        let client = kube::Client::new(tower::service_fn(answer), "default");
        let cluster = Cluster::from_client(client, RequestCounts::default());
        let options = Options {
            listen: ([127, 0, 0, 1], 0).into(),
            identity: Some("replica".into()),
            lease_timings: LeaseTimings::new(secs(15), secs(10), secs(3)).unwrap(),
            shard_selector: None,
            engine: relsync_engine::Options {
                namespace: namespace.into(),
                ..Default::default()
            },
        };
        let metrics = Metrics::new(cluster.requests(), Box::new(Vec::new));
        let mut election = Election::new(&cluster, "ClusterRelease", &options, metrics.clone());
        let task = tokio::spawn(async move {
            loop {
                let fence = election.acquire().await;
                led.lock().push(fence);
                election.lost().await;
            }
        });
        Self {
            lag,
            terms,
            metrics,
            _task: AbortOnDropHandle::new(task),
        }
    }

    async fn leads(&self) -> bool {
        let fence = self
            .terms
            .lock()
            .last()
            .cloned()
            .unwrap_or_else(Fence::closed);
        timeout(Duration::ZERO, fence.expired()).await.is_err()
    }
}

fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Lets time pass, and makes sure that the two never lead at once.
async fn run_for(seconds: u64, a: &Replica, b: &Replica) {
    for _ in 0..seconds * 10 {
        sleep(Duration::from_millis(100)).await;
        assert!(!(a.leads().await && b.leads().await), "two leaders");
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_whose_replies_come_five_seconds_late_takes_the_lease_and_keeps_it() {
    let server = Server::default();
    let slow = Replica::start(
        &server,
        "a",
        Lag {
            reads: 5,
            writes: 5,
        },
    );
    sleep(secs(30)).await;
    let standby = Replica::start(&server, "a", Lag::default());
    run_for(300, &slow, &standby).await;
    assert!(slow.leads().await);
    assert_eq!(slow.terms.lock().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_cannot_lead_leaves_the_lease_to_the_standby() {
    for (reads, writes) in [(0, 8), (0, 30), (8, 8), (30, 30)] {
        let server = Server::default();
        let first = Replica::start(&server, "a", Lag::default());
        sleep(secs(1)).await;
        let standby = Replica::start(&server, "a", Lag::default());
        run_for(20, &first, &standby).await;
        assert!(first.leads().await);
        *first.lag.lock() = Lag { reads, writes };
        run_for(60, &first, &standby).await;
        assert!(
            standby.leads().await,
            "reads {reads} s and writes {writes} s late"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_operator_in_another_namespace_says_so_and_waits_until_the_first_is_long_gone() {
    let server = Server::default();
    let first = Replica::start(&server, "a", Lag::default());
    sleep(secs(1)).await;
    let second = Replica::start(&server, "b", Lag::default());
    run_for(30, &first, &second).await;
    assert!(
        second
            .metrics
            .readiness
            .get()
            .unwrap_err()
            .contains("in namespace a")
    );

    // A restart of the first does not hand the releases over.
    drop(first);
    sleep(secs(60)).await;
    let first = Replica::start(&server, "a", Lag::default());
    run_for(30, &first, &second).await;
    assert!(first.leads().await);

    drop(first);
    sleep(secs(320)).await;
    assert!(second.leads().await && second.metrics.readiness.get().is_ok());
}

#[tokio::test(start_paused = true)]
async fn of_two_operators_that_start_together_exactly_one_leads() {
    let (server, lag) = (
        Server::default(),
        Lag {
            reads: 1,
            writes: 1,
        },
    );
    let (a, b) = (
        Replica::start(&server, "a", lag),
        Replica::start(&server, "b", lag),
    );
    run_for(120, &a, &b).await;
    assert!(a.leads().await != b.leads().await);
}

#[test]
fn timings_that_would_allow_two_leaders_or_none_are_refused() {
    let error = |a, b, c| LeaseTimings::new(secs(a), secs(b), secs(c)).err();
    assert_eq!(error(10, 10, 2), Some(LeaseTimingsError::DurationTooShort));
    assert_eq!(error(15, 10, 6), Some(LeaseTimingsError::DeadlineTooShort));
    assert_eq!(error(3, 2, 1), None);
}
