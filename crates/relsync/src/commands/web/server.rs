//! HTTP: who may ask, and the headers of every answer.

use std::{convert::Infallible, net::IpAddr, rc::Rc, time::Duration};

use http::{HeaderValue, Method, Request, Response, StatusCode, header, uri::Authority};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use relsync_payload::ContentHash;
use tokio::net::TcpListener;

use super::{routes, sources::Sources};

const TEXT: &str = "text/plain; charset=utf-8";
/// The path, the type and the content of each.
const ASSETS: [(&str, &str, &str); 3] = [
    (
        "/app.css",
        "text/css; charset=utf-8",
        include_str!("assets/app.css"),
    ),
    (
        "/app.js",
        "text/javascript; charset=utf-8",
        include_str!("assets/app.js"),
    ),
    (
        "/icon.svg",
        "image/svg+xml",
        include_str!("assets/icon.svg"),
    ),
];
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
    ("allow", "GET, HEAD"),
];

pub async fn serve(listener: TcpListener, sources: Rc<Sources>) -> Infallible {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Most likely out of file descriptors, which spinning would not help.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let sources = sources.clone();
        let service = service_fn(move |request| {
            let sources = sources.clone();
            async move { Ok::<_, Infallible>(respond(&request, &sources).await) }
        });
        // The timer enables hyper's deadline for clients that connect and then say nothing.
        tokio::task::spawn_local(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}

async fn respond<B>(request: &Request<B>, sources: &Sources) -> Response<String> {
    let (uri, host) = (request.uri(), request.headers().get(header::HOST));
    let (status, content_type, body) = if !host.is_some_and(|it| is_loopback(it.as_bytes())) {
        let refusal = "relsync ui answers only under localhost or a loopback address.\n";
        (StatusCode::MISDIRECTED_REQUEST, TEXT, refusal.into())
    } else if ![Method::GET, Method::HEAD].contains(request.method()) {
        (
            StatusCode::METHOD_NOT_ALLOWED,
            TEXT,
            "relsync ui is read-only.\n".into(),
        )
    } else if let Some((_, content_type, body)) = ASSETS.into_iter().find(|it| it.0 == uri.path()) {
        (StatusCode::OK, content_type, body.into())
    } else {
        let page = routes::page(sources, uri.path(), uri.query().unwrap_or_default()).await;
        (
            page.status,
            "text/html; charset=utf-8",
            page.render(&sources.cluster_name),
        )
    };
    let tag = HeaderValue::try_from(format!("\"{}\"", ContentHash::of(body.as_bytes()))).ok();
    let is_known =
        status == StatusCode::OK && request.headers().get(header::IF_NONE_MATCH) == tag.as_ref();
    let mut response = Response::new(if is_known { String::new() } else { body });
    *response.status_mut() = if is_known {
        StatusCode::NOT_MODIFIED
    } else {
        status
    };
    let headers = response.headers_mut();
    headers.extend(tag.map(|it| (header::ETAG, it)));
    for (name, value) in HEADERS.into_iter().chain([("content-type", content_type)]) {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Any other name may belong to a web site that points it at this machine, to read these pages.
/// The port is free, since a tunnel may change it.
fn is_loopback(host: &[u8]) -> bool {
    Authority::try_from(host).is_ok_and(|authority| {
        let host = authority.host();
        let address = host
            .trim_start_matches('[')
            .trim_end_matches(']')
            .parse::<IpAddr>();
        host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|it| it.is_loopback())
    })
}

#[cfg(test)]
mod tests {
    use super::is_loopback;

    #[test]
    fn only_names_that_nobody_else_can_own_are_served() {
        for host in [
            "localhost",
            "LOCALHOST:9000",
            "127.0.0.1:8080",
            "[::1]:8080",
        ] {
            assert!(is_loopback(host.as_bytes()), "{host}");
        }
        for host in [
            "",
            "site.example:8080",
            "localhost.site.example",
            "127.0.0.1.site.example",
            "0.0.0.0",
        ] {
            assert!(!is_loopback(host.as_bytes()), "{host}");
        }
    }
}
