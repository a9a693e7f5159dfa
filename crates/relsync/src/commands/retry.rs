//! `relsync retry`.

use std::process::ExitCode;

use anyhow::ensure;
use relsync_api::conditions::RELEASE_ACCEPTED;
use relsync_cluster::clock;
use serde_json::json;

use crate::{
    connect::ClusterArgs,
    output,
    release_view::ReleaseView,
    releases::{self, Releases},
    wait::WaitArgs,
};

/// Try again now: a rejected candidate, a failed write, a failed Job or hook
///
/// A failed Job is deleted and run again. An update that was rolled back automatically is tried
/// again too.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relsync retry platform --wait")]
pub struct Args {
    /// The ClusterRelease
    #[arg(value_parser = releases::parse_name)]
    name: String,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (name, releases) = (&args.name, Releases::connect(&args.cluster).await?);
    let release = releases.get(name).await?;
    ensure!(
        !release.spec.suspend,
        "{name} is suspended; `relsync resume {name}` lets it go on"
    );
    let mut fields = json!({"retryToken": clock::timestamp().to_string()});
    // Only a new attempt tries a release again that was rolled back.
    if let Some(request) = &release.spec.desired_update
        && ReleaseView::of(&release)
            .when(RELEASE_ACCEPTED, false)
            .is_some()
    {
        fields["desiredUpdate"] = json!({"attempt": request.attempt.wrapping_add(1)});
    }
    let written = releases.merge(name, fields).await?;
    output::announce(&format!("Retrying {name}"));
    args.wait.finish(&releases, written).await
}
