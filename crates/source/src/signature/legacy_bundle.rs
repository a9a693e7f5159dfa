//! cosign 2 keeps a keyless signature's certificate, log entry and timestamp in annotations.
//! They hold the same as a Sigstore bundle of version 0.1, which the verifier reads.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Rejection, bad};
use crate::Digest;
use crate::manifest::Annotations;

pub(super) const SIGNATURE_ANNOTATION: &str = "dev.cosignproject.cosign/signature";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct LogEntry {
    signed_entry_timestamp: String,
    payload: LogPayload,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LogPayload {
    body: String,
    integrated_time: i64,
    log_index: i64,
    #[serde(rename = "logID")]
    log_id: String,
}

#[derive(Deserialize)]
struct Timestamp {
    #[serde(rename = "SignedRFC3161Timestamp")]
    signed: String,
}

/// The bundle's JSON, or `None` if the signature has no certificate. Nothing is verified here.
pub(super) fn convert(
    payload: &[u8],
    annotations: &Annotations,
) -> Result<Option<String>, Rejection> {
    let annotation = |name| {
        let value = annotations.get(&format!("dev.sigstore.cosign/{name}"));
        value.filter(|text| !text.is_empty())
    };
    let malformed = |name| bad(format!("has a malformed {name} annotation"));
    let Some(pem) = annotation("certificate") else {
        return Ok(None);
    };
    let chain =
        relsync_net::tls::certificates(pem.as_bytes(), "").map_err(|_| malformed("certificate"))?;
    let leaf = chain
        .first()
        .map(|der| json!({"rawBytes": BASE64_STANDARD.encode(der)}));
    let entry = annotation("bundle").map(|text| log_entry(text).ok_or_else(|| malformed("bundle")));
    let timestamp = annotation("rfc3161timestamp").map(|text| {
        let parsed = serde_json::from_str(text).map_err(|_| malformed("rfc3161timestamp"));
        parsed.map(|Timestamp { signed }| json!({"signedTimestamp": signed}))
    });
    let bundle = json!({
        "mediaType": "application/vnd.dev.sigstore.bundle+json;version=0.1",
        "verificationMaterial": {
            "x509CertificateChain": {"certificates": [leaf]},
            "tlogEntries": Vec::from_iter(entry.transpose()?),
            "timestampVerificationData": {"rfc3161Timestamps": Vec::from_iter(timestamp.transpose()?)},
        },
        "messageSignature": {
            "messageDigest": {"algorithm": "SHA2_256", "digest": BASE64_STANDARD.encode(Digest::of(payload).0)},
            "signature": annotations.get(SIGNATURE_ANNOTATION),
        },
    });
    Ok(Some(bundle.to_string()))
}

fn log_entry(text: &str) -> Option<Value> {
    let LogEntry {
        signed_entry_timestamp,
        payload,
    } = serde_json::from_str(text).ok()?;
    Some(json!({
        "logIndex": payload.log_index.to_string(),
        "logId": {"keyId": BASE64_STANDARD.encode(hex::decode(payload.log_id).ok()?)},
        "kindVersion": {"kind": "hashedrekord", "version": "0.0.1"},
        "integratedTime": payload.integrated_time.to_string(),
        "inclusionPromise": {"signedEntryTimestamp": signed_entry_timestamp},
        "canonicalizedBody": payload.body,
    }))
}
