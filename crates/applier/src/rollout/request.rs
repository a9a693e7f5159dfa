//! What a reconcile is asked to do with one object, at this point of the rollout.

use std::sync::Arc;

use relsync_cluster::Priority;

use super::{Rollout, object_state::Lifecycle, phases::Phase};
use crate::reconcile::{DesiredState, ReconcileRequest, ReleaseObject};

impl Rollout {
    pub(super) fn desired_state(&self, index: usize) -> Option<DesiredState> {
        let object = &self.objects[index];
        let own = || ReleaseObject {
            release: self.release.clone(),
            index,
        };
        let previous = |own: Option<ReleaseObject>| DesiredState::Previous {
            manifests: own.into_iter().chain(object.earlier.clone()).collect(),
            awaits_update: object.is_outdated
                && (object.entry.keeps_drift || (self.defers_drift && !object.was_in_place)),
        };
        match object.lifecycle {
            _ if self.policy.is_unmanaged(&object.entry.id) => None,
            Lifecycle::Desired if self.blocking_rules.contains(&index) => None,
            Lifecycle::Desired if self.deferred_crds.contains(&index) => Some(previous(None)),
            Lifecycle::Desired if self.order.is_reached(index) || self.is_due_early(index) => {
                Some(DesiredState::Applied {
                    manifest: own(),
                    is_completed: matches!(self.phase, Phase::Completed),
                })
            }
            Lifecycle::Desired if object.earlier.is_empty() && object.entry.applied.is_none() => {
                None
            }
            Lifecycle::Desired => Some(previous(Some(own()))),
            Lifecycle::Obsolete if object.entry.pruning => None,
            Lifecycle::Obsolete => Some(previous(None)),
            Lifecycle::Pruning => Some(DesiredState::Pruned),
            Lifecycle::Pruned => None,
        }
    }

    pub(super) fn is_due_early(&self, index: usize) -> bool {
        matches!(self.phase, Phase::Applying) && self.release.objects[index].directives.early
    }

    pub(super) fn request(
        &mut self,
        index: usize,
        desired: DesiredState,
        priority: Priority,
    ) -> ReconcileRequest {
        let (revision, default_namespace) =
            (self.revision(), self.default_namespace_of(index).clone());
        let object = &mut self.objects[index];
        object.has_watch_event = false;
        object.is_observing = matches!(desired, DesiredState::Observed { .. });
        if !object.is_observing {
            object.is_reached = !matches!(desired, DesiredState::Previous { .. });
        }
        if object.is_reached && !object.is_observing {
            // A new release may fix what made the Job fail, even if the Job's own manifest is the same.
            object
                .entry
                .failed
                .take_if(|failed| Some(failed.revision) != revision && !failed.is_retried);
        }
        ReconcileRequest {
            token: index,
            desired,
            entry: object.entry.clone(),
            previous: object.previous_manifest().cloned(),
            watched: object.watched.clone(),
            default_namespace,
            policy: self.policy.clone(),
            desired_objects: self.desired.clone(),
            has_completed: object.is_unchanged || matches!(self.phase, Phase::Completed),
            priority,
        }
    }

    /// The namespace of an object whose manifest names none. A dropped one stays where it went.
    pub(super) fn default_namespace_of(&self, index: usize) -> &Arc<str> {
        let object = &self.objects[index];
        let went_to = object.entry.namespace.as_ref();
        went_to
            .filter(|_| object.lifecycle != Lifecycle::Desired)
            .unwrap_or(&self.default_namespace)
    }
}
