//! The metrics that CVO's alerts and dashboards ask for, from the objects as they stand.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc};

use parking_lot::Mutex;
use relsync_api::{
    ClusterReleaseStatus, ConditionStatus, HistoryEntry, Time,
    conditions::{AVAILABLE, FAILING},
};
use relsync_cluster::{Cluster, Detail, Query, WatchEvent};
use serde::Deserialize;
use serde_json::Value;

use super::{config_kind, items, status, text, version_address};
use crate::metrics::{Series, seconds};

/// The ClusterVersion, and every ClusterOperator whether a release ships it or not.
#[derive(Debug, Default)]
pub(super) struct Observed {
    versions: Objects,
    operators: Objects,
}

#[derive(Debug, Default)]
struct Objects(Mutex<BTreeMap<Arc<str>, Value>>);

impl Objects {
    async fn follow(&self, cluster: &Cluster, query: Query) -> Infallible {
        let mut listed = BTreeMap::new();
        let handle = |event| match event {
            WatchEvent::ListBegan => listed.clear(),
            WatchEvent::Listed(live) => drop(listed.insert(live.meta.name.clone(), live.value())),
            WatchEvent::ListEnded(_) => *self.0.lock() = std::mem::take(&mut listed),
            WatchEvent::Changed(live) => {
                drop(self.0.lock().insert(live.meta.name.clone(), live.value()))
            }
            WatchEvent::Deleted(live) => drop(self.0.lock().remove(&live.meta.name)),
            WatchEvent::Failed(_) => {}
        };
        cluster.follow(&query, handle).await
    }
}

impl Observed {
    pub async fn follow(&self, cluster: &Cluster) -> Infallible {
        let operators = Query::all(config_kind("ClusterOperator"), Detail::Whole);
        tokio::select! {
            never = self.versions.follow(cluster, Query::one(&version_address()).whole()) => never,
            never = self.operators.follow(cluster, operators) => never,
        }
    }

    pub fn gauges(&self) -> Vec<(&'static str, &'static str, Series)> {
        let (mut versions, mut updates, mut up, mut conditions) =
            <(Series, Series, Series, Series)>::default();
        for (name, object) in self.versions.0.lock().iter() {
            let status = status::read(&object["status"]);
            let completed = status.last_completed().map_or("", |entry| &entry.version);
            add_health(name, completed, object, &mut up, &mut conditions);
            versions = version_series(object, &status);
            if let Some(upstream) = text(&object["spec"]["upstream"]) {
                let channel = text(&object["spec"]["channel"]).unwrap_or_default();
                let labels = vec![("upstream", upstream.into()), ("channel", channel.into())];
                updates.push((labels, status.available_updates.len() as i64));
            }
        }
        for (name, object) in self.operators.0.lock().iter() {
            let own = items(&object["status"]["versions"])
                .iter()
                .find(|entry| entry["name"] == "operator");
            let version = own.and_then(|entry| text(&entry["version"]));
            add_health(
                name,
                version.unwrap_or_default(),
                object,
                &mut up,
                &mut conditions,
            );
        }
        vec![
            (
                "cluster_version",
                "The cluster's versions by type, each with a time in seconds",
                versions,
            ),
            (
                "cluster_version_available_updates",
                "How many updates the channel recommends",
                updates,
            ),
            (
                "cluster_operator_up",
                "Whether a cluster operator is Available",
                up,
            ),
            (
                "cluster_operator_conditions",
                "A cluster operator's condition: 1 for True, 0 for False",
                conditions,
            ),
        ]
    }
}

fn add_health(name: &str, version: &str, object: &Value, up: &mut Series, conditions: &mut Series) {
    let mut available = ("NoAvailableCondition", false);
    for condition in items(&object["status"]["conditions"]) {
        let [type_, status, reason] =
            ["type", "status", "reason"].map(|field| text(&condition[field]).unwrap_or_default());
        if type_ == AVAILABLE {
            available = (reason, status == "True");
        }
        if matches!(status, "True" | "False") {
            let labels = vec![
                ("name", name.into()),
                ("condition", type_.into()),
                ("reason", reason.into()),
            ];
            conditions.push((labels, (status == "True").into()));
        }
    }
    let labels = vec![
        ("name", name.into()),
        ("version", version.into()),
        ("reason", available.0.into()),
    ];
    up.push((labels, available.1.into()));
}

fn version_series(object: &Value, status: &ClusterReleaseStatus) -> Series {
    fn release(entry: &HistoryEntry) -> (&str, &str) {
        (&entry.version, &entry.image)
    }
    let mut series = Series::new();
    let mut add = |type_: &str,
                   (version, image): (&str, &str),
                   from: Option<&HistoryEntry>,
                   time: Option<Time>| {
        let from = from.map_or("", |entry| &entry.version);
        let labels = [
            ("type", type_),
            ("version", version),
            ("image", image),
            ("from_version", from),
        ];
        series.push((
            labels.map(|(key, value)| (key, value.to_owned())).into(),
            time.map_or(0, seconds),
        ));
    };
    let created = Time::deserialize(&object["metadata"]["creationTimestamp"]).ok();
    let mut completions = status.history.iter().filter(|entry| entry.is_completed());
    let (newest, completed, initial) = (
        status.history.first(),
        completions.next(),
        status.history.last(),
    );
    let current =
        (status.desired.as_ref()).map_or(("", ""), |desired| (&*desired.version, &*desired.image));
    let [version, image] = ["version", "image"]
        .map(|field| text(&object["spec"]["desiredUpdate"][field]).unwrap_or_default());
    let is_met =
        current.1 == image || (image.is_empty() && (version.is_empty() || current.0 == version));
    let requested = (!is_met).then_some((version, image));

    add(
        "current",
        current,
        completed,
        newest.map(|entry| entry.started_time),
    );
    add("cluster", current, completed.and(initial), created);
    add("initial", initial.map_or(("", ""), release), None, created);
    if let Some(entry) = completed {
        add(
            "completed",
            release(entry),
            completions.next(),
            entry.completion_time,
        );
    }
    if let Some(entry) = newest.filter(|entry| !entry.is_completed()) {
        add(
            "updating",
            release(entry),
            completed,
            Some(entry.started_time),
        );
    }
    if let Some(requested) = requested {
        let changes = status
            .conditions
            .iter()
            .filter_map(|condition| condition.last_transition_time);
        add("desired", requested, completed, changes.max());
    }
    if let Some(failing) = status
        .condition(FAILING)
        .filter(|c| c.status == ConditionStatus::True)
    {
        add(
            "failure",
            requested.unwrap_or(current),
            completed,
            failing.last_transition_time,
        );
    }
    series
}
