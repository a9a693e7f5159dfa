//! Reading, following and changing ClusterReleases on behalf of a user.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{anyhow, bail};
use relsync_api::{ClusterRelease, DesiredUpdate, conditions::RELEASE_ACCEPTED};
use relsync_cluster::{
    ApiError, ApiResource, Cluster, Detail, Live, ObjectRef, Patch, Query, WatchEvent,
};
use relsync_model::{decode_spec, decode_status, join_limited};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::connect::{ClusterArgs, explain};

/// How long a command waits for the operator to confirm a change that must hold before the user goes on.
const OBSERVE_TIMEOUT: Duration = Duration::from_secs(10);

/// The ClusterReleases of one cluster.
pub struct Releases(Cluster);

/// Fields of a spec, each with its new value or with none, to remove it.
pub type Fields<'a> = Vec<(&'a str, Option<Value>)>;

/// Whether `new` asks for what `old` does.
pub fn is_repeated(old: &DesiredUpdate, new: &DesiredUpdate) -> bool {
    *old == DesiredUpdate {
        attempt: old.attempt,
        ..new.clone()
    }
}

/// The latest that a watch has seen.
#[derive(Clone, Default)]
pub struct WatchState {
    objects: BTreeMap<String, Live>,
    /// Why `objects` may be out of date.
    outage: Option<ApiError>,
}

impl From<Cluster> for Releases {
    fn from(cluster: Cluster) -> Self {
        Self(cluster)
    }
}

impl Releases {
    pub async fn connect(args: &ClusterArgs) -> anyhow::Result<Self> {
        Ok(Self(args.connect().await?))
    }

    pub fn cluster(&self) -> &Cluster {
        &self.0
    }

    /// Those that a label selector selects; all for an empty one.
    pub async fn list(&self, selector: &str) -> anyhow::Result<Vec<ClusterRelease>> {
        let (query, mut objects) = (all().labelled(selector), Vec::new());
        let listed = self.0.list(&query, |live| objects.push(live)).await;
        listed.map_err(explain)?;
        objects.iter().map(decode_and_warn).collect()
    }

    /// Every ClusterRelease as it is stored; none if the CRD is missing.
    pub async fn objects(&self) -> anyhow::Result<Vec<Live>> {
        let mut objects = Vec::new();
        match self.0.list(&all(), |live| objects.push(live)).await {
            Err(error) if error.code() != Some(404) => Err(explain(error)),
            _ => Ok(objects),
        }
    }

    /// Fails if the CRD is missing.
    pub async fn ensure_served(&self) -> anyhow::Result<()> {
        self.0.page(&all(), "").await.map(drop).map_err(explain)
    }

    /// The ClusterRelease, if it and its CRD exist.
    pub async fn find(&self, name: &str) -> anyhow::Result<Option<ClusterRelease>> {
        let live = self.0.get(&address(name)).await.map_err(explain)?;
        live.as_ref().map(decode_and_warn).transpose()
    }

    /// The release, for a command that acts on its spec.
    pub async fn get(&self, name: &str) -> anyhow::Result<ClusterRelease> {
        let live = self.read(name).await?;
        unreadable(&live).map_or_else(|| decode(&live), |message| Err(anyhow!(message)))
    }

    /// As much of the release as can be decoded, for a command that only shows it.
    pub async fn get_for_display(&self, name: &str) -> anyhow::Result<ClusterRelease> {
        decode_and_warn(&self.read(name).await?)
    }

    async fn read(&self, name: &str) -> anyhow::Result<Live> {
        if let Some(live) = self.0.get(&address(name)).await.map_err(explain)? {
            return Ok(live);
        }
        // Only a list tells a missing object from a missing CRD.
        match self.0.list(&Query::one(&address(name)), drop).await {
            Err(error) if error.code() == Some(404) => Err(explain(error)),
            _ => bail!("there is no ClusterRelease {name:?}; `relsync status` lists them"),
        }
    }

    pub async fn create(&self, release: &ClusterRelease) -> anyhow::Result<ClusterRelease> {
        let name = name(release);
        let object = serde_json::to_value(release)?;
        match self.0.create(&address(name), &object).await {
            Err(error) if error.code() == Some(409) => {
                bail!("the ClusterRelease {name:?} exists; change it with `relsync update`")
            }
            created => decode(&created.map_err(explain)?),
        }
    }

