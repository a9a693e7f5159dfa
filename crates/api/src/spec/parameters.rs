//! The values that a site gives to a release's parameters.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::SecretKeyRef;

/// A parameter whose value is in a Secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ParameterSource {
    /// The parameter's name.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// Its value: text for a string, and JSON for any other type. For a certificate, name a TLS
    /// Secret and no key.
    pub secret_ref: SecretKeyRef,
}

/// The release declares the values' types, so the CRD cannot.
pub(super) fn any_values(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
