//! The entry point: resolve, verify, fetch, push and copy.

use std::{fmt, sync::Arc};

use crate::error::{ErrorKind, Result};
use crate::http::Http;
use crate::image::first_success;
use crate::image_store::ImageStore;
use crate::layout::Layout;
use crate::manifest::{Manifest, Platform};
use crate::registry::{Access, Repository, Session};
use crate::{
    Contents, Digest, Image, Layers, Limits, Location, PackedImage, Policy, RegistryOptions,
    VerifiedImage,
};

/// Reads and writes images in registries and OCI layouts.
///
/// Cheap to make and to clone: clients that trust the same CAs share connections, while each keeps
/// its credentials and tokens to itself.
#[derive(Clone)]
pub struct Client {
    session: Arc<Session>,
}

impl Client {
    /// Contacts nothing. Fails only if the CA is malformed.
    pub fn new(options: RegistryOptions, limits: Limits) -> Result<Self> {
        let http = Http::new(
            options.ca_pem.as_deref(),
            options.client_certificate.as_ref(),
            limits,
        )?;
        Ok(Self {
            session: Arc::new(Session::new(http, options)),
        })
    }

    /// Fetches the manifest that a [`Reference`](crate::Reference) or [`Location`] names, from a mirror if one has it.
    pub async fn resolve(&self, location: impl Into<Location>) -> Result<Image> {
        let location = location.into();
        let mut stores = self.sources(&location)?;
        let (position, manifest) =
            first_success(&stores, |store| manifest_at(store, &location)).await?;
        stores[..=position].rotate_right(1);
        let origin = match (&location, &stores[0]) {
            (Location::Registry(reference), _) => Some(reference.clone()),
            (_, ImageStore::Layout(layout)) => layout.origin(manifest.digest).await?,
            _ => None,
        };
        Ok(Image {
            location: location.with_digest(manifest.digest),
            origin,
            manifest: Arc::new(manifest),
            stores,
        })
    }

    /// Looks for one signature of `image` by a signer that `policy` trusts.
    pub async fn verify(&self, image: &Image, policy: &Policy) -> Result<VerifiedImage> {
        let signer = crate::signature::find_signer(self.http(), image, policy).await?;
        Ok(VerifiedImage {
            image: image.clone(),
            signer: Some(signer),
        })
    }

    /// The platforms that `image` runs on, such as `linux/arm64`.
    pub async fn platforms(&self, image: &Image) -> Result<Vec<String>> {
        let fields = &image.manifest.fields;
        let mut platforms: Vec<Platform> = fields
            .manifests
            .iter()
            .filter_map(|it| it.platform.clone())
            .collect();
        if let Some(config) = &fields.config {
            let cap = self.http().limits.manifest();
            let read =
                image.try_stores(|store| store.small_blob(config, cap, "the image's config"));
            platforms.extend(serde_json::from_slice(&read.await?).ok());
        }
        platforms.retain(|it| !it.architecture.is_empty());
        Ok(platforms
            .iter()
            .map(|it| format!("{}/{}", it.os, it.architecture))
            .collect())
    }

    /// Streams the image's layers and keeps the payload's files.
    pub async fn fetch(&self, image: &VerifiedImage) -> Result<Contents> {
        self.layers(image).await?.unpack().await
    }

    /// The image's layers, for a caller that unpacks them in another process.
    pub async fn layers(&self, image: &VerifiedImage) -> Result<Layers> {
        crate::unpack::layers(&image.image, self.http().limits).await
    }

    /// The content of an artifact that [`pack_artifact`](crate::pack_artifact) made.
    pub async fn fetch_artifact(&self, image: &VerifiedImage, media_type: &str) -> Result<Vec<u8>> {
        let (image, cap) = (&image.image, self.http().limits.graph());
        let layer = match image.manifest.fields.layers.as_slice() {
            [layer] if layer.media_type == media_type => layer,
            _ => {
                return Err(ErrorKind::Content.because(format!(
                    "{} is no artifact of the type {media_type}",
                    image.location
                )));
            }
        };
        let content = image.try_stores(|store| store.small_blob(layer, cap, "the artifact"));
        Ok(content.await?.into())
    }

