//! What blocks minor and major updates. The `Upgradeable` check, the condition and automatic
//! updates all ask here.

use std::fmt;

use relsync_api::{Condition, ConditionStatus, Override, conditions::UPGRADEABLE};
use relsync_payload::ObjectId;
use semver::Version;

use crate::{Reason, truncate};

/// Something that blocks minor and major updates. Patch updates go ahead.
#[derive(Clone, Debug, PartialEq)]
pub enum UpgradeBlocker {
    /// A component reports `Upgradeable=False`.
    Component {
        /// The component's name.
        name: String,
        /// The reason and the message of its condition.
        cause: String,
    },
    /// An override leaves this object unmanaged, so an update would not reach it.
    Override(ObjectId),
}

impl UpgradeBlocker {
    /// The blockers among `components`, each a name with its conditions, and then among `overrides`.
    pub fn all<'a>(
        components: impl IntoIterator<Item = (&'a str, &'a [Condition])>,
        overrides: &[Override],
    ) -> Vec<Self> {
        let components = components.into_iter();
        let components = components.filter_map(|(name, all)| Self::of_component(name, all));
        let unmanaged = overrides.iter().filter(|it| it.unmanaged);
        let id = |it: &Override| ObjectId::new(&it.group, &it.kind, &it.namespace, &it.name);
        components
            .chain(unmanaged.map(id).map(Self::Override))
            .collect()
    }

    /// The blocker that a component with these conditions is, if it is one.
    pub fn of_component(name: &str, conditions: &[Condition]) -> Option<Self> {
        let condition = (conditions.iter())
            .find(|it| it.type_ == UPGRADEABLE && it.status == ConditionStatus::False)?;
        let cause = match (&*condition.reason, &*condition.message) {
            ("", "") => "it gives no reason".to_owned(),
            (only, "") | ("", only) => only.to_owned(),
            (reason, message) => format!("{reason}: {message}"),
        };
        Some(Self::Component {
            name: name.to_owned(),
            cause: truncate(&cause, 400),
        })
    }

    /// Whether blockers apply to the update from `from` to `to`.
    pub fn applies(from: &Version, to: &Version) -> bool {
        (to.major, to.minor) > (from.major, from.minor)
    }

    /// The reason for the `Upgradeable` condition.
    pub fn reason(&self) -> Reason {
        match self {
            Self::Component { .. } => Reason::ComponentNotUpgradeable,
            Self::Override(_) => Reason::UnmanagedOverride,
        }
    }
}

impl fmt::Display for UpgradeBlocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Component { name, cause } => write!(f, "{name} is not upgradeable: {cause}"),
            Self::Override(id) => write!(f, "spec.overrides leaves {id} unmanaged"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_upgradeable_false_and_unmanaged_overrides_block() {
        let condition = |type_, status| -> [Condition; 1] {
            from_value(json!([{"type": type_, "status": status, "reason": "Migrating"}])).unwrap()
        };
        let components = [
            ("db", condition("Upgradeable", "False")),
            ("web", condition("Upgradeable", "Unknown")),
            ("dns", condition("Available", "False")),
        ];
        let overrides: Vec<Override> = from_value(json!([
            {"kind": "ConfigMap", "name": "held", "unmanaged": true},
            {"kind": "ConfigMap", "name": "sick", "ignoreHealth": true},
        ]))
        .unwrap();
        let components = components.iter().map(|(name, all)| (*name, &all[..]));
        let blockers = UpgradeBlocker::all(components, &overrides);
        assert_eq!(
            Vec::from_iter(blockers.iter().map(ToString::to_string)),
            [
                "db is not upgradeable: Migrating",
                "spec.overrides leaves ConfigMap held unmanaged"
            ]
        );
    }
}
