//! `relsync operator`.

mod openshift;

use std::{io::IsTerminal, net::SocketAddr, path::PathBuf, process::ExitCode, sync::Arc};

use anyhow::Context;
use tracing_subscriber::EnvFilter;

use crate::{connect::ClusterArgs, limits::LimitArgs, signals::stop_on_signal};

/// Run the operator: load, roll out and repair every ClusterRelease
#[derive(clap::Args)]
#[command(after_help = "Example, outside the cluster:\n  relsync operator --listen 127.0.0.1:9099")]
pub struct Args {
    /// The namespace of the release store, the Lease, and the Secrets and ServiceAccounts that specs name
    #[arg(long, default_value = crate::stored::OPERATOR_NAMESPACE)]
    namespace: String,
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0:9099")]
    listen: SocketAddr,
    /// Whether to hold a Lease, so that only one replica writes. Turn it off only for a lone process
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    leader_elect: bool,
    /// How long a standby waits after the leader's last renewal before it takes over
    #[arg(long, value_name = "DURATION", default_value = "15s")]
    leader_elect_lease_duration: relsync_api::Duration,
    /// How long the leader goes on writing after it sent its last confirmed renewal
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    leader_elect_renew_deadline: relsync_api::Duration,
    /// How often the leader renews the Lease
    #[arg(long, value_name = "DURATION", default_value = "3s")]
    leader_elect_retry_period: relsync_api::Duration,
    /// Manage only the ClusterReleases that match this label selector, under a Lease of their own
    #[arg(long, value_name = "SELECTOR")]
    shard_selector: Option<String>,
    /// Accept only releases signed by a key in this folder, whatever a ClusterRelease says
    #[arg(long, value_name = "DIR")]
    trusted_keys: Option<PathBuf>,
    #[command(flatten)]
    providers: crate::registry::ProviderArgs,
    /// Write to this cluster only for releases that set serviceAccountRef
    #[arg(long)]
    require_service_account: bool,
    /// Reject candidates that set patches or imageMirrors, so that a signature bounds what runs
    #[arg(long)]
    forbid_patches: bool,
    /// Render charts in the sidecar that listens here [default: run `helm` from PATH]
    #[arg(long, value_name = "PATH")]
    helm_socket: Option<PathBuf>,
    /// The longest time between two readings of a release's channel
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    channel_interval: relsync_api::Duration,
    /// The Prometheus that says whether an update's known risks apply to this cluster
    #[arg(long, value_name = "URL")]
    prometheus_url: Option<String>,
    /// A bearer token for Prometheus, read anew for each query
    #[arg(long, value_name = "FILE", requires = "prometheus_url")]
    prometheus_token_file: Option<PathBuf>,
    /// CA certificates to trust for Prometheus beside the system's, as PEM
    #[arg(long, value_name = "FILE", requires = "prometheus_url")]
    prometheus_ca_file: Option<PathBuf>,
    /// The API to serve: ClusterReleases, or OpenShift's ClusterVersion
    #[arg(long, default_value = "relsync")]
    api: Api,
    /// How to write the log; RUST_LOG sets its level
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    #[command(flatten)]
    limits: LimitArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    openshift: openshift::Args,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Api {
    Relsync,
    Openshift,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let openshift = args.openshift.settings();
    anyhow::ensure!(
        openshift.is_none() || args.api == Api::Openshift,
        "--release-image is for --api openshift; a ClusterRelease names its image in spec.desiredUpdate"
    );
    let lease_timings = relsync_operator::LeaseTimings::new(
        args.leader_elect_lease_duration.get(),
        args.leader_elect_renew_deadline.get(),
        args.leader_elect_retry_period.get(),
    )?;
    start_logging(args.log_format);
    let stop = stop_on_signal()?;
    if let Some(dir) = &args.trusted_keys {
        // It is read again for every load; this only catches a mistake early.
        relsync_source::Policy::from_dir(dir).context("--trusted-keys")?;
    }
    let prometheus = args
        .prometheus_url
        .clone()
        .map(|url| relsync_engine::PrometheusOptions {
            url,
            token_file: args.prometheus_token_file.clone(),
            ca_file: args.prometheus_ca_file.clone(),
        });
    if let Some(prometheus) = &prometheus {
        prometheus
            .client()
            .await
            .map_err(anyhow::Error::msg)
            .context("--prometheus-url")?;
    }
    let pod = ["POD_NAME", "HOSTNAME"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok());
    let engine = relsync_engine::Options {
        namespace: args.namespace.into(),
        require_service_account: args.require_service_account,
        channels: relsync_engine::ChannelOptions {
            interval: args.channel_interval.get(),
            prometheus,
        },
        loader: Arc::new(relsync_loader::Options {
            trusted_keys: args.trusted_keys,
            forbid_patches: args.forbid_patches,
            helm: args
                .helm_socket
                .map(relsync_loader::helm::Helm::sidecar)
                .unwrap_or_default(),
            credential_providers: args.providers.load()?,
            acceptance_policy: openshift
                .as_ref()
                .map_or(Arc::new(relsync_loader::DefaultPolicy), |settings| {
                    settings.acceptance_policy()
                }),
            ..args.limits.loader_options()
        }),
    };
    let options = relsync_operator::Options {
        listen: args.listen,
        identity: args
            .leader_elect
            .then(|| pod.unwrap_or_else(|| "relsync".to_owned())),
        lease_timings,
        shard_selector: args.shard_selector,
        engine,
    };
    let config = args.cluster.config().await?;
    match openshift {
        Some(settings) => relsync_operator::openshift::run(config, options, settings, stop).await?,
        None => relsync_operator::run(config, options, stop).await?,
    }
    Ok(ExitCode::SUCCESS)
}

fn start_logging(format: LogFormat) {
    // kube logs each failed call, which we report ourselves and with more to go on.
    let filter =
        EnvFilter::try_from_default_env().unwrap_or_else(|_| "info,kube_client=off".into());
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_target(false);
    match format {
        LogFormat::Json => log.json().with_current_span(false).init(),
        LogFormat::Text => log
            .with_ansi(std::io::stderr().is_terminal() && console::colors_enabled_stderr())
            .init(),
    }
}
