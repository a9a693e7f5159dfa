//! The series of one release.

use std::{collections::BTreeMap, sync::Arc};

use relsync_api::{ClusterReleaseStatus, ConditionStatus, PreflightResult, PreflightStatus, Time};
use relsync_applier::ComponentReport;

use super::Series;

/// All that is exported about one release.
#[derive(Debug, Default)]
pub(crate) struct ReleaseMetrics {
    pub status: Arc<ClusterReleaseStatus>,
    pub unaccepted_since: Option<Time>,
    pub is_suspended: bool,
    /// It runs the release of an automatic rollback, and its request is still rejected.
    pub is_rolled_back: bool,
    pub components: Vec<ComponentReport>,
    pub failing: usize,
    pub drifted: usize,
    pub contested: usize,
    /// By result.
    pub attempts: BTreeMap<String, u64>,
    pub repairs: u64,
    pub pruned: u64,
}

type Extract = fn(&ReleaseMetrics) -> Series;

/// The name, the help and the series of each.
pub(super) const GAUGES: &[(&str, &str, Extract)] = &[
    (
        "relsync_release_condition",
        "A condition: 1 for True, 0 for False, -1 for Unknown",
        |release| {
            let conditions = release.status.conditions.iter();
            conditions
                .map(|c| {
                    (
                        vec![("condition", c.type_.clone()), ("reason", c.reason.clone())],
                        level(c.status),
                    )
                })
                .collect()
        },
    ),
    (
        "relsync_release_condition_transition_timestamp_seconds",
        "When a condition's status last changed",
        |release| {
            let conditions = release.status.conditions.iter();
            conditions
                .filter_map(|c| {
                    Some((
                        vec![("condition", c.type_.clone())],
                        seconds(c.last_transition_time?),
                    ))
                })
                .collect()
        },
    ),
    (
        "relsync_release_unaccepted_since_timestamp_seconds",
        "Since when ReleaseAccepted has not been True",
        |release| {
            release
                .unaccepted_since
                .iter()
                .map(|since| (Vec::new(), seconds(*since)))
                .collect()
        },
    ),
    (
        "relsync_release_suspended",
        "Whether spec.suspend is set",
        |release| vec![(Vec::new(), release.is_suspended.into())],
    ),
    (
        "relsync_release_rolled_back",
        "Whether an update was rolled back automatically, and no request has been satisfied since",
        |release| vec![(Vec::new(), release.is_rolled_back.into())],
    ),
    (
        "relsync_release_warnings",
        "How many warnings status has",
        |release| vec![(Vec::new(), release.status.warnings.len() as _)],
    ),
    (
        "relsync_release_available_updates",
        "How many updates the channel recommends",
        |release| vec![(Vec::new(), release.status.available_updates.len() as _)],
    ),
    (
        "relsync_release_version_info",
        "The desired, the last completed and the candidate version",
        |release| {
            let status = &release.status;
            let versions = [
                (
                    "desired",
                    status.desired.as_ref().map(|desired| &desired.version),
                ),
                (
                    "completed",
                    status.last_completed().map(|entry| &entry.version),
                ),
                (
                    "candidate",
                    status
                        .candidate
                        .as_ref()
                        .and_then(|candidate| candidate.version.as_ref()),
                ),
            ];
            let series = |(type_, version): (&str, Option<&String>)| {
                Some((
                    vec![("type", type_.into()), ("version", version?.clone())],
                    1,
                ))
            };
            versions.into_iter().filter_map(series).collect()
        },
    ),
    (
        "relsync_release_objects",
        "The accepted release's objects, by state",
        |release| {
            let (total, done) = release
                .status
                .progress
                .as_ref()
                .map_or((0, 0), |p| (p.total as usize, p.done as usize));
            let counts = [
                ("total", total),
                ("done", done),
                ("failing", release.failing),
                ("drifted", release.drifted),
                ("contested", release.contested),
            ];
            counts
                .map(|(state, count)| (vec![("state", state.into())], count as i64))
                .into()
        },
    ),
    (
        "relsync_release_check",
        "The result of each check of the candidate",
        |release| {
            let checks = release
                .status
                .candidate
                .iter()
                .flat_map(|candidate| &candidate.checks);
            checks
                .map(|check| {
                    (
                        vec![
                            ("check", check.name.clone()),
                            ("result", format!("{:?}", check.result)),
                        ],
                        1,
                    )
                })
                .collect()
        },
    ),
    (
        "relsync_release_preflight",
        "Whether the release in spec.preflight would be accepted: 1 if so, 0 if not, -1 if it could not be checked",
        |release| {
            let series = |it: &PreflightStatus| {
                let labels = vec![
                    ("version", it.version.clone().unwrap_or_default()),
                    ("reason", it.reason.clone()),
                ];
                let value = match it.result {
                    PreflightResult::Passed => 1,
                    PreflightResult::Failed => 0,
                    PreflightResult::CouldNotCheck => -1,
                };
                (labels, value)
            };
            release.status.preflight.iter().map(series).collect()
        },
    ),
    (
        "relsync_component_condition",
        "A component's condition: 1 for True, 0 for False, -1 for Unknown",
        |release| {
            const EXPORTED: [&str; 4] = ["Available", "Progressing", "Degraded", "Upgradeable"];
            let all = release
                .components
                .iter()
                .flat_map(|component| component.conditions.iter().map(move |c| (component, c)));
            all.filter(|(_, c)| EXPORTED.contains(&&*c.type_))
                .map(|(component, c)| {
                    (
                        vec![
                            ("component", component.name.to_string()),
                            ("condition", c.type_.clone()),
                        ],
                        level(c.status),
                    )
                })
                .collect()
        },
    ),
];

pub(super) const COUNTERS: &[(&str, &str, Extract)] = &[
    (
        "relsync_release_load_attempts",
        "Load attempts, by the step that failed or Accepted",
        |release| {
            release
                .attempts
                .iter()
                .map(|(result, count)| (vec![("result", result.clone())], *count as i64))
                .collect()
        },
    ),
    (
        "relsync_release_repairs",
        "Objects that were put back",
        |release| vec![(Vec::new(), release.repairs as i64)],
    ),
    (
        "relsync_release_pruned",
        "Dropped objects that were deleted",
        |release| vec![(Vec::new(), release.pruned as i64)],
    ),
];

pub(super) fn level(status: ConditionStatus) -> i64 {
    match status {
        ConditionStatus::True => 1,
        ConditionStatus::False => 0,
        ConditionStatus::Unknown => -1,
    }
}

pub(crate) fn seconds(time: Time) -> i64 {
    time.timestamp().as_second()
}
