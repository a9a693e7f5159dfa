//! Which wave each member is in.

use relsync_api::{LAST_WAVE, ReleaseRolloutSpec};
use relsync_payload::ContentHash;

use crate::{Member, Rollout};

/// The names of the waves, in order. The last takes the members that no other does.
pub fn wave_names(spec: &ReleaseRolloutSpec) -> impl Iterator<Item = &str> {
    spec.waves.iter().map(|it| &*it.name).chain([LAST_WAVE])
}

/// Each of `members` with the index of its wave, in the order in which they are updated.
///
/// A member stays in the wave that it was updated in. A percentage takes the others in the order of
/// a hash, so that similar names, which often share a region, spread over the waves.
pub(crate) fn assign<'a>(
    rollout: &Rollout,
    mut members: Vec<&'a Member>,
) -> Vec<(usize, &'a Member)> {
    let (waves, total) = (&rollout.spec.waves, members.len());
    members.sort_by_cached_key(|it| {
        ContentHash::of(format!("{} {}", rollout.name, it.name).as_bytes())
    });
    let mut room: Vec<_> = (waves.iter())
        .map(|wave| (total * usize::from(wave.percent.unwrap_or(100))).div_ceil(100))
        .chain([total])
        .collect();
    let mut take = |member: &Member, kept: Option<usize>| {
        let takes = |index: &usize| {
            let selector = waves[*index].selector.as_ref();
            room[*index] > 0 && selector.is_none_or(|it| it.matches(&member.labels))
        };
        let index = (kept.or_else(|| (0..waves.len()).find(takes))).unwrap_or(waves.len());
        room[index] = room[index].saturating_sub(1);
        index
    };
    let kept = |member: &Member| {
        let name = rollout.claim_on(member)?.wave.as_ref()?;
        wave_names(&rollout.spec).position(|it| it == name)
    };
    let mut members: Vec<_> = members.into_iter().map(|it| (kept(it), it)).collect();
    members.sort_by_key(|(kept, _)| kept.is_none());
    let mut assigned: Vec<_> = (members.into_iter())
        .map(|(kept, member)| (take(member, kept), member))
        .collect();
    assigned.sort_by_key(|(wave, _)| *wave);
    assigned
}
