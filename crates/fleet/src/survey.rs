//! Where each member of a rollout stands.

use relsync_api::{MemberCounts, Preflight, Time, payload_digest};

use crate::{
    Cause, Claim, Member, Rollout, Stage,
    member::{Acceptance, Health, Report},
    waves,
};

/// One member of a rollout.
#[derive(Clone, Debug)]
pub struct Surveyed<'a> {
    /// The member.
    pub member: &'a Member,
    /// Its wave, as an index into [`crate::wave_names`].
    pub wave: usize,
    /// Its state.
    pub state: MemberState,
    /// What the rollout has asked of it, if anything.
    pub claim: Option<&'a Claim>,
}

/// The state of a member, as [`MemberCounts`] counts it.
#[derive(Clone, Debug, PartialEq)]
pub enum MemberState {
    /// It has not answered the preflight.
    Checking,
    /// It has passed the preflight.
    Pending,
    /// It was asked for a release, and is not healthy on it yet.
    Updating,
    /// It runs the release, and has been healthy since this time.
    Updated(Option<Time>),
    /// It fails the preflight, has rejected the update, or was asked for something else since.
    Rejected(Cause),
    /// It accepted the update, and then failed.
    Failing(Cause),
    /// Its cluster cannot be reached, or no operator serves it.
    Unreachable,
    /// It is suspended.
    Suspended,
    /// Its update waits for a maintenance window.
    WaitingForWindow,
    /// The rollout of this name is moving it.
    WaitingForRollout(String),
    /// It is back on its earlier release.
    RolledBack,
}

impl MemberState {
    /// Why it fails, if it does.
    pub fn cause(&self) -> Option<&Cause> {
        match self {
            Self::Rejected(cause) | Self::Failing(cause) => Some(cause),
            _ => None,
        }
    }

    /// Its name in words, as in [`named_counts`].
    pub fn name(&self) -> &'static str {
        let mut counts = MemberCounts::default();
        self.count_in(&mut counts);
        let mut named = named_counts(&counts).into_iter();
        named
            .find(|(_, count)| *count > 0)
            .map_or("", |(name, _)| name)
    }

    /// Adds a member in this state to `counts`.
    pub fn count_in(&self, counts: &mut MemberCounts) {
        counts.total += 1;
        *match self {
            Self::Checking => &mut counts.checking,
            Self::Pending => &mut counts.pending,
            Self::Updating => &mut counts.updating,
            Self::Updated(_) => &mut counts.updated,
            Self::Rejected(_) | Self::Failing(_) => &mut counts.failed,
            Self::Unreachable => &mut counts.unreachable,
            Self::Suspended => &mut counts.suspended,
            Self::WaitingForWindow => &mut counts.waiting_for_window,
            Self::WaitingForRollout(_) => &mut counts.waiting_for_rollout,
            Self::RolledBack => &mut counts.rolled_back,
        } += 1;
    }
}

/// Each state's name in words, with its count.
pub fn named_counts(counts: &MemberCounts) -> [(&'static str, u32); 10] {
    [
        ("updated", counts.updated),
        ("rolled back", counts.rolled_back),
        ("updating", counts.updating),
        ("pending", counts.pending),
        ("checking", counts.checking),
        ("failed", counts.failed),
        ("unreachable", counts.unreachable),
        ("suspended", counts.suspended),
        ("waiting for window", counts.waiting_for_window),
        ("waiting for rollout", counts.waiting_for_rollout),
    ]
}

impl Surveyed<'_> {
    /// Whether the rollout has changed its `spec.desiredUpdate`.
    pub fn is_requested(&self) -> bool {
        self.claim
            .is_some_and(|it| matches!(it.stage, Stage::Update | Stage::Rollback))
    }
}

/// The members of `rollout` among `releases`, by wave. `rollouts` are all that exist.
pub fn survey<'a>(
    rollout: &Rollout,
    rollouts: &[Rollout],
    releases: impl IntoIterator<Item = &'a Member>,
) -> Vec<Surveyed<'a>> {
    let ahead: Vec<_> = (rollouts.iter())
        .filter(|other| rollout.is_active() && other.precedes(rollout))
        .collect();
    let members = releases.into_iter().filter(|it| rollout.selects(it));
    let preflight = Preflight::from(rollout.request());
    let surveyed = |(wave, member): (usize, &'a Member)| {
        let holder = ahead.iter().find(|other| other.selects(member));
        let claim = rollout.claim_on(member).filter(|_| holder.is_none());
        let state = match (holder, claim) {
            (Some(other), _) => MemberState::WaitingForRollout(other.name.clone()),
            (_, Some(claim)) if claim.stage == Stage::Skipped => {
                (claim.cause.clone()).map_or(MemberState::Pending, MemberState::Rejected)
            }
            _ if member.report.as_ref().is_some_and(|it| it.is_unreachable) => {
                MemberState::Unreachable
            }
            (_, Some(claim)) if claim.stage == Stage::Update => {
                after_request(member, rollout.status.image.as_deref())
            }
            (_, Some(claim)) if claim.stage == Stage::Rollback => {
                match after_request(member, claim.previous.as_deref()) {
                    MemberState::Updated(_) => MemberState::RolledBack,
                    state => state,
                }
            }
            (_, Some(_)) if member.preflight.as_ref() == Some(&preflight) => in_preflight(member),
            _ if !rollout.is_active() || rollout.status.rollback_time.is_some() => {
                MemberState::Pending
            }
            _ => MemberState::Checking,
        };
        Surveyed {
            member,
            wave,
            state,
            claim,
        }
    };
    let assigned = waves::assign(rollout, members.collect());
    assigned.into_iter().map(surveyed).collect()
}

fn in_preflight(member: &Member) -> MemberState {
    let answer = member.report.as_ref().and_then(|it| it.answer.as_ref());
    match answer.map(|it| &it.failure) {
        _ if member.is_suspended => MemberState::Suspended,
        None => MemberState::Checking,
        Some(None) => MemberState::Pending,
        Some(Some(cause)) => MemberState::Rejected(cause.clone()),
    }
}

/// Whether the spec of `member` asks for the payload `image`.
pub(crate) fn asks_for(member: &Member, image: Option<&str>) -> bool {
    let asked = (member.desired_update.as_ref()).and_then(|it| it.image.as_deref());
    asked.is_some() && asked.map(payload_digest) == image.map(payload_digest)
}

/// The state of a member that was asked for `image`.
fn after_request(member: &Member, image: Option<&str>) -> MemberState {
    let Some(image) = image.filter(|_| asks_for(member, image)) else {
        return MemberState::Rejected(Cause::new(
            "RequestChanged",
            "someone changed spec.desiredUpdate after the rollout had set it; set it back, or take the release out of the selector",
        ));
    };
    let Some(report) = &member.report else {
        return MemberState::Updating;
    };
    let Report {
        acceptance, health, ..
    } = report;
    match (report.has_reached(image), acceptance, health) {
        (true, _, Health::Healthy(since)) => MemberState::Updated(*since),
        (true, _, Health::Failing(cause)) | (false, Acceptance::RolledBack(cause), _) => {
            MemberState::Failing(cause.clone())
        }
        (false, Acceptance::Rejected(cause), _) => MemberState::Rejected(cause.clone()),
        _ if member.is_suspended => MemberState::Suspended,
        (false, Acceptance::WaitingForWindow, _) => MemberState::WaitingForWindow,
        _ => MemberState::Updating,
    }
}
