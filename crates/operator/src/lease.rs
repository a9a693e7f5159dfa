//! Leader election on a Lease.
//!
//! Clocks are never compared across machines. The leader stops writing [`WRITE_WINDOW`] after it
//! sent its last renewal, and a standby takes over [`DURATION`] after it saw that renewal arrive.

use std::{sync::Arc, time::Duration};

use relsync_cluster::{ApiError, ApiResource, Cluster, Fence, Informer, Live, ObjectRef, Query};
use relsync_payload::ContentHash;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::{Options, metrics::Metrics};

const DURATION: Duration = Duration::from_secs(15);
const WRITE_WINDOW: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(3);
const CALL_DEADLINE: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(500);

/// One process, and the Lease that it holds or wants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Holder {
    pub namespace: String,
    pub lease: String,
    pub identity: String,
}

impl Holder {
    fn address(&self) -> ObjectRef {
        ApiResource::new("coordination.k8s.io/v1", "Lease", "leases", true)
            .at(&self.namespace, &self.lease)
    }

    /// Resolves once this holder has lost or given up its Lease, and so cannot be writing.
    pub async fn gone(&self, cluster: &Cluster) {
        let informer = cluster.informer(Query::one(&self.address()));
        loop {
            match wait_until_free(cluster, &informer, &self.address(), |holder| {
                holder == self.identity
            })
            .await
            {
                Ok(_) => return,
                Err(_) => sleep(RETRY).await,
            }
        }
    }
}

/// Waits until the Lease is not held by anyone who `counts`, and returns it as it then is.
async fn wait_until_free(
    cluster: &Cluster,
    informer: &Informer,
    address: &ObjectRef,
    counts: impl Fn(&str) -> bool,
) -> Result<Option<Live>, ApiError> {
    let mut expired = None;
    let mut has_seen_one = false;
    loop {
        let Some(lease) = cluster.get(address).await? else {
            // Whoever held the deleted Lease may still be inside its write window.
            if std::mem::take(&mut has_seen_one) {
                sleep(DURATION).await;
                continue;
            }
            return Ok(None);
        };
        has_seen_one = true;
        let version = lease.meta.resource_version.clone();
        let is_held = lease.field("spec")["holderIdentity"]
            .as_str()
            .is_some_and(|h| !h.is_empty() && counts(h));
        if !is_held || expired.as_ref() == Some(&version) {
            return Ok(Some(lease));
        }
        expired = timeout(DURATION, informer.changed(address, Some(&version)))
            .await
            .is_err()
            .then_some(version);
    }
}

pub(crate) struct Election {
    cluster: Cluster,
    /// None if this process runs alone.
    me: Option<Holder>,
    metrics: Arc<Metrics>,
    fence: Fence,
    /// The Lease as we last wrote it, while we hold it.
    held: Option<Live>,
}

impl Election {
    pub fn new(cluster: &Cluster, options: &Options, metrics: Arc<Metrics>) -> Self {
        let me = options.identity.as_ref().map(|name| Holder {
            namespace: options.engine.namespace.to_string(),
            lease: match &options.shard_selector {
                Some(selector) => format!("relsync-{}", ContentHash::of(selector.as_bytes())),
                None => "relsync".to_owned(),
            },
            // A restarted container has the same name, and must not pass for its former self.
            identity: format!("{name}_{:08x}", fastrand::u32(..)),
        });
        Self {
            cluster: cluster.clone(),
            me,
            metrics,
            fence: Fence::default(),
            held: None,
        }
    }

    pub fn holder(&self) -> Option<Holder> {
        self.me.clone()
    }

