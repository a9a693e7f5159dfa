//! `relsync suspend` and `relsync resume`.

use std::process::ExitCode;

use serde_json::json;

use crate::{
    connect::ClusterArgs,
    output,
    releases::{self, Releases},
    wait::WaitArgs,
};

/// Stop every write to a release's objects: rollout, repair and pruning
///
/// Candidates are still checked and accepted. To leave only one object or field alone, use hold.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relsync suspend platform")]
pub struct SuspendArgs {
    /// The ClusterRelease
    #[arg(value_parser = releases::parse_name)]
    name: String,
    #[command(flatten)]
    cluster: ClusterArgs,
}

/// Let a suspended release be rolled out and repaired again
///
/// Edits that were made meanwhile are undone. To see which, run plan first; to keep one, hold it.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relsync plan platform
  relsync resume platform --wait")]
pub struct ResumeArgs {
    /// The ClusterRelease
    #[arg(value_parser = releases::parse_name)]
    name: String,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn suspend(args: SuspendArgs) -> anyhow::Result<ExitCode> {
    let (name, releases) = (&args.name, Releases::connect(&args.cluster).await?);
    let was_suspended = releases.get_for_display(name).await?.spec.suspend;
    let written = releases.merge(name, json!({"suspend": true})).await?;
    // An edit that is made before the operator has seen the suspension would still be repaired.
    let is_observed = releases.until_observed(&written).await;
    output::announce(&match was_suspended {
        true => format!("{name} was suspended already"),
        false => format!("Suspended {name}"),
    });
    if !is_observed {
        output::notice(
            "warning: no operator has confirmed it yet, so repairs may not have stopped",
        );
    }
    output::notice(format_args!("Undo it with: relsync resume {name}"));
    Ok(ExitCode::SUCCESS)
}

pub async fn resume(args: ResumeArgs) -> anyhow::Result<ExitCode> {
    let (name, releases) = (&args.name, Releases::connect(&args.cluster).await?);
    let was_suspended = releases.get_for_display(name).await?.spec.suspend;
    let written = releases.merge(name, json!({"suspend": null})).await?;
    output::announce(&match was_suspended {
        true => format!("Resumed {name}"),
        false => format!("{name} was not suspended"),
    });
    args.wait.finish(&releases, written).await
}
