//! Manifests that are about another one, with or without the referrers API.

use crate::Digest;
use crate::error::Result;
use crate::image_store::ImageStore;
use crate::manifest::{Descriptor, Manifest, readable_entries};

impl ImageStore {
    /// The referrers that the store keeps track of by itself.
    pub(crate) async fn native_referrers(&self, subject: Digest) -> Result<Vec<Descriptor>> {
        match self {
            Self::Registry(repository) => repository.referrers(subject).await,
            Self::Layout(layout) => {
                let mut referrers = Vec::new();
                for entry in layout.artifacts().await? {
                    let about = self.manifest(entry.digest).await?.fields.subject;
                    if about.is_some_and(|about| about.digest == subject) {
                        referrers.push(entry);
                    }
                }
                Ok(referrers)
            }
        }
    }

    /// The referrers that clients listed under the subject's tag. A registry that has the API can
    /// have these too: from before it was upgraded, or from a tool that copies tags.
    pub(crate) async fn tagged_referrers(&self, subject: Digest) -> Result<Vec<Descriptor>> {
        let index = self.tagged_bytes(&subject.as_tag()).await?;
        index.map_or(Ok(Vec::new()), |index| readable_entries(&index))
    }

    /// Stores `referrer` so that it is found from `subject`, beside those that are there.
    pub(crate) async fn put_referrer(&self, subject: Digest, referrer: &Manifest) -> Result<()> {
        if self.put_manifest(referrer).await? {
            return Ok(());
        }
        let index = self.tagged_bytes(&subject.as_tag()).await?;
        let entries = readable_entries(index.as_deref().unwrap_or(b"{}"))?;
        if entries.iter().any(|entry| entry.digest == referrer.digest) {
            return Ok(());
        }
        let fields = &referrer.fields;
        let config_type = fields
            .config
            .as_ref()
            .map(|config| config.media_type.clone());
        let entry = Descriptor {
            artifact_type: fields.artifact_type.clone().or(config_type),
            annotations: fields.annotations.clone(),
            ..referrer.descriptor()
        };
        self.put_tagged(
            &subject.as_tag(),
            &Manifest::index_with(index.as_deref(), &entry)?,
            None,
        )
        .await
    }
}
