//! `relsync crds`.

use std::process::ExitCode;

use crate::output::{self, Format};

/// Print the CustomResourceDefinitions, as YAML
#[derive(clap::Args)]
#[command(after_help = "Example:\n  relsync crds | kubectl apply --server-side -f -")]
pub struct Args {}

pub async fn run(_: Args) -> anyhow::Result<ExitCode> {
    for crd in relsync_api::all_crds() {
        output::line("---")?;
        output::document(&crd, Format::Yaml)?;
    }
    Ok(ExitCode::SUCCESS)
}
