//! Who signed an image, and whether they are trusted.

mod cosign;
mod failures;
#[cfg(any(fuzzing, test))]
pub(crate) mod fuzzing;
mod keyless;
mod legacy_bundle;
mod openpgp;
mod pgp_message;
mod policy;
mod public_key;
mod search;
mod statement;
#[cfg(test)]
mod tests;
mod web_store;

pub use keyless::Subject;
pub use policy::Policy;
pub(crate) use search::{OPENPGP_MEDIA_TYPE, find_signer};
pub(crate) use web_store::WebStore;

use bytes::Bytes;

use crate::{Digest, Signer};

const UNTRUSTED_KEY: &str = "was not made with any trusted key";

/// A signature as it was found, in any of the formats.
enum Signature {
    /// A Sigstore bundle, as cosign 3 writes.
    Bundle(Bytes),
    /// A simple-signing payload, with its signature in the annotations, as cosign 2 writes.
    SimpleSigning {
        payload: Bytes,
        annotations: crate::manifest::Annotations,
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
        let (keys, identities) = (&policy.cosign_keys, &policy.identities);
        match self {
            Self::Bundle(bundle) => cosign::check_bundle(bundle, digest, keys, identities),
            Self::SimpleSigning {
                payload,
                annotations,
            } => cosign::check_simple_signing(payload, annotations, digest, keys, identities),
            Self::OpenPgp(message) => openpgp::check(message, digest, &policy.openpgp_keys),
        }
    }
}
