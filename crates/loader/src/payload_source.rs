//! Where payloads come from: registries, or a stand-in in a test.

use futures::{FutureExt, future::BoxFuture};
use relsync_api::{Registry, SecretKeyRef};
use relsync_model::Signer;
use relsync_source::{
    Client, ClientCertificate, Contents, CredentialProviders, Credentials, Digest, Image, Layers,
    Limits, Mirror, Policy, Reference, RegistryOptions, VerifiedImage,
};

use crate::{LoadError, LoadErrorKind::Configuration, Secrets};

/// The result of a call to a source.
type Call<'a, T> = BoxFuture<'a, Result<T, LoadError>>;

/// Finds images. The types keep the order: resolve, verify, and only then fetch.
pub trait PayloadSource: Send + Sync {
    /// Finds the manifest of `image`.
    fn resolve<'a>(
        &'a self,
        image: &'a Reference,
        registry: RegistryOptions,
        limits: Limits,
    ) -> Call<'a, Box<dyn ResolvedImage>>;
}

/// An image whose digest is known.
pub trait ResolvedImage: Send + Sync {
    /// The digest, which is what signatures are of.
    fn digest(&self) -> Digest;

    /// Finds a signature for each of `policies`. With none, the image is trusted as given.
    fn verify<'a>(&'a self, policies: &'a [Policy]) -> Call<'a, Box<dyn VerifiedPayload>>;
}

/// An image that may be unpacked.
pub trait VerifiedPayload: Send + Sync {
    /// One signer for each policy.
    fn signers(&self) -> &[Signer];

    /// Finds its content.
    fn fetch(&self) -> Call<'_, Fetched>;
}

/// The content of an image.
pub enum Fetched {
    /// Layers, to be downloaded and unpacked.
    Layers(Box<Layers>),
    /// Files, from a source that has no layers.
    Files(Contents),
}

/// OCI registries.
pub struct Registries;

struct Resolved {
    client: Client,
    image: Image,
}

struct Verified {
    client: Client,
    image: VerifiedImage,
    signers: Vec<Signer>,
}

impl PayloadSource for Registries {
    fn resolve<'a>(
        &'a self,
        image: &'a Reference,
        registry: RegistryOptions,
        limits: Limits,
    ) -> Call<'a, Box<dyn ResolvedImage>> {
        Box::pin(async move {
            let client = Client::new(registry, limits)?;
            let image = client.resolve(image).await?;
            Ok(Box::new(Resolved { client, image }) as _)
        })
    }
}

impl ResolvedImage for Resolved {
    fn digest(&self) -> Digest {
        self.image.digest()
    }

    fn verify<'a>(&'a self, policies: &'a [Policy]) -> Call<'a, Box<dyn VerifiedPayload>> {
        Box::pin(async move {
            let mut verified = Verified {
                client: self.client.clone(),
                image: VerifiedImage::trusted_as_given(self.image.clone()),
                signers: Vec::new(),
            };
            for policy in policies {
                verified.image = self.client.verify(&self.image, policy).await?;
                verified
                    .signers
                    .extend(verified.image.signer().map(|signer| Signer {
                        name: signer.name.clone(),
                        identity: signer.identity.clone(),
                    }));
            }
            Ok(Box::new(verified) as _)
        })
    }
}

impl VerifiedPayload for Verified {
    fn signers(&self) -> &[Signer] {
        &self.signers
    }

    fn fetch(&self) -> Call<'_, Fetched> {
        async {
            Ok(Fetched::Layers(
                self.client.layers(&self.image).await?.into(),
            ))
        }
        .boxed()
    }
}

/// The mirrors, credentials and CAs that `spec` names.
pub(crate) async fn registry_options(
    spec: &Registry,
    providers: &CredentialProviders,
    secrets: &mut Secrets,
) -> Result<RegistryOptions, LoadError> {
    let mirror = |mirror: &relsync_api::Mirror| Mirror {
        source: mirror.source.clone(),
        mirror: mirror.mirror.clone(),
    };
    let mut options = RegistryOptions {
        mirrors: spec.mirrors.iter().map(mirror).collect(),
        plain_http: spec.plain_http,
        credential_providers: providers.clone(),
        ..RegistryOptions::default()
    };
    if let Some(secret) = &spec.pull_secret_ref {
        let reference = SecretKeyRef {
            name: secret.name.clone(),
            key: None,
        };
        let config = secrets.setting(&reference, ".dockerconfigjson").await?;
        options.credentials = Credentials::from_docker_config(&config)
            .map_err(|error| Configuration.because(format!("Secret {}: {error}", secret.name)))?;
    }
    if let Some(secret) = &spec.ca_ref {
        options.ca_pem = Some(secrets.setting(secret, "ca.crt").await?);
    }
    if let Some(secret) = &spec.client_cert_ref {
        let part = |key: &str| SecretKeyRef {
            name: secret.name.clone(),
            key: Some(key.into()),
        };
        options.client_certificate = Some(ClientCertificate {
            chain_pem: secrets.setting(&part("tls.crt"), "").await?,
            key_pem: secrets.setting(&part("tls.key"), "").await?,
        });
    }
    Ok(options)
}
