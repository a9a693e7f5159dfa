//! `Downgrade`: the version does not go down.

use relsync_model::{Baseline, Transition};
use semver::Version;

use super::outcome::CheckOutcome;

pub(super) fn check(transition: Transition<'_>, baseline: &Baseline, to: &Version) -> CheckOutcome {
    let accepted = match transition.update_from() {
        Ok(accepted) => accepted,
        Err(exempt) => return CheckOutcome::passed(exempt),
    };
    let versions = baseline.starting_versions();
    match versions.iter().find(|from| to.cmp_precedence(from).is_lt()) {
        Some(from) => CheckOutcome::failed(format!(
            "{to} is older than {from} and is not the previous completed release; \
             choose a newer version, or waive this check"
        )),
        None => CheckOutcome::passed(format!("{to} is not older than {accepted}")),
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::fixtures::{baseline, release, version},
        *,
    };

    fn rejects(completed: &str, accepted: &str, to: &str) -> bool {
        let empty = release(&[]);
        let mut baseline = baseline(&empty, Some(&empty));
        baseline.history[1].version = completed.into();
        std::sync::Arc::make_mut(&mut baseline.accepted.as_mut().unwrap().release)
            .info
            .version = version(accepted);
        check(
            baseline.transition_to("r@new", None),
            &baseline,
            &version(to),
        )
        .result
        .refuses()
    }

    #[test]
    fn prereleases_order_versions_and_build_metadata_does_not() {
        assert!(rejects("1.0.0", "1.2.0", "1.2.0-rc.1"));
        assert!(!rejects("1.0.0", "1.2.0+b", "1.2.0+a"));
        assert!(!rejects("1.0.0", "1.9.0", "1.10.0"));
    }

    #[test]
    fn an_unfinished_downgrade_does_not_open_the_way_for_another() {
        assert!(rejects("2.0.0", "1.0.0", "1.5.0"));
        assert!(!rejects("2.0.0", "1.0.0", "2.0.1"));
    }
}
