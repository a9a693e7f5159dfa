//! Bundles signed with a short-lived certificate, checked offline against a supplied trusted root.

use std::sync::Arc;

use regex::Regex;
use serde_json::{Value, json};
use sigstore_verify::trust_root::TrustedRoot;
use sigstore_verify::types::{Bundle, Sha256Hash};
use sigstore_verify::{VerificationPolicy, Verifier};

use super::{SignatureResult, Signer, bad};
use crate::Digest;
use crate::error::excerpt;

/// The identities that a keyless signature's certificate may have.
#[derive(Debug, Clone, Copy)]
pub enum Subject<'a> {
    /// Exactly this one.
    Exact(&'a str),
    /// Any that this regular expression matches from start to end.
    Regex(&'a str),
}

impl<'a> Subject<'a> {
    /// `regex` if it is given, else `exact`.
    pub fn new(exact: &'a str, regex: Option<&'a str>) -> Self {
        regex.map_or(Self::Exact(exact), Self::Regex)
    }

    pub(super) fn text(self) -> &'a str {
        let (Self::Exact(text) | Self::Regex(text)) = self;
        text
    }

    fn compile(self) -> Result<Regex, regex::Error> {
        let pattern = match self {
            Self::Exact(text) => regex::escape(text),
            // Compiled alone first, since `a)|(b` would escape the anchors.
            Self::Regex(pattern) => Regex::new(pattern)?.to_string(),
        };
        Regex::new(&format!(r"\A(?:{pattern})\z"))
    }
}

#[derive(Clone)]
pub(super) struct Identity {
    pub trusted_root: Digest,
    issuer: String,
    subject: Regex,
    /// The subject or its pattern, as the user wrote it.
    expected: String,
    verifier: Arc<Verifier>,
    policy: VerificationPolicy,
}

impl Identity {
    pub fn new(issuer: &str, subject: Subject, trusted_root: &str) -> Result<Self, String> {
        if issuer.is_empty() || subject.text().is_empty() {
            return Err("it needs both an issuer and a subject".into());
        }
        let unreadable = |error: String| {
            format!("its trusted root is not a Sigstore trusted_root.json ({error})")
        };
        let root = parse_root(trusted_root).map_err(|error| unreadable(excerpt(error)))?;
        if root.certificate_authorities.is_empty() {
            return Err("its trusted root lists no certificate authority".into());
        }
        let verifier = Verifier::new(&root).map_err(|error| unreadable(excerpt(error)))?;
        // A private Sigstore may run without logs, and its root says so by listing none. A signed
        // time is required either way. The subject is checked in `verify`.
        let mut policy = VerificationPolicy::any_identity().require_issuer(issuer);
        if root.ctlogs.is_empty() {
            policy = policy.skip_sct();
        }
        if root.tlogs.is_empty() {
            policy = policy.skip_tlog_unsafe();
        }
        let malformed = |error| format!("it is no regular expression ({})", excerpt(error));
        Ok(Self {
            trusted_root: Digest::of(trusted_root.as_bytes()),
            issuer: issuer.to_owned(),
            subject: subject.compile().map_err(malformed)?,
            expected: subject.text().to_owned(),
            verifier: Arc::new(verifier),
            policy,
        })
    }

    pub fn covers(&self, signer: &Signer) -> bool {
        let subject = signer
            .identity
            .strip_prefix(&format!("keyless:{} ", self.issuer));
        subject.is_some_and(|subject| self.subject.is_match(subject))
    }

    fn verify(&self, bundle: &Bundle, digest: Digest) -> Result<Signer, String> {
        let verified = self
            .verifier
            .verify(Sha256Hash::from(digest.0), bundle, &self.policy);
        let verified = verified.map_err(|error| match error.to_string() {
            // The library has no variant of its own for this.
            text if text.contains("not an EC key") => {
                "its timestamp authority signs with RSA or P-521, which relsync cannot verify; use one with a P-256 or P-384 key, or sign without a timestamp".to_owned()
            }
            text => text,
        })?;
        let subject = verified.identity().map(|it| it.as_str());
        match subject.filter(|it| self.subject.is_match(it)) {
            Some(subject) => Ok(Signer {
                name: subject.to_owned(),
                identity: format!("keyless:{} {subject}", self.issuer),
            }),
            None => Err(format!(
                "identity mismatch: expected {}, got {}",
                self.expected,
                subject.unwrap_or("none")
            )),
        }
    }
}

/// cosign writes protobuf's JSON, which leaves out empty fields. The library requires some of them.
fn parse_root(text: &str) -> serde_json::Result<TrustedRoot> {
    let mut root: Value = serde_json::from_str(text)?;
    let fill = |object: Option<&mut Value>, field: &str, default: Value| {
        if let Some(object) = object.and_then(Value::as_object_mut) {
            object.entry(field).or_insert(default);
        }
    };
    for (list, url, validity) in [
        ("certificateAuthorities", "uri", "/validFor"),
        ("timestampAuthorities", "uri", "/validFor"),
        ("tlogs", "baseUrl", "/publicKey/validFor"),
        ("ctlogs", "baseUrl", "/publicKey/validFor"),
    ] {
        for entry in root
            .get_mut(list)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            fill(
                entry.pointer_mut(validity),
                "start",
                json!("1970-01-01T00:00:00Z"),
            );
            fill(Some(entry), url, json!(""));
        }
    }
    serde_json::from_str(&root.to_string())
}

/// The caller checks that what is signed, whose hash is `digest`, is a signature of the image.
pub(super) fn check(json: &[u8], digest: Digest, identities: &[Identity]) -> SignatureResult {
    if identities.is_empty() {
        return Err(bad("is keyless, and no keyless identity is trusted"));
    }
    let bundle = Bundle::from_json(&String::from_utf8_lossy(json))
        .map_err(|error| bad(format!("is a malformed bundle ({})", excerpt(error))))?;
    let mut reasons = Vec::new();
    for identity in identities {
        match identity.verify(&bundle, digest) {
            Ok(signer) => return Ok(signer),
            Err(reason) => reasons.push(reason),
        }
    }
    reasons.dedup();
    Err(bad(format!(
        "is keyless and does not verify ({})",
        excerpt(reasons.join("; "))
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_matches_from_start_to_end_only() {
        let matches = |subject: Subject, text| subject.compile().unwrap().is_match(text);
        assert!(matches(Subject::Regex(r"ci@v\d+|ops"), "ci@v12"));
        for text in ["evil/ci@v1", "ci@v1-evil", "devops", "ops\n"] {
            assert!(!matches(Subject::Regex(r"ci@v\d+|ops"), text), "{text}");
        }
        assert!(!matches(Subject::Exact("a.b"), "axb"));
        assert!(Subject::Regex("a)|(b").compile().is_err());
    }
}
