//! The identity that a signature was verified for.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Who signed an image.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signer {
    /// What the policy called the key, or a keyless signer's subject.
    pub name: String,
    /// Stays the same when a key is renamed: `sha256:…` of a cosign key, `openpgp:FINGERPRINT`, or
    /// `keyless:ISSUER SUBJECT`.
    pub identity: String,
}

impl fmt::Display for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.identity)
    }
}
