//! The kubelet's image credential provider plugins, which supply the logins of cloud registries.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{fmt, fs, sync::Arc};

use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout};

use super::Credential;
use super::scope::{self, Scope};
use crate::Reference;
use crate::error::{ErrorKind, Result, excerpt};

/// As in the kubelet.
const PLUGIN_TIMEOUT: Duration = Duration::from_mins(1);

/// The plugins of a `CredentialProviderConfig`. Clones share the cached logins.
#[derive(Clone, Default)]
pub struct CredentialProviders(Arc<[Provider]>);

#[derive(Deserialize)]
struct ConfigFile {
    providers: Vec<Config>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    name: String,
    match_images: Vec<String>,
    default_cache_duration: SignedDuration,
    api_version: String,
    args: Option<Vec<String>>,
    env: Option<Vec<EnvVar>>,
}

#[derive(Deserialize)]
struct EnvVar {
    name: String,
    value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    api_version: String,
    cache_key_type: CacheKeyType,
    cache_duration: Option<SignedDuration>,
    auth: Option<BTreeMap<String, Login>>,
}

#[derive(Clone, Copy, Deserialize)]
enum CacheKeyType {
    Image,
    Registry,
    Global,
}

impl CacheKeyType {
    fn key(self, image: &Reference) -> String {
        match self {
            Self::Image => image.name(),
            Self::Registry => image.registry().to_owned(),
            Self::Global => String::new(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Login {
    username: String,
    password: String,
}

type Logins = Vec<(Scope, Credential)>;

struct Provider {
    program: PathBuf,
    config: Config,
    /// Logins and their expiry, by cache key. Held while the plugin runs, so that concurrent
    /// loads share one run.
    cache: tokio::sync::Mutex<BTreeMap<String, (Instant, Logins)>>,
}

impl CredentialProviders {
    /// Reads the file `config`. Each provider is the program of its name in `bin_dir`.
    pub fn load(config: &Path, bin_dir: &Path) -> Result<Self> {
        let invalid = |why: String| {
            ErrorKind::Invalid.because(format!(
                "cannot use the credential providers in {}: {why}",
                config.display()
            ))
        };
        let text = fs::read_to_string(config).map_err(|error| invalid(error.to_string()))?;
        let file: ConfigFile =
            serde_yaml::from_str(&text).map_err(|error| invalid(excerpt(error)))?;
        let provider = |config: Config| {
            let program = bin_dir.join(&config.name);
            if config.name.contains('/') || !program.is_file() {
                return Err(invalid(format!(
                    "{} has no program {:?}",
                    bin_dir.display(),
                    config.name
                )));
            }
            Ok(Provider {
                program,
                config,
                cache: Default::default(),
            })
        };
        file.providers
            .into_iter()
            .map(provider)
            .collect::<Result<_>>()
            .map(Self)
    }

    /// The logins for `image` from each provider that matches it. A failed plugin is an error
    /// only if no other has a login.
    pub(super) async fn find(&self, image: &Reference) -> Result<Vec<Credential>> {
        let (mut found, mut failure) = (Vec::new(), None);
        for provider in self.0.iter() {
            let patterns = &provider.config.match_images;
            if patterns
                .iter()
                .any(|pattern| Scope::parse(pattern).covers(image))
            {
                match provider.logins(image).await {
                    Ok(logins) => found.extend(logins),
                    Err(why) => {
                        failure = Some(format!(
                            "the credential provider {} {why}",
                            provider.config.name
                        ))
                    }
                }
            }
        }
        match failure {
            Some(failure) if found.is_empty() => Err(ErrorKind::Retrieve.because(failure)),
            _ => Ok(found),
        }
    }
}

impl Provider {
    async fn logins(&self, image: &Reference) -> Result<Vec<Credential>, String> {
        let mut cache = self.cache.lock().await;
        cache.retain(|_, (expires, _)| Instant::now() < *expires);
        let types = [
            CacheKeyType::Image,
            CacheKeyType::Registry,
            CacheKeyType::Global,
        ];
        if let Some((_, logins)) = types.iter().find_map(|it| cache.get(&it.key(image))) {
            return Ok(scope::matching(logins, image));
        }
        let response = timeout(PLUGIN_TIMEOUT, self.run(image)).await;
        let response =
            response.map_err(|_| format!("did not finish within {PLUGIN_TIMEOUT:?}"))??;
        let login = |(key, Login { username, password }): (String, _)| {
            (
                Scope::parse(&key),
                Credential::Password { username, password },
            )
        };
        let logins: Logins = response.auth.into_iter().flatten().map(login).collect();
        let found = scope::matching(&logins, image);
        let lifetime = response
            .cache_duration
            .unwrap_or(self.config.default_cache_duration);
        if let Some(expires) = lifetime
            .try_into()
            .ok()
            .and_then(|it| Instant::now().checked_add(it))
        {
            cache.insert(response.cache_key_type.key(image), (expires, logins));
        }
        Ok(found)
    }

    /// The plugin's output is never quoted, since it may hold a password.
    async fn run(&self, image: &Reference) -> Result<Response, String> {
        let Config {
            api_version,
            args,
            env,
            ..
        } = &self.config;
        let cannot_run = |error| format!("cannot be run: {error}");
        let mut child = tokio::process::Command::new(&self.program)
            .args(args.iter().flatten())
            .envs(env.iter().flatten().map(|it| (&it.name, &it.value)))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .map_err(cannot_run)?;
        let request = json!({"apiVersion": api_version, "kind": "CredentialProviderRequest", "image": image.name()});
        if let Some(mut stdin) = child.stdin.take() {
            // A plugin may exit without reading its input.
            let _ = stdin.write_all(request.to_string().as_bytes()).await;
        }
        let output = child.wait_with_output().await.map_err(cannot_run)?;
        if !output.status.success() {
            return Err(format!(
                "failed ({}); to see why, run it with {request} on stdin",
                output.status
            ));
        }
        let response = serde_json::from_slice::<Response>(&output.stdout).ok();
        let response = response.filter(|it| it.api_version == *api_version);
        response
            .ok_or_else(|| format!("did not print a CredentialProviderResponse of {api_version}"))
    }
}

impl fmt::Debug for CredentialProviders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.0.iter().map(|it| &it.config.name))
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The plugin is `sh`. It appends each request to a log, then runs `script`.
    fn providers(dir: &Path, script: &str) -> CredentialProviders {
        let config = json!({"providers": [{
            "name": "sh",
            "apiVersion": "credentialprovider.kubelet.k8s.io/v1",
            "matchImages": ["*.dkr.ecr.*.example"],
            "defaultCacheDuration": "12h0m0s",
            "args": ["-c", format!("cat >> $LOG; echo >> $LOG; {script}")],
            "env": [{"name": "LOG", "value": dir.join("log")}],
        }]});
        fs::write(dir.join("config"), config.to_string()).unwrap();
        CredentialProviders::load(&dir.join("config"), Path::new("/bin")).unwrap()
    }

    #[tokio::test]
    async fn a_plugin_runs_for_matching_images_and_its_answer_is_cached_as_it_says() {
        for (key_type, duration, runs) in [
            ("Image", None, 3),
            ("Registry", None, 2),
            ("Global", None, 1),
            ("Global", Some("0s"), 4),
        ] {
            let dir = tempfile::tempdir().unwrap();
            let response = json!({
                "apiVersion": "credentialprovider.kubelet.k8s.io/v1",
                "cacheKeyType": key_type,
                "cacheDuration": duration,
                "auth": {"*.dkr.ecr.eu.example": {"username": "AWS", "password": "p"}},
            });
            let providers = providers(dir.path(), &format!("echo '{response}'"));
            for (image, logins) in [
                ("1.dkr.ecr.eu.example/a:1", 1),
                ("1.dkr.ecr.eu.example/a:2", 1),
                ("1.dkr.ecr.eu.example/b", 1),
                ("1.dkr.ecr.us.example/a", 0),
                ("quay.example/a", 0),
            ] {
                assert_eq!(
                    providers.find(&image.parse().unwrap()).await.unwrap().len(),
                    logins
                );
            }
            let log = fs::read_to_string(dir.path().join("log")).unwrap();
            assert_eq!(log.lines().count(), runs, "{key_type}");
            assert!(log.contains(r#""image":"1.dkr.ecr.eu.example/a""#), "{log}");
        }
    }

    #[tokio::test]
    async fn a_failing_plugin_is_named_and_not_quoted() {
        for script in ["echo hunter2; echo hunter2 >&2; exit 3", "echo hunter2"] {
            let (dir, image) = (
                tempfile::tempdir().unwrap(),
                "1.dkr.ecr.eu.example/a".parse().unwrap(),
            );
            let error = providers(dir.path(), script)
                .find(&image)
                .await
                .unwrap_err()
                .to_string();
            assert!(
                error.contains("provider sh") && !error.contains("hunter2"),
                "{error}"
            );
        }
    }
}
