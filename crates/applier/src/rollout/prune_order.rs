//! The order of pruning. Objects with the same key do not depend on each other, and go together.

use std::cmp::Reverse;

use relsync_model::InventoryEntry;

/// What an object is to others of its run level, in the order in which they go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    /// An APIService, which would break discovery if its backend went first.
    Registration,
    Workload,
    /// What workloads use: configuration, accounts, roles, Services and claims.
    Resource,
    /// A Namespace or a CRD, whose deletion deletes other objects.
    Container,
}

/// Lower keys are pruned first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PruneKey {
    /// Custom resources go first, whatever their run level and component: any workload of the
    /// release may be the controller that has to remove their finalizers.
    is_built_in: bool,
    level: Reverse<u32>,
    role: Role,
}

impl PruneKey {
    pub fn of(entry: &InventoryEntry) -> Self {
        let id = &entry.id;
        let role = if id.is("apiregistration.k8s.io", "APIService") {
            Role::Registration
        } else if relsync_model::is_workload(id) {
            Role::Workload
        } else if id.is_crd() || id.is("", "Namespace") {
            Role::Container
        } else {
            Role::Resource
        };
        Self {
            is_built_in: id.is_built_in(),
            level: Reverse(entry.level),
            role,
        }
    }
}
