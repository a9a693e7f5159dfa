//! `relsync init`.

use std::process::ExitCode;

use anyhow::Context;
use relsync_api::{ClusterRelease, ClusterReleaseSpec, DesiredUpdate};
use relsync_source::Reference;

use crate::{
    connect::ClusterArgs,
    output::{self, Format},
    releases::{self, Releases},
    spec_args::SpecArgs,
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
    #[command(flatten)]
    spec: SpecArgs,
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

            ..ClusterReleaseSpec::default()
        };
        self.spec.require_trust()?;
        self.spec.apply_to(&mut spec, &[])?;
        Ok(spec)
    }
}
