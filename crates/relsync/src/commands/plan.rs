//! `relsync plan`.

mod report;

use std::{path::PathBuf, process::ExitCode, sync::Arc};

use anyhow::{Context, bail};
use relsync_loader::{
    LoadContext, Options,
    plan::{self, PlanError},
};

use self::report::{Outcome, Report};
use crate::{
    connect::ClusterArgs,
    limits::LimitArgs,
    output::{self, Format},
    releases::Releases,
};

/// Show what an update would change, and every check's result
///
/// Fetches, verifies and checks the payload as the operator would, with the ClusterRelease's keys,
/// settings and waivers, and writes nothing. It reads Secrets in the operator's namespace.
///
/// Exits with 0 if no object would change, 2 if some would, 3 if the release would be refused, and
/// 1 on an error.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relsync plan platform --to-image registry.example/platform:1.3.0
  relsync plan platform --to-image registry.example/platform:1.3.0 -o json | jq .checks")]
pub struct Args {
    /// The ClusterRelease
    name: String,
    /// The payload, by tag or by digest
    #[arg(long, value_name = "REF")]
    to_image: String,
    /// The operator's namespace
    #[arg(short, long, value_name = "NAME", default_value = "relsync-system")]
    namespace: String,
    /// The operator's --trusted-keys, if it has them
    #[arg(long, value_name = "DIR")]
    trusted_keys: Option<PathBuf>,
    /// Print a document for programs
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    limits: LimitArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let image = args.to_image.parse().context("--to-image")?;
    let releases = Releases::connect(&args.cluster).await?;
    let (release, management_cluster) = (releases.get(&args.name).await?, releases.cluster());
    let target =
        relsync_engine::target_of(&release.spec, management_cluster, &args.namespace).await;
    let context = LoadContext {
        name: args.name.into(),
        namespace: args.namespace.into(),
        management_cluster: management_cluster.clone(),
        target: target?,
        options: Arc::new(Options {
            source_limits: args.limits.source(),
            payload_limits: args.limits.payload(),
            trusted_keys: args.trusted_keys,
            ..Options::default()
        }),
    };
    let report = match plan::run(&context, &release, image).await {
        Err(error @ PlanError::NotStored(_)) => {
            bail!("{error}; pass the operator's with --namespace")
        }
        plan => Report::new(plan?)?,
    };
    let printed = match args.output {
        Some(format) => output::document(&report, format),
        None => report.print().map_err(Into::into),
    };
    // A reader that stops early must not turn a refusal into "no change".
    if let Err(error) = printed
        && !output::is_closed_pipe(&error)
    {
        return Err(error);
    }
    Ok(ExitCode::from(match report.result {
        Outcome::NoChange => 0,
        Outcome::Changes => 2,
        Outcome::Refused => 3,
    }))
}
