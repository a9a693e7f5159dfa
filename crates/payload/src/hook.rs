//! What makes a manifest a hook: relsync's annotations, Helm's or Argo CD's. The serialized form is stored.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use crate::is_default;

/// The keys of one tool's annotations.
pub(crate) struct Keys {
    pub events: &'static str,
    pub weight: &'static str,
    pub delete_policy: &'static str,
}

pub(crate) const OWN: Keys = Keys {
    events: "relsync.dev/hook",
    weight: "relsync.dev/hook-weight",
    delete_policy: "relsync.dev/hook-delete-policy",
};
const HELM: Keys = Keys {
    events: "helm.sh/hook",
    weight: "helm.sh/hook-weight",
    delete_policy: "helm.sh/hook-delete-policy",
};
const ARGO: Keys = Keys {
    events: "argocd.argoproj.io/hook",
    weight: "argocd.argoproj.io/sync-wave",
    delete_policy: "argocd.argoproj.io/hook-delete-policy",
};
/// The first that a manifest uses counts.
pub(crate) const TOOLS: [Keys; 3] = [OWN, HELM, ARGO];

/// When a hook runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs, reason = "the names are Helm's")]
pub enum HookEvent {
    PreInstall,
    PostInstall,
    PreUpgrade,
    PostUpgrade,
    PreRollback,
    PostRollback,
    PreDelete,
    PostDelete,
}

pub(crate) const EVENTS: [(&str, HookEvent); 8] = [
    ("pre-install", HookEvent::PreInstall),
    ("post-install", HookEvent::PostInstall),
    ("pre-upgrade", HookEvent::PreUpgrade),
    ("post-upgrade", HookEvent::PostUpgrade),
    ("pre-rollback", HookEvent::PreRollback),
    ("post-rollback", HookEvent::PostRollback),
    ("pre-delete", HookEvent::PreDelete),
    ("post-delete", HookEvent::PostDelete),
];

impl HookEvent {
    /// Whether it comes before the objects are written or deleted.
    pub fn is_pre(self) -> bool {
        matches!(
            self,
            Self::PreInstall | Self::PreUpgrade | Self::PreRollback | Self::PreDelete
        )
    }
}

impl fmt::Display for HookEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            EVENTS
                .iter()
                .find(|(_, it)| it == self)
                .map_or("", |(name, _)| name),
        )
    }
}

/// When an object is created as a hook, and when it is deleted again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hook {
    /// The events at which it runs.
    pub events: BTreeSet<HookEvent>,
    /// The hooks of one event run from the lowest weight to the highest.
    #[serde(skip_serializing_if = "is_default")]
    pub weight: i32,
    /// Whether it replaces an object of its name that another installer made.
    #[serde(skip_serializing_if = "is_default")]
    pub delete_before_creation: bool,
    /// Whether it is deleted once all hooks of its event have succeeded.
    #[serde(skip_serializing_if = "is_default")]
    pub delete_if_succeeded: bool,
    /// Whether it is deleted when it fails.
    #[serde(skip_serializing_if = "is_default")]
    pub delete_if_failed: bool,
    /// Helm has installed its component at this site, so relsync's first rollout is an upgrade.
    #[serde(skip_serializing_if = "is_default")]
    pub is_installed_by_helm: bool,
}

pub(crate) fn is_hook_annotation(key: &str) -> bool {
    TOOLS
        .iter()
        .any(|it| [it.events, it.weight, it.delete_policy].contains(&key))
}
