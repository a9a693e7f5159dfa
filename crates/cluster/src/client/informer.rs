//! Informers that all releases share: one watch and one small cache per query.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    ApiError, ApiResource, CachedMeta, Cluster, Live, ObjectRef, Query, WatchEvent, version_number,
};

#[derive(Default)]
pub(crate) struct Informers(Mutex<HashMap<Query, Weak<Running>>>);

/// A handle on a running watch and its cache. The watch ends when the last handle is dropped.
#[derive(Clone)]
pub struct Informer(Arc<Running>);

struct Running {
    cache: Arc<Mutex<Cache>>,
    listed: watch::Receiver<Option<Result<(), ApiError>>>,
    _task: AbortOnDropHandle<()>,
}

/// Where an informer sends its notifications.
pub type Subscriber = mpsc::UnboundedSender<Notification>;

/// Says that an object may have changed. [`Informer::lookup`] gives its state.
#[derive(Debug)]
pub struct Notification {
    /// What the subscriber called the object when it subscribed.
    pub token: usize,
    /// Its last state, if it is gone.
    pub last: Option<Box<CachedMeta>>,
    /// The server's resourceVersions went backwards, as they do when etcd is restored.
    pub rewound: bool,
}

/// What a watch knows of one object.
#[derive(Clone, Debug, PartialEq)]
pub enum CacheLookup {
    /// The watch has yet to catch up. A [`Notification`] follows when it has.
    Behind,
    /// It does not exist, or does not match the query.
    Absent,
    /// It exists.
    Present(CachedMeta),
}

type Key = (Arc<str>, Arc<str>);

#[derive(Default)]
struct Cache {
    entries: HashMap<Key, Entry>,
    /// The newest resourceVersion seen; none before the first list.
    version: Option<u64>,
    /// Counts lists, to tell what the latest one did not mention.
    lists: u32,
    /// Set if the credentials may not list in all namespaces. It then takes the place of `entries`.
    by_namespace: Option<ByNamespace>,
}

/// One informer for each namespace that was asked about.
struct ByNamespace {
    cluster: Cluster,
    query: Query,
    informers: HashMap<Arc<str>, Informer>,
}

impl ByNamespace {
    fn get(&mut self, namespace: &Arc<str>) -> Informer {
        let start = || {
            self.cluster
                .informer(self.query.clone().in_namespace(namespace))
        };
        self.informers
            .entry(namespace.clone())
            .or_insert_with(start)
            .clone()
    }
}

#[derive(Default)]
struct Entry {
    seen: Option<CachedMeta>,
    list: u32,
    /// Whether a list changed it, and its subscribers have yet to be notified.
    pending_notify: bool,
    subscribers: Vec<(Subscriber, usize)>,
}

impl Entry {
    fn notify(&mut self, last: Option<&CachedMeta>, rewound: bool) {
        self.pending_notify = false;
        self.subscribers.retain(|(subscriber, token)| {
            subscriber
                .send(Notification {
                    token: *token,
                    last: last.cloned().map(Box::new),
                    rewound,
                })
                .is_ok()
        });
    }

    fn is_needed(&self) -> bool {
        self.seen.is_some()
            || self
                .subscribers
                .iter()
                .any(|(subscriber, _)| !subscriber.is_closed())
    }
}

