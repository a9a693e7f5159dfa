//! Made-up releases and requests for unit tests.

use std::sync::Arc;

use relsync_payload::Release;
use relsync_source::{Digest, Reference};
use serde_json::Value;

use crate::Request;

/// The image of `version`, by digest.
pub(crate) fn image(version: &str) -> Reference {
    let digest = Digest::of(version.as_bytes());
    format!("registry.example/app@{digest}").parse().unwrap()
}

pub(crate) fn release(version: &str) -> Arc<Release> {
    let mut release = Release::empty();
    release.info.version = version.parse().unwrap();
    Arc::new(release)
}

pub(crate) fn request(spec: Value) -> Request {
    Request::new(&serde_json::from_value(spec).unwrap(), None)
}
