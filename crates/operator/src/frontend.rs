//! The API in front of the engine, which knows only a ClusterRelease's spec and status.

use relsync_api::{ClusterReleaseSpec, ClusterReleaseStatus};
use relsync_cluster::{ApiResource, Detail, Live, Query};
use relsync_engine::ReleaseInput;
use relsync_payload::OpenShiftSettings;
use serde_json::{Value, json};

use crate::metrics::Gauge;

/// As many as a ClusterRelease's status promises.
const FAILURES_SHOWN: usize = 20;

/// A cluster-scoped kind whose objects ask for releases and report on them.
pub(crate) trait Frontend: std::fmt::Debug + Send + Sync {
    fn resource(&self) -> ApiResource;

    /// The objects to manage.
    fn query(&self) -> Query {
        Query::all(self.resource(), Detail::Whole)
    }

    /// What to do if the kind is not served.
    fn how_to_install(&self) -> &'static str;

    fn read(&self, live: &Live) -> Decoded;

    /// The status to write for the object to say `status`, unless it says so already.
    fn status_update(
        &self,
        status: &ClusterReleaseStatus,
        current: &ReleaseInput,
        raw_status: Option<&Value>,
    ) -> Option<Value>;

    /// Whether an object that is deleted and created again carries on where it was.
    fn store_outlives_object(&self) -> bool {
        false
    }

    /// Further gauges for the leader to export.
    fn gauges(&self) -> Vec<Gauge> {
        Vec::new()
    }
}

/// An object in the engine's terms.
pub(crate) struct Decoded {
    pub spec: Result<ClusterReleaseSpec, String>,
    pub status: ClusterReleaseStatus,
    /// The status as it stands, if `status` does not capture all of it.
    pub raw_status: Option<Value>,
    /// Render settings that a spec has no fields for.
    pub rendering: Option<OpenShiftSettings>,
}

/// relsync's own API.
#[derive(Debug)]
pub(crate) struct ClusterReleases;

impl Frontend for ClusterReleases {
    fn resource(&self) -> ApiResource {
        ApiResource::cluster_releases()
    }

    fn how_to_install(&self) -> &'static str {
        "install the CRDs: relsync crds | kubectl apply -f -"
    }

    fn read(&self, live: &Live) -> Decoded {
        Decoded {
            spec: serde_json::from_value(live.field("spec")).map_err(|error| error.to_string()),
            status: serde_json::from_value(live.field("status")).unwrap_or_default(),
            raw_status: None,
            rendering: None,
        }
    }

    fn status_update(
        &self,
        status: &ClusterReleaseStatus,
        current: &ReleaseInput,
        raw_status: Option<&Value>,
    ) -> Option<Value> {
        let mut status = status.clone();
        status.failures.truncate(FAILURES_SHOWN);
        (raw_status.is_some() || status != *current.reported).then(|| json!(status))
    }
}
