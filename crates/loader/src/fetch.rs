//! Reaches the registry, and downloads and parses each image once for all who want it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use relsync_api::{Registry, SecretKeyRef, Verification};
use relsync_cluster::off_thread;
use relsync_model::Signer;
use relsync_payload::Payload;
use relsync_source::{
    Client, Credentials, Digest, Error, ErrorKind, Mirror, Reference, RegistryOptions,
    VerifiedImage,
};
use tokio::sync::{OnceCell, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use crate::{Options, Secrets, attempt::LoadTarget};

/// How many releases load from one registry at a time. The rest wait, and take no memory for it.
const LOADS: usize = 16;
/// A load that takes longer is large or stuck, and gives its turn to the next.
const PERMIT_TIMEOUT: Duration = Duration::from_secs(1);

/// A downloaded payload, or why its intact bytes are no payload. Trying again changes neither.
pub(crate) type Parsed = Result<Arc<Payload>, String>;

/// A policy as the spec has it, and the digests of the trusted roots that it came to.
type PolicyId = (Verification, Vec<Digest>);

/// What the releases that load one image have found out about it.
#[derive(Default)]
pub(crate) struct Shared {
    pub parsed: OnceCell<Parsed>,
    /// Who was found to have signed it, under each policy that has asked. Noted once it is parsed.
    verified: Mutex<Vec<(PolicyId, Vec<Signer>)>>,
}

impl Shared {
    /// The signers, if `policy` has verified the image and it is downloaded.
    pub fn signers(&self, policy: &PolicyId) -> Option<Vec<Signer>> {
        let verified = self.verified.lock();
        let (_, signers) = verified.iter().find(|(known, _)| known == policy)?;
        Some(signers.clone())
    }

    pub fn note_signers(&self, policy: PolicyId, signers: &[Signer]) {
        let mut verified = self.verified.lock();
        verified.retain(|(known, _)| *known != policy);
        verified.push((policy, signers.to_vec()));
    }
}

/// The downloads that some release still holds, by image, registry settings and version hint.
pub struct Downloads {
    shared: Register<Shared>,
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
    ) -> Arc<Shared> {
        let key = format!("{image} {version:?} {registry:?}");
        find_or_add(&self.shared, key, Shared::default)
    }

    /// Waits for a turn to load `load_target`, which lasts until the result is dropped or time is up.
    pub(crate) async fn permit(
        &self,
        load_target: &LoadTarget,
        registry: &Registry,
    ) -> AbortOnDropHandle<()> {
        // What those ahead in the queue download is then still there.
        let download = self.join(&load_target.image, load_target.version.as_deref(), registry);
        let host = load_target.image.registry().to_owned();
        let permit = find_or_add(&self.permits, host, || Semaphore::new(LOADS))
            .acquire_owned()
            .await;
        AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(PERMIT_TIMEOUT).await;
            drop((permit, download));
        }))
    }

    /// Runs `work` off the async threads. Its turn lasts until it ends, even if nobody waits for it.
    pub(crate) async fn parse<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let permit = self.parsers.clone().acquire_owned().await;
        off_thread(move || (work(), drop(permit)).0).await
    }
}

/// Downloads and parses `image`. An error here is one that another try may not have.
pub(crate) async fn download(
    client: &Client,
    image: &VerifiedImage,
    requested_version: Option<&str>,
    options: &Options,
) -> Result<Parsed, Error> {
    let contents = match client.fetch(image).await {
        Err(error) if matches!(error.kind(), ErrorKind::Limit | ErrorKind::Content) => {
            return Ok(Err(error.to_string()));
        }
        result => result?,
    };
    let hint = contents
        .version_annotation
        .or(requested_version.map(str::to_owned));
    let limits = options.payload_limits.clone();
    let parsed = options
        .downloads
        .parse(move || Payload::parse(contents.files, hint.as_deref(), &limits))
        .await;
    Ok(parsed
        .map(Arc::new)
        .map_err(|problems| problems.to_string()))
}

/// A client with the mirrors, credentials and CAs that `spec` names.
pub async fn client(
    spec: &Registry,
    options: &Options,
    secrets: &mut Secrets,
) -> Result<Client, String> {
    let mirror = |mirror: &relsync_api::Mirror| Mirror {
        source: mirror.source.clone(),
        mirror: mirror.mirror.clone(),
    };
    let mut registry = RegistryOptions {
        mirrors: spec.mirrors.iter().map(mirror).collect(),
        plain_http: spec.plain_http,
        ..RegistryOptions::default()
    };
    if let Some(secret) = &spec.pull_secret_ref {
        let config = secrets
            .value(
                &SecretKeyRef {
                    name: secret.name.clone(),
                    key: None,
                },
                ".dockerconfigjson",
            )
            .await?;
        registry.credentials = Credentials::from_docker_config(&config)
            .map_err(|error| format!("Secret {}: {error}", secret.name))?;
    }
    if let Some(secret) = &spec.ca_ref {
        registry.ca_pem = Some(secrets.value(secret, "ca.crt").await?);
    }
    Client::new(registry, options.source_limits).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn loads_that_hang_delay_only_their_own_registry_and_not_for_long() {
        let load_target = |image: &str| LoadTarget {
            image: image.parse().unwrap(),
            version: None,
            render_settings: Default::default(),
            recovering: false,
            automatic: false,
        };
        let (stuck, other) = (
            load_target("stuck.example/a:1"),
            load_target("other.example/a:1"),
        );
        let (downloads, registry) = (Downloads::default(), Registry::default());
        let (began, mut held) = (Instant::now(), Vec::new());
        for _ in 0..LOADS {
            held.push(downloads.permit(&stuck, &registry).await);
        }
        held.push(downloads.permit(&other, &registry).await);
        assert_eq!(began.elapsed(), Duration::ZERO);
        held.push(downloads.permit(&stuck, &registry).await);
        assert_eq!(began.elapsed(), PERMIT_TIMEOUT);
    }
}
