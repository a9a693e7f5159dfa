//! Other rules of acceptance, for an operator that stands in for another product's.

use relsync_api::{HistoryEntry, Verification};
use relsync_payload::Release;
use relsync_source::{Policy, Reference};
use semver::Version;

/// Rules under which each release says who may sign the next, and `force` waives even that.
/// Whoever asks for an update is taken to accept its known risks.
pub struct AcceptancePolicy {
    /// Installed before any request is looked at, and trusted as given.
    pub starting_image: Reference,
    /// The policies that an update must satisfy, all of them, by the accepted release.
    pub policies: fn(&Release, &Verification) -> Result<Vec<Policy>, String>,
    /// The namespace of the ConfigMaps that hold signatures.
    pub signature_namespace: &'static str,
    /// The loader's own checks that still apply, by name.
    pub kept_checks: &'static [&'static str],
    /// Further checks of every update, by name.
    pub added_checks: &'static [(&'static str, UpdateCheck)],
}

/// Says why an update may go ahead, or why not.
pub type UpdateCheck = fn(&Update<'_>) -> Result<String, String>;

/// A move from the accepted payload to another.
pub struct Update<'a> {
    /// The accepted version.
    pub from: &'a Version,
    /// The accepted payload, by digest.
    pub from_image: &'a str,
    /// The candidate's version.
    pub to: &'a Version,
    /// The rollouts so far, newest first.
    pub history: &'a [HistoryEntry],
}
