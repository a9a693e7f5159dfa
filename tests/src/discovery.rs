//! From the name of a kind to the path that serves it.

use serde_json::Value;

/// Before Kubernetes 1.30, aggregated discovery is only at `v2beta1`.
pub(crate) const ACCEPT: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";

#[derive(Clone)]
pub(crate) struct Resource {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    group: String,
    plural: String,
    namespaced: bool,
}

impl Resource {
    /// Reads an aggregated discovery document, which lists preferred versions first.
    pub(crate) fn all_in(document: &Value) -> Vec<Self> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut resources = Vec::new();
        for item in items(&document["items"]) {
            let group = text(&item["metadata"]["name"]);
            for version in items(&item["versions"]) {
                let api_version = format!("{group}/{}", text(&version["version"]));
                resources.extend(items(&version["resources"]).iter().map(|resource| Self {
                    api_version: api_version.trim_start_matches('/').to_owned(),
                    kind: text(&resource["responseKind"]["kind"]),
                    group: group.clone(),
                    plural: text(&resource["resource"]),
                    namespaced: resource["scope"] == "Namespaced",
                }));
            }
        }
        resources
    }

    /// Matches `Kind`, `Kind.group` and `group/version/Kind`.
    pub(crate) fn is_named(&self, name: &str) -> bool {
        if let Some((api_version, kind)) = name.rsplit_once('/') {
            api_version == self.api_version && kind == self.kind
        } else if let Some((kind, group)) = name.split_once('.') {
            kind == self.kind && group == self.group
        } else {
            name == self.kind
        }
    }

    /// The collection's path. An empty namespace means all of them.
    pub(crate) fn path(&self, namespace: &str) -> String {
        let Self {
            api_version,
            plural,
            ..
        } = self;
        let root = if self.group.is_empty() { "api" } else { "apis" };
        if self.namespaced && !namespace.is_empty() {
            format!("/{root}/{api_version}/namespaces/{namespace}/{plural}")
        } else {
            format!("/{root}/{api_version}/{plural}")
        }
    }
}

/// The elements of a JSON array; none for anything else.
pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
