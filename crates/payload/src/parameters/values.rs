//! The values that a release was rendered with. The serialized form is stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::is_default;

/// A value for each parameter that a release declares.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ParameterValues {
    /// By the parameter's name.
    pub values: BTreeMap<String, ParameterValue>,
    /// What expressions made of secret values, which is as secret as they are.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub derived_secrets: BTreeSet<String>,
}

/// The value of one parameter.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ParameterValue {
    /// Null if it is unset.
    pub value: Value,
    /// It is declared secret, is generated or comes from a Secret.
    #[serde(skip_serializing_if = "is_default")]
    pub is_secret: bool,
    /// It cannot change.
    #[serde(skip_serializing_if = "is_default")]
    pub is_immutable: bool,
    /// It has the fields `cert`, `key` and `ca`, of which only `key` is secret.
    #[serde(skip_serializing_if = "is_default")]
    pub is_certificate: bool,
    /// The host names that a generated certificate should have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dns_names: Vec<String>,
    /// For a value that relsync keeps for the site, how often it has been rotated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotation: Option<u16>,
}

impl ParameterValues {
    /// Whether the release declares no parameter.
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// The values that relsync keeps for the site, each with how often it has been rotated.
    pub fn kept(&self) -> impl Iterator<Item = (&String, &Value, u16)> {
        (self.values.iter()).filter_map(|(name, it)| Some((name, &it.value, it.rotation?)))
    }

    /// The texts that must not be shown.
    pub fn secrets(&self) -> Vec<String> {
        let mut texts = Vec::from_iter(self.derived_secrets.iter().cloned());
        for it in self.values.values().filter(|it| it.is_secret) {
            collect_texts(
                if it.is_certificate {
                    &it.value["key"]
                } else {
                    &it.value
                },
                &mut texts,
            );
        }
        texts
    }
}

/// Adds the strings and numbers in `value`.
pub(crate) fn collect_texts(value: &Value, texts: &mut Vec<String>) {
    match value {
        Value::String(text) => texts.push(text.clone()),
        Value::Number(number) => texts.push(number.to_string()),
        Value::Array(items) => items.iter().for_each(|item| collect_texts(item, texts)),
        Value::Object(fields) => fields
            .values()
            .for_each(|field| collect_texts(field, texts)),
        Value::Null | Value::Bool(_) => {}
    }
}

/// Leaves out the values.
impl fmt::Debug for ParameterValues {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.values.keys()).finish()
    }
}
