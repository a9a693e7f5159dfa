//! Copies an image byte for byte, so that its digest and its signatures hold.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use futures::future::{BoxFuture, FutureExt};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use crate::error::{Error, ErrorKind, Result};
use crate::image_store::ImageStore;
use crate::manifest::{Descriptor, Manifest, OCI_MANIFEST};
use crate::registry::Access;
use crate::signature::OPENPGP_MEDIA_TYPE;
use crate::unpack::MAX_INDEX_DEPTH;
use crate::{Client, Digest, Image, Location, Policy};

const CONCURRENT_BLOBS: usize = 3;

/// A step of [`Client::copy`], in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// There is this much more to do.
    Found(u64),
    /// This much more has been sent.
    Copied(u64),
    /// This much more was already there.
    Skipped(u64),
}

struct Transfer<'a> {
    image: &'a Image,
    target: ImageStore,
    progress: Arc<dyn Fn(Progress) + Send + Sync>,
}

impl Client {
    /// Copies `image` to `target` with all its platforms, and with the signatures and attestations
    /// attached to it. Returns how many of those there were. What is already there is skipped.
    pub async fn copy(
        &self,
        image: &Image,
        target: &Location,
        progress: impl Fn(Progress) + Send + Sync + 'static,
    ) -> Result<usize> {
        let transfer = Transfer {
            image,
            target: self.store(target, Access::Push),
            progress: Arc::new(progress),
        };
        // Registries collect manifests that no tag leads to.
        let tag = match (target.tag(), target.digest()) {
            (Some(tag), _) => tag.to_owned(),
            (None, Some(_)) => format!("digest-{}", image.digest().hex()),
            (None, None) => "latest".to_owned(),
        };
        transfer.parts(&image.manifest, 0).await?;
        // Before the tag, so that whoever watches the tag never finds the image unsigned.
        transfer.target.put_manifest(&image.manifest).await?;
        let attached = transfer.attachments(image.digest()).await?;
        transfer
            .target
            .put_tagged(&tag, &image.manifest, image.origin())
            .await?;
        Ok(attached)
    }

    /// Attaches to the copy of `image` at `target` the OpenPGP signatures that `policy` holds or
    /// that its stores have, where [`Client::verify`] finds them with no store. Returns how many.
    pub async fn copy_openpgp_signatures(
        &self,
        image: &Image,
        target: &Location,
        policy: &Policy,
    ) -> Result<usize> {
        let held = policy
            .signatures
            .iter()
            .filter(|(digest, _)| *digest == image.digest());
        let mut signatures: Vec<_> = held.map(|(_, signature)| signature.clone()).collect();
        for store in &policy.stores {
            for number in 1..=self.http().limits.signatures {
                let Some(signature) = store.signature(self.http(), image.digest(), number).await?
                else {
                    break;
                };
                signatures.push(signature);
            }
        }
        let target = self.store(target, Access::Push);
        for signature in &signatures {
            let config = Descriptor::of("application/vnd.oci.empty.v1+json", b"{}");
            let layer = Descriptor::of(OPENPGP_MEDIA_TYPE, signature);
            target.put_bytes(&config, Bytes::from_static(b"{}")).await?;
            target.put_bytes(&layer, signature.clone()).await?;
            let referrer = Manifest::from_json(&json!({
                "schemaVersion": 2,
                "mediaType": OCI_MANIFEST,
                "artifactType": OPENPGP_MEDIA_TYPE,
                "config": config,
                "layers": [layer],
                "subject": image.manifest.descriptor(),
            }))?;
            target.put_referrer(image.digest(), &referrer).await?;
        }
        Ok(signatures.len())
    }
}

