//! All that the rollout knows of one object.

use std::{collections::HashMap, sync::Arc};

use relsync_api::Condition;
use relsync_cluster::CachedMeta;
use relsync_model::InventoryEntry;
use relsync_payload::{ContentHash, Release};
use tokio::time::Instant;

use crate::{
    health::Health,
    reconcile::{ReconcileError, ReleaseObject, WatchedRef},
    repair_backoff::RepairBackoff,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lifecycle {
    /// The release has it.
    Desired,
    /// The release lacks it. It is kept in place until its time comes.
    Obsolete,
    /// Its time has come.
    Pruning,
    /// It is pruned or given up. If a late write brings it back, it is doomed again.
    Pruned,
}

pub(super) struct ObjectState {
    pub entry: InventoryEntry,
    pub lifecycle: Lifecycle,
    /// Its manifests in earlier releases, newest first.
    pub earlier: Vec<ReleaseObject>,
    pub watched: Option<WatchedRef>,
    /// As the last visit left it.
    pub seen: Option<CachedMeta>,
    /// Whether the watch spoke while a visit was under way.
    pub has_watch_event: bool,
    /// Whether the visit under way is for this rollout, and not just upkeep of an earlier one.
    pub is_reached: bool,
    pub issue: Option<Box<ObjectIssue>>,
    pub failure: Option<Box<Failure>>,
    pub repairs: Option<Box<RepairBackoff>>,
    pub conditions: Option<Vec<Condition>>,
    /// What has happened to it, under `drift: ReconcileResult`.
    pub drifted: Option<Box<str>>,
    /// The manifest of the Job that failed, and why it did.
    pub failed_job: Option<Box<(ContentHash, Box<str>)>>,
}

/// Anything but "all is well" from the last visit that succeeded.
#[derive(Debug, PartialEq)]
pub(super) enum ObjectIssue {
    Unhealthy {
        health: Health,
        since: Instant,
    },
    PruneBlocked {
        reason: &'static str,
        message: String,
        requests: u32,
    },
}

/// Visits that failed in a row.
pub(super) struct Failure {
    pub error: ReconcileError,
    pub count: u32,
    pub since: Instant,
    /// Whether it has lasted too long to be a race, such as with a CRD that was just changed.
    pub confirmed: bool,
}

impl ObjectState {
    pub fn new(entry: InventoryEntry, lifecycle: Lifecycle) -> Self {
        Self {
            entry,
            lifecycle,
            earlier: Vec::new(),
            watched: None,
            seen: None,
            has_watch_event: false,
            is_reached: false,
            issue: None,
            failure: None,
            repairs: None,
            conditions: None,
            drifted: None,
            failed_job: None,
        }
    }

    /// Makes the next visit read the object, since equal resourceVersions prove nothing any more.
    pub fn distrust_versions(&mut self) {
        self.seen = None;
        if let Some(applied) = &mut self.entry.applied {
            (applied.resource_version, applied.metadata_hash) = ("0".into(), None);
        }
    }

    /// Whether pruning has done what it can for now. A finalizer is worth waiting for, since the
    /// controller that removes it may be next.
    pub fn is_pruning_settled(&self) -> bool {
        match (self.lifecycle, self.issue.as_deref()) {
            (Lifecycle::Pruning, Some(ObjectIssue::PruneBlocked { reason, .. })) => {
                *reason != "Terminating"
            }
            (Lifecycle::Pruning, _) => self
                .failure
                .as_ref()
                .is_some_and(|failure| failure.confirmed),
            _ => true,
        }
    }
}

/// A slot for each object of `release`, then one for each that it lacks and the inventory has.
pub(super) fn object_states(
    release: &Release,
    earlier: &[Arc<Release>],
    inventory: Vec<InventoryEntry>,
) -> Vec<ObjectState> {
    let mut object_states: Vec<_> = release
        .objects
        .iter()
        .map(|object| ObjectState::new(InventoryEntry::new(object), Lifecycle::Desired))
        .collect();
    let mut indexes: HashMap<_, _> = object_states
        .iter()
        .map(|object_state| object_state.entry.id.clone())
        .zip(0..)
        .collect();
    for entry in inventory {
        match indexes
            .get(&entry.id)
            .and_then(|&index: &usize| Some((index, release.objects.get(index)?)))
        {
            Some((index, object)) => object_states[index].entry = entry.carried_to(object),
            None => {
                indexes.insert(entry.id.clone(), object_states.len());
                object_states.push(ObjectState::new(entry, Lifecycle::Obsolete));
            }
        }
    }
    for release in earlier {
        for (index, object) in release.objects.iter().enumerate() {
            if let Some(&object_state) = indexes
                .get(&object.id)
                .filter(|_| !object.directives.delete)
            {
                object_states[object_state].earlier.push(ReleaseObject {
                    release: release.clone(),
                    index,
                });
            }
        }
    }
    object_states
}