    /// Waits until this process leads, and returns its permission to write.
    pub async fn acquire(&mut self) -> Fence {
        let Some(me) = self.me.clone() else {
            return Fence::default();
        };
        let (address, informer) = (
            me.address(),
            self.cluster.informer(Query::one(&me.address())),
        );
        self.fence = Fence::closed();
        loop {
            let attempt = async {
                informer.listed().await?;
                self.metrics.set_ready();
                let free = wait_until_free(&self.cluster, &informer, &address, |holder| {
                    holder != me.identity
                })
                .await?;
                self.write(&me, free, true).await
            };
            match attempt.await {
                Ok(()) => break,
                Err(error) if error.code() == Some(409) => {}
                Err(error) => {
                    tracing::warn!(lease = me.lease, namespace = me.namespace, %error, "cannot take the lease")
                }
            }
            sleep(RETRY).await;
        }
        tracing::info!(lease = me.lease, identity = me.identity, "leading");
        self.fence.clone()
    }

    /// Renews the Lease. Resolves once it is lost, by which time the fence is closed.
    pub async fn renew_loop(&mut self) {
        let (Some(me), fence) = (self.me.clone(), self.fence.clone()) else {
            return std::future::pending().await;
        };
        let renew = async {
            let mut pause = RENEW_EVERY;
            loop {
                sleep(pause).await;
                pause = match self.write(&me, self.held.clone(), true).await {
                    Ok(()) => RENEW_EVERY,
                    Err(error) => {
                        tracing::warn!(%error, "cannot renew the lease");
                        if !self.still_holds(&me).await {
                            return;
                        }
                        RETRY
                    }
                };
            }
        };
        tokio::select! {
            biased;
            () = fence.expired() => {}
            () = renew => {}
        }
        fence.open_until(Instant::now());
        self.held = None;
    }

    /// Reads the Lease again after a failed write, whose reply may merely have been lost.
    async fn still_holds(&mut self, me: &Holder) -> bool {
        if let Ok(Ok(lease)) = timeout(CALL_DEADLINE, self.cluster.get(&me.address())).await {
            self.held = lease;
        }
        self.held
            .as_ref()
            .is_none_or(|lease| lease.field("spec")["holderIdentity"] == *me.identity)
    }

    /// Gives the Lease up, so that a standby need not wait for it to run out.
    pub async fn step_down(&mut self) {
        let Some(me) = self.me.clone().filter(|_| self.held.is_some()) else {
            return;
        };
        self.fence.open_until(Instant::now());
        // A renewal that was cut short may have moved the resourceVersion.
        if self.still_holds(&me).await
            && let Err(error) = self.write(&me, self.held.clone(), false).await
        {
            tracing::warn!(%error, "cannot give up the lease; it will run out");
        }
    }

    /// Replaces exactly the Lease that was `read`, or creates it.
    async fn write(
        &mut self,
        me: &Holder,
        read: Option<Live>,
        holding: bool,
    ) -> Result<(), ApiError> {
        let now = Value::from(format!("{:.6}", relsync_cluster::clock::timestamp()));
        let blank = || json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": me.lease}});
        let mut lease = read.as_ref().map_or_else(blank, Live::value);
        let spec = &mut lease["spec"];
        if spec["holderIdentity"] != *me.identity {
            spec["leaseTransitions"] = spec["leaseTransitions"]
                .as_i64()
                .map_or(0, |count| count + 1)
                .into();
            spec["acquireTime"] = now.clone();
        }
        spec["holderIdentity"] = if holding { me.identity.as_str() } else { "" }.into();
        (spec["renewTime"], spec["leaseDurationSeconds"]) = (now, DURATION.as_secs().into());

        let (sent, address) = (Instant::now(), me.address());
        let write = async {
            match read {
                Some(_) => self.cluster.replace(&address, &lease).await,
                None => self.cluster.create(&address, &lease).await,
            }
        };
        let late = |_| ApiError::Unreachable(format!("timed out after {CALL_DEADLINE:?}"));
        self.held = Some(timeout(CALL_DEADLINE, write).await.map_err(late)??);
        if holding {
            self.fence.open_until(sent + WRITE_WINDOW);
        }
        Ok(())
    }
}
