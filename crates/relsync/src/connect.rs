//! Finding the cluster, and saying in one line why it cannot be used.

use std::{env, io, path::PathBuf};

use anyhow::{Context, anyhow};
use kube::config::{Config, Kubeconfig, KubeconfigError};
use relsync_cluster::{ApiError, Cluster, RequestCounts, kubeconfig};

/// The flags of every command that talks to a cluster.
#[derive(clap::Args, Clone, Debug, Default)]
#[command(about = None, long_about = None)]
pub struct ClusterArgs {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config or the Pod's own account]
    #[arg(long, value_name = "FILE", help_heading = "Cluster")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use [default: its current context]
    #[arg(long, value_name = "NAME", help_heading = "Cluster")]
    pub context: Option<String>,
}

impl ClusterArgs {
    /// How to reach the cluster. Nothing is sent yet.
    pub async fn config(&self) -> anyhow::Result<Config> {
        let kubeconfig = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => ambient_kubeconfig(),
        };
        let kubeconfig = kubeconfig.map_err(unusable)?;
        if kubeconfig.contexts.is_empty() {
            // Whoever named a cluster must not end up on the one that this Pod runs in.
            let named = self.kubeconfig.is_some() || self.context.is_some();
            if !named && env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
                return Config::incluster().map_err(|error| {
                    anyhow!("cannot use the Pod's ServiceAccount: {error}; mount its token")
                });
            }
            anyhow::bail!("no cluster is configured; set KUBECONFIG or pass --kubeconfig FILE");
        }
        Ok(kubeconfig::resolve(kubeconfig, self.context.as_deref())?)
    }

    /// A handle on the cluster. Nothing is sent yet.
    pub async fn connect(&self) -> anyhow::Result<Cluster> {
        Cluster::new(self.config().await?, RequestCounts::default())
            .context("cannot use the kubeconfig's credentials")
    }
}

/// `error`, from a call about ClusterReleases, with what to do about it.
///
/// A 404 is taken for a missing CRD, so look for a missing object before calling this.
pub fn explain(error: ApiError) -> anyhow::Error {
    match (&error, error.code()) {
        (ApiError::Unreachable(cause), _) => anyhow!(
            "cannot reach the cluster: {cause}; check that it runs, and --kubeconfig and --context"
        ),
        (_, Some(401)) => anyhow!("the cluster rejects the kubeconfig's credentials; log in again"),
        (_, Some(403)) => anyhow!("no permission: {error}"),
        (_, Some(404)) => anyhow!(
            "the cluster has no ClusterRelease CRD; run `relsync install --image REF` first"
        ),
        _ => error.into(),
    }
}

/// The files of `KUBECONFIG` merged, or else the user's own. Like kubectl, it skips missing ones.
fn ambient_kubeconfig() -> Result<Kubeconfig, KubeconfigError> {
    let paths = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
    };
    let mut merged = Kubeconfig::default();
    for path in paths {
        match Kubeconfig::read_from(path) {
            Err(KubeconfigError::ReadConfig(error, _))
                if error.kind() == io::ErrorKind::NotFound => {}
            read => merged = merged.merge(read?)?,
        }
    }
    Ok(merged)
}

fn unusable(error: KubeconfigError) -> anyhow::Error {
    match error {
        KubeconfigError::ReadConfig(cause, path) => {
            anyhow!("cannot read the kubeconfig {}: {cause}", path.display())
        }
        // The parser quotes the lines around the mistake, and those hold credentials.
        KubeconfigError::Parse(cause) => match cause.location() {
            Some(at) => anyhow!("the kubeconfig is malformed at line {}", at.line()),
            None => anyhow!("the kubeconfig is malformed"),
        },
        other => anyhow!("cannot use the kubeconfig: {other}"),
    }
}
