//! Denials by admission rules that the candidate itself removes or changes.
//!
//! The API server names the rule only in its message, so that is where it is read from.

use std::collections::HashMap;

use relsync_cluster::{ApiResource, ObjectRef};
use relsync_payload::{ApplyPosition, Object, ObjectId, Release};
use serde_json::Value;

use super::Delta;

const GROUP: &str = "admissionregistration.k8s.io";
const POLICY: &str = "ValidatingAdmissionPolicy";
const BINDING: &str = "ValidatingAdmissionPolicyBinding";

/// What the candidate does to a rule.
#[derive(Clone, Copy)]
enum RuleChange<'a> {
    /// The applier removes dropped rules before anything else.
    Removed(&'a ObjectId),
    Changed(&'a Object),
}

pub(super) struct Changes<'a> {
    delta: &'a Delta<'a>,
    /// By the name of the webhook, which is not that of its configuration.
    webhooks: HashMap<String, RuleChange<'a>>,
}

impl<'a> Changes<'a> {
    pub fn new(delta: &'a Delta<'a>, candidate: &'a Release) -> Self {
        let mut rule_changes = HashMap::new();
        for old in delta.accepted().filter(|object| object.id.is_webhook()) {
            let rule_change = match delta.after(&old.id) {
                Some(new) if delta.changes(new) => RuleChange::Changed(new),
                None if delta.removes(&old.id) => RuleChange::Removed(&old.id),
                _ => continue,
            };
            let kept = delta.after(&old.id).map(webhooks).unwrap_or_default();
            let differing = webhooks(old)
                .into_iter()
                .filter(|(name, hook)| kept.get(name) != Some(hook));
            rule_changes.extend(differing.map(|(name, _)| (name, rule_change)));
        }
        for new in delta.candidate().filter(|object| object.id.is_webhook()) {
            // What a webhook allows also changes with the workload that answers for it.
            let backends = new
                .waits
                .iter()
                .filter_map(|wait| candidate.objects.get(wait.index as usize));
            let adopted =
                Some(new).filter(|new| delta.before(&new.id).is_none() && delta.changes(new));
            if let Some(changed) = backends
                .filter(|backend| delta.changes_spec(backend))
                .chain(adopted)
                .next()
            {
                for name in webhooks(new).into_keys() {
                    rule_changes
                        .entry(name)
                        .or_insert(RuleChange::Changed(changed));
                }
            }
        }
        Self {
            delta,
            webhooks: rule_changes,
        }
    }

    /// Why the denial in `message` may not hold by the time that `object` is applied.
    pub fn expected_error(&self, object: &Object, message: &str) -> Option<String> {
        let webhook = |start| self.webhooks.get(between(message, start, '"')?).copied();
        let namespace = &object.id.namespace;
        let quota = between(message, "exceeded quota: ", ',');
        let pod_security = (message.contains("violates PodSecurity"))
            .then(|| {
                self.delta
                    .after(&ObjectId::new("", "Namespace", "", namespace))
            })
            .flatten()
            .filter(|namespace| self.delta.changes(namespace));
        let rule_changes = [
            webhook("admission webhook \""),
            // Whether a change revives a dead webhook is for a person to say, with a waiver.
            webhook("failed calling webhook \"")
                .filter(|rule_change| matches!(rule_change, RuleChange::Removed(_))),
            policy(message)
                .and_then(|name| self.rule_change(&ObjectId::new(GROUP, POLICY, "", name))),
            binding(message)
                .and_then(|name| self.rule_change(&ObjectId::new(GROUP, BINDING, "", name))),
            (quota.and_then(|name| {
                self.rule_change(&ObjectId::new("", "ResourceQuota", namespace, name))
            }))
            .filter(|rule_change| matches!(rule_change, RuleChange::Changed(_))),
            pod_security.map(RuleChange::Changed),
        ];
        // A rule that is marked for deletion goes at its own place in the rollout.
        let is_deleted_later = |id: &ObjectId| {
            let mut deletions = self.delta.deletions();
            deletions.any(|rule| rule.id == *id && waits_for(&rule.place, &object.place))
        };
        rule_changes
            .into_iter()
            .flatten()
            .find_map(|rule_change| match rule_change {
                RuleChange::Removed(id) if is_deleted_later(id) => None,
                RuleChange::Removed(id) => {
                    Some(format!("it is refused by {id}, which the release removes"))
                }
                RuleChange::Changed(rule) if waits_for(&rule.place, &object.place) => None,
                RuleChange::Changed(rule) => Some(format!(
                    "its admission depends on {}, which the release changes",
                    rule.id
                )),
            })
    }

