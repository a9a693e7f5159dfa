//! `relsync plan`.

mod report;

use std::{path::PathBuf, process::ExitCode, sync::Arc};

use anyhow::{Context, bail};
use relsync_api::ClusterRelease;
use relsync_loader::{
    LoadContext, Options,
    plan::{self, Plan, PlanError},
};
use relsync_source::Reference;

use crate::{
    connect::ClusterArgs,
    limits::LimitArgs,
    output::{self, Format},
    releases::{self, Releases},
};

pub(super) use self::report::{Outcome, Report};

/// The exit code that says that the release would be rejected.
pub const REJECTED: u8 = 3;

/// Show what an update would change, and every check's result
///
/// Fetches, verifies and checks the payload as the operator would, with the ClusterRelease's keys,
/// settings and waivers, and writes nothing. It reads Secrets in the operator's namespace.
///
/// Exits with 0 if no object would change, 2 if some would, 3 if the release would be rejected, and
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
    #[command(flatten)]
    operator: OperatorArgs,
    /// Print a document for programs
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Format>,

    #[command(flatten)]
    cluster: ClusterArgs,
}

/// How the operator runs, so that a plan can check a payload as the operator would.
#[derive(clap::Args)]
pub struct OperatorArgs {
    /// The operator's namespace
    #[arg(short, long, value_name = "NAME", default_value = "relsync-system")]
    namespace: String,
    /// The operator's --trusted-keys, if it has them
    #[arg(long, value_name = "DIR")]
    trusted_keys: Option<PathBuf>,
    #[command(flatten)]
    providers: crate::registry::ProviderArgs,
    #[command(flatten)]
    limits: LimitArgs,
}

impl OperatorArgs {
    pub async fn plan(
        self,
        releases: &Releases,
        release: &ClusterRelease,
        image: Reference,
    ) -> anyhow::Result<Plan> {
        let management_cluster = releases.cluster();
        let context = LoadContext {
            name: releases::name(release).into(),
            target: relsync_engine::target_of(&release.spec, management_cluster, &self.namespace)
                .await?,
            namespace: self.namespace.into(),
            management_cluster: management_cluster.clone(),
            options: Arc::new(Options {
                source_limits: self.limits.source(),
                payload_limits: self.limits.payload(),
                capacity: self.limits.capacity(),
                trusted_keys: self.trusted_keys,
                credential_providers: self.providers.load()?,
                ..Options::default()
            }),
        };
        match plan::run(&context, release, image).await {
            Err(error @ PlanError::NotStored(_)) => {
                bail!("{error}; pass the operator's with --namespace")
            }
            plan => Ok(plan?),
        }
    }
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let image = args.to_image.parse().context("--to-image")?;
    let releases = Releases::connect(&args.cluster).await?;
    let release = releases.get(&args.name).await?;
    let report = Report::new(args.operator.plan(&releases, &release, image).await?)?;
    let printed = match args.output {
        Some(format) => output::document(&report, format),
        None => report.print().map_err(Into::into),
    };
    // A reader that stops early must not turn a rejection into "no change".
    if let Err(error) = printed
        && !output::is_closed_pipe(&error)
    {
        return Err(error);
    }
    Ok(ExitCode::from(match report.result {
        Outcome::NoChange => 0,
        Outcome::Changes => 2,
        Outcome::Refused => REJECTED,
    }))
}
