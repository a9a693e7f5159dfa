//! HTTP with deadlines, size caps, retries, and redirects that never send credentials to another origin.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Response};
use tokio::time::{Instant, timeout, timeout_at};
use url::{Origin, Url};

use crate::Limits;
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::limits::Cap;

mod pool;
pub(crate) mod retry;

pub use pool::ClientCertificate;
pub(crate) use relsync_net::proxy::is_loopback;

pub(crate) type ByteStream = BoxStream<'static, Result<Bytes>>;

const MAX_REDIRECTS: usize = 10;

/// Sends requests. Cheap to make and to clone.
#[derive(Clone)]
pub(crate) struct Http {
    pool: Arc<pool::Pool>,
    pub limits: Limits,
    /// A `Retry-After` delays only the requests with the same scope.
    scope: String,
}

pub(crate) struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Body,
    /// An Authorization header, and the only origin that may see it.
    pub authorization: Option<(Origin, HeaderValue)>,
}

pub(crate) enum Body {
    None,
    Bytes(Bytes),
    /// Can be sent once, so the request is neither retried nor redirected.
    Stream(Option<reqwest::Body>),
}

/// A request that got no answer.
pub(crate) struct Failure {
    pub cause: Cause,
    pub error: Error,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// No connection, or no TLS on it.
    Connect,
    /// The connection closed, or what came back was not HTTP.
    Broken,
    Other,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            cause: Cause::Other,
            error,
        }
    }
}

impl Request {
    pub fn new(method: Method, url: Url) -> Self {
        Self {
            method,
            url,
            headers: HeaderMap::new(),
            body: Body::None,
            authorization: None,
        }
    }

    pub fn get(url: Url) -> Self {
        Self::new(Method::GET, url)
    }

    pub fn header(mut self, name: HeaderName, value: &'static str) -> Self {
        self.headers.insert(name, HeaderValue::from_static(value));
        self
    }

    pub fn form(url: Url, fields: &[(&str, &str)]) -> Self {
        let form = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fields)
            .finish();
        Self {
            body: Body::Bytes(form.into()),
            ..Self::new(Method::POST, url)
        }
        .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
    }

    pub fn can_repeat(&self) -> bool {
        !matches!(self.body, Body::Stream(_))
    }
}

impl Http {
    pub fn new(
        ca_pem: Option<&[u8]>,
        client: Option<&ClientCertificate>,
        limits: Limits,
    ) -> Result<Self> {
        Ok(Self {
            pool: pool::Pool::shared(ca_pem, client)?,
            limits,
            scope: String::new(),
        })
    }

    /// The same connections, for requests that a server throttles separately from others.
    pub fn scoped(&self, scope: String) -> Self {
        Self {
            scope,
            ..self.clone()
        }
    }

    /// Sends `request`, following redirects and retrying while the server says that it is busy.
    pub async fn send(&self, request: &mut Request) -> Result<Response, Failure> {
        let key = (origin(&request.url), self.scope.clone());
        if let Err(until) = retry::wait_out(&key).await {
            return Err(ErrorKind::Retrieve
                .because(format!(
                    "{} limits requests, and asked for none before {until:.0} (Retry-After); wait, log in or use a mirror",
                    key.0
                ))
                .into());
        }
        let mut attempt = 0;
        loop {
            let outcome = self.follow_redirects(request).await;
            let wait = match &outcome {
                Ok(response) => retry::wait(response.status(), response.headers(), attempt),
                // The server may have closed a pooled connection just as it was reused.
                Err(failure) => {
                    (failure.cause == Cause::Broken && attempt == 0).then_some(Duration::ZERO)
                }
            };
            match wait {
                Some(wait) if request.can_repeat() => tokio::time::sleep(wait).await,
                _ => {
                    if let Ok(response) = &outcome {
                        retry::remember(key, response.status(), response.headers());
                    }
                    return outcome;
                }
            }
            attempt += 1;
        }
    }

    async fn follow_redirects(&self, request: &mut Request) -> Result<Response, Failure> {
        let mut url = request.url.clone();
        for _ in 0..MAX_REDIRECTS {
            let response = self.send_once(request, &url).await?;
            let next = match location(&response) {
                Some(next) if response.status().is_redirection() && request.can_repeat() => next,
                _ => return Ok(response),
            };
            // A form holds credentials, as the Authorization header does.
            let leaks = request.method == Method::POST && next.origin() != url.origin();
            if leaks || (url.scheme() == "https" && next.scheme() != "https") {
                let (from, to) = (origin(&url), origin(&next));
                return Err(ErrorKind::Retrieve
                    .because(format!(
                        "{from} redirects to {to}, which is not safe to follow"
                    ))
                    .into());
            }
            url = next;
        }
        Err(ErrorKind::Retrieve
            .because(format!("{} redirects in a loop", origin(&request.url)))
            .into())
    }

