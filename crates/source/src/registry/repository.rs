//! The requests of the distribution spec, for one repository.

use std::{collections::BTreeSet, sync::Arc};

use bytes::Bytes;
use reqwest::header::{self, HeaderValue};
use reqwest::{Method, Response, StatusCode};
use serde::Deserialize;
use url::Url;

use super::{Access, Session, manifest_cache};
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::http::{self, Body, ByteStream, Request};
use crate::limits::Cap;
use crate::manifest::{self, Descriptor, Manifest, null_as_default};
use crate::{Digest, Reference};

/// Ends a listing whose pages link to each other for ever.
const MAX_PAGES: usize = 1000;
/// Some registries cut a page of tags to this many, whatever was asked for.
const MIN_FULL_PAGE: usize = 50;

#[derive(Clone)]
pub(crate) struct Repository {
    pub session: Arc<Session>,
    pub name: Reference,
    pub access: Access,
}

#[derive(Default, Deserialize)]
struct ErrorReply {
    errors: Vec<ErrorEntry>,
}

#[derive(Deserialize)]
struct ErrorEntry {
    message: String,
}

impl Repository {
    pub(super) fn request(&self, method: Method, path: &str) -> Result<Request> {
        Ok(Request::new(method, self.session.url(&self.name, path)?))
    }

    /// `None` for 404, and an error for any other failure.
    async fn find(&self, request: Request) -> Result<Option<Response>> {
        let response = self.session.send(&self.name, self.access, request).await?;
        match response.status() {
            StatusCode::NOT_FOUND => Ok(None),
            status if status.is_success() => Ok(Some(response)),
            _ => Err(self.status_error(response).await),
        }
    }

