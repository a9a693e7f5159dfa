//! Where a release comes from, and who must have signed it.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{NameRef, SecretKeyRef, is_default};

/// The trusted signers. Any one of them suffices; with none, nothing is accepted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Verification {
    /// Public keys, of cosign or OpenPGP.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub keys: Vec<Key>,
    /// Sigstore identities.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keyless: Vec<Keyless>,
    /// Web servers that hold OpenPGP signatures.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub signature_stores: Vec<SignatureStore>,
    /// Accepts releases without looking at signatures. History marks them as not verified.
    #[serde(default, skip_serializing_if = "is_default")]
    pub insecure_skip_verify: bool,
}

/// A trusted public key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.key) != has(self.secretRef)").message("set either key or secretRef"))]
#[serde(rename_all = "camelCase")]
pub struct Key {
    /// What status and errors call this key.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The key, as PEM or as an armoured OpenPGP block.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// A Secret that holds the key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretKeyRef>,
}

/// A trusted identity for keyless signatures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.subject) != has(self.subjectRegex)",
    "message": "set either subject or subjectRegex",
}]))]
pub struct Keyless {
    /// The OIDC issuer of the certificate, exactly.
    #[schemars(length(min = 1))]
    pub issuer: String,
    /// The identity in the certificate, exactly.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(min = 1))]
    pub subject: String,
    /// A regular expression that must match the whole identity, in place of `subject`. For a
    /// workflow that runs on a tag, whose identity changes with each release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub subject_regex: Option<String>,
    /// A Secret that holds Sigstore's `trusted_root.json`.
    pub trusted_root_ref: SecretKeyRef,
}

/// A server of `<url>/sha256=<hex>/signature-<n>`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SignatureStore {
    /// Its base URL.
    #[schemars(regex(pattern = "^https?://.+"))]
    pub url: String,
}

/// Access to the registry that holds the payload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Registry {
    /// A Secret of type `kubernetes.io/dockerconfigjson`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_secret_ref: Option<NameRef>,
    /// A Secret with further CA certificates as PEM, by default under the key `ca.crt`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_ref: Option<SecretKeyRef>,
    /// A Secret of type `kubernetes.io/tls`, for a registry that requires a client certificate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_cert_ref: Option<NameRef>,
    /// Places to try, in order, before the registry that the image names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mirrors: Vec<Mirror>,
    /// Allows HTTP if HTTPS cannot connect. A registry on loopback may always use it.
    #[serde(default, rename = "plainHTTP", skip_serializing_if = "is_default")]
    pub plain_http: bool,
}

/// Replaces the start of an image's name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mirror {
    /// A registry, or a registry and a path, such as `quay.io/team`.
    #[schemars(length(min = 1))]
    pub source: String,
    /// The prefix that replaces it, such as `registry.site.example/quay/team`.
    #[schemars(length(min = 1))]
    pub mirror: String,
}
