//! The `relsync.dev/v1` API: [`ClusterRelease`], [`ClusterComponent`], [`ReleaseRollout`] and the names in them.
//!
//! The doc comments of these types become the CRDs' descriptions and the API reference.

#![allow(clippy::duplicated_attributes, reason = "printer columns share a type")]

mod component;
mod condition;
mod preflight;
mod release_rollout;
mod spec;
mod status;
#[cfg(test)]
mod tests;
mod time;

pub use component::*;
pub use condition::*;
pub use preflight::*;
pub use release_rollout::*;
pub use spec::*;
pub use status::*;
pub use time::{Duration, Time};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

/// The API group.
pub const GROUP: &str = "relsync.dev";
/// The field manager of every write.
pub const FIELD_MANAGER: &str = "relsync";
/// Holds a ClusterRelease with `deletionPolicy: Delete` until its objects are gone.
pub const FINALIZER: &str = "relsync.dev/delete-objects";
/// The annotation by which a shard says that it is writing for a release.
pub const CLAIM_ANNOTATION: &str = "relsync.dev/claimed-by";

/// The definitions that a cluster needs before the operator can run.
pub fn crds() -> [CustomResourceDefinition; 2] {
    [ClusterRelease::crd(), ClusterComponent::crd()]
}

/// Those of [`crds`], and the one that only rollouts across many releases need.
pub fn all_crds() -> Vec<CustomResourceDefinition> {
    crds().into_iter().chain([ReleaseRollout::crd()]).collect()
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
