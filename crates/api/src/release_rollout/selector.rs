//! Label selectors, in the shape of `metav1.LabelSelector`.

use std::{collections::BTreeMap, str::FromStr};

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Selects the objects that meet all of its requirements.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("(has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions) > 0)").message("set matchLabels or matchExpressions, since an empty selector would match every release"))]
#[serde(rename_all = "camelCase")]
pub struct LabelSelector {
    /// Labels that must have these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    /// Further requirements.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50))]
    pub match_expressions: Vec<LabelRequirement>,
}

/// A requirement on one label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)").message("In and NotIn need values, and Exists and DoesNotExist take none"))]
pub struct LabelRequirement {
    /// The label's key.
    pub key: String,
    /// How it relates to `values`.
    pub operator: LabelOperator,
    /// The values of `In` and `NotIn`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

/// How a label relates to the values of a requirement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs, reason = "the values are Kubernetes' own")]
pub enum LabelOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl LabelSelector {
    /// Whether an object with `labels` is selected.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let is_met = |it: &LabelRequirement| {
            let value = labels.get(&it.key);
            let is_listed = value.is_some_and(|value| it.values.contains(value));
            match it.operator {
                LabelOperator::In => is_listed,
                LabelOperator::NotIn => !is_listed,
                LabelOperator::Exists => value.is_some(),
                LabelOperator::DoesNotExist => value.is_none(),
            }
        };
        (self.match_labels.iter()).all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(is_met)
    }
}

/// Reads kubectl's syntax: `a=b,c!=d,e,!f,g in (h,i),j notin (k)`.
impl FromStr for LabelSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut selector, mut is_in_list) = (Self::default(), false);
        let is_separator = |c| {
            is_in_list = (is_in_list || c == '(') && c != ')';
            c == ',' && !is_in_list
        };
        for part in text.split(is_separator).map(str::trim) {
            let requirement = LabelRequirement::parse(part).ok_or_else(|| {
                format!("{part:?} is not KEY=VALUE, KEY!=VALUE, KEY, !KEY, KEY in (A,B) or KEY notin (A,B)")
            })?;
            match (requirement.operator, &*requirement.values) {
                (LabelOperator::In, [value])
                    if !selector.match_labels.contains_key(&requirement.key) =>
                {
                    selector.match_labels.insert(requirement.key, value.clone());
                }
                _ => selector.match_expressions.push(requirement),
            }
        }
        Ok(selector)
    }
}

impl LabelRequirement {
    fn parse(text: &str) -> Option<Self> {
        use LabelOperator::*;
        let (key, operator, values) = if let Some((head, list)) = text.split_once('(') {
            let (key, word) = head.trim_end().rsplit_once(char::is_whitespace)?;
            let operator = match word {
                "in" => In,
                "notin" => NotIn,
                _ => return None,
            };
            (key, operator, list.strip_suffix(')')?.split(',').collect())
        } else if let Some((key, value)) = text.split_once("!=") {
            (key, NotIn, vec![value])
        } else if let Some((key, value)) = text.split_once("==").or(text.split_once('=')) {
            (key, In, vec![value])
        } else if let Some(key) = text.strip_prefix('!') {
            (key, DoesNotExist, Vec::new())
        } else {
            (text, Exists, Vec::new())
        };
        let is_word = |text: &str| {
            text.chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let (key, values): (_, Vec<_>) = (
            key.trim(),
            values.into_iter().map(|it| it.trim().to_owned()).collect(),
        );
        let is_key = key
            .splitn(2, '/')
            .all(|part| !part.is_empty() && is_word(part));
        (is_key && values.iter().all(|it| is_word(it))).then(|| Self {
            key: key.to_owned(),
            operator,
            values,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubectls_syntax_selects_what_kubectl_would() {
        let labels = [("a.io/ring", "canary"), ("zone", "eu")]
            .map(|(key, value)| (key.into(), value.into()))
            .into();
        let selects = |text: &str| text.parse::<LabelSelector>().map(|it| it.matches(&labels));
        for text in [
            "a.io/ring=canary",
            " zone == eu , !tier",
            "tier!=a,zone",
            "zone in (us, eu),tier notin(a)",
        ] {
            assert_eq!(selects(text), Ok(true), "{text}");
        }
        for text in [
            "zone=",
            "zone=us,zone=eu",
            "zone!=eu",
            "tier",
            "!zone",
            "zone notin (us,eu)",
        ] {
            assert_eq!(selects(text), Ok(false), "{text}");
        }
        for text in [
            "",
            "zone=eu,",
            "=eu",
            "zone in (eu",
            "zone is (eu)",
            "zone=eu ring=a",
            "zone=e=u",
        ] {
            assert!(selects(text).is_err(), "{text}");
        }
    }
}
