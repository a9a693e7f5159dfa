//! Which updates are applied automatically, and when an update may start.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Duration;

const CRON: &str = r"^[0-9*,/-]+ +[0-9*,/-]+ +[0-9*,/LW?-]+ +[0-9A-Za-z*,/-]+ +[0-9A-Za-z*,/#?-]+$";

/// How far an automatic update may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AutoUpdate {
    /// To the newest recommended version of the same minor version.
    Patch,
    /// To the newest recommended version of the same major version.
    Minor,
}

/// A recurring time in which updates may start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MaintenanceWindow {
    /// When it opens, in cron's five fields, such as `0 2 * * SAT`.
    #[schemars(regex(pattern = CRON), length(max = 256))]
    pub schedule: String,
    /// How long it stays open.
    pub duration: Duration,
    /// The IANA time zone of `schedule`, such as `Europe/Berlin`. UTC, if unset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = "^[A-Za-z][A-Za-z0-9_+/-]*$"), length(max = 64))]
    pub time_zone: Option<String>,
}

/// A known risk that does not keep an update from being accepted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AcceptedRisk {
    /// Its name, as in `status.conditionalUpdates`.
    #[schemars(length(min = 1, max = 256))]
    pub name: String,
}
