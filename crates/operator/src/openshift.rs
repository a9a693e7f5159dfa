//! The same workers behind OpenShift's ClusterVersion, in place of its cluster-version operator (CVO).
//!
//! `spec` and `status` translate, `rules` says what is accepted, and `bootstrap` handles CVO's
//! Lease and the FeatureGate, and creates the ClusterVersion.

mod bootstrap;
mod capabilities;
mod metrics;
mod rules;
mod spec;
mod status;

use std::sync::Arc;

use relsync_api::ClusterReleaseStatus;
use relsync_cluster::{ApiResource, Cluster, Live, ObjectRef, Query, RequestCounts};
use relsync_engine::ReleaseInput;
use relsync_loader::AcceptancePolicy;
use relsync_payload::OpenShiftSettings;
use relsync_source::Reference;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::{
    Error, Options,
    frontend::{Decoded, Frontend},
    metrics::Gauge,
};

/// What a ClusterVersion has no fields for.
#[derive(Debug)]
pub struct Settings {
    /// The release to install if the cluster has none yet.
    pub release_image: Reference,
    /// The cluster profile, unless it is the default one.
    pub profile: Option<String>,
    /// What else selects manifests. The FeatureGate `cluster` fills in the rest.
    pub rendering: OpenShiftSettings,
    /// A Secret with credentials for the registry.
    pub pull_secret: Option<String>,
    /// A Secret with further CA certificates.
    pub ca_secret: Option<String>,
}

impl Settings {
    /// CVO's rules of acceptance, for the loader's options.
    pub fn acceptance_policy(&self) -> Arc<dyn AcceptancePolicy> {
        Arc::new(rules::OpenShiftPolicy {
            starting_image: self.release_image.clone(),
        })
    }
}

/// Runs the operator behind the ClusterVersion `version`, until `stop` or until a CVO shows up.
pub async fn run(
    config: kube::Config,
    options: Options,
    mut settings: Settings,
    stop: CancellationToken,
) -> Result<(), Error> {
    let cluster = Cluster::new(config, RequestCounts::default())?;
    bootstrap::ensure_no_cvo(&cluster).await?;
    bootstrap::add_features(&cluster, &mut settings.rendering).await?;
    let frontend = Arc::new(ClusterVersion {
        settings,
        observed: metrics::Observed::default(),
    });
    let background = async {
        tokio::join!(
            bootstrap::create_version(&cluster),
            frontend.observed.follow(&cluster)
        )
        .1
    };
    tokio::select! {
        ended = crate::operate(frontend.clone(), cluster.clone(), options, stop) => ended,
        error = bootstrap::until_cvo_runs(&cluster) => Err(error),
        never = background => match never {},
    }
}

fn config_kind(kind: &str) -> ApiResource {
    let plural = format!("{}s", kind.to_lowercase());
    ApiResource::new("config.openshift.io/v1", kind, &plural, false)
}

fn version_address() -> ObjectRef {
    config_kind("ClusterVersion").at("", "version")
}

/// The elements of an array; none for anything else.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string, unless it is empty, which is how Go's clients leave a field out.
fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

#[derive(Debug)]
struct ClusterVersion {
    settings: Settings,
    observed: metrics::Observed,
}

impl Frontend for ClusterVersion {
    fn resource(&self) -> ApiResource {
        config_kind("ClusterVersion")
    }

    fn query(&self) -> Query {
        Query::one(&version_address()).whole()
    }

    fn how_to_install(&self) -> &'static str {
        "apply the ClusterVersion and ClusterOperator CRDs from the payload's manifests/"
    }

    fn read(&self, live: &Live) -> Decoded {
        let raw_status = live.field("status");
        let status = status::read(&raw_status);
        let (spec, unreadable) = spec::read(&live.field("spec"), &status, &self.settings);
        Decoded {
            spec,
            unreadable,
            status,
            raw_status: Some(raw_status),
            rendering: Some(self.settings.rendering.clone()),
        }
    }

    fn status_update(
        &self,
        status: &ClusterReleaseStatus,
        current: &ReleaseInput,
        raw_status: Option<&Value>,
    ) -> Option<Value> {
        let before = raw_status.unwrap_or(&Value::Null);
        let spec = current.unreadable.is_empty().then_some(&*current.spec);
        let after = status::write(status, spec, before);
        (after != *before).then_some(after)
    }

    /// Otherwise deleting it would take the cluster back to the starting image.
    fn store_outlives_object(&self) -> bool {
        true
    }

    fn gauges(&self) -> Vec<Gauge> {
        self.observed.gauges()
    }
}
