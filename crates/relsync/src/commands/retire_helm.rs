//! `relsync retire-helm`.

use std::process::ExitCode;

use anyhow::Context;
use relsync_cluster::{ApiResource, Patch};
use serde_json::json;

use crate::{
    connect::ClusterArgs,
    helm_records::{self, HelmRelease},
    output::{self, line, one_line},
    releases::{self, Releases},
    stored::{StoreArgs, Stored},
};

/// Helm finds its records by the label `owner=helm`.
const RETIRED: &str = "helm-retired";

/// Make Helm forget the releases whose objects this release has taken over
///
/// Until then `helm uninstall` would delete those objects, volume claims included. No object is changed.
/// Helm's Secrets stay, with the label owner=helm-retired; setting it back to owner=helm undoes this.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relsync retire-helm platform --dry-run
  relsync retire-helm platform")]
pub struct Args {
    /// The release
    #[arg(value_parser = releases::parse_name)]
    name: String,
    /// Only say what would be retired
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (name, releases) = (&args.name, Releases::connect(&args.cluster).await?);
    let stored = Stored::open(&releases, &args.store, name).await?;
    let (baseline, target) = (stored.baseline().await?, stored.target(&releases).await?);
    let installed = baseline
        .completed
        .as_ref()
        .filter(|_| baseline.is_settled());
    let installed = installed.with_context(|| format!("the rollout of {name} has not completed, so Helm may still be needed; see `relsync status {name}`"))?;
    let found = helm_records::overlapping(&target, &installed.release).await?;
    if found.is_empty() {
        output::announce(&format!("No Helm release has objects of {name}"));
    }
    for HelmRelease {
        name,
        namespace,
        records,
        shared,
        others,
    } in found
    {
        for record in records.iter().filter(|_| !args.dry_run) {
            let patch = json!({"metadata": {"labels": {"owner": RETIRED}}});
            let patched = target
                .patch(
                    &ApiResource::secrets().at(&namespace, &record.name),
                    Patch::Merge(&patch),
                )
                .await;
            patched.with_context(|| format!("cannot label Secret {namespace}/{}", record.name))?;
        }
        let verb = if args.dry_run {
            "Would retire"
        } else {
            "Retired"
        };
        line(one_line(&format!(
            "{verb} the Helm release {namespace}/{name}, which has {} objects of {}",
            shared.len(),
            args.name
        )))?;
        for id in others {
            line(format_args!(
                "  {}",
                one_line(&format!(
                    "{id} was only in Helm's release; delete it if it is unused"
                ))
            ))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
