//! `PruneLimit`: the candidate is not empty, and does not drop most of the accepted or the completed release.

use std::collections::HashSet;

use relsync_api::PruneLimit;
use relsync_model::{Baseline, Transition, id_parts};
use relsync_payload::{Object, Release};

use super::{
    Delta,
    outcome::{CheckOutcome, count, some_of},
};

pub(super) fn check(
    transition: Transition<'_>,
    baseline: &Baseline,
    delta: &Delta<'_>,
    limit: PruneLimit,
) -> CheckOutcome {
    if let (Transition::Rollback(_), Err(exempt)) = (transition, transition.update_from()) {
        return CheckOutcome::passed(exempt);
    }
    let kept: HashSet<_> = delta
        .candidate()
        .chain(delta.hooks())
        .map(lasting_identity)
        .collect();
    if kept.is_empty() {
        return CheckOutcome::failed(
            "the release has no objects; check how it was built and spec.profile, or waive this check",
        );
    }
    let installed = baseline.accepted.iter().chain(&baseline.completed);
    let outcomes = installed.map(|it| judge(&it.release, &kept, limit));
    outcomes
        .flatten()
        .max_by_key(|it| it.result.refuses())
        .unwrap_or_else(|| CheckOutcome::passed("it drops nothing"))
}

/// None if all of `installed` is `kept`.
fn judge(
    installed: &Release,
    kept: &HashSet<[&str; 4]>,
    limit: PruneLimit,
) -> Option<CheckOutcome> {
    let shipped = || installed.objects.iter().filter(|it| !it.directives.delete);
    let total = shipped().count();
    let dropped = shipped().filter(|object| !kept.contains(&lasting_identity(object)));
    let dropped: Vec<_> = dropped.map(|object| &object.id).collect();
    if dropped.is_empty() {
        return None;
    }
    let summary = format!("it drops {} of {}", dropped.len(), count(total, "object"));
    let percent = usize::from(limit.percent);
    if total < limit.min_objects as usize || dropped.len() * 100 <= total * percent {
        return Some(CheckOutcome::passed(summary));
    }
    Some(CheckOutcome::failed(format!(
        "{summary}, more than {percent}%: {}. If that is meant, waive this check or raise spec.pruneLimit.percent",
        some_of(dropped)
    )))
}

/// The object's identity, less the part of a versioned name that follows its content.
fn lasting_identity(object: &Object) -> [&str; 4] {
    let [group, kind, namespace, name] = id_parts(&object.id);
    let stem = name
        .rsplit_once('-')
        .filter(|_| object.directives.versioned);
    [group, kind, namespace, stem.map_or(name, |(stem, _)| stem)]
}

#[cfg(test)]
mod tests {
    use super::{
        super::fixtures::{baseline, release},
        *,
    };

    fn maps(number: usize, annotation: &str, value: &str) -> String {
        let map = |n| {
            let metadata =
                format!("{{name: m{n}, annotations: {{relsync.dev/{annotation}: 'true'}}}}");
            format!(
                "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {metadata}, data: {{k: {value}}}}}\n"
            )
        };
        (0..number).map(map).collect()
    }

    fn rejects(before: &str, after: &str) -> bool {
        rejects_while(before, None, after)
    }

    fn rejects_while(completed: &str, stuck: Option<&str>, candidate: &str) -> bool {
        let of = |text| release(&[("a.yaml", text)]);
        let (baseline, candidate) = (
            baseline(&of(completed), stuck.map(of).as_ref()),
            of(candidate),
        );
        let policy = Default::default();
        let delta = Delta::new(&baseline, &candidate, &policy);
        check(
            baseline.transition_to("r@new", None),
            &baseline,
            &delta,
            PruneLimit::default(),
        )
        .result
        .refuses()
    }

    #[test]
    fn two_steps_cannot_drop_more_than_one_while_the_first_has_not_pruned() {
        let plain = |number| maps(number, "prune", "a");
        assert!(!rejects(&plain(20), &plain(12)) && !rejects(&plain(12), &plain(7)));
        assert!(rejects_while(&plain(20), Some(&plain(12)), &plain(7)));
    }

    #[test]
    fn more_than_half_of_ten_or_more_is_too_much() {
        let plain = |number| maps(number, "prune", "a");
        assert!(!rejects(&plain(10), &plain(5)));
        assert!(rejects(&plain(10), &plain(4)));
        assert!(!rejects(&plain(9), &plain(1)));
    }

    #[test]
    fn new_content_names_drop_nothing_and_deletions_keep_nothing() {
        assert!(!rejects(
            &maps(10, "versioned", "a"),
            &maps(10, "versioned", "b")
        ));
        assert!(rejects(&maps(10, "prune", "a"), &maps(10, "delete", "a")));
    }
}
