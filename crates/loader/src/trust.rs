//! Whose signature a release needs, by the spec and by the operator's own keys.

use base64::prelude::{BASE64_STANDARD, Engine};
use relsync_api::Verification;
use relsync_cluster::{ApiResource, Detail, Query, off_thread};
use relsync_model::Signer;
use relsync_source::{Client, Digest, Image, Policy, VerifiedImage};
use relsync_store::AcceptedRelease;

use crate::{LoadContext, Options, Secrets, SignerTrust};

/// Marks a ConfigMap of OpenPGP signatures, as `oc adm release mirror` writes them.
const SIGNATURES_LABEL: &str = "release.openshift.io/verification-signatures";

/// The policies that a release must satisfy, all of them. With none, nothing is verified.
pub(crate) struct Trust(Vec<Policy>);

impl Trust {
    /// Reads the policies. If any part is unreadable, nothing may be accepted.
    pub async fn read(
        spec: &Verification,
        options: &Options,
        accepted: Option<&AcceptedRelease>,
        secrets: &mut Secrets,
    ) -> Result<Self, String> {
        if let Some(acceptance_policy) = &options.acceptance_policy {
            // With no release to name the signers, the one that is loaded is trusted as given.
            let policies =
                accepted.map(|accepted| (acceptance_policy.policies)(accepted.release(), spec));
            return Ok(Self(policies.transpose()?.unwrap_or_default()));
        }
        let mut policies = Vec::new();
        if let Some(dir) = options.trusted_keys.clone() {
            let policy = off_thread(move || Policy::from_dir(&dir)).await;
            policies
                .push(policy.map_err(|error| format!("the operator's --trusted-keys: {error}"))?);
        }
        if !spec.insecure_skip_verify {
            let own = own_policy(spec, secrets).await?;
            match (own.is_empty(), policies.is_empty()) {
                (true, true) => {
                    return Err(
                        "no signer is trusted; add a public key to spec.verification.keys".into(),
                    );
                }
                (true, false) => {}
                (false, _) => policies.push(own),
            }
        }
        for policy in &mut policies {
            for store in &spec.signature_stores {
                policy
                    .add_store(&store.url)
                    .map_err(|error| error.to_string())?;
            }
        }
        Ok(Self(policies))
    }

    pub async fn verify(
        &self,
        client: &Client,
        image: Image,
        context: &LoadContext,
    ) -> Result<(VerifiedImage, Vec<Signer>), String> {
        let mut signatures = Vec::new();
        if self.0.iter().any(Policy::has_openpgp_keys) {
            signatures = config_map_signatures(context, image.digest()).await?;
        }
        let (mut verified, mut signers) = (None, Vec::new());
        for policy in &self.0 {
            let mut policy = policy.clone();
            for signature in &signatures {
                policy.add_signature(image.digest(), signature.clone());
            }
            let result = client.verify(&image, &policy).await;
            let by_policy = verified.insert(result.map_err(|error| error.to_string())?);
            signers.extend(by_policy.signer().map(|signer| Signer {
                name: signer.name.clone(),
                identity: signer.identity.clone(),
            }));
        }
        Ok((
            verified.unwrap_or_else(|| VerifiedImage::trusted_as_given(image)),
            signers,
        ))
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

    /// A keyless signer keeps its identity when its root is replaced, so earlier findings hold only under the same of these.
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
) -> Result<Vec<Vec<u8>>, String> {
    let config_maps = ApiResource::new("v1", "ConfigMap", "configmaps", true);
    let acceptance_policy = context.options.acceptance_policy.as_ref();
    let query = Query::all(config_maps, Detail::Whole)
        .in_namespace(
            acceptance_policy.map_or(&context.namespace, |acceptance_policy| {
                acceptance_policy.signature_namespace
            }),
        )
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
    listed
        .await
        .map_err(|error| format!("cannot list the ConfigMaps that hold signatures: {error}"))?;
    Ok(signatures)
}

pub(crate) fn names(signers: &[Signer]) -> String {
    let names: Vec<_> = signers.iter().map(|signer| signer.name.as_str()).collect();
    names.join(" and ")
}

async fn own_policy(spec: &Verification, secrets: &mut Secrets) -> Result<Policy, String> {
    let mut policy = Policy::default();
    for key in &spec.keys {
        let content = match &key.secret_ref {
            Some(reference) => secrets.value(reference, "cosign.pub").await?,
            None => key.key.clone().unwrap_or_default().into_bytes(),
        };
        policy
            .add_key(&key.name, content)
            .map_err(|error| error.to_string())?;
    }
    for identity in &spec.keyless {
        let root = secrets
            .value(&identity.trusted_root_ref, "trusted_root.json")
            .await?;
        let added = policy.add_keyless(&identity.issuer, &identity.subject, root);
        added.map_err(|error| error.to_string())?;
    }
    Ok(policy)
}
