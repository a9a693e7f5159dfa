//! The reasons in status and Events. Programs match on them, so their spelling is fixed.

use std::fmt;

/// Why an object or a release is in the state that status reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// Nothing is wrong.
    AsExpected,
    /// A candidate is being fetched and checked.
    Loading,
    /// A candidate has passed its checks and waits for a maintenance window.
    WaitingForWindow,
    /// The requested release is accepted.
    PayloadLoaded,
    /// The candidate is rejected.
    ReleaseNotAccepted,
    /// No release is accepted.
    NoRelease,
    /// No release has completed.
    NotInstalled,
    /// `Ready` waits for the rollout.
    Progressing,
    /// The accepted release is being rolled out.
    RollingOut,
    /// The rollout is stopped by `spec.suspend`.
    Suspended,
    /// The accepted release is rolled out.
    Completed,
    /// The release's objects are being deleted with it.
    Deleting,
    /// `Ready` is false because `Failing` is true.
    Failing,
    /// The rollout has taken longer than `spec.rollout.progressDeadline`.
    ProgressDeadlineExceeded,
    /// The spec cannot be decoded.
    InvalidSpec,
    /// The operator requires `spec.serviceAccountRef`.
    ServiceAccountRequired,
    /// The cluster in `spec.target` cannot be reached.
    TargetUnavailable,
    /// The spec leads to another cluster than the one that the release is installed on.
    TargetChanged,
    /// The store cannot be read or written.
    StoreUnavailable,
    /// A newer relsync wrote a record that this one would misread.
    StoreFormatTooNew,
    /// A component reports `Upgradeable=False`.
    ComponentNotUpgradeable,
    /// An override that leaves an object unmanaged blocks updates.
    UnmanagedOverride,
    /// The accepted release's signer is still trusted.
    Trusted,
    /// The accepted release's signer is no longer trusted.
    SignerNotTrusted,
    /// The accepted release's signature was not looked at.
    NotVerified,
    /// The trust policy cannot be read.
    PolicyUnreadable,
    /// The spec names no channel.
    NoChannel,
    /// The channel recommends no update for the preflight to check.
    NothingOffered,
    /// The channel is being read.
    Retrieving,
    /// The channel was read.
    Retrieved,
    /// The channel has recalled the accepted release.
    Recalled,

    /// The API server does not take the object.
    ApplyFailed,
    /// The API server does not delete the object.
    PruneFailed,
    /// The object is applied and is not healthy.
    Unhealthy,
    /// The object is a hook that has not finished.
    RunningHook,
    /// The object is a hook that failed or cannot be created.
    HookFailed,
    /// The object does not exist.
    Missing,
    /// The object keeps turning unhealthy and recovering.
    Flapping,
    /// The object's run level has yet to stay healthy for `spec.rollout.minHealthyTime`.
    MinHealthyTime,
    /// The object's health cannot be found out at the moment.
    NotObserved,
    /// The object's health is not looked at, because `spec.rollout.waitForHealth` is false.
    NotChecked,
    /// The object waits for another object of the release.
    Blocked,
    /// The object differs from its manifest, under `drift: Report`.
    Drifted,
    /// Another controller keeps undoing repairs of the object.
    Contested,
    /// The release dropped the object and left it in the cluster.
    Spared,
    /// The object, or a part of it, cannot go back to its manifest and stays as it is.
    Kept,
    /// The objects that are stored under the CRD are being rewritten in its storage version.
    Migrating,
    /// A rollback would leave some objects as they are.
    LeavesObjects,
    /// The checks would refuse a rollback.
    WouldBeRefused,
    /// No other release has completed.
    NoPreviousRelease,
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
