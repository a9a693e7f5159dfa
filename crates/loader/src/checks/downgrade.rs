//! `Downgrade`: the version does not go down.

use relsync_model::Transition;
use semver::Version;

use super::outcome::CheckOutcome;

pub(super) fn check(transition: Transition<'_>, to: &Version) -> CheckOutcome {
    match transition.update_from() {
        Err(exempt) => CheckOutcome::passed(exempt),
        Ok(from) if to.cmp_precedence(from).is_lt() => CheckOutcome::failed(format!(
            "{to} is older than {from} and is not the previous completed release; \
             choose a newer version, or waive this check"
        )),
        Ok(from) => CheckOutcome::passed(format!("{to} is not older than {from}")),
    }
}

#[cfg(test)]
mod tests {
    use super::{super::fixtures::version, *};

    #[test]
    fn prereleases_order_versions_and_build_metadata_does_not() {
        let refuses = |from, to| {
            check(Transition::Update(&version(from)), &version(to))
                .result
                .refuses()
        };
        assert!(refuses("1.2.0", "1.2.0-rc.1"));
        assert!(!refuses("1.2.0+b", "1.2.0+a"));
        assert!(!refuses("1.9.0", "1.10.0"));
    }
}
