//! The series of the ReleaseRollouts.

use std::{collections::BTreeMap, sync::Arc};

use relsync_api::ReleaseRolloutStatus;
use relsync_fleet::named_counts;

use super::{Gauge, Series, release::level};

/// By name.
pub(crate) type Rollouts = BTreeMap<Arc<str>, ReleaseRolloutStatus>;

pub(super) fn gauges(rollouts: &Rollouts) -> [Gauge; 3] {
    let (mut phases, mut conditions, mut members) = (Series::new(), Series::new(), Series::new());
    for (name, status) in rollouts {
        let labels = |more: &[(&'static str, &str)]| {
            let all = [&[("name", &**name)], more].concat();
            all.into_iter()
                .map(|(key, value)| (key, value.to_owned()))
                .collect()
        };
        let version = status.version.as_deref().unwrap_or_default();
        phases.push((
            labels(&[
                ("phase", &format!("{:?}", status.phase)),
                ("version", version),
            ]),
            1,
        ));
        for it in &status.conditions {
            conditions.push((
                labels(&[("condition", &it.type_), ("reason", &it.reason)]),
                level(it.status),
            ));
        }
        for (state, count) in named_counts(&status.members) {
            members.push((labels(&[("state", &state.replace(' ', "_"))]), count.into()));
        }
    }
    [
        (
            "relsync_rollout_info",
            "A ReleaseRollout's phase and version",
            phases,
        ),
        (
            "relsync_rollout_condition",
            "A ReleaseRollout's condition: 1 for True, 0 for False, -1 for Unknown",
            conditions,
        ),
        (
            "relsync_rollout_members",
            "A ReleaseRollout's members, by state",
            members,
        ),
    ]
}
