//! Whose signatures count, and where else to look for them.

use std::fmt;
use std::path::Path;

use bytes::Bytes;
use serde::Deserialize;

use super::{Signer, Subject, WebStore, keyless, openpgp, public_key};
use crate::Digest;
use crate::error::{Error, ErrorKind, Result};

/// The trusted signers, of whom any one suffices. The default trusts nobody and accepts nothing.
#[derive(Clone, Default)]
pub struct Policy {
    pub(super) cosign_keys: Vec<public_key::Key>,
    pub(super) openpgp_keys: Vec<openpgp::Key>,
    pub(super) identities: Vec<keyless::Identity>,
    pub(crate) stores: Vec<WebStore>,
    pub(crate) signatures: Vec<(Digest, Bytes)>,
}

/// A keyless identity in a policy folder.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct KeylessFile {
    issuer: String,
    subject: Option<String>,
    subject_regex: Option<String>,
    trusted_root: serde_json::Value,
}

impl Policy {
    /// Trusts every file in `dir` that is not hidden: a key, or for a name that ends in `.json`,
    /// `{"issuer", "subject", "trustedRoot"}`. One unreadable file, or none at all, is an error.
    pub fn from_dir(dir: &Path) -> Result<Self> {
        let unreadable = |path: &Path, error: std::io::Error| {
            ErrorKind::Policy.because(format!(
                "cannot read the trusted keys at {}: {error}",
                path.display()
            ))
        };
        let entries = dir
            .read_dir()
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<_> = entries.map_err(|error| unreadable(dir, error))?;
        paths.sort();
        let mut policy = Self::default();
        for path in paths {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            // A mounted Secret has ..data beside its keys.
            if name.starts_with('.') {
                continue;
            }
            let content = std::fs::read(&path).map_err(|error| unreadable(&path, error))?;
            let added = if name.ends_with(".json") {
                policy.add_keyless_file(&name, &content)
            } else {
                policy.add_key(&name, &content)
            };
            added.map_err(|error| error.context(dir.display()))?;
        }
        if policy.is_empty() {
            return Err(ErrorKind::Policy.because(format!(
                "{} holds no key, so nothing can be accepted; put the public keys there",
                dir.display()
            )));
        }
        Ok(policy)
    }

    /// Trusts the public keys in `content`: cosign PEM, or OpenPGP (armored or binary).
    pub fn add_key(&mut self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let (cosign_keys, openpgp_keys) =
            parse_keys(name, content.as_ref()).map_err(|why| unusable("key", name, &why))?;
        self.cosign_keys.extend(cosign_keys);
        self.openpgp_keys.extend(openpgp_keys);
        Ok(())
    }

    /// Trusts certificates for this `subject` and `issuer` under a Sigstore `trusted_root.json`.
    pub fn add_keyless(
        &mut self,
        issuer: &str,
        subject: Subject,
        trusted_root: impl AsRef<[u8]>,
    ) -> Result<()> {
        let identity = keyless::Identity::new(issuer, subject, &text(trusted_root.as_ref()));
        self.identities
            .push(identity.map_err(|why| unusable("keyless identity", subject.text(), &why))?);
        Ok(())
    }

    fn add_keyless_file(&mut self, name: &str, json: &[u8]) -> Result<()> {
        let why = "it must be JSON with issuer, trustedRoot, and one of subject and subjectRegex";
        let file = serde_json::from_str::<KeylessFile>(&text(json)).ok();
        let file = file.filter(|it| it.subject.is_some() != it.subject_regex.is_some());
        let file = file.ok_or_else(|| unusable("keyless identity", name, why))?;
        let subject = Subject::new(
            file.subject.as_deref().unwrap_or_default(),
            file.subject_regex.as_deref(),
        );
        self.add_keyless(&file.issuer, subject, file.trusted_root.to_string())
    }

