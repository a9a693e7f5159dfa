//! What a ReleaseRollout's spec and status amount to, and what its user can do next.

use relsync_api::{
    ReleaseRollout, ReleaseRolloutStatus, RolloutPhase,
    conditions::{READY, STALLED},
};

use crate::{
    release_view::{Advice, OPERATOR_PODS, quoted},
    rollouts,
};

/// A ReleaseRollout, read for people.
#[derive(Clone, Copy)]
pub struct RolloutView<'a> {
    pub rollout: &'a ReleaseRollout,
    pub name: &'a str,
    /// None unless it is about the current spec.
    pub status: Option<&'a ReleaseRolloutStatus>,
}

impl<'a> RolloutView<'a> {
    pub fn of(rollout: &'a ReleaseRollout) -> Self {
        Self {
            rollout,
            name: rollouts::name(rollout),
            status: (rollout.status.as_ref())
                .filter(|it| it.observed_generation == rollout.metadata.generation),
        }
    }

    pub fn phase(self) -> Option<RolloutPhase> {
        self.status.map(|it| it.phase)
    }

    /// Whether too many members fail, or have failed.
    pub fn is_stalled(self) -> bool {
        let stalled = self.status.and_then(|it| it.condition(STALLED));
        stalled.is_some_and(|it| it.status == true.into())
    }

    /// The version that it rolls out or, until that is known, the image.
    pub fn release(self) -> &'a str {
        let update = &self.rollout.spec.desired_update;
        let known = self.status.and_then(|it| it.version.as_ref());
        (known.or(update.version.as_ref()).or(update.image.as_ref())).map_or("", String::as_str)
    }

    /// What it is doing or waiting for.
    pub fn message(self) -> &'a str {
        let ready = self.status.and_then(|it| it.condition(READY));
        ready.map_or("No operator has answered this spec yet.", |it| &it.message)
    }

    /// The commands that make sense now, the most likely first.
    pub fn advice(self) -> Vec<Advice> {
        let name = quoted(self.name);
        let advice = |purpose: &str, command: String| Advice {
            purpose: purpose.to_owned(),
            command,
        };
        let Some(status) = self.status else {
            let purpose = "If this lasts, see whether an operator runs whose --shard-selector, if any, selects this rollout";
            return vec![advice(purpose, OPERATOR_PODS.into())];
        };
        let mut all = Vec::new();
        if let Some(member) = status.failures.first().and_then(|it| it.members.first()) {
            let command = if status.phase == RolloutPhase::RolledBack {
                "events"
            } else {
                "status"
            };
            all.push(advice(
                "Look at a member that failed",
                format!("relsync {command} {}", quoted(member)),
            ));
        }
        if status.phase.is_final() {
            return all;
        }
        if self.rollout.spec.suspend {
            all.push(advice(
                "Resume it",
                format!("relsync rollout resume {name}"),
            ));
        } else if self.is_stalled() {
            let patch = format!(r#"{{"spec":{{"maxFailures":{}}}}}"#, status.members.failed);
            let command = format!(
                "kubectl patch releaserollout {name} --type merge -p {}",
                quoted(&patch)
            );
            all.push(advice(
                "Fix the cause and it goes on by itself, or go on without them",
                command,
            ));
        } else {
            all.push(advice(
                "Follow it",
                format!("relsync rollout status {name} --watch"),
            ));
        }
        all
    }
}