impl Transfer<'_> {
    /// Everything that `manifest` points to, which a registry wants before the manifest itself.
    fn parts<'a>(&'a self, manifest: &'a Manifest, depth: usize) -> BoxFuture<'a, Result<()>> {
        async move {
            if depth > MAX_INDEX_DEPTH {
                return Err(ErrorKind::Content.because("the image's indexes are nested too deeply"));
            }
            for entry in &manifest.fields.manifests {
                let child = self.manifest(entry.digest).await?;
                self.parts(&child, depth + 1).await?;
                self.target.put_manifest(&child).await?;
            }
            let mut seen = HashSet::new();
            let mut copies = Vec::new();
            for blob in manifest.fields.config.iter().chain(&manifest.fields.layers) {
                // Windows base layers stay with their vendor, and registries do not ask for them.
                let foreign = blob.media_type.contains(".foreign.")
                    || blob.media_type.contains(".nondistributable.");
                if !foreign && seen.insert(blob.digest) {
                    (self.progress)(Progress::Found(blob.size));
                    copies.push(self.blob(blob).boxed());
                }
            }
            stream::iter(copies)
                .buffer_unordered(CONCURRENT_BLOBS)
                .try_collect()
                .await
        }
        .boxed()
    }

    async fn manifest(&self, digest: Digest) -> Result<Manifest> {
        self.image.try_stores(|store| store.manifest(digest)).await
    }

    async fn blob(&self, blob: &Descriptor) -> Result<()> {
        if self.target.has_blob(blob).await? {
            (self.progress)(Progress::Skipped(blob.size));
            return Ok(());
        }
        // Bytes that are sent again after a failed upload are not progress.
        let reported = Arc::new(AtomicU64::new(0));
        let open = || async {
            let content = self.image.try_stores(|store| store.blob(blob)).await?;
            let (progress, reported, mut sent) = (self.progress.clone(), reported.clone(), 0);
            let content = content.inspect_ok(move |chunk| {
                sent += chunk.len() as u64;
                let before = reported.fetch_max(sent, Ordering::Relaxed);
                progress(Progress::Copied(sent.saturating_sub(before)));
            });
            Ok(content.boxed())
        };
        self.target.put_blob(blob, open).await
    }

    /// From the store that had the image. A failure is an error: a copy that lost its signature
    /// would be noticed only at the air-gapped site.
    async fn attachments(&self, subject: Digest) -> Result<usize> {
        let Some(source) = self.image.stores.first() else {
            return Ok(0);
        };
        let at_source = |error: Error| error.context(source);
        let mut referrers = source.native_referrers(subject).await.map_err(at_source)?;
        referrers.extend(source.tagged_referrers(subject).await.map_err(at_source)?);
        let mut seen = HashSet::new();
        referrers.retain(|entry| seen.insert(entry.digest));
        let mut count = 0;
        for entry in referrers {
            // The index under the fallback tag can still list a referrer that was deleted.
            let Some(referrer) = source
                .find_manifest(entry.digest)
                .await
                .map_err(at_source)?
            else {
                continue;
            };
            self.parts(&referrer, 0).await?;
            self.target.put_referrer(subject, &referrer).await?;
            count += 1;
        }
        for suffix in ["sig", "att", "sbom"] {
            let tag = format!("{}.{suffix}", subject.as_tag());
            let Some(manifest) = source.tagged(&tag).await.map_err(at_source)? else {
                continue;
            };
            self.parts(&manifest, 0).await?;
            count += manifest.fields.layers.len();
            let merged = with_layers_of(manifest, self.target.tagged(&tag).await?)?;
            self.target.put_tagged(&tag, &merged, None).await?;
        }
        Ok(count)
    }
}

/// cosign's older format keeps all signatures in one manifest, and the target's own must survive.
fn with_layers_of(manifest: Manifest, existing: Option<Manifest>) -> Result<Manifest> {
    let Some(existing) = existing else {
        return Ok(manifest);
    };
    let lacking = |from: &Manifest, other: &Manifest| -> Vec<_> {
        other
            .fields
            .layers
            .iter()
            .filter(|layer| !from.fields.layers.contains(layer))
            .cloned()
            .collect()
    };
    let only_there = lacking(&manifest, &existing);
    if only_there.is_empty() {
        return Ok(manifest);
    }
    if lacking(&existing, &manifest).is_empty() {
        return Ok(existing);
    }
    let layers = [only_there, manifest.fields.layers.clone()].concat();
    Manifest::from_json(
        &json!({"schemaVersion": 2, "mediaType": manifest.media_type(), "config": manifest.fields.config, "layers": layers}),
    )
}
