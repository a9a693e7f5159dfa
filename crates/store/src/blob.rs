//! Compressed JSON, cut into immutable Secrets that are named after its digest.

use std::io::{BufReader, BufWriter, Cursor, Write};

use relsync_cluster::ObjectRef;
use relsync_model::BlobRef;
use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

use crate::{
    Store, StoreError,
    format::{FIRST_FORMAT, PART_LABEL, STORE_LABEL},
};

/// A Secret holds 1 MiB. Staying well below also keeps each request small.
pub(crate) const CHUNK_BYTES: usize = 768 * 1024;

/// Content up to this size is compressed in one piece.
const SMALL_BYTES: usize = 32 * 1024;

pub(crate) fn pack(content: &impl Serialize) -> Vec<u8> {
    let packed = || -> std::io::Result<Vec<u8>> {
        let mut encoder = zstd::Encoder::new(Vec::new(), 3)?;
        encoder.include_checksum(true)?;
        // The default window costs megabytes per writer and gains little on manifests.
        encoder.window_log(20)?;
        // Not knowing the size, zstd would set up megabytes for a record of a few lines.
        let mut small = Cursor::new([0; SMALL_BYTES]);
        if serde_json::to_writer(&mut small, content).is_ok() {
            encoder.set_pledged_src_size(Some(small.position()))?;
            encoder.write_all(&small.get_ref()[..small.position() as usize])?;
            return encoder.finish();
        }
        let mut writer = BufWriter::new(encoder);
        serde_json::to_writer(&mut writer, content)?;
        writer.into_inner()?.finish()
    };
    packed().expect("our records are plain JSON, written to memory")
}

pub(crate) fn unpack<T: DeserializeOwned>(packed: &[u8]) -> Result<T, String> {
    let decoder = zstd::Decoder::with_buffer(packed).map_err(|error| error.to_string())?;
    // serde's message could quote a stored Secret.
    serde_json::from_reader(BufReader::new(decoder))
        .map_err(|error| format!("its content is unreadable at byte {}", error.column()))
}

impl Store {
    fn chunk_address(&self, part: &str, blob: &BlobRef, index: usize) -> ObjectRef {
        self.address(&format!("{part}.{:.16}.{index}", blob.sha256))
    }

    pub(crate) async fn write_blob(
        &self,
        part: &str,
        packed: &[u8],
    ) -> Result<BlobRef, StoreError> {
        let chunks = packed.chunks(CHUNK_BYTES);
        let blob = BlobRef {
            sha256: hex::encode(Sha256::digest(packed)),
            chunks: chunks.len(),
        };
        for (index, chunk) in chunks.enumerate() {
            let address = self.chunk_address(part, &blob, index);
            let mut secret = self.secret(&address, part, FIRST_FORMAT, "chunk", chunk);
            secret["immutable"] = true.into();
            // A full quota refuses a create before the server sees that the name is taken.
            let rejection = match self.cluster.create(&address, &secret).await {
                Ok(_) => continue,
                Err(error) if error.is_transient() && error.code() != Some(409) => {
                    return Err(error.into());
                }
                Err(error) => error,
            };
            // The chunk may exist from an earlier acceptance. If its content differs, it is damaged.
            match self.cluster.get(&address).await? {
                Some(live)
                    if live.meta.labels.contains_key(STORE_LABEL)
                        && live
                            .secret_data()
                            .get("chunk")
                            .is_some_and(|it| it == chunk) =>
                {
                    continue;
                }
                Some(live) => self.cluster.delete(&address, &live.meta).await?,
                None if rejection.code() == Some(409) => {}
                None => return Err(rejection.into()),
            }
            self.cluster.create(&address, &secret).await?;
        }
        Ok(blob)
    }

    pub(crate) async fn read_blob(
        &self,
        part: &str,
        blob: &BlobRef,
    ) -> Result<Vec<u8>, StoreError> {
        let corrupt = |index, cause: &str| StoreError::Corrupt {
            secret: self.chunk_address(part, blob, index).name.to_string(),
            cause: cause.into(),
        };
        let mut packed = Vec::new();
        for index in 0..blob.chunks {
            let live = self
                .cluster
                .get(&self.chunk_address(part, blob, index))
                .await?;
            let chunk = live.and_then(|live| live.secret_data().remove("chunk"));
            packed.extend(chunk.ok_or_else(|| corrupt(index, "the chunk is missing"))?);
        }
        if hex::encode(Sha256::digest(&packed)) != blob.sha256 {
            return Err(corrupt(0, "its chunks do not match their digest"));
        }
        Ok(packed)
    }

    /// The addresses of the chunks of `blob`.
    pub(crate) fn chunk_addresses(
        &self,
        part: &str,
        blob: &BlobRef,
    ) -> impl Iterator<Item = ObjectRef> {
        (0..blob.chunks).map(move |index| self.chunk_address(part, blob, index))
    }

    /// Deletes the chunks of `parts` that are not `kept`. After an error, the next sweep deletes them.
    pub(crate) async fn sweep(&self, parts: &[&str], kept: &[(&str, &BlobRef)]) {
        let kept: Vec<_> = kept
            .iter()
            .flat_map(|(part, blob)| self.chunk_addresses(part, blob).map(|it| it.name))
            .collect();
        let selector = format!(
            "{STORE_LABEL}={},{PART_LABEL} in ({})",
            self.release,
            parts.join(",")
        );
        if let Err(error) = self
            .delete_where(&selector, |name| !kept.contains(&name.into()))
            .await
        {
            tracing::warn!(%error, "cannot delete the store's unused chunks");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn packed_content_comes_back_whole_or_not_at_all(
            content: Vec<String>,
            position: prop::sample::Index,
            flip in 1..=255u8,
        ) {
            let mut packed = pack(&content);
            prop_assert_eq!(&unpack::<Vec<String>>(&packed).unwrap(), &content);
            *position.get_mut(&mut packed) ^= flip;
            prop_assert!(unpack::<Vec<String>>(&packed).ok().is_none_or(|read| read == content));
        }
    }
}
