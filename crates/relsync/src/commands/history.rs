//! `relsync history`.

use std::process::ExitCode;

use console::Term;
use relsync_api::ClusterRelease;

use crate::{
    connect::ClusterArgs,
    output::{self, Format},
    release_view::ReleaseView,
    releases::{self, Releases},
    stored::{StoreArgs, Stored},
    ui::{self, Page},
};

/// List a release's rollouts, newest first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relsync history platform
  relsync history platform -o json | jq -r '.[1].image'")]
pub struct Args {
    /// The ClusterRelease
    #[arg(value_parser = releases::parse_name)]
    name: String,
    /// Print the entries of status.history
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let releases = Releases::connect(&args.cluster).await?;
    let release = match releases.get_for_display(&args.name).await {
        Ok(release) => release,
        Err(missing) => applied(&releases, &args).await.map_err(|_| missing)?,
    };
    let release_view = ReleaseView::of(&release);
    if let Some(format) = args.output {
        output::document(&release_view.status.history, format)?;
    } else {
        let mut page = Page::on(&Term::stdout());
        ui::history(&mut page, release_view);
        output::line(page.finish())?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A release that `relsync apply` installed has its history only in the store.
async fn applied(releases: &Releases, args: &Args) -> anyhow::Result<ClusterRelease> {
    let stored = Stored::open(releases, &args.store, &args.name).await?;
    anyhow::ensure!(stored.release.is_none(), "it has a ClusterRelease");
    let mut release = ClusterRelease::new(&args.name, Default::default());
    release.status.get_or_insert_default().history = stored.baseline().await?.history;
    Ok(release)
}
