//! Downloads each image once for all releases that want it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use relsync_api::{Registry, Verification};
use relsync_cluster::off_thread;
use relsync_model::Signer;
use relsync_source::{Digest, ErrorKind, Reference};
use relsync_store::PackedPayload;
use tokio::sync::{OnceCell, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use crate::{LoadError, LoadErrorKind, VerifiedPayload};

/// How many releases load from one registry at a time. The rest wait, and take no memory for it.
const LOADS: usize = 16;
/// A load that takes longer is large or stuck, and gives its permit to the next.
const PERMIT_TIMEOUT: Duration = Duration::from_secs(1);

/// A policy as the spec has it, and the digests of its trusted roots.
pub(crate) type PolicyId = (Verification, Vec<Digest>);

/// One image, shared by the releases that load it.
#[derive(Default)]
pub(crate) struct Download {
    /// The payload, or why the image's intact layers are none. Another try would change neither.
    payload: OnceCell<Result<PackedPayload, LoadError>>,
    /// Who signed it, under each policy that has verified it.
    verified: Mutex<Vec<(PolicyId, Vec<Signer>)>>,
}

impl Download {
    /// The payload and its signers, if it is downloaded and `policy` has verified it.
    pub fn verified_by(
        &self,
        policy: &PolicyId,
    ) -> Option<(Result<PackedPayload, LoadError>, Vec<Signer>)> {
        let verified = self.verified.lock();
        let (_, signers) = verified.iter().find(|(known, _)| known == policy)?;
        Some((self.payload.get()?.clone(), signers.clone()))
    }

    pub fn note_signers(&self, policy: PolicyId, signers: &[Signer]) {
        let mut verified = self.verified.lock();
        verified.retain(|(known, _)| *known != policy);
        verified.push((policy, signers.to_vec()));
    }

    /// Downloads `image`, unless another release has. The outer error is one that a retry may not have.
    pub async fn fetch(
        &self,
        image: &dyn VerifiedPayload,
        requested_version: Option<&str>,
        downloads: &Downloads,
    ) -> Result<Result<PackedPayload, LoadError>, LoadError> {
        let fetch = || async {
            let contents = match image.fetch().await {
                Err(error)
                    if matches!(
                        error.kind,
                        LoadErrorKind::Source(ErrorKind::Limit | ErrorKind::Content)
                    ) =>
                {
                    return Ok(Err(error));
                }
                result => result?,
            };
            let hint = (contents.version_annotation).or(requested_version.map(str::to_owned));
            let pack = move || PackedPayload::pack(&contents.files, hint.as_deref());
            Ok(Ok(downloads.parse(pack).await))
        };
        self.payload.get_or_try_init(fetch).await.cloned()
    }
}

/// The downloads that some release still holds, by image, registry settings and version hint.
pub struct Downloads {
    shared: Register<Download>,
    /// By registry, so that one that hangs holds up nobody who uses another.
    permits: Register<Semaphore>,
    /// Bounds the memory and the threads that parsing takes, however many releases load.
    parsers: Arc<Semaphore>,
}

/// Values that last for as long as anyone holds them.
type Register<T> = Mutex<HashMap<String, Weak<T>>>;

fn find_or_add<T>(register: &Register<T>, key: String, new: impl FnOnce() -> T) -> Arc<T> {
    let mut register = register.lock();
    register.retain(|_, value| value.strong_count() > 0);
    let found = register.get(&key).and_then(Weak::upgrade);
    let value = found.unwrap_or_else(|| Arc::new(new()));
    register.insert(key, Arc::downgrade(&value));
    value
}

impl Default for Downloads {
    fn default() -> Self {
        Self {
            shared: Mutex::default(),
            permits: Mutex::default(),
            parsers: Arc::new(Semaphore::new(2)),
        }
    }
}

impl Downloads {
    /// The place for the download of `image`, which lasts for as long as anyone holds it.
    pub(crate) fn join(
        &self,
        image: &Reference,
        version: Option<&str>,
        registry: &Registry,
    ) -> Arc<Download> {
        let key = format!("{image} {version:?} {registry:?}");
        find_or_add(&self.shared, key, Download::default)
    }

    /// Waits for a permit to load `image`, which lasts until the result is dropped or time is up.
    pub(crate) async fn permit(
        &self,
        image: &Reference,
        version: Option<&str>,
        registry: &Registry,
    ) -> AbortOnDropHandle<()> {
        // Holding the download keeps what the releases ahead in the queue have fetched.
        let download = self.join(image, version, registry);
        let host = image.registry().to_owned();
        let permit = find_or_add(&self.permits, host, || Semaphore::new(LOADS))
            .acquire_owned()
            .await;
        AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(PERMIT_TIMEOUT).await;
            drop((permit, download));
        }))
    }

    /// Runs `work` off the async threads. Its permit lasts until it ends, even if nobody waits for it.
    pub(crate) async fn parse<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let permit = self.parsers.clone().acquire_owned().await;
        off_thread(move || (work(), drop(permit)).0).await
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn loads_that_hang_delay_only_their_own_registry_and_not_for_long() {
        let [stuck, other]: [Reference; 2] =
            ["stuck.example/a:1", "other.example/a:1"].map(|it| it.parse().unwrap());
        let (downloads, registry) = (Downloads::default(), Registry::default());
        let (began, mut held) = (Instant::now(), Vec::new());
        for _ in 0..LOADS {
            held.push(downloads.permit(&stuck, None, &registry).await);
        }
        held.push(downloads.permit(&other, None, &registry).await);
        assert_eq!(began.elapsed(), Duration::ZERO);
        held.push(downloads.permit(&stuck, None, &registry).await);
        assert_eq!(began.elapsed(), PERMIT_TIMEOUT);
    }
}
