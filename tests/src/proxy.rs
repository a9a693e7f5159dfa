//! A proxy that injects faults, for the API server or a registry. It passes streams on as they come.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::sleep;

use crate::MockRequest;
use crate::http::{Method, runtime};

type Error = Box<dyn std::error::Error + Send + Sync>;
type Reply = hyper::Response<UnsyncBoxBody<Bytes, Error>>;
type Decide = dyn Fn(&MockRequest) -> Option<Fault> + Send + Sync;

/// What a [`Proxy`] does to one request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Answers with this status. The server hears nothing.
    Refuse(u16),
    /// Answers 429, and asks for a pause of so many seconds.
    Throttle(u16),
    /// Never answers. The server hears nothing.
    Hang,
    /// Lets the server do it, then closes the connection without an answer.
    LoseReply,
    /// Passes it on after this long, unless the client has given up by then.
    Stall(Duration),
    /// Passes it on after this long, even if the client has given up.
    LandLate(Duration),
    /// Breaks the answer's body off after this long, or in place of its end.
    Cut(Duration),
    /// Keeps a watch silent for this long, then ends it with 410 Gone.
    Expire(Duration),
}

impl MockRequest {
    /// Whether it is a Kubernetes watch.
    pub fn is_watch(&self) -> bool {
        self.target.contains("watch=true") || self.target.contains("watch=1")
    }

    /// Whether it would change something.
    pub fn is_write(&self) -> bool {
        !matches!(self.method, Method::GET | Method::HEAD) && !self.target.contains("dryRun=All")
    }
}

/// Serves plain HTTP on loopback, until dropped.
pub struct Proxy {
    host: String,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

struct Shared {
    upstream: String,
    http: reqwest::Client,
    decide: Box<Decide>,
    connections: Arc<AtomicUsize>,
    writes: Arc<AtomicUsize>,
    silence: Notify,
}

/// Counts as one for as long as it lives.
struct Counted(Arc<AtomicUsize>);

impl Counted {
    fn among(count: &Arc<AtomicUsize>) -> Self {
        count.fetch_add(1, SeqCst);
        Self(count.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl Proxy {
    /// Stands before the server at the URL `upstream`. `decide` must not block.
    pub fn start(
        upstream: &str,
        ca_pem: Option<&str>,
        decide: impl Fn(&MockRequest) -> Option<Fault> + Send + Sync + 'static,
    ) -> Self {
        let listener = runtime().block_on(TcpListener::bind("127.0.0.1:0"));
        let listener = listener.expect("listen on loopback");
        let host = listener.local_addr().expect("the listener's address");
        let shared = Arc::new(Shared {
            upstream: upstream.to_owned(),
            http: crate::http::streaming_client(ca_pem),
            decide: Box::new(decide),
            connections: Arc::default(),
            writes: Arc::default(),
            silence: Notify::new(),
        });
        Self {
            host: host.to_string(),
            task: runtime().spawn(listen(listener, shared.clone())),
            shared,
        }
    }

    /// `127.0.0.1:PORT`.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// How many connections its clients have open.
    pub fn connections(&self) -> usize {
        self.shared.connections.load(SeqCst)
    }

    /// Makes the connections that are open now go silent for good, as a lost NAT entry would.
    pub fn silence(&self) {
        self.shared.silence.notify_waiters();
    }

    /// How many writes may still reach the server, or are being carried out by it.
    pub fn writes_under_way(&self) -> usize {
        self.shared.writes.load(SeqCst)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn listen(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let _ = stream.set_nodelay(true);
        let (open, shared) = (Counted::among(&shared.connections), shared.clone());
        connections.spawn(async move {
            let service = hyper::service::service_fn(|request| serve(request, shared.clone()));
            let mut served = std::pin::pin!(
                http1::Builder::new().serve_connection(TokioIo::new(stream), service)
            );
            tokio::select! {
                _ = &mut served => drop(open),
                () = shared.silence.notified() => std::future::pending().await,
            }
        });
    }
}

async fn serve(request: hyper::Request<Incoming>, shared: Arc<Shared>) -> Result<Reply, Error> {
    let asked = MockRequest::read(request).await?;
    let fault = (shared.decide)(&asked);
    match fault {
        Some(Fault::Refuse(code)) => return whole(code, &status(code)),
        Some(Fault::Throttle(seconds)) => {
            let mut reply = whole(429, &status(429))?;
            reply.headers_mut().insert("retry-after", seconds.into());
            return Ok(reply);
        }
        Some(Fault::Hang) => std::future::pending().await,
        Some(Fault::Stall(pause)) => sleep(pause).await,
        Some(Fault::Expire(pause)) => {
            sleep(pause).await;
            return whole(200, &json!({"type": "ERROR", "object": status(410)}));
        }
        _ => {}
    }
    let under_way = asked.is_write().then(|| Counted::among(&shared.writes));
    let url = format!("{}{}", shared.upstream, asked.target);
    let request = shared.http.request(asked.method, url);
    let request = request.headers(asked.headers).body(asked.body);
    // A task of its own, since this one is dropped when the client goes away.
    let answer = tokio::spawn(async move {
        if let Some(Fault::LandLate(pause)) = fault {
            sleep(pause).await;
        }
        let answer = request.send().await;
        drop(under_way);
        answer
    });
    let answer = answer.await??;

    let (code, mut headers) = (answer.status(), answer.headers().clone());
    headers.remove("transfer-encoding");
    let frames = answer.bytes_stream().map_ok(Frame::data).err_into();
    let frames = match fault {
        Some(Fault::LoseReply) => return Err("the reply is lost".into()),
        Some(Fault::Cut(after)) => {
            headers.remove("content-length");
            let cut = stream::once(async { Err("the body is cut off".into()) });
            frames.take_until(sleep(after)).chain(cut).boxed()
        }
        _ => frames.boxed(),
    };
    let mut reply = Reply::new(StreamBody::new(frames).boxed_unsync());
    (*reply.status_mut(), *reply.headers_mut()) = (code, headers);
    Ok(reply)
}

fn status(code: u16) -> Value {
    let reason = match code {
        409 => "Conflict",
        410 => "Expired",
        429 => "TooManyRequests",
        _ => "InternalError",
    };
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": "an injected fault"})
}

fn whole(code: u16, body: &Value) -> Result<Reply, Error> {
    let body = Full::from(format!("{body}\n")).map_err(Error::from);
    let reply = hyper::Response::builder().status(code);
    let reply = reply.header("content-type", "application/json");
    Ok(reply.body(body.boxed_unsync())?)
}
