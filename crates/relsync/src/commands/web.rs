//! `relsync ui`.
//!
//! `server` speaks HTTP, `routes` gathers what a page needs from `sources`, and `pages` turns that
//! into HTML. The browser fetches the open page again each second, and merges in what has changed.

mod lookups;
mod pages;
mod routes;
mod server;
mod sources;

use std::{net::SocketAddr, process::ExitCode, rc::Rc};

use anyhow::{Context, ensure};
use tokio::{net::TcpListener, task::LocalSet};

use self::sources::Sources;
use super::plan::OperatorArgs;
use crate::{connect::ClusterArgs, output, releases::Releases, signals};

/// Serve a live, read-only web view of the releases and rollouts
///
/// It reads the cluster with your kubeconfig, and listens on loopback only. It has no login, so every
/// user of this machine can see it. The operator's flags are needed only for diffs, as in plan.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relsync ui
  relsync ui --context hub --listen 127.0.0.1:9000")]
pub struct Args {
    /// A loopback address to listen on. Port 0 takes any free port
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    #[command(flatten)]
    operator: OperatorArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let listen = args.listen;
    ensure!(
        listen.ip().is_loopback(),
        "--listen {listen} is not a loopback address, and the view has no login; from another machine, use ssh -L"
    );
    let server = args.cluster.config().await?.cluster_url;
    let releases = Releases::connect(&args.cluster).await?;
    // Later it waits outages out, but a wrong kubeconfig should end the command.
    releases.ensure_served().await?;
    let listener = TcpListener::bind(listen).await;
    let listener = listener.with_context(|| {
        format!("cannot listen on {listen}; choose another address with --listen")
    })?;
    let stop = signals::stop_on_signal()?;
    output::announce(&format!("Open http://{}/", listener.local_addr()?));

    let port = server.port().map(|it| format!(":{it}")).unwrap_or_default();
    let cluster_name = format!("{}{port}", server.host().unwrap_or_default());
    let sources = Rc::new(Sources::new(releases, args.operator, cluster_name));
    LocalSet::new()
        .run_until(stop.run_until_cancelled(server::serve(listener, sources)))
        .await;
    Ok(ExitCode::SUCCESS)
}
