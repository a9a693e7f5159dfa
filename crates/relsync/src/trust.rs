//! The flags that say whose signatures count.

use std::path::PathBuf;

use relsync_source::{Digest, Policy, Subject};

use crate::registry::read;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Signatures")]
pub struct TrustArgs {
    /// Trust this public key, cosign or OpenPGP; may be repeated
    #[arg(long, value_name = "FILE")]
    key: Vec<PathBuf>,
    /// Trust every key in this folder, as the operator's flag does
    #[arg(long, value_name = "DIR")]
    trusted_keys: Option<PathBuf>,
    /// Trust keyless signatures whose certificate has this OIDC issuer
    #[arg(long, value_name = "URL", requires_all = ["identity", "trusted_root"])]
    issuer: Option<String>,
    /// The identity that a keyless signature's certificate must have
    #[arg(long, value_name = "IDENTITY", requires = "issuer", group = "identity")]
    subject: Option<String>,
    /// A regular expression that must match the whole identity, in place of --subject
    #[arg(long, value_name = "REGEX", requires = "issuer", group = "identity")]
    subject_regex: Option<String>,
    /// Sigstore's trusted_root.json, for keyless signatures
    #[arg(long, value_name = "FILE", requires = "issuer")]
    trusted_root: Option<PathBuf>,
    /// Also look for OpenPGP signatures on this web server; may be repeated
    #[arg(long, value_name = "URL")]
    signature_store: Vec<String>,
    /// Also try this OpenPGP signature; may be repeated
    #[arg(long, value_name = "FILE")]
    signature: Vec<PathBuf>,
}

impl TrustArgs {
    /// Whether any signer was named.
    pub fn names_a_signer(&self) -> bool {
        !self.key.is_empty() || self.trusted_keys.is_some() || self.issuer.is_some()
    }

    /// The policy for the image `digest`.
    pub fn policy(&self, digest: Digest) -> anyhow::Result<Policy> {
        let mut policy = self.signers()?;
        for path in &self.signature {
            policy.add_signature(digest, read(path)?);
        }
        Ok(policy)
    }

    /// The policy for any image, and so without the signatures of `--signature`.
    pub fn signers(&self) -> anyhow::Result<Policy> {
        let mut policy = self
            .trusted_keys
            .as_deref()
            .map(Policy::from_dir)
            .transpose()?
            .unwrap_or_default();
        for path in &self.key {
            policy.add_key(
                &path.file_name().unwrap_or_default().to_string_lossy(),
                read(path)?,
            )?;
        }
        if let (Some(issuer), Some(root)) = (&self.issuer, &self.trusted_root) {
            let exact = self.subject.as_deref().unwrap_or_default();
            let subject = Subject::new(exact, self.subject_regex.as_deref());
            policy.add_keyless(issuer, subject, read(root)?)?;
        }
        for url in &self.signature_store {
            policy.add_store(url)?;
        }
        Ok(policy)
    }
}
