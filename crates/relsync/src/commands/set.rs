//! `relsync set` and `relsync rotate`.

use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use relsync_payload::did_you_mean;
use serde_json::json;

use crate::{
    connect::ClusterArgs,
    output,
    parameter_args::ParameterArgs,
    releases::{self, Releases},
    stored::{StoreArgs, Stored},
    wait::WaitArgs,
};

/// Change the values of a release's parameters
///
/// The change makes a candidate, which is checked like an update; `relsync plan --set` previews it. Anyone who
/// may read the ClusterRelease can read these values, so give secret ones with --set-from.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relsync set platform replicas=3 domain=shop.example --wait
  relsync set platform --set-from dbPassword=site-db/password
  relsync set platform --unset replicas")]
pub struct SetArgs {
    /// The ClusterRelease
    #[arg(value_parser = releases::parse_name)]
    name: String,
    /// The values, as for --set
    #[arg(value_name = "KEY=VALUE")]
    pairs: Vec<String>,
    #[command(flatten)]
    parameters: ParameterArgs,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

/// Make a generated password or certificate anew
///
/// The objects that use it are updated as in any rollout. A program that has stored the old value,
/// as a database does with its password, must be told of the new one by a hook or by you.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relsync rotate platform tls --wait")]
pub struct RotateArgs {
    /// The ClusterRelease
    #[arg(value_parser = releases::parse_name)]
    name: String,
    /// The generated parameters
    #[arg(value_name = "PARAMETER", required = true)]
    parameters: Vec<String>,
    #[command(flatten)]
    wait: WaitArgs,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn set(mut args: SetArgs) -> anyhow::Result<ExitCode> {
    args.parameters.values.set.append(&mut args.pairs);
    ensure!(
        !args.parameters.is_empty(),
        "name a value to set, as KEY=VALUE"
    );
    let releases = Releases::connect(&args.cluster).await?;
    let release = releases.get(&args.name).await?;
    let fields = args.parameters.fields(&releases, &release).await?;
    let written = releases.set_all(&release, fields).await?;
    output::announce(
        &match written.metadata.generation == release.metadata.generation {
            true => format!("{} has these values already", args.name),
            false => format!("Changed the parameters of {}", args.name),
        },
    );
    args.wait.finish(&releases, written).await
}

pub async fn rotate(args: RotateArgs) -> anyhow::Result<ExitCode> {
    let releases = Releases::connect(&args.cluster).await?;
    let release = releases.get(&args.name).await?;
    let stored = Stored::open(&releases, &args.store, &args.name).await?;
    let accepted = &stored
        .record
        .accepted()
        .context("no release is accepted")?
        .parameters;
    let (kept, mut rotations) = (
        stored.kept_values().await?,
        release.spec.parameter_rotations.clone(),
    );
    for name in &args.parameters {
        let value = accepted.values.get(name).filter(|it| it.rotation.is_some());
        let Some((value, kept)) = value.zip(kept.values.get(name)) else {
            let hint = did_you_mean(name, accepted.kept().map(|(name, ..)| name.as_str()));
            bail!("{} has no generated value for {name}{hint}", args.name);
        };
        ensure!(!value.is_immutable, "parameter {name} is immutable");
        let next = kept
            .rotation
            .checked_add(1)
            .with_context(|| format!("{name} cannot be rotated again"))?;
        let asked = rotations.entry(name.clone()).or_default();
        *asked = next.max(*asked);
    }
    let written = releases
        .set(&release, "parameterRotations", Some(json!(rotations)))
        .await?;
    output::announce(&format!(
        "Asked {} for a new {}",
        args.name,
        args.parameters.join(", ")
    ));
    args.wait.finish(&releases, written).await
}
