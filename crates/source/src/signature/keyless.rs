//! Bundles signed with a short-lived certificate, checked offline against a supplied trusted root.

use std::sync::Arc;

use sigstore_verify::trust_root::TrustedRoot;
use sigstore_verify::types::{Bundle, Sha256Hash};
use sigstore_verify::{VerificationPolicy, Verifier};

use super::{Policy, SignatureResult, Signer, bad};
use crate::Digest;
use crate::error::excerpt;

#[derive(Clone)]
pub(super) struct Identity {
    pub signer: Signer,
    pub trusted_root: Digest,
    verifier: Arc<Verifier>,
    policy: VerificationPolicy,
}

impl Identity {
    pub fn new(issuer: &str, subject: &str, trusted_root: &str) -> Result<Self, String> {
        if issuer.is_empty() || subject.is_empty() {
            return Err("it needs both an issuer and a subject".into());
        }
        let unreadable = |error: String| {
            format!("its trusted root is not a Sigstore trusted_root.json ({error})")
        };
        let root =
            TrustedRoot::from_json(trusted_root).map_err(|error| unreadable(excerpt(error)))?;
        if root.certificate_authorities.is_empty() {
            return Err("its trusted root lists no certificate authority".into());
        }
        let verifier = Verifier::new(&root).map_err(|error| unreadable(excerpt(error)))?;
        // A private Sigstore may run without logs, and its root says so by listing none. A signed
        // time is required either way.
        let mut policy = VerificationPolicy::new(subject, issuer);
        if root.ctlogs.is_empty() {
            policy = policy.skip_sct();
        }
        if root.tlogs.is_empty() {
            policy = policy.skip_tlog_unsafe();
        }
        let signer = Signer {
            name: subject.to_owned(),
            identity: format!("keyless:{issuer} {subject}"),
        };
        Ok(Self {
            signer,
            trusted_root: Digest::of(trusted_root.as_bytes()),
            verifier: Arc::new(verifier),
            policy,
        })
    }
}

/// The caller has checked that the bundle's statement is a signature of `digest`.
pub(super) fn check(json: &[u8], digest: Digest, policy: &Policy) -> SignatureResult {
    if policy.identities.is_empty() {
        return Err(bad("is keyless, and no keyless identity is trusted"));
    }
    let bundle = Bundle::from_json(&String::from_utf8_lossy(json))
        .map_err(|error| bad(format!("is a malformed bundle ({})", excerpt(error))))?;
    let mut reasons = Vec::new();
    for identity in &policy.identities {
        match identity
            .verifier
            .verify(Sha256Hash::from(digest.0), &bundle, &identity.policy)
        {
            Ok(_) => return Ok(identity.signer.clone()),
            Err(error) => reasons.push(error.to_string()),
        }
    }
    reasons.dedup();
    Err(bad(format!(
        "is keyless and does not verify ({})",
        excerpt(reasons.join("; "))
    )))
}
