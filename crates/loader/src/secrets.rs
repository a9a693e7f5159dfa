//! Reads the Secrets that a spec names, and notices when they change.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::select_all;
use relsync_api::SecretKeyRef;
use relsync_cluster::{ApiResource, Cluster, Detail, ObjectRef, Query};
use relsync_model::SecretValue;
use relsync_store::STORE_LABEL;

use crate::{LoadError, LoadErrorKind, generate::certificate_in};

/// Why the API server did not say what a Secret holds.
pub(crate) struct Unreadable(pub String);

/// The Secrets of the operator's namespace, with a note of every one that was read.
pub struct Secrets {
    management_cluster: Cluster,
    namespace: Arc<str>,
    /// Each with its resourceVersion, or none if it was missing.
    read: Vec<(ObjectRef, Option<Arc<str>>)>,
}

impl Secrets {
    /// The Secrets in `namespace` of `management_cluster`.
    pub fn new(management_cluster: &Cluster, namespace: &Arc<str>) -> Self {
        Self {
            management_cluster: management_cluster.clone(),
            namespace: namespace.clone(),
            read: Vec::new(),
        }
    }

    /// The value under the reference's key, else under `usual_key`, else the Secret's only value.
    pub async fn value(
        &mut self,
        reference: &SecretKeyRef,
        usual_key: &str,
    ) -> Result<Vec<u8>, String> {
        let data = self.data(&reference.name).await.map_err(|it| it.0)?;
        self.pick(reference, data, usual_key)
    }

    /// The value of a parameter: the text under one key or, with no key, all of a TLS Secret.
    pub(crate) async fn parameter(
        &mut self,
        reference: &SecretKeyRef,
    ) -> Result<SecretValue, Unreadable> {
        let data = self.data(&reference.name).await?;
        let certificate = data
            .as_ref()
            .filter(|_| reference.key.is_none())
            .and_then(certificate_in);
        let text = || {
            let bytes = self.pick(reference, data, "value")?;
            let not_text = |_| {
                format!(
                    "its value in Secret {} is not UTF-8 text; encode it, as in base64",
                    reference.name
                )
            };
            String::from_utf8(bytes).map(Into::into).map_err(not_text)
        };
        Ok(certificate
            .map_or_else(text, Ok)
            .map_or_else(SecretValue::Missing, SecretValue::Found))
    }

    async fn data(&mut self, name: &str) -> Result<Option<BTreeMap<String, Vec<u8>>>, Unreadable> {
        let address = ApiResource::secrets().at(&self.namespace, name);
        let live = self.management_cluster.get(&address).await;
        let live = live.map_err(|error| {
            Unreadable(format!(
                "cannot read Secret {}/{name}: {error}",
                self.namespace
            ))
        })?;
        self.read.push((
            address,
            live.as_ref().map(|live| live.meta.resource_version.clone()),
        ));
        Ok(live.map(|live| live.secret_data()))
    }

    fn pick(
        &self,
        reference: &SecretKeyRef,
        data: Option<BTreeMap<String, Vec<u8>>>,
        usual_key: &str,
    ) -> Result<Vec<u8>, String> {
        let secret = format!("Secret {}/{}", self.namespace, reference.name);
        let data = data.ok_or_else(|| format!("{secret} does not exist; create it"))?;
        pick(data, reference.key.as_deref(), usual_key).map_err(|cause| format!("{secret} {cause}"))
    }

    /// Like [`Self::value`], for a key, a credential or a CA that a load depends on.
    pub(crate) async fn setting(
        &mut self,
        reference: &SecretKeyRef,
        usual_key: &str,
    ) -> Result<Vec<u8>, LoadError> {
        let value = self.value(reference, usual_key).await;
        value.map_err(|cause| LoadErrorKind::Configuration.because(cause))
    }

    /// The resourceVersion of each Secret that was read.
    pub(crate) fn versions(&self) -> Vec<Option<Arc<str>>> {
        self.read
            .iter()
            .map(|(_, version)| version.clone())
            .collect()
    }

    /// Resolves once any Secret that was read has changed, come or gone.
    pub async fn changed(&self) {
        if self.read.is_empty() {
            return std::future::pending().await;
        }
        let query =
            Query::all(ApiResource::secrets(), Detail::Metadata).in_namespace(&self.namespace);
        let informer = self
            .management_cluster
            .informer(query.labelled(&format!("!{STORE_LABEL}")));
        let changes = self
            .read
            .iter()
            .map(|(address, version)| Box::pin(informer.changed(address, version.as_deref())));
        select_all(changes).await;
        // A Secret that the watch cannot see would otherwise be "changed" in a hot loop.
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
}

pub(crate) fn pick(
    mut data: BTreeMap<String, Vec<u8>>,
    key: Option<&str>,
    usual_key: &str,
) -> Result<Vec<u8>, String> {
    let only_key = data.keys().next().filter(|_| data.len() == 1).cloned();
    let wanted = key.or(only_key.as_deref()).unwrap_or(usual_key);
    data.remove(wanted).ok_or_else(|| {
        let keys: Vec<_> = data.into_keys().collect();
        format!("has no key {wanted:?}, only {keys:?}; name one as `key`")
    })
}