impl Cache {
    fn handle(&mut self, event: WatchEvent, resource: &ApiResource) {
        let key = |live: &Live| (live.meta.namespace.clone(), live.meta.name.clone());
        let cached = |live: &Live| live.cached_meta(resource.group(), resource.kind());
        match event {
            WatchEvent::ListBegan => self.lists += 1,
            WatchEvent::Listed(live) => {
                let (entry, seen) = (self.entries.entry(key(&live)).or_default(), cached(&live));
                entry.pending_notify |= entry.seen.as_ref() != Some(&seen);
                (entry.seen, entry.list) = (Some(seen), self.lists);
            }
            WatchEvent::ListEnded(version) => self.end_list(version_number(&version)),
            WatchEvent::Changed(live) => {
                self.version = Some(version_number(&live.meta.resource_version));
                let entry = self.entries.entry(key(&live)).or_default();
                entry.seen = Some(cached(&live));
                entry.notify(None, false);
            }
            WatchEvent::Deleted(live) => {
                self.version = Some(version_number(&live.meta.resource_version));
                let entry = self.entries.entry(key(&live)).or_default();
                entry.seen = None;
                entry.notify(Some(&cached(&live)), false);
                if !entry.is_needed() {
                    self.entries.remove(&key(&live));
                }
            }
            WatchEvent::Failed(_) => {}
        }
    }

    fn split_by_namespace(&mut self, cluster: &Cluster, query: &Query) {
        let by_namespace = self.by_namespace.insert(ByNamespace {
            cluster: cluster.clone(),
            query: query.clone(),
            informers: HashMap::new(),
        });
        for ((namespace, name), entry) in self.entries.drain() {
            for (subscriber, token) in entry.subscribers {
                by_namespace.get(&namespace).subscribe(
                    &query.resource().at(&namespace, &name),
                    &subscriber,
                    token,
                );
            }
        }
    }

    fn end_list(&mut self, version: u64) {
        let (first, rewound) = (
            self.version.is_none(),
            self.version.is_some_and(|v| version < v),
        );
        self.version = Some(version);
        self.entries.retain(|_, entry| {
            if entry.list != self.lists {
                entry.seen = None;
            }
            // An absent object may have come and gone while the watch was down.
            if first || rewound || entry.pending_notify || entry.seen.is_none() {
                entry.notify(None, rewound);
            }
            entry.is_needed()
        });
    }
}

impl Cluster {
    /// Joins the watch of `query`, starting it if need be.
    pub fn informer(&self, query: Query) -> Informer {
        let mut informers = self.shared.informers.0.lock();
        if let Some(running) = informers.get(&query).and_then(Weak::upgrade) {
            return Informer(running);
        }
        informers.retain(|_, running| running.strong_count() > 0);
        let cache = Arc::<Mutex<Cache>>::default();
        let (report, listed) = watch::channel(None);
        let (cluster, followed, filled) = (self.as_operator(), query.clone(), cache.clone());
        let task = tokio::spawn(async move {
            let is_split = CancellationToken::new();
            let handle = |event: WatchEvent| {
                let outcome = match &event {
                    WatchEvent::ListEnded(_) => Some(Ok(())),
                    WatchEvent::Failed(error) => Some(Err(error.clone())),
                    _ => None,
                };
                let mut cache = filled.lock();
                let is_denied =
                    matches!(&event, WatchEvent::Failed(error) if error.code() == Some(403));
                if is_denied && cache.version.is_none() && followed.spans_namespaces() {
                    cache.split_by_namespace(&cluster, &followed);
                    is_split.cancel();
                }
                cache.handle(event, followed.resource());
                if outcome.is_some() {
                    report.send_replace(outcome);
                }
            };
            is_split
                .run_until_cancelled(cluster.follow(&followed, handle))
                .await;
        });
        let running = Arc::new(Running {
            cache,
            listed,
            _task: AbortOnDropHandle::new(task),
        });
        informers.insert(query, Arc::downgrade(&running));
        Informer(running)
    }

    /// Resolves once the object at `address` is no longer as it was read: at `resource_version`, or absent.
    pub async fn changed(&self, address: &ObjectRef, resource_version: Option<&str>) {
        self.informer(Query::one(address))
            .changed(address, resource_version)
            .await;
    }
}

