//! A scripted HTTP server for unit tests.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

/// The public key of RFC 8410's example.
pub(crate) const PUBLIC_KEY: &str = "-----BEGIN PUBLIC KEY-----\nMCowBQYDK2VwAyEAGb9ECWmEzf6FQbrBZ9w7lshQhqowtrbLDFw4rXAxZuE=\n-----END PUBLIC KEY-----\n";

/// Answers each request with the raw bytes that `answer` makes of it. A reply that does not say
/// `Connection: close` leaves the connection hanging.
pub(crate) struct Server {
    pub host: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    pub async fn start(answer: impl Fn(&str) -> Vec<u8> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self {
            host: listener.local_addr().unwrap().to_string(),
            requests: Arc::default(),
        };
        crate::http::retry::forget(&server.url());
        let (requests, answer) = (server.requests.clone(), Arc::new(answer));
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (requests, answer, mut stream) =
                    (requests.clone(), answer.clone(), BufReader::new(stream));
                tokio::spawn(async move {
                    let mut request = String::new();
                    while !request.ends_with("\r\n\r\n")
                        && stream.read_line(&mut request).await? > 0
                    {}
                    let length = request
                        .lines()
                        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                    let mut body = vec![0; length.unwrap_or(0)];
                    stream.read_exact(&mut body).await?;
                    request.push_str(&String::from_utf8_lossy(&body));
                    let reply = answer(&request);
                    requests.lock().unwrap().push(request);
                    stream.write_all(&reply).await?;
                    if !String::from_utf8_lossy(&reply).contains("Connection: close") {
                        stream.read_to_end(&mut Vec::new()).await?;
                    }
                    std::io::Result::Ok(())
                });
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.host)
    }

    /// Each request so far, with its headers and body.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

/// A whole reply. Each of `headers` ends in CRLF.
pub(crate) fn reply(status: u16, headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let head = format!(
        "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n",
        body.as_ref().len()
    );
    [head.as_bytes(), body.as_ref()].concat()
}

/// A folder of third-party files that the repository does not carry.
pub(crate) fn corpus(folder: &str) -> Option<PathBuf> {
    let root = std::env::var_os("RELSYNC_CORPUS").map(PathBuf::from);
    if root.is_none() {
        eprintln!("SKIPPED: RELSYNC_CORPUS is not set");
    }
    root.map(|root| root.join(folder))
}
