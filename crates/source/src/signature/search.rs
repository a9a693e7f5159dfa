//! Looks everywhere that a signature may be, until one counts.
//!
//! No failure ends the search, so that a bad signature or a dead store cannot hide a good one.

use std::collections::HashSet;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use futures::future::{BoxFuture, FutureExt};
use futures::stream::{FuturesUnordered, StreamExt};

use super::failures::SearchFailures;
use super::legacy_bundle::SIGNATURE_ANNOTATION;
use super::statement::COSIGN_PREDICATE;
use super::{Policy, Rejection, Signature, Signer, WebStore};
use crate::error::{ErrorKind, Result};
use crate::http::Http;
use crate::image_store::ImageStore;
use crate::manifest::Descriptor;
use crate::{Digest, Image};

/// The artifact and layer type under which `relsync mirror` keeps an OpenPGP signature in a registry.
pub(crate) const OPENPGP_MEDIA_TYPE: &str = "application/vnd.relsync.openpgp-signature.v1";
const BUNDLE_MEDIA_TYPE: &str = "application/vnd.dev.sigstore.bundle";

/// A search of one place, and what it came across.
struct Search<'a> {
    http: &'a Http,
    policy: Arc<Policy>,
    digest: Digest,
    tried: u64,
    failures: SearchFailures,
}

type SearchResult = Result<Signer, SearchFailures>;

pub(crate) async fn find_signer(http: &Http, image: &Image, policy: &Policy) -> Result<Signer> {
    if policy.is_empty() {
        return Err(ErrorKind::Policy.because("no key or keyless identity is trusted, so nothing can be accepted; add the publisher's public key"));
    }
    let shared = Arc::new(policy.clone());
    let search = || Search {
        http,
        policy: shared.clone(),
        digest: image.digest(),
        tried: 0,
        failures: SearchFailures::default(),
    };
    let mut supplied = SearchFailures::default();
    // Concurrently, so that a store that hangs does not hide a signature in another.
    let mut places = FuturesUnordered::<BoxFuture<'_, (usize, SearchResult)>>::new();
    if policy.has_openpgp_keys() {
        match search().supplied().await {
            Ok(signer) => return Ok(signer),
            Err(failures) => supplied = failures,
        }
        for (position, store) in policy.stores.iter().enumerate() {
            places.push(
                search()
                    .web_store(store)
                    .map(move |outcome| (position + 1, outcome))
                    .boxed(),
            );
        }
    }
    places.push(async { (0, search_registries(image, &search).await) }.boxed());

    let mut failures = Vec::new();
    while let Some((position, outcome)) = places.next().await {
        match outcome {
            Ok(signer) => return Ok(signer),
            Err(found) => failures.push((position, found)),
        }
    }
    // In a fixed order, so that the same rejection reads the same each time.
    failures.sort_by_key(|(position, _)| *position);
    // If a configured signature store did not answer, the image may well be signed.
    let conclusive = failures.iter().all(|(_, found)| found.conclusive);
    let all = failures
        .into_iter()
        .map(|(_, found)| found)
        .fold(supplied, SearchFailures::merge);
    Err(SearchFailures { conclusive, ..all }.into_error(image))
}

/// In turn, so that the source is not contacted when a mirror has the signature.
async fn search_registries<'a>(
    image: &Image,
    search: &(impl Fn() -> Search<'a> + Sync),
) -> SearchResult {
    let mut all = SearchFailures::default();
    for store in &image.stores {
        match search().registry(store).await {
            Ok(signer) => return Ok(signer),
            Err(failures) => all = all.merge(failures),
        }
    }
    Err(all)
}

