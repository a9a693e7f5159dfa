//! A scripted HTTP server, for faults and for what no real server here can do.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use reqwest::header::{HeaderMap, HeaderValue};
use serde_json::{Value, json};
use tokio::task::{JoinHandle, JoinSet};

use crate::http::{self, Method, Response, runtime};
use crate::{Registry, sha256};

/// A request to a [`MockServer`].
pub struct MockRequest {
    /// Its method.
    pub method: Method,
    /// Its path and query, or the whole URL if it was sent to a proxy.
    pub target: String,
    /// Its headers.
    pub headers: HeaderMap,
    /// Its body.
    pub body: Vec<u8>,
}

impl MockRequest {
    pub(crate) async fn read(request: hyper::Request<Incoming>) -> hyper::Result<Self> {
        let (head, body) = request.into_parts();
        Ok(Self {
            method: head.method,
            target: head.uri.to_string(),
            headers: head.headers,
            body: body.collect().await?.to_bytes().into(),
        })
    }

    /// What the plain-HTTP server at `host` answers to the same request.
    pub fn forward(&self, host: &str) -> Response {
        let target: hyper::Uri = self.target.parse().expect("a request target");
        let url = format!("http://{host}{}", target.path_and_query().expect("a path"));
        let mut headers = self.headers.clone();
        headers.remove("transfer-encoding");
        let request = http::client(None).request(self.method.clone(), url);
        http::send(request.headers(headers).body(self.body.clone())).expect("forward a request")
    }
}

/// Answers on loopback, until dropped.
pub struct MockServer {
    host: String,
    task: JoinHandle<()>,
}

impl MockServer {
    /// Starts answering with `answer`, which may block.
    pub fn start(answer: impl Fn(MockRequest) -> Response + Send + Sync + 'static) -> Self {
        let listener = futures::executor::block_on(
            runtime().spawn(tokio::net::TcpListener::bind("127.0.0.1:0")),
        );
        let listener = listener
            .expect("the task that binds")
            .expect("listen on loopback");
        let host = listener
            .local_addr()
            .expect("the listener's address")
            .to_string();
        let answer = Arc::new(answer);
        let task = runtime().spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let answer = answer.clone();
                let service =
                    hyper::service::service_fn(move |request| serve(request, answer.clone()));
                connections
                    .spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Self { host, task }
    }

    /// `registry` with the referrers API added.
    pub fn with_referrers(registry: &Registry) -> Self {
        let (host, referrers) = (
            registry.host().to_owned(),
            Mutex::new(HashMap::<String, Vec<Value>>::new()),
        );
        Self::start(move |request| {
            let mut referrers = referrers.lock().expect("the referrers");
            if let Some((repository, subject)) = request.target.split_once("/referrers/") {
                let key = format!(
                    "{repository}@{}",
                    subject.split('?').next().unwrap_or_default()
                );
                let media_type = "application/vnd.oci.image.index.v1+json";
                let index = json!({"schemaVersion": 2, "mediaType": media_type, "manifests": referrers.entry(key).or_default()});
                let mut response = Self::reply(200, index.to_string());
                response
                    .headers
                    .insert("content-type", HeaderValue::from_static(media_type));
                return response;
            }
            let mut response = request.forward(&host);
            let manifest: Value = serde_json::from_slice(&request.body).unwrap_or_default();
            if let (Some((repository, _)), Some(subject)) = (
                request.target.split_once("/manifests/"),
                manifest["subject"]["digest"].as_str(),
            ) {
                referrers
                    .entry(format!("{repository}@{subject}"))
                    .or_default()
                    .push(json!({
                        "mediaType": manifest["mediaType"],
                        "digest": sha256(&request.body),
                        "size": request.body.len(),
                        "artifactType": manifest["artifactType"],
                        "annotations": manifest["annotations"],
                    }));
                response
                    .headers
                    .insert("oci-subject", subject.parse().expect("a digest"));
            }
            response
        })
    }

    /// An answer with no headers.
    pub fn reply(status: u16, body: impl Into<Vec<u8>>) -> Response {
        Response {
            status,
            headers: HeaderMap::new(),
            body: body.into(),
        }
    }

    /// `127.0.0.1:PORT`.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// `http://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("http://{}", self.host)
    }
}

impl Drop for MockServer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn serve(
    request: hyper::Request<Incoming>,
    answer: Arc<impl Fn(MockRequest) -> Response + Send + Sync + 'static>,
) -> Result<hyper::Response<Full<Bytes>>, Box<dyn std::error::Error + Send + Sync>> {
    let request = MockRequest::read(request).await?;
    let mut answer = tokio::task::spawn_blocking(move || answer(request)).await?;
    answer.headers.remove("transfer-encoding");
    let mut response = hyper::Response::builder()
        .status(answer.status)
        .body(Full::from(answer.body))?;
    *response.headers_mut() = answer.headers;
    Ok(response)
}
