//! Which kinds are served. Each group is looked up by itself, so a dead APIService harms only its users.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use parking_lot::Mutex;
use relsync_payload::ObjectId;
use serde::Deserialize;
use tokio::time::Instant;

use super::{Call, Cluster};
use crate::{
    ApiError, ApiResource, ObjectRef,
    resource::{root, segment},
};

/// Lets all the objects that wait for one CRD share their look-ups.
const MISS_TTL: Duration = Duration::from_millis(250);
/// How many groups are looked up at a time.
const LOOKUPS: usize = 8;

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
        // Taken before the lock, which a repair may need too.
        let _permits = Box::pin(self.candidate_permits()).await;
        let mut asked = entry.asked.lock().await;
        if let Some(resource) = known() {
            return Ok(resource);
        }
        // A look-up that began after we came here, or just before, answers for us too.
        let outcome = match &*asked {
            Some((began, outcome)) if *began + MISS_TTL > wanted_at => outcome.clone(),
            _ => {
                let began = Instant::now();
                let outcome = self.for_shared_lookup().discover(&api_version).await;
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

    /// Every served kind. A group that does not answer, as behind a dead APIService, is listed with no kinds.
    pub async fn served_apis(&self) -> Result<Vec<(String, Vec<ApiResource>)>, ApiError> {
        let call = Call::new(Method::GET, "/apis".into());
        let listed: serde_json::Value = self.as_operator().json(call).await?;
        let groups = listed["groups"].as_array().into_iter().flatten();
        let versions: Vec<_> = (groups.flat_map(|it| it["versions"].as_array()).flatten())
            .filter_map(|version| version["groupVersion"].as_str())
            .chain(["v1"])
            .map(str::to_owned)
            .collect();
        let look_up = |api_version: String| async move {
            match self.discover(&api_version).await {
                Err(error) if error.code() == Some(503) => Ok((api_version, Vec::new())),
                kinds => Ok((api_version, kinds?.into_values().collect())),
            }
        };
        stream::iter(versions)
            .map(look_up)
            .buffered(LOOKUPS)
            .try_collect()
            .await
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
