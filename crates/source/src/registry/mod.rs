//! The OCI distribution API.

mod auth;
mod credentials;
mod manifest_cache;
mod providers;
mod repository;
mod scope;
mod session;
mod upload;
#[cfg(test)]
mod wire_tests;

pub use credentials::{Credential, Credentials};
pub use providers::CredentialProviders;
pub(crate) use repository::Repository;
pub(crate) use session::{Access, Session};

use crate::error::{ErrorKind, Result};
use crate::reference::{self, Reference};

/// How to reach registries.
#[derive(Debug, Clone, Default)]
pub struct RegistryOptions {
    /// Whom to log in as. Anonymous by default.
    pub credentials: Credentials,
    /// Asked for a login when `credentials` has none that the registry accepts.
    pub credential_providers: CredentialProviders,
    /// Presented to a registry that requires mutual TLS.
    pub client_certificate: Option<crate::ClientCertificate>,
    /// CA certificates to trust beside the system's.
    pub ca_pem: Option<Vec<u8>>,
    /// Tried in order before the registry that a reference names.
    pub mirrors: Vec<Mirror>,
    /// Whether a registry with no TLS may be used. One on loopback always may.
    pub plain_http: bool,
}

/// Another place that has the repositories under a prefix.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mirror {
    /// A registry, or a path in one, such as `quay.io/team`. It matches whole path components.
    pub source: String,
    /// What takes the prefix's place.
    pub mirror: String,
}

impl Mirror {
    /// The repository that this mirror has in place of `image`'s, if it covers it.
    pub(crate) fn rewrite(&self, image: &Reference) -> Result<Option<Reference>> {
        let source = self.source.trim_end_matches('/');
        let (host, path) = source.split_at(source.find('/').unwrap_or(source.len()));
        let name = image.name();
        let Some(rest) = reference::below(&name, &(reference::canonical_host(host) + path)) else {
            return Ok(None);
        };
        let mirror = self.mirror.trim_end_matches('/');
        let rewritten: Reference = format!("{mirror}{rest}")
            .parse()
            .map_err(|error: crate::Error| error.context(format!("the mirror of {source}")))?;
        // Read as a short name, a mirror with no host would send the site's pulls to Docker Hub.
        if reference::canonical_host(mirror.split('/').next().unwrap_or_default())
            != rewritten.registry()
        {
            return Err(ErrorKind::Invalid.because(format!(
                "the mirror of {source} must start with a registry's host and lead to a repository, as in registry.example/copy"
            )));
        }
        Ok(Some(rewritten))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewrite(source: &str, mirror: &str, image: &str) -> Result<Option<String>> {
        let mirror = Mirror {
            source: source.into(),
            mirror: mirror.into(),
        };
        Ok(mirror
            .rewrite(&image.parse().unwrap())?
            .map(|image| image.name()))
    }

    #[test]
    fn a_mirror_replaces_whole_path_components() {
        let name = |source, image| rewrite(source, "site.example/m/", image).unwrap();
        assert_eq!(
            name("quay.io", "quay.io/a/b:1").unwrap(),
            "site.example/m/a/b"
        );
        assert_eq!(
            name("quay.io/a/b", "quay.io/a/b").unwrap(),
            "site.example/m"
        );
        assert_eq!(
            name("index.docker.io", "nginx").unwrap(),
            "site.example/m/library/nginx"
        );
        assert_eq!(name("quay.io/a", "quay.io/ab"), None);
        assert_eq!(name("quay.io", "quay.io.example/a"), None);
    }

    #[test]
    fn a_mirror_with_no_host_is_rejected() {
        assert_eq!(
            rewrite("quay.io", "site", "quay.io/a").unwrap_err().kind(),
            ErrorKind::Invalid
        );
    }
}
