//! cosign's two formats, and its public keys.

use serde::Deserialize;
use sigstore_crypto::{SigningScheme, VerificationKey};
use sigstore_verify::types::{DerPublicKey, PayloadBytes, SignatureBytes, dsse};

use super::{Policy, Rejection, SignatureResult, Signer, bad, keyless, statement};
use crate::Digest;
use crate::error::excerpt;

const IN_TOTO: &str = "application/vnd.in-toto+json";
pub(super) const UNTRUSTED_KEY: &str = "was not made with any trusted key";

/// What cosign signs with, over its versions. A key takes those that fit its algorithm.
const SCHEMES: [SigningScheme; 8] = [
    SigningScheme::EcdsaP256Sha256,
    SigningScheme::EcdsaP384Sha384,
    SigningScheme::EcdsaP384Sha256,
    SigningScheme::EcdsaP521Sha512,
    SigningScheme::Ed25519,
    SigningScheme::Ed25519Ph,
    SigningScheme::RsaPkcs1Sha256,
    SigningScheme::RsaPssSha256,
];

#[derive(Clone)]
pub(super) struct Key {
    pub signer: Signer,
    verifiers: Vec<VerificationKey>,
}

impl Key {
    pub fn parse(name: &str, pem: &str) -> Result<Self, String> {
        let der = DerPublicKey::from_pem(pem)
            .map_err(|_| "its PEM block is malformed; copy cosign.pub again, whole")?;
        let verifiers: Vec<_> = SCHEMES
            .iter()
            .filter_map(|scheme| VerificationKey::from_spki_with_scheme(&der, *scheme).ok())
            .collect();
        if verifiers.is_empty() {
            return Err("it is not an ECDSA, RSA or Ed25519 public key".into());
        }
        Ok(Self {
            signer: Signer {
                name: name.to_owned(),
                identity: Digest::of(der.as_bytes()).to_string(),
            },
            verifiers,
        })
    }
}

fn signer_of(data: &[u8], signature: &SignatureBytes, policy: &Policy) -> Option<Signer> {
    let signed = |key: &&Key| {
        key.verifiers
            .iter()
            .any(|verifier| verifier.verify(data, signature).is_ok())
    };
    policy
        .cosign_keys
        .iter()
        .find(signed)
        .map(|key| key.signer.clone())
}

pub(super) fn check_simple_signing(
    payload: &[u8],
    signature: &str,
    keyless: bool,
    digest: Digest,
    policy: &Policy,
) -> SignatureResult {
    let signature = SignatureBytes::from_base64(signature).map_err(|_| bad("is not base64"))?;
    let signer = signer_of(payload, &signature, policy).ok_or_else(|| {
        bad(if keyless { "is keyless in cosign's older format, which is not supported (sign with --new-bundle-format)" } else { UNTRUSTED_KEY })
    })?;
    statement::check_simple_signing(payload, "cosign container image signature", digest)?;
    Ok(signer)
}

/// The part of a Sigstore bundle that a key's signature needs. The key is the trust, so log
/// entries and timestamps are not consulted.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Bundle {
    dsse_envelope: Option<Envelope>,
    message_signature: Option<serde::de::IgnoredAny>,
    #[serde(default)]
    verification_material: Material,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Material {
    certificate: Option<serde::de::IgnoredAny>,
    x509_certificate_chain: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    payload: PayloadBytes,
    payload_type: String,
    signatures: Vec<EnvelopeSignature>,
}

#[derive(Deserialize)]
struct EnvelopeSignature {
    sig: SignatureBytes,
}

pub(super) fn check_bundle(json: &[u8], digest: Digest, policy: &Policy) -> SignatureResult {
    let bundle: Bundle = serde_json::from_slice(json)
        .map_err(|error| bad(format!("is a malformed bundle ({})", excerpt(error))))?;
    let envelope = bundle
        .dsse_envelope
        .filter(|envelope| envelope.payload_type == IN_TOTO)
        .ok_or(Rejection::Attestation)?;
    // The keyless verifier would check the message signature and leave the envelope unverified.
    if bundle.message_signature.is_some() {
        return Err(bad(
            "is a malformed bundle (it has both an envelope and a message signature)",
        ));
    }
    statement::check_in_toto(envelope.payload.as_bytes(), digest)?;
    let [EnvelopeSignature { sig }] = envelope.signatures.as_slice() else {
        return Err(bad(
            "is a malformed bundle (its envelope must have one signature)",
        ));
    };
    if let Some(signer) = signer_of(
        &dsse::pae(IN_TOTO, envelope.payload.as_bytes()),
        sig,
        policy,
    ) {
        return Ok(signer);
    }
    let material = bundle.verification_material;
    if material.certificate.is_none() && material.x509_certificate_chain.is_none() {
        return Err(bad(UNTRUSTED_KEY));
    }
    keyless::check(json, digest, policy)
}