    /// Writes `image` to a registry or a layout, and returns where it is by digest. If `target`
    /// has no tag, the image's version is the tag.
    pub async fn push(&self, image: &PackedImage, target: impl Into<Location>) -> Result<Location> {
        let target = target.into();
        if target
            .digest()
            .is_some_and(|digest| digest != image.digest())
        {
            return Err(ErrorKind::Invalid.because(format!(
                "cannot push to {target}: the image has another digest, so name a tag"
            )));
        }
        let tag = target.tag().unwrap_or(&image.default_tag);
        let store = self.store(&target, Access::Push);
        let write = async {
            for (blob, bytes) in &image.blobs {
                store.put_bytes(blob, bytes.clone()).await?;
            }
            store.put_tagged(tag, &image.manifest, None).await
        };
        write
            .await
            .map_err(|error| error.context(format!("cannot push to {target}")))?;
        Ok(target.with_digest(image.digest()))
    }

    /// The tag that pushing `image` to `target` would move, and the digest that it has now.
    pub async fn replaced_by(
        &self,
        image: &PackedImage,
        target: &Location,
    ) -> Result<Option<(String, Digest)>> {
        let tag = target.tag().unwrap_or(&image.default_tag);
        let there = self.store(target, Access::Push).tagged_bytes(tag).await;
        let there = there.map_err(|error| error.context(format!("cannot push to {target}")))?;
        let digest = there
            .map(|bytes| Digest::of(&bytes))
            .filter(|it| *it != image.digest());
        Ok(digest.map(|digest| (tag.to_owned(), digest)))
    }

    /// Every tag of `repository`, from a mirror if one has it.
    pub async fn tags(&self, repository: impl Into<Location>) -> Result<Vec<String>> {
        let stores = self.sources(&repository.into())?;
        let listed = first_success(&stores, |store| async move {
            match store {
                ImageStore::Registry(repository) => repository.tags().await,
                ImageStore::Layout(layout) => layout.tags().await,
            }
        });
        Ok(listed.await?.1)
    }

    pub(crate) fn http(&self) -> &Http {
        &self.session.http
    }

    pub(crate) fn store(&self, location: &Location, access: Access) -> ImageStore {
        match location {
            Location::Registry(name) => ImageStore::Registry(Repository {
                session: self.session.clone(),
                name: name.clone(),
                access,
            }),
            Location::Layout(path) => ImageStore::Layout(Layout {
                dir: path.dir.clone(),
                repository: path.repository.clone(),
                limits: self.http().limits,
                members: Arc::default(),
            }),
        }
    }

    /// The mirrors of `location` in order, then the location itself.
    fn sources(&self, location: &Location) -> Result<Vec<ImageStore>> {
        let mut stores = Vec::new();
        if let Location::Registry(reference) = location {
            for mirror in &self.session.options.mirrors {
                stores.extend(
                    mirror
                        .rewrite(reference)?
                        .map(|name| self.store(&name.into(), Access::Pull)),
                );
            }
        }
        stores.push(self.store(location, Access::Pull));
        Ok(stores)
    }
}

async fn manifest_at(store: &ImageStore, location: &Location) -> Result<Manifest> {
    match (location.digest(), location.tag(), store) {
        (Some(digest), ..) => store.manifest(digest).await,
        (None, None, ImageStore::Layout(layout)) if layout.repository.is_none() => {
            store.manifest(layout.only_release().await?).await
        }
        (None, tag, _) => {
            let tag = tag.unwrap_or("latest");
            let missing = || {
                ErrorKind::Retrieve.not_found(format!(
                    "the tag {tag} was not found; check the reference, or push the image"
                ))
            };
            store.tagged(tag).await?.ok_or_else(missing)
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
