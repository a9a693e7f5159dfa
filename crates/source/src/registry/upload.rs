//! Uploads a blob, and starts again if the registry is busy or the connection breaks.

use std::sync::{Arc, OnceLock};

use futures::TryStreamExt;
use reqwest::{Method, StatusCode, header};

use super::Repository;
use crate::error::{ErrorKind, Result};
use crate::http::{self, Body, ByteStream, Request, retry};
use crate::manifest::Descriptor;

impl Repository {
    /// A stream can be sent only once, so each attempt calls `open` and begins a new upload.
    pub async fn put_blob<F>(&self, blob: &Descriptor, open: impl Fn() -> F) -> Result<()>
    where
        F: Future<Output = Result<ByteStream>>,
    {
        let mut attempt = 0;
        loop {
            let mut upload = self.begin_upload(blob).await?;
            // An upload that fails because its source did would otherwise blame the registry.
            let source_error = Arc::new(OnceLock::new());
            let seen = source_error.clone();
            let content = open()
                .await?
                .inspect_err(move |error| drop(seen.set(error.clone())));
            upload.body = Body::Stream(Some(reqwest::Body::wrap_stream(content)));
            let sent = self.session.send(&self.name, self.access, upload).await;
            let (wait, error) = match source_error.get().cloned().map_or(sent, Err) {
                Ok(response) if response.status().is_success() => return Ok(()),
                Ok(response) => {
                    let wait = match response.status() {
                        // The token expired. Beginning the next upload gets a new one.
                        StatusCode::UNAUTHORIZED => retry::backoff(attempt),
                        status => retry::wait(status, response.headers(), attempt),
                    };
                    (wait, self.status_error(response).await)
                }
                Err(error) if error.kind() == ErrorKind::Retrieve => {
                    (retry::backoff(attempt), error)
                }
                Err(error) => return Err(error),
            };
            tokio::time::sleep(wait.ok_or(error)?).await;
            attempt += 1;
        }
    }

    /// The request, without its body, that completes a new upload.
    async fn begin_upload(&self, blob: &Descriptor) -> Result<Request> {
        let start = self.request(Method::POST, "blobs/uploads/")?;
        let started = self
            .write(start.header(header::CONTENT_LENGTH, "0"))
            .await?;
        let mut url = http::location(&started)
            .ok_or_else(|| ErrorKind::Write.because("the registry did not say where to upload"))?;
        url.query_pairs_mut()
            .append_pair("digest", &blob.digest.to_string());
        let mut upload =
            Request::new(Method::PUT, url).header(header::CONTENT_TYPE, "application/octet-stream");
        upload
            .headers
            .insert(header::CONTENT_LENGTH, blob.size.into());
        Ok(upload)
    }
}