impl Search<'_> {
    async fn supplied(mut self) -> SearchResult {
        let policy = self.policy.clone();
        for (digest, bytes) in &policy.signatures {
            if *digest != self.digest || !self.may_try() {
                continue;
            }
            let fits = self
                .http
                .limits
                .signature()
                .check(bytes.len() as u64, "a signature");
            if let Break(signer) = self
                .check(fits.map(|()| Signature::OpenPgp(bytes.clone())))
                .await
            {
                return Ok(signer);
            }
        }
        self.give_up()
    }

    async fn web_store(mut self, store: &WebStore) -> SearchResult {
        while let Some(fetched) = store
            .signature(self.http, self.digest, self.tried + 1)
            .await
            .transpose()
        {
            let unreachable = fetched
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::Retrieve);
            if !self.may_try() {
                break;
            }
            if let Break(signer) = self.check(fetched.map(Signature::OpenPgp)).await {
                return Ok(signer);
            }
            if unreachable {
                break;
            }
        }
        self.give_up()
    }

    async fn registry(mut self, store: &ImageStore) -> SearchResult {
        if let Break(signer) = self.attached(store).await {
            return Ok(signer);
        }
        self.failures.errors = self
            .failures
            .errors
            .into_iter()
            .map(|error| error.context(store))
            .collect();
        self.give_up()
    }

    async fn attached(&mut self, store: &ImageStore) -> ControlFlow<Signer> {
        let mut seen = HashSet::new();
        let listed = store.native_referrers(self.digest).await;
        self.referrers(store, listed, &mut seen).await?;
        let listed = store.tagged_referrers(self.digest).await;
        // The registry failed twice, so a third request would only delay the error.
        let unreachable = listed.is_err()
            && self
                .failures
                .errors
                .iter()
                .any(|error| error.kind() == ErrorKind::Retrieve);
        self.referrers(store, listed, &mut seen).await?;
        if unreachable {
            return Continue(());
        }
        // The `.sig` tag has its own limit on signatures, so many referrers cannot exhaust it.
        self.tried = 0;
        let tagged = store.tagged(&format!("{}.sig", self.digest.as_tag())).await;
        // cosign appends, and the newest signature is the likeliest to be by a current key.
        for layer in self
            .note(tagged)
            .flatten()
            .iter()
            .flat_map(|manifest| manifest.fields.layers.iter().rev())
        {
            if self.may_try() {
                self.layer(store, layer).await?;
            }
        }
        Continue(())
    }

    async fn referrers(
        &mut self,
        store: &ImageStore,
        listed: Result<Vec<Descriptor>>,
        seen: &mut HashSet<Digest>,
    ) -> ControlFlow<Signer> {
        let mut entries = self.note(listed).unwrap_or_default();
        entries.reverse();
        for entry in entries {
            if is_attestation(&entry) {
                self.failures.attestations = true;
                continue;
            }
            // Under the fallback tag cosign gives the config's type, which says nothing.
            let unrelated = entry.artifact_type.as_deref().is_some_and(|kind| {
                !(kind.is_empty()
                    || kind.starts_with("application/vnd.oci.")
                    || kind.contains("cosign")
                    || is_signature_type(kind))
            });
            if unrelated || !seen.insert(entry.digest) || !self.may_try() {
                continue;
            }
            let manifest = store.manifest(entry.digest).await;
            let layers = self.note(manifest).map(|manifest| manifest.fields.layers);
            // cosign 2 puts several signatures in one referrer. The first is counted already.
            for (position, layer) in layers.iter().flatten().enumerate() {
                if position == 0 || self.may_try() {
                    self.layer(store, layer).await?;
                }
            }
        }
        Continue(())
    }

    async fn layer(&mut self, store: &ImageStore, layer: &Descriptor) -> ControlFlow<Signer> {
        let detached = layer
            .annotation(SIGNATURE_ANNOTATION)
            .filter(|signature| !signature.is_empty());
        if detached.is_none() && !is_signature_type(&layer.media_type) {
            return Continue(());
        }
        let fetched = store
            .small_blob(layer, self.http.limits.signature(), "a signature")
            .await;
        self.check(fetched.map(|bytes| match detached {
            Some(_) => Signature::SimpleSigning {
                payload: bytes,
                annotations: layer.annotations.clone(),
            },
            None if layer.media_type == OPENPGP_MEDIA_TYPE => Signature::OpenPgp(bytes),
            None => Signature::Bundle(bytes),
        }))
        .await
    }

    async fn check(&mut self, fetched: Result<Signature>) -> ControlFlow<Signer> {
        let Some(signature) = self.note(fetched) else {
            return Continue(());
        };
        let (policy, digest) = (self.policy.clone(), self.digest);
        match tokio::task::spawn_blocking(move || signature.check(digest, &policy)).await {
            Ok(Ok(signer)) => return Break(signer),
            Ok(Err(Rejection::Attestation)) => self.failures.attestations = true,
            Ok(Err(Rejection::Bad(why))) => self.failures.rejections.push(why),
            Err(_) => self.failures.rejections.push("could not be parsed".into()),
        }
        Continue(())
    }

    fn may_try(&mut self) -> bool {
        self.tried += 1;
        let cap = self.http.limits.signature_count();
        if self.tried - 1 == cap.max {
            self.failures
                .errors
                .push(cap.exceeded_by("the list of signatures"));
        }
        self.tried <= cap.max
    }

    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result
            .map_err(|error| self.failures.errors.push(error))
            .ok()
    }

    fn give_up(self) -> SearchResult {
        Err(SearchFailures {
            conclusive: self.failures.errors.is_empty(),
            ..self.failures
        })
    }
}

fn is_signature_type(media_type: &str) -> bool {
    media_type.starts_with(BUNDLE_MEDIA_TYPE) || media_type == OPENPGP_MEDIA_TYPE
}

/// A hint that saves requests. The signed statement is what decides.
fn is_attestation(entry: &Descriptor) -> bool {
    entry
        .annotation("dev.sigstore.bundle.predicateType")
        .is_some_and(|predicate| predicate != COSIGN_PREDICATE)
}