impl Informer {
    /// Waits for the first list, and says whether the latest one worked.
    pub async fn listed(&self) -> Result<(), ApiError> {
        let mut listed = self.0.listed.clone();
        let outcome = listed
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err(ApiError::Unreachable("the watch has ended".into())))
    }

    /// As [`Self::listed`], for one namespace, which may be all that the credentials cover.
    pub async fn listed_in(&self, namespace: &Arc<str>) -> Result<(), ApiError> {
        let outcome = self.listed().await;
        let narrower = self
            .0
            .cache
            .lock()
            .by_namespace
            .as_mut()
            .map(|it| it.get(namespace));
        match narrower {
            Some(informer) => informer.listed().await,
            None => outcome,
        }
    }

    /// Sends `subscriber` a [`Notification`] with `token` whenever the object at `address` may have changed.
    pub fn subscribe(&self, address: &ObjectRef, subscriber: &Subscriber, token: usize) {
        let mut cache = self.0.cache.lock();
        if let Some(by_namespace) = &mut cache.by_namespace {
            return by_namespace
                .get(&address.namespace)
                .subscribe(address, subscriber, token);
        }
        let subscribers = &mut cache.entries.entry(key(address)).or_default().subscribers;
        subscribers.retain(|(other, known)| {
            !(other.is_closed() || other.same_channel(subscriber) && *known == token)
        });
        subscribers.reserve_exact(1);
        subscribers.push((subscriber.clone(), token));
    }

    /// The cached state of the object at `address`, provided that the watch has reached `at_least`.
    pub fn lookup(&self, address: &ObjectRef, at_least: Option<&str>) -> CacheLookup {
        let mut cache = self.0.cache.lock();
        if let Some(by_namespace) = &mut cache.by_namespace {
            return by_namespace
                .get(&address.namespace)
                .lookup(address, at_least);
        }
        if cache
            .version
            .is_none_or(|version| at_least.is_some_and(|wanted| version < version_number(wanted)))
        {
            return CacheLookup::Behind;
        }
        let seen = cache
            .entries
            .get(&key(address))
            .and_then(|entry| entry.seen.clone());
        seen.map_or(CacheLookup::Absent, CacheLookup::Present)
    }

    /// As [`Cluster::changed`], for an object that this watch covers.
    pub async fn changed(&self, address: &ObjectRef, resource_version: Option<&str>) {
        let (subscriber, mut changes) = mpsc::unbounded_channel();
        self.subscribe(address, &subscriber, 0);
        loop {
            match self.lookup(address, resource_version) {
                CacheLookup::Absent if resource_version.is_some() => return,
                CacheLookup::Present(seen) if resource_version != Some(&seen.resource_version) => {
                    return;
                }
                _ => drop(changes.recv().await),
            }
        }
    }
}

fn key(address: &ObjectRef) -> Key {
    (address.namespace.clone(), address.name.clone())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn list(cache: &mut Cache, names: &[&str], version: &str) {
        cache.handle(WatchEvent::ListBegan, &ApiResource::secrets());
        for name in names {
            let object = json!({"metadata": {"name": name, "resourceVersion": "1"}});
            cache.handle(
                WatchEvent::Listed(Live::try_from(&object).unwrap()),
                &ApiResource::secrets(),
            );
        }
        cache.handle(
            WatchEvent::ListEnded(version.into()),
            &ApiResource::secrets(),
        );
    }

    #[test]
    fn a_relist_tells_only_of_what_changed_unless_the_server_went_back() {
        let (subscriber, mut changes) = mpsc::unbounded_channel();
        let mut cache = Cache::default();
        list(&mut cache, &["kept", "lost"], "10");
        for (token, name) in ["kept", "lost"].into_iter().enumerate() {
            let entry = cache.entries.get_mut(&("".into(), name.into())).unwrap();
            entry.subscribers.push((subscriber.clone(), token));
        }
        list(&mut cache, &["kept"], "20");
        assert!(matches!(
            changes.try_recv(),
            Ok(Notification {
                token: 1,
                rewound: false,
                ..
            })
        ));
        assert!(changes.is_empty());
        list(&mut cache, &["kept"], "5");
        assert_eq!(changes.len(), 2);
        assert!(changes.try_recv().unwrap().rewound);
    }
}
