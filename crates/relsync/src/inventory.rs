//! A release's objects as they are in the cluster now.

use std::collections::HashMap;

use futures::{StreamExt, stream};
use relsync_api::ClusterReleaseSpec;
use relsync_applier::{Health, HealthJudge};
use relsync_cluster::{ApiError, ApiResource, Cluster, Live};
use relsync_model::{ApplyPolicy, Baseline, InventoryEntry};
use relsync_payload::{ObjectId, Redactor};
use serde::Serialize;

const CONCURRENCY: usize = 16;
/// Each root cause takes a few requests.
const MAX_ROOT_CAUSES: usize = 50;

/// One object of the inventory.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectReport {
    #[serde(flatten)]
    pub id: ObjectId,
    pub level: u32,
    pub health: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The newest installed version whose manifest the object has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The accepted release has dropped it, and pruning has yet to remove it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub obsolete: bool,
    /// The object itself, if it exists and is not healthy.
    #[serde(skip)]
    pub live: Option<Live>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum State {
    Healthy,
    Progressing,
    Failed,
    Missing,
    Unknown,
}

/// Reads every object of `baseline`'s inventory, in apply order.
pub async fn read(
    target: &Cluster,
    baseline: &Baseline,
    spec: &ClusterReleaseSpec,
) -> Vec<ObjectReport> {
    let mut manifests = HashMap::<_, Vec<_>>::new();
    for revision in baseline.revisions() {
        for (index, object) in revision.release.objects.iter().enumerate() {
            manifests
                .entry(&object.id)
                .or_default()
                .push((revision, index, object));
        }
    }
    let accepted = baseline.accepted.as_ref();
    let default_namespace = accepted.map_or("", |it| &it.release.info.default_namespace);
    let (policy, judge) = (ApplyPolicy::new(spec, false), HealthJudge::new(target));
    let entries = baseline
        .inventory
        .iter()
        .filter(|it| it.gone_since.is_none());
    let report = async |entry: &InventoryEntry| {
        let manifests = manifests.get(&entry.id).map_or(&[][..], Vec::as_slice);
        let live = get(target, entry, default_namespace).await;
        let hash = match &live {
            Ok(Some((_, live))) => live.meta.applied_hash(),
            _ => entry.finished,
        };
        let written_by = manifests
            .iter()
            .find(|(.., object)| Some(object.hash) == hash);
        let manifest = written_by.or(manifests.first());
        if live.as_ref().is_ok_and(Option::is_none)
            && manifest.is_some_and(|(.., it)| it.directives.delete)
        {
            return None;
        }
        let (health, cause) = match (&live, manifest) {
            (Err(error), _) => (State::Unknown, Some(format!("cannot be read: {error}"))),
            (Ok(None), _) => absent(entry),
            (Ok(Some((_, live))), _) if live.meta.deletion_timestamp.is_some() => {
                (State::Progressing, Some("is being deleted".into()))
            }
            (Ok(Some(_)), None) => (
                State::Unknown,
                Some("its manifest is no longer stored".into()),
            ),
            (Ok(Some((resource, live))), Some((revision, index, _))) => state_of(
                judge
                    .judge(
                        (&revision.release, *index),
                        &policy.health_rules,
                        resource,
                        live,
                    )
                    .await
                    .health,
            ),
        };
        Some(ObjectReport {
            id: entry.id.clone(),
            level: entry.level,
            health,
            cause,
            version: written_by.map(|(revision, ..)| revision.version().to_string()),
            obsolete: manifests.first().map(|(it, ..)| it.number) != accepted.map(|it| it.number),
            live: live
                .ok()
                .flatten()
                .map(|(_, live)| live)
                .filter(|_| health != State::Healthy),
        })
    };
    let reports = stream::iter(entries).map(&report).buffered(CONCURRENCY);
    let mut reports: Vec<_> = reports.filter_map(async |it| it).collect().await;
    for report in reports
        .iter_mut()
        .filter(|it| it.live.is_some())
        .take(MAX_ROOT_CAUSES)
    {
        if let Some(live) = &report.live
            && let Ok(Some(cause)) = relsync_applier::root_cause(target, live).await
        {
            report.cause = Some(cause);
        }
    }
    let redactor = Redactor::new(baseline.revisions().map(|it| &it.release.info.parameters));
    for cause in reports.iter_mut().filter_map(|it| it.cause.as_mut()) {
        *cause = redactor.text(cause);
    }
    reports
}

async fn get(
    target: &Cluster,
    entry: &InventoryEntry,
    default_namespace: &str,
) -> Result<Option<(ApiResource, Live)>, ApiError> {
    let namespace = entry.namespace.as_deref().unwrap_or(default_namespace);
    match target.locate(&entry.id, &entry.version, namespace).await {
        Err(ApiError::NotServed(_)) => Ok(None),
        Err(error) => Err(error),
        Ok(address) => Ok(target
            .get(&address)
            .await?
            .map(|live| (address.resource, live))),
    }
}

fn absent(entry: &InventoryEntry) -> (State, Option<String>) {
    match (&entry.failed, &entry.finished, &entry.applied) {
        (Some(failed), ..) => (
            State::Failed,
            Some(format!("failed, and has been removed: {}", failed.message)),
        ),
        (_, Some(_), _) => (
            State::Healthy,
            Some("completed, and has been removed".into()),
        ),
        (.., Some(_)) => (State::Missing, Some("was deleted".into())),
        (.., None) => (State::Missing, Some("has not been created yet".into())),
    }
}

fn state_of(health: Health) -> (State, Option<String>) {
    match health {
        Health::Healthy => (State::Healthy, None),
        Health::Waiting(why) | Health::Settling(why) => (State::Progressing, Some(why.into())),
        Health::Failed(why) => (State::Failed, Some(why.into())),
    }
}
