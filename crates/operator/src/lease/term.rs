//! One term as leader: the write that takes the Lease, and the renewals that keep it.
//!
//! A renewal does not wait for the reply to the one before, so slow replies do not end the term
//! unless they take longer than `renew_deadline` less `retry_period`. That is why it is a JSON patch
//! that tests the holder, and not an update at a resourceVersion.

use std::sync::Arc;

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use relsync_cluster::{ApiError, Cluster, Fence, Live, Patch};
use relsync_store::OPERATOR_LABEL;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{Holder, LeaseTimings, RETRY, holder::spec_of};
use crate::api_time;

pub(super) struct Term {
    writer: Arc<LeaseWriter>,
    fence: Fence,
    progress: watch::Receiver<Progress>,
    /// A task of its own, so that no other work delays a renewal.
    renewals: AbortOnDropHandle<()>,
}

#[derive(Clone, Default)]
struct Progress {
    confirmed_writes: u32,
    end: Option<End>,
}

/// How a term ended.
#[derive(Clone, Debug)]
pub(super) enum End {
    /// The server did not accept the write that takes the Lease.
    NotAcquired(ApiError),
    /// Another process holds the Lease.
    Superseded,
    /// No renewal was confirmed in time.
    Lapsed,
}

impl Term {
    /// Takes the Lease, provided that it still is as `free` shows it, and keeps renewing it.
    pub fn begin(
        cluster: &Cluster,
        me: &Holder,
        kind: &str,
        timings: LeaseTimings,
        free: Option<Live>,
    ) -> Self {
        let writer = Arc::new(LeaseWriter {
            cluster: cluster.clone(),
            me: me.clone(),
            kind: kind.to_owned(),
            timings,
            acquired: MicroTime(api_time::now()),
        });
        let (fence, (report, progress)) = (Fence::closed(), watch::channel(Progress::default()));
        let (renewing, closing) = (writer.clone(), fence.clone());
        let renewals = tokio::spawn(async move {
            let end = renewing.hold(free, &closing, &report).await;
            closing.close();
            report.send_modify(|progress| progress.end = Some(end));
        });
        Self {
            writer,
            fence,
            progress,
            renewals: AbortOnDropHandle::new(renewals),
        }
    }

    /// Waits for the first confirmed write, and returns the permission to write.
    pub async fn acquired(&mut self) -> Result<Fence, End> {
        let decided = |it: &Progress| it.confirmed_writes > 0 || it.end.is_some();
        let progress = self
            .progress
            .wait_for(decided)
            .await
            .map_err(|_| End::Lapsed)?;
        progress.end.clone().map_or(Ok(self.fence.clone()), Err)
    }

    pub async fn ended(&mut self) -> End {
        let progress = self.progress.wait_for(|it| it.end.is_some()).await;
        progress
            .ok()
            .and_then(|it| it.end.clone())
            .unwrap_or(End::Lapsed)
    }

    /// Whether it ran out before a single renewal was confirmed.
    pub fn lapsed_unrenewed(&self) -> bool {
        let progress = self.progress.borrow();
        matches!(progress.end, Some(End::Lapsed)) && progress.confirmed_writes <= 1
    }

    /// Ends the term and frees the Lease.
    pub async fn release(&mut self) -> Result<(), ApiError> {
        self.stop().await;
        if self.progress.borrow().end.is_some() {
            return Ok(());
        }
        let limit = self.writer.timings.retry_period;
        let late = |_| ApiError::Unreachable(format!("timed out after {limit:?}"));
        timeout(limit, self.writer.set("holderIdentity", "".into()))
            .await
            .map_err(late)?
    }

    /// Ends the term and deletes the Lease, so that the other operator's replicas do not wait for it.
    pub async fn withdraw(&mut self) -> Result<(), ApiError> {
        self.stop().await;
        let (cluster, address) = (&self.writer.cluster, self.writer.me.address());
        match cluster
            .get(&address)
            .await?
            .filter(|it| self.writer.holds(it))
        {
            Some(lease) => cluster.delete(&address, &lease.meta).await,
            None => Ok(()),
        }
    }

    async fn stop(&mut self) {
        self.renewals.abort();
        // The sender is dropped with the task, which can then no longer open the fence.
        let _ = self.progress.wait_for(|_| false).await;
        self.fence.close();
    }
}

struct LeaseWriter {
    cluster: Cluster,
    me: Holder,
    kind: String,
    timings: LeaseTimings,
    /// Tells this term from the process's other terms, whose writes may still land.
    acquired: MicroTime,
}

