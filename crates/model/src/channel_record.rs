//! The last good revision of a signed channel. This type is the stored format.

use serde::{Deserialize, Serialize};

use crate::Signer;

/// Kept so that, after a restart, an older revision is still ignored and a recall still holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChannelRecord {
    /// The repository and the channel's tag.
    pub reference: String,
    /// The digest of the revision's artifact.
    pub digest: String,
    /// Who signed it.
    pub signers: Vec<Signer>,
    /// The channel's document.
    pub document: String,
}
