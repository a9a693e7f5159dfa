//! `relsync helm-sidecar`.

use std::{path::PathBuf, process::ExitCode};

use crate::signals::stop_on_signal;

/// Run Helm for the operator, in a container with no credentials
///
/// `relsync install --with-helm` sets it up.
#[derive(clap::Args)]
pub struct Args {
    /// The Unix socket to listen on, which is the operator's --helm-socket
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let stop = stop_on_signal()?;
    stop.run_until_cancelled(relsync_loader::helm::serve(&args.socket))
        .await
        .transpose()?;
    Ok(ExitCode::SUCCESS)
}
