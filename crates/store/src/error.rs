//! Why the store cannot be used.

use relsync_cluster::ApiError;

use crate::format::STORE_LABEL;

/// Why the store cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// A Secret is damaged, or a chunk is missing.
    #[error("Secret {secret} of the store is damaged: {cause}")]
    Corrupt {
        /// The Secret's name.
        secret: String,
        /// What is wrong with it.
        cause: String,
    },
    /// A later relsync wrote it.
    #[error(
        "Secret {secret} has store format {found}, and this relsync reads up to {newest}; run the newer relsync again"
    )]
    NewerFormat {
        /// The Secret's name.
        secret: String,
        /// Its format.
        found: u32,
        /// The newest format of that record that this relsync reads.
        newest: u32,
    },
    /// Status shows a later revision than the record has, as after restoring an old backup.
    #[error(
        "the store is at revision {stored} but status shows revision {observed}, so an old backup may have replaced it; restore a newer one, or delete this release's store Secrets (label {STORE_LABEL}) to fetch the release in status again"
    )]
    Outdated {
        /// The record's revision.
        stored: u64,
        /// The revision in status.
        observed: u64,
    },
    /// The record changed since it was read, and must be read again.
    #[error("Secret {0} of the store changed since it was read")]
    Conflict(String),
    /// The API server did not do as asked.
    #[error("cannot reach the store: {0}")]
    Api(#[from] ApiError),
}

impl StoreError {
    /// Whether the API server turned a write down for good, as a quota does, so that nothing changed.
    pub fn is_denied(&self) -> bool {
        matches!(self, Self::Api(error) if !error.is_transient())
    }

    /// The reason that status gives while this error holds a worker up.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Outdated { .. } => "StoreOutdated",
            Self::NewerFormat { .. } => "StoreFormatTooNew",
            Self::Corrupt { .. } | Self::Conflict(_) | Self::Api(_) => "StoreUnavailable",
        }
    }
}

/// A damaged part of the store counts as missing. It is logged, and replaced by the next write.
pub fn corrupt_as_missing<T>(read: Result<Option<T>, StoreError>) -> Result<Option<T>, StoreError> {
    match read {
        Err(error @ StoreError::Corrupt { .. }) => {
            tracing::warn!(%error, "cannot use the store as it is");
            Ok(None)
        }
        other => other,
    }
}