    /// Also looks for OpenPGP signatures at `URL/sha256=HEX/signature-N`. This trusts nobody new.
    pub fn add_store(&mut self, url: &str) -> Result<()> {
        self.stores.push(
            WebStore::new(url).map_err(|error| ErrorKind::Policy.because(error.to_string()))?,
        );
        Ok(())
    }

    /// Also tries this OpenPGP signature for the image `digest`. This trusts nobody new.
    pub fn add_signature(&mut self, digest: Digest, signature: impl Into<Vec<u8>>) {
        self.signatures.push((digest, signature.into().into()));
    }

    /// The same signers, with no stores and no added signatures: what a site with no internet has.
    pub fn without_outside_signatures(self) -> Self {
        Self {
            stores: Vec::new(),
            signatures: Vec::new(),
            ..self
        }
    }

    /// Whether it trusts nobody.
    pub fn is_empty(&self) -> bool {
        self.cosign_keys.is_empty() && self.openpgp_keys.is_empty() && self.identities.is_empty()
    }

    /// Whether it has an OpenPGP key, without which stores and added signatures go unused.
    pub fn has_openpgp_keys(&self) -> bool {
        !self.openpgp_keys.is_empty()
    }

    /// The digest of each keyless identity's trusted root.
    pub fn trusted_roots(&self) -> impl Iterator<Item = Digest> {
        self.identities.iter().map(|identity| identity.trusted_root)
    }

    /// Whether a signature by `signer` would still count, under whatever name.
    pub fn trusts(&self, signer: &Signer) -> bool {
        (self.cosign_keys.iter()).any(|key| key.signer.identity == signer.identity)
            || self
                .identities
                .iter()
                .any(|identity| identity.covers(signer))
            || openpgp::fault(&self.openpgp_keys, &signer.identity).is_none()
    }
}

fn unusable(what: &str, name: &str, why: &str) -> Error {
    ErrorKind::Policy.because(format!("the {what} {name:?} cannot be used: {why}"))
}

fn parse_keys(
    name: &str,
    content: &[u8],
) -> Result<(Vec<public_key::Key>, Vec<openpgp::Key>), String> {
    // The tags of an OpenPGP public-key packet, in the old and the new framing.
    if matches!(content.first(), Some(0x98..=0x9a | 0xc6)) {
        return Ok((Vec::new(), openpgp::Key::parse_all(name, content)?));
    }
    let text = text(content);
    if text.contains("PRIVATE KEY") {
        return Err("it is a private key; give the public one, such as cosign.pub, and keep this one secret".into());
    }
    let (mut cosign_keys, mut openpgp_keys) = (Vec::new(), Vec::new());
    for block in text
        .split("-----BEGIN ")
        .skip(1)
        .map(|rest| format!("-----BEGIN {rest}"))
    {
        if block.starts_with("-----BEGIN PUBLIC KEY-----")
            || block.starts_with("-----BEGIN RSA PUBLIC KEY-----")
        {
            cosign_keys.push(public_key::Key::parse(name, &block)?);
        } else if block.starts_with("-----BEGIN PGP PUBLIC KEY BLOCK-----") {
            openpgp_keys.extend(openpgp::Key::parse_all(name, block.as_bytes())?);
        } else {
            return Err(
                "it has a block that is neither a PUBLIC KEY nor a PGP PUBLIC KEY BLOCK".into(),
            );
        }
    }
    if cosign_keys.is_empty() && openpgp_keys.is_empty() {
        return Err(
            "it must hold -----BEGIN PUBLIC KEY----- or -----BEGIN PGP PUBLIC KEY BLOCK-----"
                .into(),
        );
    }
    Ok((cosign_keys, openpgp_keys))
}

/// Text as editors and PowerShell save it: with a BOM, as UTF-16, with CRLF, or indented.
fn text(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(
            &rest
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(unit)
                .collect::<Vec<_>>(),
        )
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    };
    text.lines().flat_map(|line| [line.trim(), "\n"]).collect()
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Policy").finish_non_exhaustive()
    }
}
