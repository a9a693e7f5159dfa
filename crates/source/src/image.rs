//! An image before and after its signature is checked.

use std::{fmt, sync::Arc};

use crate::error::{Error, Result};
use crate::image_store::ImageStore;
use crate::manifest::Manifest;
use crate::{Digest, Location, Reference, Signer};

/// An image whose manifest has been fetched, and so is pinned to a digest.
#[derive(Clone)]
pub struct Image {
    pub(crate) location: Location,
    pub(crate) origin: Option<Reference>,
    pub(crate) manifest: Arc<Manifest>,
    /// Every place that may have its parts, starting with the one that had the manifest.
    pub(crate) stores: Vec<ImageStore>,
}

impl Image {
    /// The digest of its manifest or index, which is what signatures are of.
    pub fn digest(&self) -> Digest {
        self.manifest.digest
    }

    /// What was asked for, pinned to the digest. Never a mirror's name.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Its name in a registry: the reference as it was asked for, or for an image in a layout, the
    /// one that it was mirrored from.
    pub fn origin(&self) -> Option<&Reference> {
        self.origin.as_ref()
    }

    /// The first success of `attempt` among the image's stores.
    pub(crate) async fn try_stores<'a, T, F>(
        &'a self,
        attempt: impl Fn(&'a ImageStore) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        first_success(&self.stores, attempt)
            .await
            .map(|(_, value)| value)
    }
}

/// Tries each store in turn, and returns the position of the one that worked.
pub(crate) async fn first_success<'a, T, F>(
    stores: &'a [ImageStore],
    attempt: impl Fn(&'a ImageStore) -> F,
) -> Result<(usize, T)>
where
    F: Future<Output = Result<T>>,
{
    let mut errors = Vec::new();
    for (position, store) in stores.iter().enumerate() {
        match attempt(store).await {
            Ok(value) => return Ok((position, value)),
            Err(error) => errors.push(error.context(store)),
        }
    }
    Err(Error::all(&errors))
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({})", self.location)
    }
}

/// An image that may be unpacked.
#[derive(Debug, Clone)]
pub struct VerifiedImage {
    pub(crate) image: Image,
    pub(crate) signer: Option<Signer>,
}

impl VerifiedImage {
    /// Skips the signature check. Digests are still checked.
    pub fn trusted_as_given(image: Image) -> Self {
        Self {
            image,
            signer: None,
        }
    }

    /// The image itself.
    pub fn image(&self) -> &Image {
        &self.image
    }

    /// Who signed it, or `None` if it was trusted as given.
    pub fn signer(&self) -> Option<&Signer> {
        self.signer.as_ref()
    }
}