    fn rule_change(&self, id: &ObjectId) -> Option<RuleChange<'a>> {
        match self.delta.after(id) {
            Some(new) => self
                .delta
                .changes_spec(new)
                .then_some(RuleChange::Changed(new)),
            None => (self.delta.before(id).filter(|_| self.delta.removes(id)))
                .map(|old| RuleChange::Removed(&old.id)),
        }
    }
}

/// Whether the rollout gets to `later` only once `earlier` is applied.
fn waits_for(later: &ApplyPosition, earlier: &ApplyPosition) -> bool {
    later.level > earlier.level
        || (later.level == earlier.level
            && later.component == earlier.component
            && later.step > earlier.step)
}

fn webhooks(configuration: &Object) -> HashMap<String, Value> {
    let body: Value = serde_json::from_str(configuration.body.get()).unwrap_or_default();
    let named = |hook: &Value| Some((hook["name"].as_str()?.to_owned(), hook.clone()));
    (body["webhooks"].as_array().into_iter().flatten())
        .filter_map(named)
        .collect()
}

fn between<'m>(message: &'m str, start: &str, end: char) -> Option<&'m str> {
    Some(message.split_once(start)?.1.split_once(end)?.0)
}

fn policy(message: &str) -> Option<&str> {
    between(message, "ValidatingAdmissionPolicy '", '\'')
}

fn binding(message: &str) -> Option<&str> {
    between(message, "' with binding '", '\'')
}

/// The policy and the binding that `message` blames.
pub(super) fn policy_addresses(message: &str) -> Vec<ObjectRef> {
    let blamed = [
        (policy(message), POLICY, "validatingadmissionpolicies"),
        (
            binding(message),
            BINDING,
            "validatingadmissionpolicybindings",
        ),
    ];
    let address = |(name, kind, plural): (Option<&str>, _, _)| {
        Some(ApiResource::new(&format!("{GROUP}/v1"), kind, plural, false).at("", name?))
    };
    blamed.into_iter().filter_map(address).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::fixtures::{manifest, release};

    /// Whether a ConfigMap at level 20 is excused when `before` becomes `after`, in `file`.
    fn excused(before: &str, (file, after): (&str, &str), message: &str) -> bool {
        let map = manifest("v1", "ConfigMap", "c", "");
        let accepted = release(&[(file, before)]);
        let candidate = release(&[("20-app/c.yaml", &map), (file, after)]);
        let delta = Delta::new(Some(&accepted), &candidate, &[]);
        let map = delta
            .candidate()
            .find(|object| object.id.is("", "ConfigMap"));
        Changes::new(&delta, &candidate)
            .expected_error(map.unwrap(), message)
            .is_some()
    }

    #[test]
    fn a_policy_must_go_or_change_in_time() {
        let policy = |spec| manifest(&format!("{GROUP}/v1"), POLICY, "p", spec);
        let (old, new) = (policy("spec: {a: 1}"), policy("spec: {a: 2}"));
        let denial = "ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no";
        assert!(excused(&old, ("30-p/p.yaml", ""), denial));
        assert!(excused(&old, ("10-p/p.yaml", &new), denial));
        assert!(!excused(&old, ("30-p/p.yaml", &new), denial));
        assert!(!excused(&old, ("10-p/p.yaml", &old), denial));
    }

    #[test]
    fn a_changed_webhook_excuses_its_denial_and_only_a_removed_one_its_silence() {
        let hooks = |hooks| {
            manifest(
                &format!("{GROUP}/v1"),
                "ValidatingWebhookConfiguration",
                "w",
                hooks,
            )
        };
        let old = hooks("webhooks: [{name: a.io, timeoutSeconds: 1}, {name: b.io}]");
        let new = hooks("webhooks: [{name: a.io, timeoutSeconds: 2}, {name: b.io}]");
        let (changed, removed) = (("10-w/w.yaml", &*new), ("10-w/w.yaml", ""));
        assert!(excused(
            &old,
            changed,
            "admission webhook \"a.io\" denied the request"
        ));
        assert!(!excused(
            &old,
            changed,
            "admission webhook \"b.io\" denied the request"
        ));
        assert!(!excused(
            &old,
            changed,
            "failed calling webhook \"a.io\": refused"
        ));
        assert!(excused(
            &old,
            removed,
            "failed calling webhook \"a.io\": refused"
        ));
    }
}