impl LeaseWriter {
    async fn hold(
        &self,
        free: Option<Live>,
        fence: &Fence,
        report: &watch::Sender<Progress>,
    ) -> End {
        let LeaseTimings {
            renew_deadline,
            retry_period,
            ..
        } = self.timings;
        let start = Instant::now();
        let (mut deadline, mut next_renewal) = (start + renew_deadline, start + retry_period);
        // Each write ends with the time at which it was sent. The first is the one that takes the Lease.
        let mut writes = FuturesUnordered::new();
        writes.push(
            self.take(free)
                .map(move |result| (start, Ok(result.map(|()| true))))
                .boxed(),
        );
        loop {
            let (sent, result) = tokio::select! {
                biased;
                () = sleep_until(deadline) => return End::Lapsed,
                Some(write) = writes.next() => write,
                () = sleep_until(next_renewal) => {
                    let sent = Instant::now();
                    next_renewal = sent + retry_period;
                    writes.push(timeout(renew_deadline, self.renew()).map(move |it| (sent, it)).boxed());
                    continue;
                }
            };
            match result {
                Ok(Ok(true)) => {
                    deadline = deadline.max(sent + renew_deadline);
                    fence.open_until(deadline);
                    report.send_modify(|progress| progress.confirmed_writes += 1);
                }
                Ok(Ok(false)) => return End::Superseded,
                // With no answer, the write may have landed, and the next renewal finds out.
                Ok(Err(error)) if sent == start && error.code().is_some() => {
                    return End::NotAcquired(error);
                }
                Ok(Err(error)) => {
                    tracing::warn!(%error, "cannot renew the lease");
                    next_renewal = next_renewal.min(Instant::now() + RETRY);
                }
                Err(_) => tracing::warn!("a renewal of the lease got no answer"),
            }
        }
    }

    /// Replaces exactly the Lease that was `read`, or creates it.
    async fn take(&self, read: Option<Live>) -> Result<(), ApiError> {
        let mut lease: Lease = read
            .as_ref()
            .map(Live::decode)
            .transpose()?
            .unwrap_or_default();
        let before = lease.spec.take().unwrap_or_default();
        let is_new_holder = before.holder_identity.as_ref() != Some(&self.me.identity);
        let transitions = before
            .lease_transitions
            .map(|it| it.saturating_add(is_new_holder.into()));
        lease.metadata.name = Some(self.me.lease.clone());
        let labels = lease.metadata.labels.get_or_insert_default();
        labels.insert(OPERATOR_LABEL.to_owned(), self.kind.clone());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.me.identity.clone()),
            acquire_time: Some(self.acquired.clone()),
            renew_time: Some(MicroTime(api_time::now())),
            lease_duration_seconds: Some(self.timings.lease_seconds()),
            lease_transitions: Some(transitions.unwrap_or(0)),
            ..before
        });
        let (address, lease) = (self.me.address(), json!(lease));
        match read {
            Some(_) => self.cluster.replace(&address, &lease).await.map(drop),
            None => self.cluster.create(&address, &lease).await.map(drop),
        }
    }

    /// Returns whether the Lease is still this term's.
    async fn renew(&self) -> Result<bool, ApiError> {
        let error = match self
            .set("renewTime", json!(MicroTime(api_time::now())))
            .await
        {
            Err(error) if matches!(error.code(), Some(404 | 422)) => error,
            result => return result.map(|()| true),
        };
        // A failed test in the patch has the same code as a denial by an admission policy.
        match self.cluster.get(&self.me.address()).await? {
            Some(lease) if self.holds(&lease) => Err(error),
            Some(_) => Ok(false),
            None => self.take(None).await.map(|()| true),
        }
    }

    fn holds(&self, lease: &Live) -> bool {
        let spec = spec_of(lease);
        // Compared as text, since the server keeps only microseconds.
        spec.holder_identity.as_ref() == Some(&self.me.identity)
            && json!(spec.acquire_time) == json!(self.acquired)
    }

    /// Sets one field of the spec, provided that the Lease is still this term's.
    async fn set(&self, field: &str, value: Value) -> Result<(), ApiError> {
        let patch = json!([
            {"op": "test", "path": "/spec/holderIdentity", "value": self.me.identity},
            {"op": "test", "path": "/spec/acquireTime", "value": self.acquired},
            {"op": "add", "path": format!("/spec/{field}"), "value": value},
        ]);
        self.cluster
            .patch(&self.me.address(), Patch::Json(&patch))
            .await
            .map(drop)
    }
}
