//! The rules of acceptance that another product's operator may replace, and relsync's own.

use std::path::Path;

use futures::{FutureExt, future::BoxFuture};
use relsync_api::{HistoryEntry, Verification};
use relsync_cluster::off_thread;
use relsync_model::{AcceptanceInfo, CheckName, Signer};
use relsync_payload::Release;
use relsync_source::{Policy, Reference, Subject};
use semver::Version;

use crate::{LoadError, LoadErrorKind::Configuration, Secrets};

/// Who must have signed a release, and which checks it must pass. The provided methods are relsync's rules.
pub trait AcceptancePolicy: Send + Sync {
    /// The signature policies that a candidate must satisfy, all of them. With none, nothing is verified.
    fn signature_policies<'a>(
        &'a self,
        input: TrustInput<'a>,
    ) -> BoxFuture<'a, Result<Vec<Policy>, LoadError>>;

    /// The release to install before any request is looked at.
    fn starting_image(&self) -> Option<&Reference> {
        None
    }

    /// The signers to record for `image`, if it needs no verification after the `accepted` release.
    fn trusted_as_given(
        &self,
        _image: &Reference,
        _accepted: Option<&AcceptanceInfo>,
    ) -> Option<Vec<Signer>> {
        None
    }

    /// Whether `force` lets a release in that has no trusted signature.
    fn force_waives_signature(&self) -> bool {
        false
    }

    /// The namespace of the ConfigMaps that hold signatures, if it is not the operator's.
    fn signature_namespace(&self) -> Option<&str> {
        None
    }

    /// Whether this built-in check or gate applies. Known risks are always checked.
    fn runs_check(&self, _check: &CheckName) -> bool {
        true
    }

    /// Further checks of `update`: each one's name, and why the update may go ahead or why not.
    fn added_checks(&self, _update: &Update<'_>) -> Vec<(&'static str, Result<String, String>)> {
        Vec::new()
    }

    /// Whether asking for an update accepts its known risks.
    fn accepts_risks(&self) -> bool {
        false
    }
}

/// Where signature policies can come from.
pub struct TrustInput<'a> {
    /// `spec.verification`.
    pub verification: &'a Verification,
    /// The operator's `--trusted-keys`.
    pub trusted_keys: Option<&'a Path>,
    /// The accepted release.
    pub accepted: Option<&'a Release>,
    /// The Secrets that the spec may name.
    pub secrets: &'a mut Secrets,
}

/// A move from the accepted payload to another.
pub struct Update<'a> {
    /// The accepted version.
    pub from: &'a Version,
    /// The accepted payload, by digest.
    pub from_image: &'a str,
    /// The candidate's version.
    pub to: &'a Version,
    /// The rollouts so far, newest first.
    pub history: &'a [HistoryEntry],
}

/// Every check applies, and a release needs a signature by the spec's keys and by the operator's.
pub struct DefaultPolicy;

impl AcceptancePolicy for DefaultPolicy {
    fn signature_policies<'a>(
        &'a self,
        input: TrustInput<'a>,
    ) -> BoxFuture<'a, Result<Vec<Policy>, LoadError>> {
        default_policies(input).boxed()
    }
}

async fn default_policies(input: TrustInput<'_>) -> Result<Vec<Policy>, LoadError> {
    let (spec, mut policies) = (input.verification, Vec::new());
    if let Some(dir) = input.trusted_keys.map(Path::to_owned) {
        let policy = off_thread(move || Policy::from_dir(&dir)).await;
        let unreadable =
            |error| Configuration.because(format!("the operator's --trusted-keys: {error}"));
        policies.push(policy.map_err(unreadable)?);
    }
    if !spec.insecure_skip_verify {
        let of_spec = policy_of_spec(spec, input.secrets).await?;
        if !of_spec.is_empty() {
            policies.push(of_spec);
        } else if policies.is_empty() {
            return Err(Configuration
                .because("no signer is trusted; add a public key to spec.verification.keys"));
        }
    }
    for policy in &mut policies {
        for store in &spec.signature_stores {
            policy.add_store(&store.url)?;
        }
    }
    Ok(policies)
}

async fn policy_of_spec(spec: &Verification, secrets: &mut Secrets) -> Result<Policy, LoadError> {
    let mut policy = Policy::default();
    for key in &spec.keys {
        let content = match &key.secret_ref {
            Some(reference) => secrets.setting(reference, "cosign.pub").await?,
            None => key.key.clone().unwrap_or_default().into_bytes(),
        };
        policy.add_key(&key.name, content)?;
    }
    for identity in &spec.keyless {
        let root = secrets
            .setting(&identity.trusted_root_ref, "trusted_root.json")
            .await?;
        let subject = Subject::new(&identity.subject, identity.subject_regex.as_deref());
        policy.add_keyless(&identity.issuer, subject, root)?;
    }
    Ok(policy)
}
