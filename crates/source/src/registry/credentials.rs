//! Which login goes with which repository.

use std::collections::BTreeMap;
use std::{fmt, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use serde::Deserialize;

use super::scope::{self, Scope};
use crate::error::{ErrorKind, Result, excerpt};
use crate::{Digest, Reference};

/// A login for a registry.
#[derive(Clone, PartialEq, Eq)]
pub enum Credential {
    /// For Basic authentication, at the registry or at its token server.
    Password {
        /// The account.
        username: String,
        /// Its password or access token.
        password: String,
    },
    /// An OAuth2 refresh token, which the token server exchanges for access.
    IdentityToken(String),
    /// A bearer token that the registry takes as it is.
    RegistryToken(String),
}

type Lookup = dyn Fn(&Reference) -> Result<Vec<Credential>, String> + Send + Sync;

/// Finds the logins for a repository. The default has none.
#[derive(Clone, Default)]
pub struct Credentials {
    lookup: Option<Arc<Lookup>>,
    /// Tells Docker configs apart, so that one account's rate limit does not delay another.
    pub(super) config_digest: Option<Digest>,
}

#[derive(Deserialize)]
struct DockerConfig {
    auths: Option<BTreeMap<String, Entry>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    auth: Option<String>,
    username: Option<String>,
    password: Option<String>,
    identitytoken: Option<String>,
    registrytoken: Option<String>,
}

impl Credentials {
    /// Reads a Docker config, or the older `.dockercfg` that lacks the `auths` around its entries.
    pub fn from_docker_config(json: &[u8]) -> Result<Self> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        // serde's own message can quote a value, which could be a password.
        let entries = serde_json::from_slice(json).and_then(|config: DockerConfig| {
            config
                .auths
                .map_or_else(|| serde_json::from_slice(json), Ok)
        });
        let entries = entries.map_err(|error| {
            ErrorKind::Invalid.because(format!(
                r#"the registry credentials are not of the form {{"auths": {{"HOST": {{"auth": "…"}}}}}} (line {}, column {})"#,
                error.line(),
                error.column()
            ))
        })?;
        let mut logins = Vec::new();
        for (key, entry) in entries {
            let scope = Scope::parse(&key);
            if let Some(credential) = entry.credential(&scope.host)? {
                logins.push((scope, credential));
            }
        }
        Ok(Self {
            config_digest: Some(Digest::of(json)),
            ..Self::from_lookup(move |image| Ok(scope::matching(&logins, image)))
        })
    }

    /// Asks `lookup` when a registry wants a login. It may block, as a credential helper does.
    pub fn from_lookup(
        lookup: impl Fn(&Reference) -> Result<Vec<Credential>, String> + Send + Sync + 'static,
    ) -> Self {
        Self {
            lookup: Some(Arc::new(lookup)),
            config_digest: None,
        }
    }

    /// The logins to try for `image`'s repository, in order. Blocks if the lookup does.
    pub fn find(&self, image: &Reference) -> Result<Vec<Credential>> {
        let Some(lookup) = &self.lookup else {
            return Ok(Vec::new());
        };
        lookup(image).map_err(|why| {
            ErrorKind::Invalid.because(format!(
                "cannot get the login for {}: {why}",
                image.registry()
            ))
        })
    }
}

impl Entry {
    fn credential(self, host: &str) -> Result<Option<Credential>> {
        let given = |field: Option<String>| field.filter(|text| !text.is_empty());
        if let Some(token) = given(self.registrytoken) {
            return Ok(Some(Credential::RegistryToken(token)));
        }
        if let Some(token) = given(self.identitytoken) {
            return Ok(Some(Credential::IdentityToken(token)));
        }
        let Some(auth) = given(self.auth) else {
            let password = self.password.unwrap_or_default();
            return Ok(
                given(self.username).map(|username| Credential::Password { username, password })
            );
        };
        let digits: String = auth
            .chars()
            .filter(|c| !c.is_whitespace() && *c != '=')
            .collect();
        let decoded = BASE64_STANDARD_NO_PAD
            .decode(digits)
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok());
        match decoded.as_deref().and_then(|text| text.split_once(':')) {
            // `echo user:password | base64` adds a newline.
            Some((username, password)) => Ok(Some(Credential::Password {
                username: username.to_owned(),
                password: password.trim_end_matches(['\r', '\n']).to_owned(),
            })),
            None => Err(ErrorKind::Invalid.because(format!(
                "the auth field for {} is not USER:PASSWORD in base64",
                excerpt(host)
            ))),
        }
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credential(..)")
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_that_the_kubelet_would_try_is_found_the_most_specific_first() {
        let hub = "https://index.docker.io/v1/";
        let keys = [
            "r.example",
            "r.example/team",
            "r.example:5000",
            "*.example",
            "e*-*s.example",
            hub,
        ];
        let auths: BTreeMap<_, _> = keys
            .map(|key| (key, serde_json::json!({"username": key, "password": "p"})))
            .into();
        // The second is a .dockercfg.
        for config in [
            serde_json::json!({"auths": auths}),
            serde_json::json!(auths),
        ] {
            let credentials =
                Credentials::from_docker_config(config.to_string().as_bytes()).unwrap();
            for (image, keys) in [
                ("r.example/other", &["r.example", "*.example"][..]),
                (
                    "r.example/team/db",
                    &["r.example/team", "r.example", "*.example"],
                ),
                (
                    "r.example/teammate",
                    &["r.example", "*.example", "r.example/team"],
                ),
                ("r.example:5000/team", &["r.example:5000"]),
                ("eu-images.example/a", &["*.example", "e*-*s.example"]),
                ("eu-image.example/a", &["*.example"]),
                ("nginx", &[hub]),
                ("r.example:6000/a", &[]),
                ("r.example.org/a", &[]),
            ] {
                let expected = keys.iter().map(|key| Credential::Password {
                    username: (*key).into(),
                    password: "p".into(),
                });
                let found = credentials.find(&image.parse().unwrap()).unwrap();
                assert!(found.into_iter().eq(expected), "{image}");
            }
        }
    }

    #[test]
    fn a_malformed_config_is_rejected_without_being_quoted() {
        for config in [
            r#"{"auths": {"r.example": "hunter2"}}"#,
            r#"{"auths": {"r.example": {"auth": "hunter2"}}}"#,
            "hunter2",
        ] {
            let error = Credentials::from_docker_config(config.as_bytes()).unwrap_err();
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }
}
