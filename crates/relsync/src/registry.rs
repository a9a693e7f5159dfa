//! The flags of every command that talks to a registry.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::Context;
use docker_credential::{CredentialRetrievalError as Failure, DockerCredential};
use relsync_source::{
    Client, ClientCertificate, Credential, CredentialProviders, Credentials, Limits, Mirror,
    Reference, RegistryOptions,
};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Registry")]
pub struct RegistryArgs {
    /// Logins, as a Docker config or a pull Secret's .dockerconfigjson [default: ~/.docker/config.json]
    #[arg(long, value_name = "FILE", env = "REGISTRY_AUTH_FILE")]
    registry_config: Option<PathBuf>,
    /// CA certificates to trust beside the system's, as PEM
    #[arg(long, value_name = "FILE")]
    registry_ca: Option<PathBuf>,
    /// A client certificate for a registry that requires one, as PEM
    #[arg(long, value_name = "FILE", requires = "registry_client_key")]
    registry_client_cert: Option<PathBuf>,
    /// The client certificate's private key, as PEM
    #[arg(long, value_name = "FILE", requires = "registry_client_cert")]
    registry_client_key: Option<PathBuf>,
    /// Read what is under SOURCE from MIRROR first; may be repeated
    #[arg(long, value_name = "SOURCE=MIRROR", value_parser = parse_mirror)]
    registry_mirror: Vec<Mirror>,
    /// Allow a registry that has no TLS; one on loopback always may
    #[arg(long)]
    plain_http: bool,
    #[command(flatten)]
    providers: ProviderArgs,
}

/// The kubelet's two flags for credential provider plugins.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct ProviderArgs {
    /// A kubelet CredentialProviderConfig, whose plugins supply the logins of cloud registries
    #[arg(
        long,
        value_name = "FILE",
        requires = "image_credential_provider_bin_dir"
    )]
    image_credential_provider_config: Option<PathBuf>,
    /// The folder that holds those plugins
    #[arg(
        long,
        value_name = "DIR",
        requires = "image_credential_provider_config"
    )]
    image_credential_provider_bin_dir: Option<PathBuf>,
}

impl ProviderArgs {
    pub fn load(&self) -> anyhow::Result<CredentialProviders> {
        match (
            &self.image_credential_provider_config,
            &self.image_credential_provider_bin_dir,
        ) {
            (Some(config), Some(dir)) => Ok(CredentialProviders::load(config, dir)?),
            _ => Ok(CredentialProviders::default()),
        }
    }
}

impl RegistryArgs {
    pub fn client(&self, limits: Limits) -> anyhow::Result<Client> {
        Ok(Client::new(self.options()?, limits)?)
    }

    /// The flags with which `helm pull` reaches the registry of `reference` as relsync would.
    pub fn helm_flags(&self, reference: &str) -> Vec<String> {
        let files = [
            ("registry-config", &self.registry_config),
            ("ca-file", &self.registry_ca),
            ("cert-file", &self.registry_client_cert),
            ("key-file", &self.registry_client_key),
        ];
        let files = files
            .into_iter()
            .filter_map(|(flag, path)| Some(format!("--{flag}={}", path.as_ref()?.display())));
        let host = reference.split([':', '/']).next().unwrap_or_default();
        let is_loopback = host == "localhost"
            || host
                .parse::<std::net::IpAddr>()
                .is_ok_and(|it| it.is_loopback());
        let is_plain = self.plain_http || (is_loopback && self.registry_ca.is_none());
        files
            .chain(is_plain.then(|| "--plain-http".to_owned()))
            .collect()
    }

    pub fn options(&self) -> anyhow::Result<RegistryOptions> {
        let config = match &self.registry_config {
            Some(path) => Some(path.clone()),
            None => default_config(),
        };
        // Read only once a registry asks, so that a broken config does not stop anonymous work.
        let credentials = config.map(|path| {
            Credentials::from_lookup(move |image| {
                log_in(&path, image).map_err(|why| format!("{}: {why}", path.display()))
            })
        });
        let client_certificate = match (&self.registry_client_cert, &self.registry_client_key) {
            (Some(chain), Some(key)) => Some(ClientCertificate {
                chain_pem: read(chain)?,
                key_pem: read(key)?,
            }),
            _ => None,
        };
        Ok(RegistryOptions {
            client_certificate,
            credential_providers: self.providers.load()?,
            credentials: credentials.unwrap_or_default(),
            ca_pem: self.registry_ca.as_deref().map(read).transpose()?,
            mirrors: self.registry_mirror.clone(),
            plain_http: self.plain_http,
        })
    }
}

