//! The reasons in status and Events. Programs match on them, so their spelling is fixed.

use std::fmt;

/// Why an object or a release is in the state that status reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The API server does not take the object.
    ApplyFailed,
    /// The API server does not delete the object.
    PruneFailed,
    /// The object is applied and is not healthy.
    Unhealthy,
    /// The object waits for another object of the release.
    Blocked,
    /// The object differs from its manifest, under `drift: Report`.
    Drifted,
    /// Another controller keeps undoing repairs of the object.
    Contested,
    /// The release dropped the object and left it in the cluster.
    Spared,
    /// The object is being deleted.
    Terminating,
    /// The object is kept for another release to take over.
    HandingOver,
    /// The object is kept while a Pod uses it.
    InUse,
    /// An override marks the object unmanaged.
    Unmanaged,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
