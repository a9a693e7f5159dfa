//! `relsync init`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, ensure};
use relsync_api::{ClusterRelease, ClusterReleaseSpec, DesiredUpdate, Key, NameRef};
use relsync_source::{Policy, Reference};

use crate::{
    connect::ClusterArgs,
    output::{self, Format},
    releases::{self, Releases},
    wait::WaitArgs,
};

/// Create a ClusterRelease from an image and the key that signed it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relsync init platform --image registry.example/platform:1.0.0 --key cosign.pub --wait
  relsync init platform --image registry.example/platform:1.0.0 --key cosign.pub --dry-run")]
pub struct Args {
    /// The name of the new ClusterRelease
    #[arg(value_parser = releases::parse_name)]
    name: String,
    /// The payload to install, by digest or by tag
    #[arg(long, value_name = "REF")]
    image: String,
    /// A public key to trust, of cosign or OpenPGP; may be repeated
    #[arg(
        long,
        value_name = "FILE",
        required_unless_present = "insecure_skip_verify"
    )]
    key: Vec<PathBuf>,
    /// Accept releases that nobody has signed
    #[arg(long, conflicts_with = "key")]
    insecure_skip_verify: bool,
    /// The namespace of namespaced objects that name none
    #[arg(long, value_name = "NAME", default_value = "default")]
    default_namespace: String,
    /// A dockerconfigjson Secret, in the operator's namespace, for the registry
    #[arg(long, value_name = "NAME")]
    pull_secret: Option<String>,
    /// Let the operator speak HTTP to the registry if HTTPS cannot connect
    #[arg(long)]
    plain_http: bool,
    /// Print the ClusterRelease as YAML instead of creating it. Needs no cluster
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let release = ClusterRelease::new(&args.name, args.spec()?);
    if args.dry_run {
        output::document(&release, Format::Yaml)?;
        return Ok(ExitCode::SUCCESS);
    }
    let releases = Releases::connect(&args.cluster).await?;
    let written = releases.create(&release).await?;
    output::announce(&format!("Created {} for {}", args.name, args.image));
    args.wait.finish(&releases, written).await
}

impl Args {
    fn spec(&self) -> anyhow::Result<ClusterReleaseSpec> {
        self.image.parse::<Reference>().context("--image")?;
        let mut spec = ClusterReleaseSpec {
            desired_update: Some(DesiredUpdate {
                image: Some(self.image.clone()),
                ..DesiredUpdate::default()
            }),
            default_namespace: self.default_namespace.clone(),
            ..ClusterReleaseSpec::default()
        };
        for path in &self.key {
            let key = public_key(path).with_context(|| format!("--key {}", path.display()))?;
            spec.verification.keys.push(key);
        }
        spec.verification.insecure_skip_verify = self.insecure_skip_verify;
        spec.registry.pull_secret_ref = self.pull_secret.clone().map(|name| NameRef { name });
        spec.registry.plain_http = self.plain_http;
        Ok(spec)
    }
}

fn public_key(path: &Path) -> anyhow::Result<Key> {
    let text = String::from_utf8(std::fs::read(path)?).ok();
    let text = text.context("it is not text; export an OpenPGP key with `gpg --export --armor`")?;
    // The whole file goes into an object that many can read.
    ensure!(
        !text.contains("PRIVATE KEY"),
        "it holds a private key; pass the public one, such as cosign.pub"
    );
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    Policy::default().add_key(&name, &text)?;
    Ok(Key {
        name: name.into_owned(),
        key: Some(text),
        secret_ref: None,
    })
}
