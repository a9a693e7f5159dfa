//! The manifests that this process fetched last.
//!
//! Registries count each GET of a manifest against a pull quota, and a rejected candidate is
//! retried every minute. With a copy here, a HEAD request shows that nothing has changed.

use std::collections::VecDeque;

use bytes::Bytes;
use parking_lot::Mutex;

const MAX_ENTRY_BYTES: usize = 256 << 10;
const MAX_TOTAL_BYTES: usize = 4 << 20;

/// By reference, the newest first.
static MANIFESTS: Mutex<VecDeque<(String, Bytes)>> = Mutex::new(VecDeque::new());

pub(super) fn get(name: &str) -> Option<Bytes> {
    let all = MANIFESTS.lock();
    all.iter().find(|it| it.0 == name).map(|it| it.1.clone())
}

/// Replaces the copy of `name`, or removes it if the manifest no longer exists.
pub(super) fn set(name: String, manifest: Option<&Bytes>) {
    let mut all = MANIFESTS.lock();
    all.retain(|it| it.0 != name);
    if let Some(bytes) = manifest.filter(|it| it.len() <= MAX_ENTRY_BYTES) {
        all.push_front((name, bytes.clone()));
    }
    let mut total = 0;
    all.retain(|(name, bytes)| {
        total += name.len() + bytes.len();
        total <= MAX_TOTAL_BYTES
    });
}
