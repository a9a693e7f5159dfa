//! `relsync rollout`.

mod start;
mod status;
mod wait;

use std::{process::ExitCode, time::Duration};

use anyhow::ensure;
use relsync_fleet::Rollout;

use self::wait::WaitArgs;
use crate::{
    connect::ClusterArgs,
    output, releases,
    rollout_view::RolloutView,
    rollouts::{self, Rollouts},
};

/// How long `pause` waits for the operator to confirm.
const OBSERVE_TIMEOUT: Duration = Duration::from_secs(10);

/// Check a release on many ClusterReleases, and update them in waves
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relsync rollout start shop-1.4 -l product=shop --to-image registry.example/shop:1.4.0 --wave canary:ring=canary --wait
  relsync rollout status shop-1.4 --watch
  relsync rollout pause shop-1.4")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Start(Box<start::Args>),
    Status(status::Args),
    /// Stop a rollout from changing further members. Updates that have begun go on
    #[command(after_help = "Examples:
  relsync rollout pause shop-1.4")]
    Pause(Named),
    /// Let a paused rollout go on
    ///
    /// One that is paused by failures goes on by itself, once no more than maxFailures members fail.
    #[command(after_help = "Examples:
  relsync rollout resume shop-1.4 --wait")]
    Resume {
        #[command(flatten)]
        rollout: Named,
        #[command(flatten)]
        wait: WaitArgs,
    },
}

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
struct Named {
    /// The ReleaseRollout
    #[arg(value_parser = releases::parse_name)]
    name: String,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.command {
        Command::Start(args) => start::run(*args).await,
        Command::Status(args) => status::run(args).await,
        Command::Pause(args) => pause(args).await,
        Command::Resume { rollout, wait } => resume(rollout, wait).await,
    }
}

async fn pause(Named { name, cluster }: Named) -> anyhow::Result<ExitCode> {
    let rollouts = Rollouts(cluster.connect().await?);
    let before = rollouts.get(&name).await?;
    ensure!(
        Rollout::of(&before).is_active(),
        "{name} has ended, so there is nothing to pause"
    );
    rollouts.set_suspend(&name, true).await?;
    let mut states = rollouts.follow(Some(&name));
    let observed = states.wait_for(|state| {
        let found = state
            .decoded(rollouts::decode)
            .into_iter()
            .flatten()
            .flatten();
        found
            .into_iter()
            .any(|it| it.spec.suspend && RolloutView::of(&it).status.is_some())
    });
    let is_observed = matches!(
        tokio::time::timeout(OBSERVE_TIMEOUT, observed).await,
        Ok(Ok(_))
    );
    output::announce(&match before.spec.suspend {
        true => format!("{name} was paused already"),
        false => format!("Paused {name}"),
    });
    if !is_observed {
        output::notice(
            "warning: no operator has confirmed it yet, so further members may still be updated",
        );
    }
    output::notice(format_args!("Undo it with: relsync rollout resume {name}"));
    Ok(ExitCode::SUCCESS)
}

async fn resume(Named { name, cluster }: Named, wait: WaitArgs) -> anyhow::Result<ExitCode> {
    let rollouts = Rollouts(cluster.connect().await?);
    let before = rollouts.get(&name).await?;
    let written = rollouts.set_suspend(&name, false).await?;
    output::announce(&match before.spec.suspend {
        true => format!("Resumed {name}"),
        false => format!(
            "{name} was not paused by hand. {}",
            RolloutView::of(&before).message()
        ),
    });
    wait.finish(&rollouts, &written).await
}
