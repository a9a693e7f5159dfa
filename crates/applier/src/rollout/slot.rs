//! All that the rollout knows of one object.

use std::{collections::HashMap, sync::Arc};

use relsync_api::Condition;
use relsync_cluster::Seen;
use relsync_payload::{ContentHash, Release};
use tokio::time::Instant;

use crate::{
    fight::Repairs,
    health::Health,
    ledger::Entry,
    visit::{Manifest, Place, Trouble},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// The release has it.
    Wanted,
    /// The release lacks it. It is kept in place until its time comes.
    Dropped,
    /// Its time has come.
    Doomed,
    /// It is pruned or given up. If a late write brings it back, it is doomed again.
    Forgotten,
}

pub(super) struct Slot {
    pub entry: Entry,
    pub fate: Fate,
    /// Its manifests in earlier releases, newest first.
    pub earlier: Vec<Manifest>,
    pub place: Option<Place>,
    /// As the last visit left it.
    pub seen: Option<Seen>,
    /// Whether the watch spoke while a visit was under way.
    pub has_news: bool,
    /// Whether the visit under way is for this rollout, and not just upkeep of an earlier one.
    pub errand_counts: bool,
    pub remark: Option<Box<Remark>>,
    pub failure: Option<Box<Failure>>,
    pub repairs: Option<Box<Repairs>>,
    pub conditions: Option<Vec<Condition>>,
    /// What has happened to it, under `drift: Report`.
    pub drifted: Option<Box<str>>,
    /// The manifest of the Job that failed, and why it did.
    pub failed_job: Option<Box<(ContentHash, Box<str>)>>,
}

/// Anything but "all is well" from the last visit that succeeded.
#[derive(Debug, PartialEq)]
pub(super) enum Remark {
    Unhealthy {
        health: Health,
        since: Instant,
    },
    Lingering {
        reason: &'static str,
        message: String,
        visits: u32,
    },
}

/// Visits that failed in a row.
pub(super) struct Failure {
    pub trouble: Trouble,
    pub count: u32,
    pub since: Instant,
    /// Whether it has lasted too long to be a race, such as with a CRD that was just changed.
    pub confirmed: bool,
}

impl Slot {
    pub fn new(entry: Entry, fate: Fate) -> Self {
        Self {
            entry,
            fate,
            earlier: Vec::new(),
            place: None,
            seen: None,
            has_news: false,
            errand_counts: false,
            remark: None,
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
            (applied.resource_version, applied.outline) = ("0".into(), None);
        }
    }

    /// Whether pruning has done what it can for now. A finalizer is worth waiting for, since the
    /// controller that removes it may be next.
    pub fn is_pruning_settled(&self) -> bool {
        match (self.fate, self.remark.as_deref()) {
            (Fate::Doomed, Some(Remark::Lingering { reason, .. })) => *reason != "Terminating",
            (Fate::Doomed, _) => self
                .failure
                .as_ref()
                .is_some_and(|failure| failure.confirmed),
            _ => true,
        }
    }
}

/// A slot for each object of `release`, then one for each that it lacks and the inventory has.
pub(super) fn slots(
    release: &Release,
    earlier: &[Arc<Release>],
    inventory: Vec<Entry>,
) -> Vec<Slot> {
    let mut slots: Vec<_> = release
        .objects
        .iter()
        .map(|object| Slot::new(Entry::new(object), Fate::Wanted))
        .collect();
    let mut indexes: HashMap<_, _> = slots
        .iter()
        .map(|slot| slot.entry.id.clone())
        .zip(0..)
        .collect();
    for entry in inventory {
        match indexes
            .get(&entry.id)
            .and_then(|&index: &usize| Some((index, release.objects.get(index)?)))
        {
            Some((index, object)) => slots[index].entry = entry.carried_to(object),
            None => {
                indexes.insert(entry.id.clone(), slots.len());
                slots.push(Slot::new(entry, Fate::Dropped));
            }
        }
    }
    for release in earlier {
        for (index, object) in release.objects.iter().enumerate() {
            if let Some(&slot) = indexes
                .get(&object.id)
                .filter(|_| !object.directives.delete)
            {
                slots[slot].earlier.push(Manifest {
                    release: release.clone(),
                    index,
                });
            }
        }
    }
    slots
}
