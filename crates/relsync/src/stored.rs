//! Reading a release from the release store, for commands that need more than its status.

use std::sync::Arc;

use anyhow::{Context, bail};
use relsync_api::ClusterRelease;
use relsync_cluster::Cluster;
use relsync_model::{Baseline, LoaderRecord};
use relsync_payload::{Release, parse_version};
use relsync_store::{Store, StoreError};

use crate::{connect::explain, releases::Releases};

/// Where `relsync install` puts the operator.
pub const OPERATOR_NAMESPACE: &str = "relsync-system";

/// Where the release store is. It has no short flag, since `-n` names an object's namespace.
#[derive(Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct StoreArgs {
    /// The operator's namespace, which holds the release store [default: the one in status, or relsync-system]
    #[arg(long, value_name = "NAME", help_heading = "Cluster")]
    operator_namespace: Option<String>,
}

impl StoreArgs {
    pub fn namespace<'a>(&'a self, release: Option<&'a ClusterRelease>) -> &'a str {
        let reported =
            release.and_then(|it| Some(&*it.status.as_ref()?.operator.as_ref()?.namespace));
        self.operator_namespace
            .as_deref()
            .or(reported)
            .unwrap_or(OPERATOR_NAMESPACE)
    }
}

/// One release's part of the store.
pub struct Stored {
    name: String,
    namespace: String,
    /// None for a release that `relsync apply` installed.
    pub release: Option<ClusterRelease>,
    store: Store,
    pub record: LoaderRecord,
}

impl Stored {
    pub async fn open(releases: &Releases, args: &StoreArgs, name: &str) -> anyhow::Result<Self> {
        let release = releases.find(name).await?;
        let namespace = &args.namespace(release.as_ref()).to_owned();
        let store = Store::new(releases.cluster(), namespace, name);
        let record = store.loader_record().read().await.map_err(unreadable)?;
        let has_accepted = (release.as_ref()).map(|it| {
            it.status
                .as_ref()
                .is_some_and(|status| status.desired.is_some())
        });
        let record = match (record.filter(|it| it.accepted().is_some()), has_accepted) {
            (Some(record), _) => record,
            (None, None) => bail!("there is no release {name:?}; `relsync status` lists them"),
            (None, Some(false)) => {
                bail!("{name} has not accepted a release yet; see `relsync status {name}`")
            }
            (None, Some(true)) => bail!(
                "the store in namespace {namespace} does not hold {name}; pass the operator's namespace with --operator-namespace"
            ),
        };
        Ok(Self {
            name: name.into(),
            namespace: namespace.into(),
            release,
            store,
            record,
        })
    }

    pub async fn kept_values(&self) -> anyhow::Result<relsync_model::ValuesRecord> {
        self.store
            .kept_values(&self.record)
            .await
            .map_err(unreadable)
    }

    pub async fn baseline(&self) -> anyhow::Result<Baseline> {
        let accepted = self
            .store
            .accepted(&self.record)
            .await
            .map_err(unreadable)?;
        self.store
            .baseline(accepted.as_deref(), &[])
            .await
            .map_err(unreadable)
    }

    /// The objects of the accepted revision, or of the newest with this version or number.
    pub async fn objects(&self, which: Option<&str>) -> anyhow::Result<Arc<Release>> {
        let mut stored = self.record.stored().iter();
        let found = stored.find(|it| {
            which.is_none_or(|which| {
                which.parse() == Ok(it.info.revision)
                    || parse_version(which).is_ok_and(|version| version == it.version)
            })
        });
        let found = found.with_context(|| {
            format!(
                "the store has no {} of {}, only {}",
                which.unwrap_or_default(),
                self.name,
                self.retained()
            )
        })?;
        self.store.objects(found).await.map_err(unreadable)
    }

    /// The stored revisions, in words.
    fn retained(&self) -> String {
        let each = self
            .record
            .stored()
            .iter()
            .map(|it| format!("{} (revision {})", it.version, it.info.revision));
        each.collect::<Vec<_>>().join(", ")
    }

    /// The cluster that the release's objects are in, as the user.
    pub async fn target(&self, releases: &Releases) -> anyhow::Result<Cluster> {
        let spec = self
            .release
            .as_ref()
            .map(|it| it.spec.clone())
            .unwrap_or_default();
        let target = relsync_engine::target_of(&spec, releases.cluster(), &self.namespace).await?;
        Ok(target.as_operator())
    }
}

/// The parameters that are strings in the accepted release. A user who may not read the store gets none.
pub async fn text_parameters(releases: &Releases, release: &ClusterRelease) -> Vec<String> {
    let args = StoreArgs {
        operator_namespace: None,
    };
    let store = Store::new(
        releases.cluster(),
        args.namespace(Some(release)),
        crate::releases::name(release),
    );
    let record = store
        .loader_record()
        .read()
        .await
        .ok()
        .flatten()
        .unwrap_or_default();
    let values = record
        .accepted()
        .into_iter()
        .flat_map(|it| &it.parameters.values);
    values
        .filter(|(_, it)| it.value.is_string())
        .map(|(name, _)| name.clone())
        .collect()
}

fn unreadable(error: StoreError) -> anyhow::Error {
    match error {
        StoreError::Api(error) => explain(error).context("cannot read the release store"),
        other => other.into(),
    }
}
