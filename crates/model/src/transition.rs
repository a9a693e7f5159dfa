//! What kind of move a candidate is.

use relsync_api::{DesiredUpdate, HistoryEntry, payload_digest, rollback_target};
use semver::Version;

/// How a candidate relates to the accepted release.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transition<'a> {
    /// Nothing has been accepted yet.
    Install,
    /// The accepted payload, with other settings.
    Reconfigure,
    /// Back to a payload that completed before the accepted one, which has this version.
    Rollback(&'a Version),
    /// To any other payload, from this version.
    Update(&'a Version),
}

impl<'a> Transition<'a> {
    /// The move from the `accepted` version and image to `image`. A payload older than the previous one
    /// is a rollback only if the request says so, since an old spec may have been applied by mistake.
    pub fn new(
        accepted: Option<(&'a Version, &str)>,
        image: &str,
        request: Option<&DesiredUpdate>,
        history: &[HistoryEntry],
    ) -> Self {
        let Some((from, accepted)) = accepted else {
            return Self::Install;
        };
        let before = rollback_target(history, accepted).map(|entry| payload_digest(&entry.image));
        let has_completed = |wanted| {
            history
                .iter()
                .any(|it| it.is_completed() && payload_digest(&it.image) == wanted)
        };
        match payload_digest(image) {
            wanted if wanted == payload_digest(accepted) => Self::Reconfigure,
            wanted if Some(wanted) == before => Self::Rollback(from),
            wanted if request.is_some_and(|it| it.rollback) && has_completed(wanted) => {
                Self::Rollback(from)
            }
            _ => Self::Update(from),
        }
    }

    /// The version that an update starts from, or why this is no update.
    pub fn update_from(self) -> Result<&'a Version, &'static str> {
        match self {
            Self::Install => Err("this is the first install"),
            Self::Reconfigure => Err("the payload stays the same"),
            Self::Rollback(_) => Err("this goes back to a release that has completed"),
            Self::Update(from) => Ok(from),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rollback_goes_to_the_previous_completed_payload_or_on_request_to_any() {
        let entry = |(digest, state)| {
            let (image, time) = (format!("r@{digest}"), "2026-01-01T00:00:00Z");
            let entry = json!({"state": state, "version": "1.0.0", "image": image, "startedTime": time, "verified": true});
            serde_json::from_value(entry).unwrap()
        };
        let from = Version::new(2, 0, 0);
        for newest in ["Completed", "Partial"] {
            let history = [
                ("d", newest),
                ("c", "Partial"),
                ("b", "Completed"),
                ("a", "Completed"),
            ];
            let history: [HistoryEntry; 4] = history.map(entry);
            let to = |image| Transition::new(Some((&from, "r@d")), image, None, &history);
            assert_eq!(to("mirror@d"), Transition::Reconfigure);
            assert_eq!(to("r@c"), Transition::Update(&from));
            assert_eq!(to("mirror@b"), Transition::Rollback(&from));
            assert_eq!(to("r@a"), Transition::Update(&from));
            let request = DesiredUpdate {
                rollback: true,
                ..DesiredUpdate::default()
            };
            let back_to =
                |image| Transition::new(Some((&from, "r@d")), image, Some(&request), &history);
            assert_eq!(back_to("r@a"), Transition::Rollback(&from));
            assert_eq!(back_to("r@c"), Transition::Update(&from));
        }
    }
}
