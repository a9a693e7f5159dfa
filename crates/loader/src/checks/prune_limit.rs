//! `PruneLimit`: the candidate is not empty, and does not drop most of the accepted release.

use std::collections::HashSet;

use relsync_api::PruneLimit;
use relsync_model::{Transition, id_parts};
use relsync_payload::Object;

use super::{
    Delta,
    outcome::{CheckOutcome, count, some_of},
};

pub(super) fn check(
    transition: Transition<'_>,
    delta: &Delta<'_>,
    limit: PruneLimit,
) -> CheckOutcome {
    if let (Transition::Rollback(_), Err(exempt)) = (transition, transition.update_from()) {
        return CheckOutcome::passed(exempt);
    }
    let kept: HashSet<_> = delta.candidate().map(lasting_identity).collect();
    if kept.is_empty() {
        return CheckOutcome::failed(
            "the release has no objects; check how it was built and spec.profile, or waive this check",
        );
    }
    let total = delta.accepted().count();
    let dropped = delta
        .accepted()
        .filter(|object| !kept.contains(&lasting_identity(object)));
    let dropped: Vec<_> = dropped.map(|object| &object.id).collect();
    if dropped.is_empty() {
        return CheckOutcome::passed("it drops nothing");
    }
    let summary = format!("it drops {} of {}", dropped.len(), count(total, "object"));
    let percent = usize::from(limit.percent);
    if total < limit.min_objects as usize || dropped.len() * 100 <= total * percent {
        return CheckOutcome::passed(summary);
    }
    CheckOutcome::failed(format!(
        "{summary}, more than {percent}%: {}. If that is meant, waive this check or raise spec.pruneLimit.percent",
        some_of(dropped)
    ))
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
        super::fixtures::{release, version},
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

    fn refuses(before: &str, after: &str) -> bool {
        let (before, after) = (
            release(&[("a.yaml", before)]),
            release(&[("a.yaml", after)]),
        );
        let delta = Delta::new(Some(&before), &after, &[]);
        let outcome = check(
            Transition::Update(&version("1.0.0")),
            &delta,
            PruneLimit::default(),
        );
        outcome.result.refuses()
    }

    #[test]
    fn more_than_half_of_ten_or_more_is_too_much() {
        let plain = |number| maps(number, "prune", "a");
        assert!(!refuses(&plain(10), &plain(5)));
        assert!(refuses(&plain(10), &plain(4)));
        assert!(!refuses(&plain(9), &plain(1)));
    }

    #[test]
    fn new_content_names_drop_nothing_and_deletions_keep_nothing() {
        assert!(!refuses(
            &maps(10, "versioned", "a"),
            &maps(10, "versioned", "b")
        ));
        assert!(refuses(&maps(10, "prune", "a"), &maps(10, "delete", "a")));
    }
}