    /// Merges `fields` into the spec, whatever else has changed.
    pub async fn merge(&self, name: &str, fields: Value) -> anyhow::Result<ClusterRelease> {
        let patch = json!({"spec": fields});
        decode(
            &self
                .0
                .patch(&address(name), Patch::Merge(&patch))
                .await
                .map_err(explain)?,
        )
    }

    /// Waits a moment for status to answer `written`, and says whether it has.
    pub async fn until_observed(&self, written: &ClusterRelease) -> bool {
        let mut states = self.follow(Some(name(written)));
        let observed = |live: &Live| {
            live.field("status")["observedGeneration"].as_i64() >= written.metadata.generation
        };
        let wait = states.wait_for(|state| state.objects.values().any(observed));
        matches!(tokio::time::timeout(OBSERVE_TIMEOUT, wait).await, Ok(Ok(_)))
    }

    /// Replaces all of `spec.desiredUpdate`, unless the spec has changed since `seen` was read.
    pub async fn request(
        &self,
        seen: &ClusterRelease,
        update: Option<&DesiredUpdate>,
    ) -> anyhow::Result<ClusterRelease> {
        self.request_with(seen, update, Vec::new()).await
    }

    /// As [`Self::request`], replacing the fields in `more` with the same write.
    pub async fn request_with(
        &self,
        seen: &ClusterRelease,
        update: Option<&DesiredUpdate>,
        mut more: Fields<'_>,
    ) -> anyhow::Result<ClusterRelease> {
        let mut update = update.cloned();
        if let Some((new, old)) = update.as_mut().zip(seen.spec.desired_update.as_ref())
            && is_repeated(old, new)
        {
            // A new generation, so that an earlier rejection does not pass for the answer.
            let accepted = seen
                .status
                .as_ref()
                .and_then(|it| it.condition(RELEASE_ACCEPTED));
            let is_rejected = accepted.is_some_and(|it| it.status == false.into());
            new.attempt = old.attempt.wrapping_add(is_rejected.into());
        }
        more.push(("desiredUpdate", update.map(|it| json!(it))));
        self.set_all(seen, more).await
    }

    /// Replaces or removes one field of the spec, unless the spec has changed since `seen` was read.
    pub async fn set(
        &self,
        seen: &ClusterRelease,
        field: &str,
        value: Option<Value>,
    ) -> anyhow::Result<ClusterRelease> {
        self.set_all(seen, vec![(field, value)]).await
    }

    /// As [`Self::set`], for several fields at once.
    pub async fn set_all(
        &self,
        seen: &ClusterRelease,
        fields: Fields<'_>,
    ) -> anyhow::Result<ClusterRelease> {
        let (name, generation) = (name(seen), seen.metadata.generation);
        let mut patch =
            vec![json!({"op": "test", "path": "/metadata/generation", "value": generation})];
        for (field, value) in fields {
            let path = format!("/spec/{field}");
            patch.push(json!({"op": "add", "path": path, "value": value}));
            if value.is_none() {
                // After the add, since removing a field that is absent is an error.
                patch.push(json!({"op": "remove", "path": path}));
            }
        }
        let patch = patch.into();
        match self.0.patch(&address(name), Patch::Json(&patch)).await {
            Ok(live) => decode(&live),
            Err(error)
                if error.code() == Some(422)
                    && self.get(name).await?.metadata.generation != generation =>
            {
                bail!("someone changed {name} at the same moment; look at it and try again")
            }
            Err(error) => Err(explain(error)),
        }
    }

    /// Follows one release, or all. The first change of the receiver is the first list.
    pub fn follow(&self, name: Option<&str>) -> watch::Receiver<WatchState> {
        let query = name.map_or_else(all, |name| Query::one(&address(name)).whole());
        WatchState::follow(&self.0, query)
    }

    /// Follows those that a label selector selects.
    pub fn follow_matching(&self, selector: &str) -> watch::Receiver<WatchState> {
        WatchState::follow(&self.0, all().labelled(selector))
    }
}