pub fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn parse_mirror(text: &str) -> Result<Mirror, &'static str> {
    match text.split_once('=') {
        Some((source, mirror)) if !source.is_empty() && !mirror.is_empty() => Ok(Mirror {
            source: source.into(),
            mirror: mirror.into(),
        }),
        _ => Err("write SOURCE=MIRROR, as in quay.io=registry.example/quay"),
    }
}

/// Docker's config, else its legacy one, else Podman's.
fn default_config() -> Option<PathBuf> {
    let dir = |name| {
        env::var_os(name)
            .filter(|dir| !dir.is_empty())
            .map(PathBuf::from)
    };
    let candidates = match dir("DOCKER_CONFIG") {
        Some(dir) => vec![Some(dir.join("config.json"))],
        None => vec![
            env::home_dir().map(|home| home.join(".docker/config.json")),
            env::home_dir().map(|home| home.join(".dockercfg")),
            dir("XDG_RUNTIME_DIR").map(|dir| dir.join("containers/auth.json")),
        ],
    };
    candidates.into_iter().flatten().find(|path| path.exists())
}

/// Docker's choice first, which is the registry's helper or else the default helper. Then the
/// file's own entries, which are all that the kubelet reads.
fn log_in(config: &Path, image: &Reference) -> Result<Vec<Credential>, String> {
    let bytes = fs::read(config).map_err(|error| error.to_string())?;
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    if bytes.trim_ascii().is_empty() {
        return Ok(Vec::new());
    }
    let json: serde_json::Value = serde_json::from_slice(bytes)
        .map_err(|error| format!("not JSON at line {}", error.line()))?;
    let server = match image.registry() {
        "docker.io" => "https://index.docker.io/v1/",
        host => host,
    };
    let entries = match Credentials::from_docker_config(bytes) {
        // It has other settings only, and so is no .dockercfg either.
        Err(_) if json.is_object() && json["auths"].is_null() => Ok(Vec::new()),
        parsed => parsed
            .and_then(|entries| entries.find(image))
            .map_err(|error| error.to_string()),
    };
    let helpers = &json["credHelpers"];
    let helper = [
        &helpers[server],
        &helpers[image.registry()],
        &json["credsStore"],
    ];
    let helper = helper
        .iter()
        .find_map(|name| name.as_str())
        .filter(|name| !name.is_empty());
    match helper.map_or(Ok(None), |helper| ask_helper(helper, server)) {
        Ok(Some(login)) => Ok([login]
            .into_iter()
            .chain(entries.unwrap_or_default())
            .collect()),
        Err(failure) if !entries.as_ref().is_ok_and(|it| !it.is_empty()) => Err(failure),
        _ => entries,
    }
}

fn ask_helper(helper: &str, server: &str) -> Result<Option<Credential>, String> {
    let config = serde_json::json!({"credsStore": helper}).to_string();
    match docker_credential::get_credential_from_reader(io::Cursor::new(config), server) {
        Ok(DockerCredential::UsernamePassword(username, _)) if username.is_empty() => Ok(None),
        Ok(DockerCredential::UsernamePassword(username, password)) => {
            Ok(Some(Credential::Password { username, password }))
        }
        Ok(DockerCredential::IdentityToken(token)) => Ok(Some(Credential::IdentityToken(token))),
        Err(Failure::HelperFailure { stdout, .. }) if stdout.contains("credentials not found") => {
            Ok(None)
        }
        Err(Failure::HelperCommunicationError) => Err(format!(
            "cannot run docker-credential-{helper}; is it on the PATH?"
        )),
        // Its output may hold a password.
        Err(_) => Err(format!(
            "docker-credential-{helper} failed; run `echo {server} | docker-credential-{helper} get` to see why"
        )),
    }
}
