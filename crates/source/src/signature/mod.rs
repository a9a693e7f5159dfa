//! Who signed an image, and whether they are trusted.

mod cosign;
mod failures;
#[cfg(any(fuzzing, test))]
pub(crate) mod fuzzing;
mod keyless;
mod openpgp;
mod pgp_message;
mod policy;
mod search;
mod statement;
#[cfg(test)]
mod tests;
mod web_store;

pub use policy::{Policy, Signer};
pub(crate) use search::{OPENPGP_MEDIA_TYPE, find_signer};
pub(crate) use web_store::WebStore;

use bytes::Bytes;

use crate::Digest;

/// A signature as it was found, in any of the formats.
enum Signature {
    /// A Sigstore bundle, as cosign 3 writes.
    Bundle(Bytes),
    /// A simple-signing payload and its signature in base64, as cosign 2 writes.
    SimpleSigning {
        payload: Bytes,
        signature: String,
        keyless: bool,
    },
    /// A signed OpenPGP message, as skopeo and OpenShift write.
    OpenPgp(Bytes),
}

enum Rejection {
    /// It says something about the image, but not that it is to be trusted.
    Attestation,
    /// Completes "a signature …".
    Bad(String),
}

type SignatureResult = Result<Signer, Rejection>;

fn bad(why: impl Into<String>) -> Rejection {
    Rejection::Bad(why.into())
}

impl Signature {
    fn check(&self, digest: Digest, policy: &Policy) -> SignatureResult {
        match self {
            Self::Bundle(bundle) => cosign::check_bundle(bundle, digest, policy),
            Self::SimpleSigning {
                payload,
                signature,
                keyless,
            } => cosign::check_simple_signing(payload, signature, *keyless, digest, policy),
            Self::OpenPgp(message) => openpgp::check(message, digest, policy),
        }
    }
}
