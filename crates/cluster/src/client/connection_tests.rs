//! Real HTTP over in-memory connections, on a paused clock.

use std::{convert::Infallible, io, pin::Pin, task, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::StreamBody;
use hyper::{
    body::{Frame, Incoming},
    rt::{Read, ReadBufCursor, Write},
    server::conn::{http1, http2},
};
use hyper_util::{
    client::legacy::connect::{Connected, Connection},
    rt::{TokioExecutor, TokioIo},
};
use kube::client::ConfigExt;
use tokio::{
    io::DuplexStream,
    sync::watch,
    time::{sleep, timeout},
};

use crate::{
    ApiResource, Cluster, Detail, Query, RequestCounts, WatchEvent, connections::Connections,
};

/// The client's end of a connection, and whether it has agreed on HTTP/2.
struct Pipe(TokioIo<DuplexStream>, bool);

impl Connection for Pipe {
    fn connected(&self) -> Connected {
        if self.1 {
            Connected::new().negotiated_h2()
        } else {
            Connected::new()
        }
    }
}

type Polled<T> = task::Poll<io::Result<T>>;

impl Read for Pipe {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut task::Context,
        buffer: ReadBufCursor,
    ) -> Polled<()> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl Write for Pipe {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut task::Context, bytes: &[u8]) -> Polled<usize> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut task::Context) -> Polled<()> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut task::Context) -> Polled<()> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

const EMPTY: &str = r#"{"metadata": {"resourceVersion": "1"}}"#;

/// Every object is empty. A watch sends a bookmark each minute, and ends when it was asked to.
async fn answer(
    request: Request<Incoming>,
) -> Result<Response<impl hyper::body::Body<Data = Bytes, Error = Infallible>>, Infallible> {
    let uri = request.uri().to_string();
    let body = match uri.split_once("timeoutSeconds=") {
        None => stream::iter([EMPTY.to_owned()]).boxed(),
        Some((_, seconds)) => {
            let bookmark = format!("{{\"type\": \"BOOKMARK\", \"object\": {EMPTY}}}\n");
            let each_minute = |line| async { (sleep(Duration::from_mins(1)).await, line).1 };
            let end = sleep(Duration::from_secs(seconds.parse().unwrap()));
            stream::repeat(bookmark)
                .then(each_minute)
                .take_until(end)
                .boxed()
        }
    };
    Ok(Response::new(StreamBody::new(
        body.map(|text| Ok(Frame::data(text.into()))),
    )))
}

/// A cluster, and a sender that makes the connections open at the time go silent.
fn connect(is_http2: bool) -> (Cluster, watch::Sender<()>) {
    let silence = watch::Sender::new(());
    let silencer = silence.clone();
    let connector = tower::service_fn(move |_| {
        let ((client, server), mut silenced) = (tokio::io::duplex(1 << 16), silence.subscribe());
        let (server, service) = (TokioIo::new(server), hyper::service::service_fn(answer));
        tokio::spawn(async move {
            let mut serve = std::pin::pin!(async {
                let mut http2 = http2::Builder::new(TokioExecutor::new());
                match is_http2 {
                    true => {
                        http2
                            .max_concurrent_streams(100)
                            .serve_connection(server, service)
                            .await
                    }
                    false => {
                        http1::Builder::new()
                            .serve_connection(server, service)
                            .await
                    }
                }
            });
            tokio::select! {
                _ = &mut serve => {}
                _ = silenced.changed() => std::future::pending().await,
            }
        });
        std::future::ready(Ok::<_, Infallible>(Pipe(TokioIo::new(client), is_http2)))
    });
    let config = kube::Config::new("http://api.invalid".parse().unwrap());
    let connections = Connections::over(connector);
    let used = connections.clone();
    let service = tower::ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .service_fn(move |request| used.clone().send(request));
    let client = kube::Client::new(service, "default");
    let cluster = Cluster::build(client, Some(connections), RequestCounts::default(), None);
    (cluster, silencer)
}

/// Follows a collection, and counts its lists.
fn follow(cluster: &Cluster) -> watch::Receiver<u32> {
    let (cluster, (count, lists)) = (cluster.clone(), watch::channel(0));
    tokio::spawn(async move {
        let query = Query::all(ApiResource::secrets(), Detail::Metadata);
        let handle = |event| {
            count.send_modify(|it| *it += u32::from(matches!(event, WatchEvent::ListEnded(_))))
        };
        cluster.follow(&query, handle).await
    });
    lists
}

async fn answers_at_once(cluster: &Cluster) -> bool {
    let address = ApiResource::secrets().at("a", "b");
    let reply = timeout(Duration::from_secs(1), cluster.get(&address)).await;
    matches!(reply, Ok(Ok(_)))
}

#[tokio::test(start_paused = true)]
async fn a_silent_connection_is_replaced_with_its_watches_within_45_seconds() {
    for (is_http2, healthy_for) in [(true, 200), (true, 241), (false, 200), (false, 212)] {
        let (cluster, silence) = connect(is_http2);
        let lists = follow(&cluster);
        assert!(answers_at_once(&cluster).await);
        sleep(Duration::from_secs(healthy_for)).await;
        assert_eq!(*lists.borrow(), 1, "a healthy watch needs no second list");

        silence.send_replace(());
        sleep(Duration::from_secs(45)).await;
        assert_eq!(*lists.borrow(), 2, "HTTP/2: {is_http2}");
        assert!(answers_at_once(&cluster).await, "HTTP/2: {is_http2}");
    }
}

#[tokio::test(start_paused = true)]
async fn more_watches_than_one_connection_carries_hold_up_nothing() {
    let (cluster, _silence) = connect(true);
    for _ in 0..250 {
        let mut lists = follow(&cluster);
        let listed = timeout(Duration::from_secs(1), lists.wait_for(|count| *count == 1));
        assert!(listed.await.is_ok());
    }
    assert!(answers_at_once(&cluster).await);
}

#[tokio::test(start_paused = true)]
async fn the_lease_does_not_use_a_connection_again_that_left_a_call_unanswered() {
    let (cluster, silence) = connect(true);
    let lease = cluster.for_lease();
    assert!(answers_at_once(&lease).await);
    silence.send_replace(());
    assert!(!answers_at_once(&lease).await);
    assert!(answers_at_once(&lease).await);
}
