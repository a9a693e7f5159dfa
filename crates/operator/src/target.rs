//! The cluster that a release's objects go to, and the account that writes them.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use kube::config::{KubeConfigOptions, Kubeconfig};
use parking_lot::Mutex;
use relsync_api::{ClusterReleaseSpec, NameRef, Target};
use relsync_applier::Blocked;
use relsync_cluster::{Cluster, Fence, RequestCounts};
use relsync_loader::Secrets;

use crate::LeaderContext;

/// The part of a spec that decides whom the workers talk to. They restart when it changes.
#[derive(Clone, PartialEq)]
pub(crate) struct TargetConfig {
    target: Option<Target>,
    account: Option<NameRef>,
}

/// The connections to other clusters, one for each kubeconfig that some release uses.
pub(crate) struct Targets {
    fence: Fence,
    requests: RequestCounts,
    by_kubeconfig: Mutex<HashMap<Vec<u8>, Weak<Cluster>>>,
}

pub(crate) struct Connection {
    pub cluster: Cluster,
    _shared: Option<Arc<Cluster>>,
}

impl TargetConfig {
    pub fn of(spec: &ClusterReleaseSpec) -> Self {
        Self {
            target: spec.target.clone(),
            account: spec.service_account_ref.clone(),
        }
    }

    pub async fn connect(
        &self,
        leader: &LeaderContext,
        secrets: &mut Secrets,
    ) -> Result<Connection, Blocked> {
        if self.target.is_none() && self.account.is_none() && leader.options.require_service_account
        {
            return Err(Blocked {
                reason: "ServiceAccountRequired",
                message:
                    "this operator applies only as a ServiceAccount; set spec.serviceAccountRef"
                        .into(),
            });
        }
        let connection = self.open(
            &leader.management_cluster,
            &leader.options.namespace,
            &leader.targets,
            secrets,
        );
        connection.await.map_err(|message| Blocked {
            reason: "TargetUnavailable",
            message,
        })
    }

    async fn open(
        &self,
        management_cluster: &Cluster,
        namespace: &str,
        targets: &Targets,
        secrets: &mut Secrets,
    ) -> Result<Connection, String> {
        let shared = match &self.target {
            Some(target) => {
                let reference = &target.kubeconfig_secret_ref;
                let cluster = targets
                    .connect(secrets.value(reference, "kubeconfig").await?)
                    .await;
                let name = &reference.name;
                Some(cluster.map_err(|cause| format!("the kubeconfig in Secret {name} {cause}"))?)
            }
            None => None,
        };
        let cluster = shared.as_deref().unwrap_or(management_cluster);
        let cluster = match &self.account {
            Some(account) => cluster.as_service_account(namespace, &account.name),
            None => cluster.clone(),
        };
        Ok(Connection {
            cluster,
            _shared: shared,
        })
    }
}

/// The cluster and account that an operator in `namespace` of `management_cluster` would apply `spec` with.
pub async fn target_of(
    spec: &ClusterReleaseSpec,
    management_cluster: &Cluster,
    namespace: &str,
) -> Result<Cluster, String> {
    let targets = Targets::new(Fence::default(), RequestCounts::default());
    let (target_config, mut secrets) = (
        TargetConfig::of(spec),
        Secrets::new(management_cluster, &namespace.into()),
    );
    Ok(target_config
        .open(management_cluster, namespace, &targets, &mut secrets)
        .await?
        .cluster)
}

impl Targets {
    pub fn new(fence: Fence, requests: RequestCounts) -> Self {
        Self {
            fence,
            requests,
            by_kubeconfig: Mutex::default(),
        }
    }

    async fn connect(&self, kubeconfig: Vec<u8>) -> Result<Arc<Cluster>, String> {
        let config = inline_config(&kubeconfig).await?;
        let mut known = self.by_kubeconfig.lock();
        known.retain(|_, cluster| cluster.strong_count() > 0);
        if let Some(cluster) = known.get(&kubeconfig).and_then(Weak::upgrade) {
            return Ok(cluster);
        }
        let cluster = Cluster::new(config, self.requests.clone())
            .map_err(|_| "has an unusable certificate, key or proxy")?;
        let cluster = Arc::new(cluster.fenced(self.fence.clone()));
        known.insert(kubeconfig, Arc::downgrade(&cluster));
        Ok(cluster)
    }
}

/// Reads a kubeconfig that must not reach into the operator's Pod. Errors never quote it.
async fn inline_config(kubeconfig: &[u8]) -> Result<kube::Config, String> {
    let parsed = str::from_utf8(kubeconfig)
        .ok()
        .and_then(|text| Kubeconfig::from_yaml(text).ok());
    let parsed = parsed.ok_or("is not a valid kubeconfig")?;
    let users = parsed
        .auth_infos
        .iter()
        .filter_map(|named| named.auth_info.as_ref());
    let clusters = parsed
        .clusters
        .iter()
        .filter_map(|named| named.cluster.as_ref());
    let mut outside = users
        .flat_map(|user| {
            [
                ("exec", user.exec.is_some()),
                ("auth-provider", user.auth_provider.is_some()),
                ("tokenFile", user.token_file.is_some()),
                ("client-certificate", user.client_certificate.is_some()),
                ("client-key", user.client_key.is_some()),
            ]
        })
        .chain(clusters.map(|cluster| {
            (
                "certificate-authority",
                cluster.certificate_authority.is_some(),
            )
        }));
    if let Some((field, _)) = outside.find(|(_, is_set)| *is_set) {
        return Err(format!(
            "uses `{field}`, which would run a program or read a file in the operator's Pod; put a token or the …-data fields in its place"
        ));
    }
    let config = kube::Config::from_custom_kubeconfig(parsed, &KubeConfigOptions::default()).await;
    config.map_err(|_| "has no usable current-context".to_owned())
}