impl WatchState {
    /// Follows the objects of a cluster-scoped kind. The first change of the receiver is the first list.
    pub fn follow(cluster: &Cluster, query: Query) -> watch::Receiver<Self> {
        let (sender, receiver) = watch::channel(WatchState::default());
        let cluster = cluster.clone();
        tokio::spawn(async move {
            let mut listed = BTreeMap::new();
            let follow = cluster.follow(&query, |event| match event {
                WatchEvent::ListBegan => listed.clear(),
                WatchEvent::Listed(live) => drop(listed.insert(live.meta.name.to_string(), live)),
                WatchEvent::ListEnded(_) => drop(sender.send_replace(WatchState {
                    objects: std::mem::take(&mut listed),
                    outage: None,
                })),
                WatchEvent::Changed(live) => sender.send_modify(|seen| {
                    seen.objects.insert(live.meta.name.to_string(), live);
                }),
                WatchEvent::Deleted(live) => sender.send_modify(|seen| {
                    seen.objects.remove(&*live.meta.name);
                }),
                WatchEvent::Failed(error) => sender.send_modify(|seen| seen.outage = Some(error)),
            });
            tokio::select! {
                _ = follow => {}
                () = sender.closed() => {}
            }
        });
        receiver
    }

    /// As if a watch had seen `release`.
    pub fn of(release: &ClusterRelease) -> Self {
        let live = Live::try_from(&json!(release)).ok();
        Self {
            objects: live
                .into_iter()
                .map(|it| (name(release).to_owned(), it))
                .collect(),
            outage: None,
        }
    }

    /// The objects by name, or why they cannot be read at the moment.
    pub fn objects(&self) -> Result<&BTreeMap<String, Live>, &ApiError> {
        self.outage.as_ref().map_or(Ok(&self.objects), Err)
    }

    /// The releases, or why they cannot be read at the moment.
    pub fn releases(&self) -> anyhow::Result<Result<Vec<ClusterRelease>, String>> {
        self.decoded(decode)
    }

    /// The same, for any kind.
    pub fn decoded<T>(
        &self,
        decode: fn(&Live) -> anyhow::Result<T>,
    ) -> anyhow::Result<Result<Vec<T>, String>> {
        match &self.outage {
            None => (self.objects.values().map(decode))
                .collect::<Result<_, _>>()
                .map(Ok),
            // A server that is starting denies permissions that it has not loaded yet, so even a
            // 403 is worth another try.
            Some(error) if error.code() == Some(401) => Err(explain(error.clone())),
            Some(error) => Ok(Err(format!("{error}; trying again"))),
        }
    }
}

/// The name of `release`.
pub fn name(release: &ClusterRelease) -> &str {
    release.metadata.name.as_deref().unwrap_or_default()
}

/// Reads a release's name from the command line.
pub fn parse_name(text: &str) -> anyhow::Result<String> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    let well_formed = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.len() <= 63
        && text.chars().all(allowed);
    well_formed
        .then(|| text.to_owned())
        .ok_or_else(|| anyhow!("a name is 1 to 63 lower-case letters, digits, dashes and dots"))
}

fn all() -> Query {
    Query::all(ApiResource::cluster_releases(), Detail::Whole)
}

fn address(name: &str) -> ObjectRef {
    ApiResource::cluster_releases().at("", name)
}

/// Leaves out the fields that cannot be decoded. The operator reports those of the spec in status.
pub fn decode(live: &Live) -> anyhow::Result<ClusterRelease> {
    let status = Some(live.field("status")).filter(|status| !status.is_null());
    Ok(ClusterRelease {
        metadata: serde_json::from_value(live.field("metadata"))?,
        spec: decode_spec(live.field("spec")).0,
        status: status.map(|status| decode_status(status).0),
    })
}

/// Names the fields of the spec that cannot be decoded, if there are any.
fn unreadable(live: &Live) -> Option<String> {
    let (name, (_, fields)) = (&live.meta.name, decode_spec(live.field("spec")));
    let causes = join_limited(&fields, 5);
    (!fields.is_empty()).then(|| format!("part of the ClusterRelease {name} cannot be read: {causes}; correct it, or use a relsync as new as the operator"))
}

fn decode_and_warn(live: &Live) -> anyhow::Result<ClusterRelease> {
    if let Some(warning) = unreadable(live) {
        crate::output::notice(format_args!("warning: {warning}"));
    }
    decode(live)
}
