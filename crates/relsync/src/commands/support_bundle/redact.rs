//! Keeps Secrets' values out of a support bundle.

use std::collections::BTreeSet;

use aho_corasick::{AhoCorasick, BuildError, MatchKind};
use base64::prelude::*;
use relsync_api::ClusterRelease;
use relsync_payload::ParameterValues;
use serde_json::{Value, json};

const HIDDEN: &str = "(hidden)";
/// Hiding every `1` or `yes` would make the bundle useless, and show what the value is.
const MIN_BYTES: usize = 4;

/// The ClusterRelease without the patches that may set a Secret's values, or kubectl's copy of them.
/// Of its parameters, only those stay that the `accepted` release has and does not keep secret.
pub(super) fn cluster_release(
    release: &ClusterRelease,
    accepted: Option<&ParameterValues>,
) -> Value {
    let mut release = release.clone();
    for (name, value) in &mut release.spec.parameters {
        if accepted
            .and_then(|it| it.values.get(name))
            .is_none_or(|it| it.is_secret)
        {
            *value = HIDDEN.into();
        }
    }
    release.metadata.managed_fields = None;
    release
        .metadata
        .annotations
        .iter_mut()
        .for_each(|all| all.retain(|key, _| key.starts_with("relsync.dev/")));
    for patch in &mut release.spec.patches {
        // A kind that is left out, or is a pattern, may select a Secret.
        let is_other = |kind: &String| kind != "Secret" && kind.chars().all(char::is_alphanumeric);
        if !patch.target.kind.as_ref().is_some_and(is_other) {
            patch.patch = HIDDEN.into();
        }
    }
    json!(release)
}

/// The forms in which a Secret's values may appear: whole, line by line, and in base64.
pub(super) fn values_of(secret: &Value) -> Vec<String> {
    let entries = |field: &str| {
        secret[field]
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(_, value)| value.as_str())
    };
    let decoded = entries("data").filter_map(|text| BASE64_STANDARD.decode(text).ok());
    let mut forms = Vec::new();
    for bytes in decoded
        .chain(entries("stringData").map(Vec::from))
        .filter(|it| it.len() >= MIN_BYTES)
    {
        let text = String::from_utf8_lossy(&bytes);
        forms.extend(
            text.lines()
                .map(str::trim)
                .filter(|line| line.len() >= MIN_BYTES)
                .map(str::to_owned),
        );
        forms.push(BASE64_STANDARD_NO_PAD.encode(&bytes));
    }
    forms
}

/// The forms in which the values of secret parameters may appear.
pub(super) fn of_parameters(values: &ParameterValues) -> Vec<String> {
    let texts = values.secrets().into_iter();
    texts
        .flat_map(|text| values_of(&json!({"stringData": {"value": text}})))
        .collect()
}

/// Collects the names of the Secrets that a Pod's `spec` gives to its containers.
pub(super) fn secret_names(spec: &Value, names: &mut BTreeSet<String>) {
    match spec {
        Value::Object(fields) => {
            for (key, value) in fields {
                let name = value
                    .get("secretName")
                    .or(value.get("name"))
                    .and_then(Value::as_str);
                names.extend(
                    name.filter(|_| key.starts_with("secret"))
                        .map(str::to_owned),
                );
                secret_names(value, names);
            }
        }
        Value::Array(items) => items.iter().for_each(|item| secret_names(item, names)),
        _ => {}
    }
}

/// Replaces known values wherever they appear.
pub(super) struct Redactor(AhoCorasick);

impl Redactor {
    pub fn new(values: &BTreeSet<String>) -> Result<Self, BuildError> {
        AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(values)
            .map(Self)
    }

    pub fn text(&self, text: &str) -> String {
        let mut redacted = String::new();
        self.0.replace_all_with(text, &mut redacted, |_, _, out| {
            out.push_str(HIDDEN);
            true
        });
        redacted
    }

    /// Works on the decoded strings, in which a value with quotes or backslashes still matches.
    pub fn json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.json(field)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_removed_as_it_is_in_base64_and_line_by_line() {
        let secret = json!({"data": {"a": "aHVudGVyMg=="}, "stringData": {"key": "first line\nse\"cond\n", "short": "1"}});
        let redactor = Redactor::new(&values_of(&secret).into_iter().collect()).unwrap();
        assert_eq!(
            redactor.text("1 hunter2 aHVudGVyMg== > first line"),
            "1 (hidden) (hidden)== > (hidden)"
        );
        let mut event = json!([{"message": "got se\"cond"}]);
        redactor.json(&mut event);
        assert_eq!(event, json!([{"message": "got (hidden)"}]));
    }

    #[test]
    fn every_way_of_giving_a_secret_to_a_container_is_found() {
        let container = json!({"name": "c", "env": [{"valueFrom": {"secretKeyRef": {"name": "a"}}}], "envFrom": [{"secretRef": {"name": "b"}}]});
        let volumes = json!([{"secret": {"secretName": "c"}}, {"projected": {"sources": [{"secret": {"name": "d"}}]}}, {"configMap": {"name": "e"}}]);
        let mut names = BTreeSet::new();
        secret_names(
            &json!({"containers": [container], "volumes": volumes}),
            &mut names,
        );
        assert_eq!(Vec::from_iter(names), ["a", "b", "c", "d"]);
    }
}
