//! From kinds to URLs. Each group is asked about on its own, so a dead APIService harms only its users.

use std::{collections::HashMap, sync::Arc, time::Duration};

use http::Method;
use parking_lot::Mutex;
use relsync_payload::ObjectId;
use serde::Deserialize;
use tokio::time::Instant;

use crate::{ApiError, Cluster, client::Call};

/// Lets all the objects that wait for one CRD share their look-ups.
const MISS_TTL: Duration = Duration::from_millis(250);

/// A served kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ApiResource(Arc<Names>);

#[derive(Debug, PartialEq, Eq, Hash)]
struct Names {
    api_version: String,
    kind: String,
    plural: String,
    namespaced: bool,
}

/// Where one object lives.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ObjectRef {
    /// Its kind.
    pub resource: ApiResource,
    /// Its namespace; empty for a cluster-scoped kind.
    pub namespace: Arc<str>,
    /// Its name.
    pub name: Arc<str>,
}

impl ApiResource {
    /// A kind that needs no discovery.
    pub fn new(api_version: &str, kind: &str, plural: &str, namespaced: bool) -> Self {
        let (api_version, kind, plural) = (api_version.into(), kind.into(), plural.into());
        Self(Arc::new(Names {
            api_version,
            kind,
            plural,
            namespaced,
        }))
    }

    /// Secrets.
    pub fn secrets() -> Self {
        Self::new("v1", "Secret", "secrets", true)
    }

    /// ClusterReleases.
    pub fn cluster_releases() -> Self {
        Self::new("relsync.dev/v1", "ClusterRelease", "clusterreleases", false)
    }

    /// The group and version, as in a manifest.
    pub fn api_version(&self) -> &str {
        &self.0.api_version
    }

    /// The API group; empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version()
            .split_once('/')
            .map_or("", |(group, _)| group)
    }

    /// The kind's name.
    pub fn kind(&self) -> &str {
        &self.0.kind
    }

    /// Whether its objects live in namespaces.
    pub fn is_namespaced(&self) -> bool {
        self.0.namespaced
    }

    /// The address of one object. A cluster-scoped kind ignores `namespace`.
    pub fn at(&self, namespace: &str, name: &str) -> ObjectRef {
        let namespace = if self.0.namespaced { namespace } else { "" };
        ObjectRef {
            resource: self.clone(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub(crate) fn collection(&self, namespace: &str) -> String {
        let (root, plural) = (root(&self.0.api_version), &self.0.plural);
        match namespace {
            "" => format!("{root}/{plural}"),
            _ => format!("{root}/namespaces/{}/{plural}", segment(namespace)),
        }
    }
}

impl ObjectRef {
    pub(crate) fn collection(&self) -> String {
        self.resource.collection(&self.namespace)
    }

    pub(crate) fn path(&self) -> String {
        format!("{}/{}", self.collection(), segment(&self.name))
    }
}

fn root(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", segment(group), segment(version)),
        None => format!("/api/{}", segment(api_version)),
    }
}

/// RBAC objects may have nearly any character in their names.
fn segment(text: &str) -> String {
    let escaped: String = url::form_urlencoded::byte_serialize(text.as_bytes()).collect();
    escaped.replace('+', "%20")
}

#[derive(Default)]
pub(crate) struct Discovery(Mutex<HashMap<String, Arc<Group>>>);

#[derive(Default)]
struct Group {
    kinds: Mutex<HashMap<String, ApiResource>>,
    /// When the last look-up began, and how it ended. Held while one is under way.
    asked: tokio::sync::Mutex<Option<(Instant, Result<(), ApiError>)>>,
}

#[derive(Deserialize)]
struct ResourceList {
    resources: Option<Vec<Listed>>,
}

#[derive(Deserialize)]
struct Listed {
    name: String,
    kind: String,
    namespaced: bool,
}

impl Cluster {
    /// Finds a kind. A miss is remembered only briefly, since a CRD may arrive at any moment.
    pub async fn resolve(
        &self,
        group: &str,
        version: &str,
        kind: &str,
    ) -> Result<ApiResource, ApiError> {
        let api_version = match group {
            "" => version.to_owned(),
            _ => format!("{group}/{version}"),
        };
        let entry = Arc::clone(
            self.shared
                .discovery
                .0
                .lock()
                .entry(api_version.clone())
                .or_default(),
        );
        let known = || entry.kinds.lock().get(kind).cloned();
        if let Some(resource) = known() {
            return Ok(resource);
        }
        let wanted_at = Instant::now();
        let mut asked = entry.asked.lock().await;
        if let Some(resource) = known() {
            return Ok(resource);
        }
        // A look-up that began after we came here, or just before, answers for us too.
        let outcome = match &*asked {
            Some((began, outcome)) if *began + MISS_TTL > wanted_at => outcome.clone(),
            _ => {
                let began = Instant::now();
                let outcome = self.discover(&api_version).await;
                let outcome = outcome.map(|kinds| *entry.kinds.lock() = kinds);
                asked.insert((began, outcome)).1.clone()
            }
        };
        outcome?;
        known().ok_or_else(|| ApiError::NotServed(format!("{kind} in {api_version}")))
    }

    /// Finds an object's address. One that names no namespace and needs one goes to `fallback`.
    pub async fn locate(
        &self,
        id: &ObjectId,
        version: &str,
        fallback: &str,
    ) -> Result<ObjectRef, ApiError> {
        let resource = self.resolve(&id.group, version, &id.kind).await?;
        let namespace = match (resource.is_namespaced(), id.namespace.is_empty()) {
            (true, true) => fallback.into(),
            (false, false) => "".into(),
            _ => id.namespace.clone(),
        };
        Ok(ObjectRef {
            resource,
            namespace,
            name: id.name.clone(),
        })
    }

    /// Finds a kind in whichever version the cluster serves right now; none if it is surely gone.
    pub async fn resolve_any_version(
        &self,
        group: &str,
        kind: &str,
    ) -> Result<Option<ApiResource>, ApiError> {
        let versions = if group.is_empty() {
            vec!["v1".to_owned()]
        } else {
            let call = Call::new(Method::GET, format!("/apis/{}", segment(group)));
            let listed: serde_json::Value = match self.as_operator().json(call).await {
                Err(error) if error.code() == Some(404) => return Ok(None),
                result => result?,
            };
            (listed["versions"].as_array().into_iter().flatten())
                .filter_map(|version| Some(version["groupVersion"].as_str()?.to_owned()))
                .collect()
        };
        for api_version in versions {
            if let Some(resource) = self.discover(&api_version).await?.remove(kind) {
                return Ok(Some(resource));
            }
        }
        Ok(None)
    }

    /// Drops what is known about `resource`'s group, after a sign that it is out of date.
    pub(crate) fn forget(&self, resource: &ApiResource) {
        self.shared
            .discovery
            .0
            .lock()
            .remove(resource.api_version());
    }

    async fn discover(&self, api_version: &str) -> Result<HashMap<String, ApiResource>, ApiError> {
        let call = Call::new(Method::GET, root(api_version));
        let list: ResourceList = match self.as_operator().json(call).await {
            Err(error) if error.code() == Some(404) => return Ok(HashMap::new()),
            result => result?,
        };
        Ok((list.resources.into_iter().flatten())
            .filter(|listed| !listed.name.contains('/'))
            .map(|listed| {
                let resource =
                    ApiResource::new(api_version, &listed.kind, &listed.name, listed.namespaced);
                (listed.kind, resource)
            })
            .collect())
    }
}