    pub(super) async fn write(&self, request: Request) -> Result<Response> {
        let response = self.session.send(&self.name, self.access, request).await?;
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(self.status_error(response).await)
        }
    }

    pub(super) async fn status_error(&self, response: Response) -> Error {
        let (server, status) = (http::origin(response.url()), response.status());
        let detail = match status.as_u16() {
            401 | 403 => {
                "; check the repository's name, and that the pull Secret or login may use it"
                    .to_owned()
            }
            429 => "; the registry limits requests, so wait, log in or use a mirror".to_owned(),
            _ => {
                let http = &self.session.http;
                let body = http
                    .read(response, http.limits.token(), "the error")
                    .await
                    .unwrap_or_default();
                let reply: ErrorReply = serde_json::from_slice(&body).unwrap_or_default();
                reply
                    .errors
                    .first()
                    .map(|error| format!(": {}", excerpt(&error.message)))
                    .unwrap_or_default()
            }
        };
        let kind = if self.access == Access::Push {
            ErrorKind::Write
        } else {
            ErrorKind::Retrieve
        };
        kind.because(format!("{server} answered {status}{detail}"))
    }

    pub async fn manifest(&self, tag_or_digest: &str) -> Result<Option<Bytes>> {
        let request = |method| {
            let request = self.request(method, &format!("manifests/{tag_or_digest}"));
            request.map(|request| request.header(header::ACCEPT, manifest::ACCEPTED))
        };
        let name = format!("{} {tag_or_digest}", self.name.name());
        if let Some(cached) = manifest_cache::get(&name) {
            // The registry also checks here that this client may read the manifest.
            let (digest, mut head) = (Digest::of(&cached), request(Method::HEAD)?);
            let etag = HeaderValue::try_from(format!("\"{digest}\""));
            head.headers
                .extend(etag.map(|etag| (header::IF_NONE_MATCH, etag)));
            let response = self.session.send(&self.name, self.access, head).await?;
            let status = response.status();
            if status == StatusCode::NOT_MODIFIED
                || (status.is_success() && claimed_digest(&response) == Some(digest))
            {
                return Ok(Some(cached));
            }
        }
        let Some(response) = self.find(request(Method::GET)?).await? else {
            manifest_cache::set(name, None);
            return Ok(None);
        };
        let (http, claimed) = (&self.session.http, claimed_digest(&response));
        let bytes = http
            .read(response, http.limits.manifest(), "the manifest")
            .await?;
        // For a tag, the registry's digest header is the only thing to check against.
        if let Some(expected) = tag_or_digest.parse().ok().or(claimed) {
            Digest::of(&bytes).must_be(expected)?;
        }
        manifest_cache::set(name, claimed.and(Some(&bytes)));
        Ok(Some(bytes))
    }

    pub async fn blob(&self, digest: Digest) -> Result<Option<ByteStream>> {
        let response = self
            .find(self.request(Method::GET, &format!("blobs/{digest}"))?)
            .await?;
        let http = &self.session.http;
        Ok(response.map(|response| http.stream(response, http.limits.layer_timeout)))
    }

    pub async fn has_blob(&self, digest: Digest) -> Result<bool> {
        Ok(self
            .find(self.request(Method::HEAD, &format!("blobs/{digest}"))?)
            .await?
            .is_some())
    }

    /// Returns whether the registry itself lists the manifest among its subject's referrers.
    pub async fn put_manifest(&self, tag_or_digest: &str, manifest: &Manifest) -> Result<bool> {
        let media_type = HeaderValue::from_str(manifest.media_type())
            .map_err(|_| ErrorKind::Content.because("the manifest's media type is malformed"))?;
        let mut request = self.request(Method::PUT, &format!("manifests/{tag_or_digest}"))?;
        request.headers.insert(header::CONTENT_TYPE, media_type);
        request.body = Body::Bytes(manifest.bytes.clone());
        Ok(self
            .write(request)
            .await?
            .headers()
            .contains_key("oci-subject"))
    }

    /// What the referrers API lists for `subject`: nothing if the registry has no such API.
    pub async fn referrers(&self, subject: Digest) -> Result<Vec<Descriptor>> {
        let first = self
            .request(Method::GET, &format!("referrers/{subject}"))?
            .header(header::ACCEPT, manifest::OCI_INDEX);
        let response = self.session.send(&self.name, self.access, first).await?;
        // The spec asks for 404, but proxies and older registries meet an unknown path in other ways.
        let content_type = response.headers().get(header::CONTENT_TYPE);
        let is_web_page =
            content_type.is_some_and(|value| value.as_bytes().starts_with(b"text/html"));
        if matches!(
            (response.status().as_u16(), is_web_page),
            (400..=406 | 501, _) | (200, true)
        ) {
            return Ok(Vec::new());
        }
        let pages = self
            .pages(
                response,
                self.session.http.limits.manifest(),
                "the list of referrers",
            )
            .await?;
        let indexes = pages.iter().map(|page| manifest::readable_entries(page));
        Ok(indexes.collect::<Result<Vec<_>>>()?.concat())
    }

    pub async fn tags(&self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Page {
            #[serde(deserialize_with = "null_as_default")]
            tags: Vec<String>,
        }
        let (cap, what) = (self.session.http.limits.graph(), "the list of tags");
        let (mut tags, mut total, mut last) = (BTreeSet::new(), 0, None::<String>);
        for _ in 0..MAX_PAGES {
            let mut request = self.request(Method::GET, "tags/list?n=1000")?;
            request
                .url
                .query_pairs_mut()
                .extend_pairs(last.iter().map(|tag| ("last", tag)));
            let first = self.find(request).await?.ok_or_else(|| {
                ErrorKind::Retrieve.not_found("the repository was not found; check its name")
            })?;
            let (pages, known) = (self.pages(first, cap, what).await?, tags.len());
            for page in &pages {
                total += page.len() as u64;
                let page: Page = serde_json::from_slice(page).map_err(|error| {
                    ErrorKind::Content.because(format!("{what} is malformed: {}", excerpt(error)))
                })?;
                last = page.tags.last().cloned();
                tags.extend(page.tags);
            }
            // Without a Link header, only asking shows whether a long page was the last.
            if pages.len() > 1 || tags.len() - known < MIN_FULL_PAGE {
                return Ok(tags.into_iter().collect());
            }
            cap.check(total, what)?;
        }
        Err(ErrorKind::Content.because(format!("{what} has more than {MAX_PAGES} pages")))
    }

    /// The bodies of `response` and of the pages that it links to, within `cap` together.
    async fn pages(&self, mut response: Response, cap: Cap, what: &str) -> Result<Vec<Bytes>> {
        let (mut pages, mut total) = (Vec::new(), 0);
        while pages.len() < MAX_PAGES {
            if !response.status().is_success() {
                return Err(self.status_error(response).await);
            }
            let next = next_page(&response);
            let page = self.session.http.read(response, cap, what).await?;
            total += page.len() as u64;
            cap.check(total, what)?;
            pages.push(page);
            let Some(next) = next else { return Ok(pages) };
            response = self
                .session
                .send(&self.name, self.access, Request::get(next))
                .await?;
        }
        Err(ErrorKind::Content.because(format!("{what} has more than {MAX_PAGES} pages")))
    }
}

fn claimed_digest(response: &Response) -> Option<Digest> {
    let value = response.headers().get("docker-content-digest")?;
    value.to_str().ok()?.parse().ok()
}

fn next_page(response: &Response) -> Option<Url> {
    let values = response
        .headers()
        .get_all(header::LINK)
        .iter()
        .filter_map(|value| value.to_str().ok());
    let mut links = values
        .flat_map(|value| value.split('<'))
        .filter_map(|link| link.split_once('>'));
    let (target, _) =
        links.find(|(_, params)| params.replace(['"', ' '], "").contains("rel=next"))?;
    response.url().join(target).ok()
}
