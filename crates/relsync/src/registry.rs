//! The flags of every command that talks to a registry.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::Context;
use docker_credential::{CredentialRetrievalError as Failure, DockerCredential};
use relsync_source::{Client, Credential, Credentials, Limits, Mirror, Reference, RegistryOptions};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Registry")]
pub struct RegistryArgs {
    /// Logins, as a Docker config or a pull Secret's .dockerconfigjson [default: ~/.docker/config.json]
    #[arg(long, value_name = "FILE", env = "REGISTRY_AUTH_FILE")]
    registry_config: Option<PathBuf>,
    /// CA certificates to trust beside the system's, as PEM
    #[arg(long, value_name = "FILE")]
    registry_ca: Option<PathBuf>,
    /// Read what is under SOURCE from MIRROR first; may be repeated
    #[arg(long, value_name = "SOURCE=MIRROR", value_parser = parse_mirror)]
    registry_mirror: Vec<Mirror>,
    /// Allow a registry that has no TLS; one on loopback always may
    #[arg(long)]
    plain_http: bool,
}

impl RegistryArgs {
    pub fn client(&self, limits: Limits) -> anyhow::Result<Client> {
        Ok(Client::new(self.options()?, limits)?)
    }

    pub fn options(&self) -> anyhow::Result<RegistryOptions> {
        let config = match &self.registry_config {
            Some(path) => Some(path.clone()),
            None => default_config().filter(|path| path.exists()),
        };
        // Read only once a registry asks, so that a broken config does not stop anonymous work.
        let credentials = config.map(|path| {
            Credentials::from_lookup(move |image| {
                log_in(&path, image).map_err(|why| format!("{}: {why}", path.display()))
            })
        });
        Ok(RegistryOptions {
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

fn default_config() -> Option<PathBuf> {
    let dir = env::var_os("DOCKER_CONFIG")
        .filter(|dir| !dir.is_empty())
        .map(PathBuf::from);
    Some(
        dir.or_else(|| Some(env::home_dir()?.join(".docker")))?
            .join("config.json"),
    )
}

/// In Docker's order: the registry's own helper, the file's entries, then the default helper.
fn log_in(config: &Path, image: &Reference) -> Result<Option<Credential>, String> {
    let bytes = fs::read(config).map_err(|error| error.to_string())?;
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let json: serde_json::Value = serde_json::from_slice(bytes)
        .map_err(|error| format!("not JSON at line {}", error.line()))?;
    let server = match image.registry() {
        "docker.io" => "https://index.docker.io/v1/",
        host => host,
    };
    let helpers = &json["credHelpers"];
    if let Some(helper) = [server, image.registry()]
        .iter()
        .find_map(|name| helpers[name].as_str().filter(|name| !name.is_empty()))
    {
        return ask_helper(helper, server);
    }
    if !json["auths"].is_null() {
        let found = Credentials::from_docker_config(bytes).and_then(|entries| entries.find(image));
        if let Some(credential) = found.map_err(|error| error.to_string())? {
            return Ok(Some(credential));
        }
    }
    json["credsStore"]
        .as_str()
        .filter(|name| !name.is_empty())
        .map_or(Ok(None), |helper| ask_helper(helper, server))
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
