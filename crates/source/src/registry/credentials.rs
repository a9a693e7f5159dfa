//! Which login goes with which repository.

use std::collections::BTreeMap;
use std::{fmt, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use serde::Deserialize;

use crate::error::{ErrorKind, Result, excerpt};
use crate::reference::{self, Reference};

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
}

type Lookup = dyn Fn(&Reference) -> Result<Option<Credential>, String> + Send + Sync;

/// Finds the login for a repository. The default has none.
#[derive(Clone, Default)]
pub struct Credentials(Option<Arc<Lookup>>);

#[derive(Deserialize)]
struct DockerConfig {
    auths: BTreeMap<String, Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    auth: Option<String>,
    username: Option<String>,
    password: Option<String>,
    identitytoken: Option<String>,
}

impl Credentials {
    /// Reads the `.dockerconfigjson` of a pull Secret. As for the kubelet, an entry matches by host
    /// (`*` stands for one label), port and path, and the longest path wins.
    pub fn from_docker_config(json: &[u8]) -> Result<Self> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        // serde's own message can quote a value, which could be a password.
        let config: DockerConfig = serde_json::from_slice(json).map_err(|error| {
            ErrorKind::Invalid.because(format!(
                r#"the registry credentials are not of the form {{"auths": {{"HOST": {{"auth": "…"}}}}}} (line {}, column {})"#,
                error.line(),
                error.column()
            ))
        })?;
        let mut logins = Vec::new();
        for (key, entry) in config.auths {
            let scope = Scope::parse(&key);
            if let Some(credential) = entry.credential(&scope.host)? {
                logins.push((scope, credential));
            }
        }
        Ok(Self::from_lookup(move |image| {
            let matching = logins.iter().filter(|(scope, _)| scope.covers(image));
            let best =
                matching.max_by_key(|(scope, _)| (scope.path.len(), !scope.host.contains('*')));
            Ok(best.map(|(_, credential)| credential.clone()))
        }))
    }

    /// Asks `lookup` when a registry wants a login. It may block, as a credential helper does.
    pub fn from_lookup(
        lookup: impl Fn(&Reference) -> Result<Option<Credential>, String> + Send + Sync + 'static,
    ) -> Self {
        Self(Some(Arc::new(lookup)))
    }

    /// The login for `image`'s repository. Blocks if the lookup does.
    pub fn find(&self, image: &Reference) -> Result<Option<Credential>> {
        let Some(lookup) = &self.0 else {
            return Ok(None);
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

struct Scope {
    host: String,
    /// Empty, or starts with a slash.
    path: String,
}

impl Scope {
    fn parse(key: &str) -> Self {
        let url = key
            .split_once("://")
            .map_or(key, |(_, rest)| rest)
            .trim_end_matches('/');
        let (host, path) = url.split_at(url.find('/').unwrap_or(url.len()));
        // Old clients wrote the API's URL, such as https://index.docker.io/v1/.
        let path = ["/v1", "/v2"]
            .iter()
            .find_map(|api| reference::below(path, api))
            .unwrap_or(path);
        Self {
            host: reference::canonical_host(host),
            path: path.to_owned(),
        }
    }

    fn covers(&self, image: &Reference) -> bool {
        let (wanted, labels) = (self.host.split('.'), image.registry().split('.'));
        wanted.clone().count() == labels.clone().count()
            && wanted
                .zip(labels)
                .all(|(wanted, label)| wanted == label || (wanted == "*" && !label.contains(':')))
            && reference::below(&format!("/{}", image.repository()), &self.path).is_some()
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
    fn the_entry_with_the_same_host_and_the_longest_path_wins() {
        let keys = [
            "r.example",
            "r.example/team",
            "r.example/team/app",
            "r.example:5000",
            "*.example",
            "https://index.docker.io/v1/",
        ];
        let auths: BTreeMap<_, _> = keys
            .map(|key| (key, serde_json::json!({"username": key, "password": "p"})))
            .into();
        let config = serde_json::json!({"auths": auths}).to_string();
        let credentials = Credentials::from_docker_config(config.as_bytes()).unwrap();
        for (image, key) in [
            ("r.example/other", Some("r.example")),
            ("r.example/teammate", Some("r.example")),
            ("r.example/team/db", Some("r.example/team")),
            ("r.example/team/app", Some("r.example/team/app")),
            ("r.example:5000/team", Some("r.example:5000")),
            ("s.example/a", Some("*.example")),
            ("nginx", Some("https://index.docker.io/v1/")),
            ("r.example:6000/a", None),
            ("r.example.org/a", None),
        ] {
            let expected = key.map(|key| Credential::Password {
                username: key.into(),
                password: "p".into(),
            });
            assert!(
                credentials.find(&image.parse().unwrap()).unwrap() == expected,
                "{image}"
            );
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
