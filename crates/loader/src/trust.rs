//! Whose signature a release needs.

use base64::prelude::{BASE64_STANDARD, Engine};
use relsync_api::Verification;
use relsync_cluster::{ApiResource, Detail, Query};
use relsync_model::Signer;
use relsync_source::{Digest, Policy};
use relsync_store::AcceptedRelease;

use crate::{
    LoadContext, LoadError, LoadErrorKind, ResolvedImage, Secrets, TrustInput, VerifiedPayload,
};

/// Marks a ConfigMap of OpenPGP signatures, as `oc adm release mirror` writes them.
const SIGNATURES_LABEL: &str = "release.openshift.io/verification-signatures";

/// How the accepted release stands with today's trust policy. It keeps running in any case.
#[derive(Clone, Debug, PartialEq)]
pub enum SignerTrust {
    /// These signers are still trusted.
    Trusted(String),
    /// It would not be accepted today, for this reason.
    Untrusted(String),
    /// Its signature was never looked at, and the policy asks for none.
    NotVerified,
    /// The policy cannot be read, for this reason.
    Unknown(String),
}

/// The policies that a release must satisfy, all of them. With none, nothing is verified.
#[derive(Clone, Default)]
pub(crate) struct Trust(Vec<Policy>);

impl Trust {
    /// Reads the policies. If any part is unreadable, nothing may be accepted.
    pub async fn read(
        context: &LoadContext,
        verification: &Verification,
        accepted: Option<&AcceptedRelease>,
        secrets: &mut Secrets,
    ) -> Result<Self, LoadError> {
        let input = TrustInput {
            verification,
            trusted_keys: context.options.trusted_keys.as_deref(),
            accepted: accepted.map(|accepted| &**accepted.release()),
            secrets,
        };
        let policies = context.options.acceptance_policy.signature_policies(input);
        Ok(Self(policies.await?))
    }

    pub async fn verify(
        &self,
        image: &dyn ResolvedImage,
        context: &LoadContext,
    ) -> Result<Box<dyn VerifiedPayload>, LoadError> {
        let mut policies = self.0.clone();
        if policies.iter().any(Policy::has_openpgp_keys) {
            for signature in config_map_signatures(context, image.digest()).await? {
                for policy in &mut policies {
                    policy.add_signature(image.digest(), signature.clone());
                }
            }
        }
        image.verify(&policies).await
    }

    /// Whether signatures by `signers`, found earlier, still suffice.
    pub fn is_satisfied_by(&self, signers: &[Signer]) -> bool {
        let known = |signer: &Signer| relsync_source::Signer {
            name: signer.name.clone(),
            identity: signer.identity.clone(),
        };
        self.0
            .iter()
            .all(|policy| signers.iter().any(|signer| policy.trusts(&known(signer))))
    }

    /// The trusted roots. A keyless signer keeps its identity when a root is replaced, so a cached
    /// verification holds only under the same roots.
    pub fn roots(&self) -> Vec<Digest> {
        self.0.iter().flat_map(Policy::trusted_roots).collect()
    }

    pub fn judge(&self, signers: &[Signer]) -> SignerTrust {
        match (self.is_satisfied_by(signers), signers.is_empty()) {
            (true, true) => SignerTrust::NotVerified,
            (true, false) => SignerTrust::Trusted(names(signers)),
            (false, true) => {
                SignerTrust::Untrusted("was accepted without a look at its signature".into())
            }
            (false, false) => SignerTrust::Untrusted(format!(
                "was signed by {}, who is no longer trusted",
                names(signers)
            )),
        }
    }
}

/// The signatures of `digest` in ConfigMaps, under the keys `sha256-HEX-N`.
async fn config_map_signatures(
    context: &LoadContext,
    digest: Digest,
) -> Result<Vec<Vec<u8>>, LoadError> {
    let config_maps = ApiResource::new("v1", "ConfigMap", "configmaps", true);
    let namespace = context.options.acceptance_policy.signature_namespace();
    let query = Query::all(config_maps, Detail::Whole)
        .in_namespace(namespace.unwrap_or(&context.namespace))
        .labelled(SIGNATURES_LABEL);
    let prefix = format!("sha256-{}", digest.hex());
    let mut signatures = Vec::new();
    let listed = context.management_cluster.list(&query, |config_map| {
        let data = config_map.field("binaryData");
        let entries = data.as_object().into_iter().flatten();
        let ours = entries.filter(|(key, _)| key.starts_with(&prefix));
        signatures
            .extend(ours.filter_map(|(_, value)| BASE64_STANDARD.decode(value.as_str()?).ok()));
    });
    listed.await.map_err(|error| {
        LoadErrorKind::Configuration.because(format!(
            "cannot list the ConfigMaps that hold signatures: {error}"
        ))
    })?;
    Ok(signatures)
}

pub(crate) fn names(signers: &[Signer]) -> String {
    let names: Vec<_> = signers.iter().map(|signer| signer.name.as_str()).collect();
    names.join(" and ")
}
