//! A ReleaseRollout, with a status that is about the release that it asks for now.

use relsync_api::{
    DesiredUpdate, ReleaseRollout, ReleaseRolloutSpec, ReleaseRolloutStatus, RolloutRequest, Time,
};

use crate::{Claim, Member, Stage};

/// A ReleaseRollout.
#[derive(Clone, Debug, PartialEq)]
pub struct Rollout {
    /// Its name.
    pub name: String,
    pub(crate) uid: String,
    pub(crate) generation: i64,
    pub(crate) created: Option<Time>,
    pub(crate) is_deleted: bool,
    pub(crate) spec: ReleaseRolloutSpec,
    /// A new one, if the stored status is about another release.
    pub(crate) status: ReleaseRolloutStatus,
}

impl Rollout {
    /// Reads `rollout`.
    pub fn of(rollout: &ReleaseRollout) -> Self {
        let (meta, update) = (&rollout.metadata, &rollout.spec.desired_update);
        let generation = meta.generation.unwrap_or_default();
        let is_current =
            |it: &RolloutRequest| (&it.image, &it.version) == (&update.image, &update.version);
        let stored =
            (rollout.status.clone()).filter(|it| it.request.as_ref().is_some_and(is_current));
        let status = stored.unwrap_or_else(|| ReleaseRolloutStatus {
            request: Some(RolloutRequest {
                image: update.image.clone(),
                version: update.version.clone(),
                generation,
            }),
            image: update.image.clone().filter(|it| it.contains('@')),
            ..ReleaseRolloutStatus::default()
        });
        let created = meta.creation_timestamp.as_ref();
        Self {
            name: meta.name.clone().unwrap_or_default(),
            uid: meta.uid.clone().unwrap_or_default(),
            generation,
            created: created.and_then(|it| it.0.to_string().try_into().ok()),
            is_deleted: meta.deletion_timestamp.is_some(),
            spec: rollout.spec.clone(),
            status,
        }
    }

    /// Whether it may still write to a member.
    pub fn is_active(&self) -> bool {
        !self.is_deleted && !self.status.phase.is_final()
    }

    pub(crate) fn selects(&self, member: &Member) -> bool {
        !member.is_deleted && self.spec.selector.matches(&member.labels)
    }

    /// Whether it gets the members that both select: one that has passed its preflight comes first,
    /// and then the older. The order is total, so two rollouts never wait for each other.
    pub(crate) fn precedes(&self, other: &Self) -> bool {
        let rank = |it: &Self| (it.status.started_time.is_none(), it.created);
        self.is_active() && (rank(self), &self.name) < (rank(other), &other.name)
    }

    /// What members are asked for.
    pub(crate) fn request(&self) -> DesiredUpdate {
        let requested = self.spec.desired_update.clone();
        DesiredUpdate {
            image: self.status.image.clone().or(requested.image),
            ..requested
        }
    }

    fn request_generation(&self) -> i64 {
        self.status.request.as_ref().map_or(0, |it| it.generation)
    }

    /// The claim on `member`, if this rollout made it for the release that it asks for now.
    pub(crate) fn claim_on<'a>(&self, member: &'a Member) -> Option<&'a Claim> {
        (member.claim.as_ref())
            .filter(|it| it.uid == self.uid && it.generation == self.request_generation())
    }

    pub(crate) fn claim(&self, stage: Stage) -> Claim {
        Claim {
            name: self.name.clone(),
            uid: self.uid.clone(),
            generation: self.request_generation(),
            stage,
            wave: None,
            previous: None,
            own_preflight: None,
            cause: None,
        }
    }
}