    async fn send_once(&self, request: &mut Request, url: &Url) -> Result<Response, Failure> {
        let client = self.pool.client(url).await?;
        let mut builder = client
            .request(request.method.clone(), url.clone())
            .headers(request.headers.clone());
        if let Some((_, value)) = request
            .authorization
            .as_ref()
            .filter(|(home, _)| *home == url.origin())
        {
            builder = builder.header(header::AUTHORIZATION, value);
        }
        let mut deadline = self.limits.stall_timeout;
        match &mut request.body {
            Body::None => {}
            Body::Bytes(bytes) => builder = builder.body(bytes.clone()),
            Body::Stream(stream) => {
                builder = builder.body(stream.take().unwrap_or_default());
                deadline = self.limits.layer_timeout;
            }
        }
        match timeout(deadline, builder.send()).await {
            Ok(answer) => answer.map_err(|error| unanswered(url, &error)),
            Err(_) => Err(ErrorKind::Retrieve
                .because(format!(
                    "{} did not answer within {deadline:?}",
                    origin(url)
                ))
                .into()),
        }
    }

    /// The body of `response`, which must arrive within `total` and never stall.
    pub fn stream(&self, response: Response, total: Duration) -> ByteStream {
        let (stall, end) = (self.limits.stall_timeout, Instant::now() + total);
        futures::stream::try_unfold(response, move |mut response| async move {
            let problem = match timeout_at(end.min(Instant::now() + stall), response.chunk()).await
            {
                Ok(Ok(chunk)) => return Ok(chunk.map(|chunk| (chunk, response))),
                Ok(Err(error)) => format!("was cut short ({})", root_cause(&error)),
                Err(_) if Instant::now() >= end => format!("took longer than {total:?}"),
                Err(_) => format!("stalled for {stall:?}"),
            };
            Err(ErrorKind::Retrieve.because(format!(
                "the download from {} {problem}",
                origin(response.url())
            )))
        })
        .boxed()
    }

    /// The whole body of a small `response`.
    pub async fn read(&self, response: Response, cap: Cap, what: &str) -> Result<Bytes> {
        cap.check(response.content_length().unwrap_or(0), what)?;
        collect(
            self.stream(response, self.limits.stall_timeout * 2),
            cap,
            what,
        )
        .await
    }
}

pub(crate) async fn collect(mut stream: ByteStream, cap: Cap, what: &str) -> Result<Bytes> {
    let mut bytes = Vec::new();
    while let Some(chunk) = stream.next().await.transpose()? {
        cap.check((bytes.len() + chunk.len()) as u64, what)?;
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes.into())
}

fn unanswered(url: &Url, error: &reqwest::Error) -> Failure {
    let detail = root_cause(error);
    let (cause, advice) =
        if detail.contains("received fatal alert") && detail.contains("Certificate") {
            (
                Cause::Other,
                "; it requires a client certificate that it trusts",
            )
        } else if detail.contains("certificate") {
            (Cause::Other, "; if it has a private CA, supply that CA")
        } else if detail.contains("InvalidContentType") {
            (
                Cause::Connect,
                "; it seems to speak plain HTTP, which must be allowed explicitly",
            )
        } else if error.is_connect() {
            (Cause::Connect, "; check the address and any proxy settings")
        } else {
            (Cause::Broken, "")
        };
    let error =
        ErrorKind::Retrieve.because(format!("cannot reach {}: {detail}{advice}", origin(url)));
    Failure { cause, error }
}

/// The innermost error. The outer ones repeat the URL, whose query may be a signed token.
fn root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(std::error::Error::source(error), |cause| cause.source());
    causes
        .last()
        .map_or_else(|| "the request failed".to_owned(), excerpt)
}

/// Scheme, host and port: the part of a URL that is safe to show.
pub(crate) fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

pub(crate) fn location(response: &Response) -> Option<Url> {
    response
        .url()
        .join(response.headers().get(header::LOCATION)?.to_str().ok()?)
        .ok()
}

/// Parses a URL that a user gave for `what`, without repeating it: it may hold a password.
pub(crate) fn web_url(text: &str, what: &str) -> Result<Url> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(ErrorKind::Invalid.because(format!(
            "the URL of {what} must be a valid http:// or https:// URL"
        ))),
    }
}

/// An Authorization header that debug output leaves out.
pub(crate) fn secret_header(scheme: &str, secret: &str) -> Result<HeaderValue> {
    let mut value =
        HeaderValue::from_str(&format!("{scheme} {}", secret.trim())).map_err(|_| {
            ErrorKind::Invalid.because("the token has characters that HTTP does not allow")
        })?;
    value.set_sensitive(true);
    Ok(value)
}
