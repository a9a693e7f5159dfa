//! Blocking HTTP, usable from any thread.

use std::sync::LazyLock;
use std::time::Duration;

use reqwest::header::HeaderMap;
pub use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

/// A runtime that lives as long as the process, for connections and mock servers.
pub fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let runtime = Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            .build();
        runtime.expect("start a runtime")
    });
    &RUNTIME
}

/// A client that uses no proxy and trusts only the given certificate authority, if any.
pub fn client(ca_pem: Option<&str>) -> reqwest::Client {
    build(
        reqwest::Client::builder().timeout(Duration::from_secs(60)),
        ca_pem,
    )
}

/// Like [`client`], for answers that never end.
pub(crate) fn streaming_client(ca_pem: Option<&str>) -> reqwest::Client {
    build(reqwest::Client::builder(), ca_pem)
}

fn build(builder: reqwest::ClientBuilder, ca_pem: Option<&str>) -> reqwest::Client {
    let roots = ca_pem.map(|pem| reqwest::Certificate::from_pem(pem.as_bytes()).expect("a CA"));
    builder
        .no_proxy()
        .tls_certs_only(roots)
        .build()
        .expect("build an HTTP client")
}

/// A whole response.
#[derive(Debug)]
pub struct Response {
    /// The status code.
    pub status: u16,
    /// The headers.
    pub headers: HeaderMap,
    /// The body.
    pub body: Vec<u8>,
}

impl Response {
    /// Whether the status is 2xx.
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The body as JSON, or null if it is something else.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// The response if it is a success, else its status and body.
    pub fn success(self) -> Result<Self, String> {
        if self.is_success() {
            Ok(self)
        } else {
            Err(format!("{}: {}", self.status, self.text()))
        }
    }
}

/// Sends a request. The error is for a request that got no answer.
pub fn send(request: RequestBuilder) -> Result<Response, String> {
    let exchange = runtime().spawn(async move {
        let response = request.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Ok(Response {
            status,
            headers,
            body: response.bytes().await?.into(),
        })
    });
    let result = futures::executor::block_on(exchange).expect("the request task ended");
    result.map_err(|error: reqwest::Error| format!("{error:?}"))
}

/// Gets a plain-HTTP URL.
pub fn get(url: &str) -> Result<Response, String> {
    static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| client(None));
    send(CLIENT.get(url))
}
