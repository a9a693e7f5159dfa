//! `Recalled`: the publisher has not withdrawn the candidate.

use relsync_api::Recall;
use relsync_model::Transition;
use semver::Version;

use super::outcome::CheckOutcome;

pub(super) fn check(
    transition: Transition<'_>,
    version: &Version,
    recalls: &[Recall],
) -> CheckOutcome {
    match recalls
        .iter()
        .find(|recall| recall.version == version.to_string())
    {
        None => CheckOutcome::passed(format!("{version} is not recalled")),
        // A site that runs a recalled release may need a patch to work around its fault.
        Some(_) if transition == Transition::Reconfigure => {
            CheckOutcome::passed("the payload stays the same")
        }
        Some(Recall { reason, .. }) => CheckOutcome::failed(format!(
            "{version} is recalled by its publisher: {reason}; choose another version"
        )),
    }
}
