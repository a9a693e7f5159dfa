//! The updates that the channel offers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ConditionStatus;

/// A release that the accepted one can be updated to in one step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AvailableUpdate {
    /// Its version.
    pub version: String,
    /// Its payload, as the channel names it.
    pub image: String,
    /// Its release notes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The channels that it is in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub channels: Vec<String>,
}

/// A version that its publisher has withdrawn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Recall {
    /// The version.
    pub version: String,
    /// Why, in the publisher's words.
    pub reason: String,
}

/// An update with known risks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConditionalUpdate {
    /// The release that it updates to.
    pub release: AvailableUpdate,
    /// What can go wrong.
    pub risks: Vec<Risk>,
    /// True if no risk applies here, False if one does, and Unknown if one cannot be evaluated.
    pub recommended: ConditionStatus,
    /// Why, for programs: `NotExposedToRisks`, the risk's name, `MultipleReasons` or
    /// `EvaluationFailed`.
    pub reason: String,
    /// Why, for people.
    pub message: String,
}

/// A known problem with an update.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Risk {
    /// The name by which `spec.desiredUpdate.acceptRisks` accepts it.
    pub name: String,
    /// What can go wrong.
    pub message: String,
    /// Where to read more.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub url: String,
    /// The first of these that can be evaluated says whether the risk applies.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub matching_rules: Vec<MatchingRule>,
    /// Whether it applies to this cluster; Unknown if no rule can be evaluated.
    pub applies: ConditionStatus,
}

/// A way to tell whether a risk applies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MatchingRule {
    /// `Always`, `PromQL`, or a type that relsync cannot evaluate.
    #[serde(rename = "type")]
    pub type_: String,
    /// For `PromQL`, the query: 1 if the risk applies, 0 if not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub promql: Option<String>,
}
