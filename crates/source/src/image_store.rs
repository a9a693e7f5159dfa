//! One interface to a repository and a layout. Nothing leaves it unchecked against its digest.

use std::fmt;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use sha2::{Digest as _, Sha256};

use crate::error::{ErrorKind, Result};
use crate::http::{ByteStream, collect};
use crate::layout::Layout;
use crate::limits::Cap;
use crate::manifest::{Descriptor, Manifest};
use crate::registry::Repository;
use crate::{Digest, Reference};

#[derive(Clone)]
pub(crate) enum ImageStore {
    Registry(Repository),
    Layout(Layout),
}

impl ImageStore {
    pub async fn tagged(&self, tag: &str) -> Result<Option<Manifest>> {
        self.tagged_bytes(tag)
            .await?
            .map(Manifest::parse)
            .transpose()
    }

    pub async fn tagged_bytes(&self, tag: &str) -> Result<Option<Bytes>> {
        let layout = match self {
            Self::Registry(repository) => return repository.manifest(tag).await,
            Self::Layout(layout) => layout,
        };
        let Some(digest) = layout.tagged(tag).await? else {
            return Ok(None);
        };
        let bytes = layout
            .manifest(digest)
            .await?
            .ok_or_else(|| missing("manifest", digest))?;
        Digest::of(&bytes).must_be(digest)?;
        Ok(Some(bytes))
    }

    pub async fn find_manifest(&self, digest: Digest) -> Result<Option<Manifest>> {
        let bytes = match self {
            Self::Registry(repository) => repository.manifest(&digest.to_string()).await?,
            Self::Layout(layout) => layout.manifest(digest).await?,
        };
        bytes
            .map(|bytes| {
                Digest::of(&bytes)
                    .must_be(digest)
                    .and_then(|()| Manifest::parse(bytes))
            })
            .transpose()
    }

    pub async fn manifest(&self, digest: Digest) -> Result<Manifest> {
        self.find_manifest(digest)
            .await?
            .ok_or_else(|| missing("manifest", digest))
    }

    /// The blob's bytes. If they are not the right ones, the stream ends in an error.
    pub async fn blob(&self, blob: &Descriptor) -> Result<ByteStream> {
        let content = match self {
            Self::Registry(repository) => repository.blob(blob.digest).await?,
            Self::Layout(layout) => layout.blob(blob.digest).await?,
        };
        Ok(checked(
            content.ok_or_else(|| missing("blob", blob.digest))?,
            blob.digest,
            blob.size,
        ))
    }

    pub async fn small_blob(&self, blob: &Descriptor, cap: Cap, what: &str) -> Result<Bytes> {
        cap.check(blob.size, what)?;
        collect(self.blob(blob).await?, cap, what).await
    }

    pub async fn has_blob(&self, blob: &Descriptor) -> Result<bool> {
        match self {
            Self::Registry(repository) => repository.has_blob(blob.digest).await,
            // Read in full, so that copying again repairs a folder that was damaged.
            Self::Layout(_) => Ok(match self.blob(blob).await {
                Ok(content) => content.all(|chunk| std::future::ready(chunk.is_ok())).await,
                Err(_) => false,
            }),
        }
    }

    /// Stores the stream that `open` returns. It is called again if an upload must be repeated.
    pub async fn put_blob<F>(&self, blob: &Descriptor, open: impl Fn() -> F) -> Result<()>
    where
        F: Future<Output = Result<ByteStream>>,
    {
        match self {
            Self::Layout(layout) => layout.put_blob(blob.digest, open().await?).await,
            Self::Registry(repository) => repository.put_blob(blob, open).await,
        }
    }

    pub async fn put_bytes(&self, blob: &Descriptor, bytes: Bytes) -> Result<()> {
        if self.has_blob(blob).await? {
            return Ok(());
        }
        let open = || std::future::ready(Ok(stream::iter([Ok(bytes.clone())]).boxed()));
        self.put_blob(blob, open).await
    }

    /// Stores a manifest with no tag. Returns whether the store lists it as a referrer by itself.
    pub async fn put_manifest(&self, manifest: &Manifest) -> Result<bool> {
        match self {
            Self::Registry(repository) => {
                repository
                    .put_manifest(&manifest.digest.to_string(), manifest)
                    .await
            }
            Self::Layout(_) => self
                .put_bytes(&manifest.descriptor(), manifest.bytes.clone())
                .await
                .map(|()| false),
        }
    }

    /// Stores a manifest under `tag`. A layout also notes its `origin`, having no name of its own.
    pub async fn put_tagged(
        &self,
        tag: &str,
        manifest: &Manifest,
        origin: Option<&Reference>,
    ) -> Result<()> {
        match self {
            Self::Registry(repository) => {
                // A registry with immutable tags refuses even a write that changes nothing.
                if repository
                    .manifest(tag)
                    .await
                    .is_ok_and(|there| there.as_ref() == Some(&manifest.bytes))
                {
                    return Ok(());
                }
                repository.put_manifest(tag, manifest).await.map(drop)
            }
            Self::Layout(layout) => {
                self.put_manifest(manifest).await?;
                layout.tag(tag, manifest, origin).await
            }
        }
    }
}

fn missing(what: &str, digest: Digest) -> crate::Error {
    ErrorKind::Retrieve.not_found(format!(
        "{what} {digest} was not found; check the reference, or push the image again"
    ))
}

/// Checks the digest before passing on the last bytes, so no reader ever has a whole wrong blob.
fn checked(content: ByteStream, digest: Digest, size: u64) -> ByteStream {
    let wrong_size = move |how: &str| {
        ErrorKind::Corrupt.because(format!(
            "digest mismatch: blob {digest} is {how} than its {size} bytes; that copy is corrupt, so push it again"
        ))
    };
    stream::try_unfold(
        (content, Sha256::new(), 0),
        move |(mut content, mut hasher, mut seen)| async move {
            let chunk = content.try_next().await?;
            if let Some(chunk) = &chunk {
                seen += chunk.len() as u64;
                hasher.update(chunk);
            }
            match seen.cmp(&size) {
                std::cmp::Ordering::Greater => return Err(wrong_size("longer")),
                std::cmp::Ordering::Less if chunk.is_none() => return Err(wrong_size("shorter")),
                std::cmp::Ordering::Less => {}
                std::cmp::Ordering::Equal => {
                    Digest(hasher.clone().finalize().into()).must_be(digest)?
                }
            }
            Ok(chunk.map(|chunk| (chunk, (content, hasher, seen))))
        },
    )
    .boxed()
}

impl fmt::Display for ImageStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Registry(repository) => f.write_str(&repository.name.name()),
            Self::Layout(layout) => layout.dir.display().fmt(f),
        }
    }
}
