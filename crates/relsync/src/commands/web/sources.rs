//! What the pages show: two watches, and the reads of `objects`, `events` and `plan`.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc, time::Duration};

use relsync_api::{ClusterRelease, ReleaseRollout};
use relsync_cluster::{ApiError, Live};
use tokio::sync::watch;

use super::lookups::{Lookups, Reading};
use crate::{
    commands::plan::{OperatorArgs, Report},
    connect,
    events::{self, Event},
    inventory::{self, ObjectReport},
    operators::Operators,
    release_view::ReleaseView,
    releases::{self, Releases, WatchState},
    rollouts::{self, Rollouts},
    stored::{StoreArgs, Stored},
};

const REFRESH: Duration = Duration::from_secs(2);
/// A plan downloads the payload.
const PLAN_REFRESH: Duration = Duration::from_mins(5);

/// By name.
pub type All<T> = Vec<Rc<T>>;

pub struct Sources {
    /// The API server's host and port.
    pub cluster_name: String,
    pub releases: Watched<ClusterRelease>,
    pub rollouts: Watched<ReleaseRollout>,
    api: Rc<Releases>,
    operator: OperatorArgs,
    operators: Lookups<Operators>,
    objects: Lookups<Vec<ObjectReport>>,
    events: Lookups<Vec<Event>>,
    plans: Lookups<Report>,
}

impl Sources {
    pub fn new(api: Releases, operator: OperatorArgs, cluster_name: String) -> Self {
        let of_rollouts = Rollouts(api.cluster().clone()).follow(None);
        Self {
            cluster_name,
            releases: Watched::new(api.follow(None), releases::decode, connect::explain),
            rollouts: Watched::new(of_rollouts, rollouts::decode, rollouts::explain),
            api: Rc::new(api),
            operator,
            operators: Lookups::new(REFRESH),
            objects: Lookups::new(REFRESH),
            events: Lookups::new(REFRESH),
            plans: Lookups::new(PLAN_REFRESH),
        }
    }

    pub async fn operators(&self, releases: &Rc<All<ClusterRelease>>) -> Reading<Operators> {
        let (api, releases) = (self.api.clone(), releases.clone());
        let read = async move {
            let mut operators = Operators::default();
            operators
                .refresh(api.cluster(), releases.iter().map(|it| &**it))
                .await;
            Ok(operators)
        };
        self.operators.get(String::new(), read).await
    }

    pub async fn objects(&self, release: &Rc<ClusterRelease>) -> Reading<Vec<ObjectReport>> {
        let (api, release, key) = (self.api.clone(), release.clone(), uid(release));
        let read = async move {
            if ReleaseView::of(&release).status.desired.is_none() {
                return Ok(Vec::new());
            }
            let stored =
                Stored::open(&api, &StoreArgs::default(), releases::name(&release)).await?;
            let (target, baseline) = (stored.target(&api).await?, stored.baseline().await?);
            Ok(inventory::read(&target, &baseline, &release.spec).await)
        };
        self.objects.get(key, read).await
    }

    pub async fn events(&self, release: &ClusterRelease) -> Reading<Vec<Event>> {
        let (api, about) = (self.api.clone(), uid(release));
        let read = async move {
            (events::about(api.cluster(), "", &about).await).map_err(connect::explain)
        };
        self.events.get(uid(release), read).await
    }

    /// The plan for `image`. It is made again as soon as the operator's own checks say something new.
    pub async fn plan(&self, release: &Rc<ClusterRelease>, image: &str) -> Reading<Report> {
        let (meta, status) = (&release.metadata, ReleaseView::of(release).status);
        let inputs = (
            image,
            &meta.uid,
            meta.generation,
            status.history.first(),
            &status.candidate,
            &status.preflight,
        );
        let key = format!("{inputs:?}");
        let (api, release, image) = (self.api.clone(), release.clone(), image.to_owned());
        let operator = self.operator.for_release(&release);
        let read = async move { Report::new(operator.plan(&api, &release, image.parse()?).await?) };
        self.plans.get(key, read).await
    }
}

fn uid(release: &ClusterRelease) -> String {
    release.metadata.uid.clone().unwrap_or_default()
}

/// The objects of one kind. Each version of each is decoded once.
pub struct Watched<T> {
    decode: fn(&Live) -> anyhow::Result<T>,
    explain: fn(ApiError) -> anyhow::Error,
    state: RefCell<Decoded<T>>,
}

struct Decoded<T> {
    watch: watch::Receiver<WatchState>,
    /// By name, with its resourceVersion.
    objects: BTreeMap<String, (Arc<str>, Rc<T>)>,
    reading: Reading<All<T>>,
}

impl<T> Watched<T> {
    fn new(
        watch: watch::Receiver<WatchState>,
        decode: fn(&Live) -> anyhow::Result<T>,
        explain: fn(ApiError) -> anyhow::Error,
    ) -> Self {
        let state = Decoded {
            watch,
            objects: BTreeMap::new(),
            reading: Reading::Loading,
        };
        Self {
            decode,
            explain,
            state: RefCell::new(state),
        }
    }

    pub fn read(&self) -> Reading<All<T>> {
        let Decoded {
            watch,
            objects,
            reading,
        } = &mut *self.state.borrow_mut();
        let latest = watch.borrow_and_update();
        if latest.has_changed() {
            let decode = |(name, live): (&String, &Live)| {
                let version = &live.meta.resource_version;
                let value = match objects.get(name).filter(|it| it.0 == *version) {
                    Some((_, known)) => known.clone(),
                    None => Rc::new((self.decode)(live)?),
                };
                Ok((name.clone(), (version.clone(), value)))
            };
            let lives = latest
                .objects()
                .map_err(|error| (self.explain)(error.clone()));
            *reading = match lives.and_then(|it| it.iter().map(decode).collect()) {
                Ok(decoded) => {
                    *objects = decoded;
                    Reading::Ready(Rc::new(objects.values().map(|it| it.1.clone()).collect()))
                }
                Err(error) => Reading::Failed(format!("{error:#}")),
            };
        }
        reading.clone()
    }
}
