//! Holds stored objects against a new schema, and keeps count.

use std::{collections::BTreeSet, sync::Arc};

use relsync_cluster::Live;
use relsync_model::join_limited;
use relsync_payload::{ObjectId, Origin};
use serde_json::Value;

use super::{
    ApplyEstimate,
    definition::Reading,
    schema::{self, Schema},
    shape,
};

/// How many misfits, and how many lost status fields, are remembered by name.
const NAMED: usize = 4;

pub(super) struct Inspection {
    reading: Reading,
    /// Compiled at the first object: most CRDs have none.
    schema: Option<Schema>,
    has_new_rules: bool,
    pub objects: usize,
    pub invalid_objects: Vec<InvalidObject>,
    unnamed: usize,
    lost_status: BTreeSet<String>,
}

pub(super) struct InvalidObject {
    pub id: ObjectId,
    pub resource_version: Arc<str>,
    causes: String,
}

impl Inspection {
    pub fn new(reading: Reading) -> Self {
        Self {
            reading,
            schema: None,
            has_new_rules: false,
            objects: 0,
            invalid_objects: Vec::new(),
            unnamed: 0,
            lost_status: BTreeSet::new(),
        }
    }

    pub fn id_of(&self, live: &Live) -> ObjectId {
        let Reading {
            group, resource, ..
        } = &self.reading;
        ObjectId::new(
            group,
            resource.kind(),
            &live.meta.namespace,
            &live.meta.name,
        )
    }

    pub fn add(&mut self, objects: Vec<(Live, Option<ApplyEstimate>)>) -> Result<(), String> {
        for (live, apply_estimate) in objects {
            self.objects += 1;
            let causes = self.judge(live.value(), apply_estimate.as_ref())?;
            if causes.is_empty() {
                continue;
            }
            if self.invalid_objects.len() == NAMED {
                self.unnamed += 1;
                continue;
            }
            self.invalid_objects.push(InvalidObject {
                id: self.id_of(&live),
                resource_version: live.meta.resource_version,
                causes: join_limited(causes, 3),
            });
        }
        Ok(())
    }

    /// Why `object` would not survive.
    fn judge(
        &mut self,
        mut object: Value,
        apply_estimate: Option<&ApplyEstimate>,
    ) -> Result<Vec<String>, String> {
        let Reading { old, new, .. } = &mut self.reading;
        let schema = match &mut self.schema {
            Some(schema) => schema,
            empty => {
                self.has_new_rules = !schema::rules(new).is_subset(&schema::rules(old));
                empty.insert(Schema::compile(new)?)
            }
        };
        let mut violations = Vec::new();
        if let Some(apply_estimate) = apply_estimate {
            // The rollout mends its own objects, provided that it can still apply over them.
            let mut stored = object.clone();
            shape::conform(&mut stored, old, new);
            violations.extend(
                schema
                    .violations(&stored)
                    .into_iter()
                    .filter(|v| v.is_mistyped),
            );
            apply_estimate.apply_to(&mut object);
        }
        let effects = shape::conform(&mut object, old, new);
        violations.extend(
            schema
                .violations(&object)
                .into_iter()
                .chain(effects.violations),
        );

        let described = violations
            .iter()
            .map(|v| format!("{} {}", v.path, v.cause).trim().to_owned());
        let mut causes: BTreeSet<_> = described.collect();
        for path in effects.lost {
            if path.split(['.', '[']).next() != Some("status") {
                causes.insert(format!("{path} holds data, and would be dropped"));
            } else if self.lost_status.len() < NAMED * 2 {
                self.lost_status.insert(path);
            }
        }
        Ok(causes.into_iter().collect())
    }

    /// The misfits, in words. `origin` is the CRD's.
    pub fn failures(&self, origin: &Origin) -> Vec<String> {
        let schema = format!("the new schema of {} ({origin})", self.reading.version);
        let named = |invalid_object: &InvalidObject| {
            format!(
                "{} does not fit {schema}: {}",
                invalid_object.id, invalid_object.causes
            )
        };
        let rest = (self.unnamed > 0).then(|| format!("nor do {} more of that kind", self.unnamed));
        self.invalid_objects.iter().map(named).chain(rest).collect()
    }

    /// What is worth knowing about the CRD, though no reason to refuse it.
    pub fn warnings(&self) -> Vec<String> {
        let lost = Vec::from_iter(self.lost_status.iter().map(String::as_str)).join(", ");
        let foreign = self
            .schema
            .as_ref()
            .is_some_and(|schema| schema.has_foreign_patterns);
        let warnings = [
            (
                !lost.is_empty(),
                format!("drops status fields that hold data, such as {lost}"),
            ),
            (
                self.has_new_rules,
                "has new CEL rules, which were not judged".to_owned(),
            ),
            (foreign, "has patterns that could not be judged".to_owned()),
        ];
        warnings
            .into_iter()
            .filter_map(|(applies, text)| applies.then_some(text))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use relsync_cluster::ApiResource;
    use serde_json::{json, value::to_raw_value};

    use super::*;

    /// What is wrong with `stored` as a spec, whose fields' schemas go from `old` to `new`.
    fn causes(old: Value, new: Value, stored: Value, manifests: Option<[Value; 2]>) -> Vec<String> {
        let root = |fields| json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
        let mut inspection = Inspection::new(Reading {
            group: "x.io".into(),
            resource: ApiResource::new("x.io/v1", "W", "ws", false),
            version: "v1".into(),
            is_converted: false,
            old: root(old),
            new: root(new),
        });
        let raw = |spec| to_raw_value(&json!({"spec": spec})).unwrap();
        let apply_estimate = manifests.map(|[before, after]| ApplyEstimate {
            before: Some(raw(before)),
            after: raw(after),
        });
        inspection
            .judge(json!({"spec": stored}), apply_estimate.as_ref())
            .unwrap()
    }

    #[test]
    fn a_field_that_holds_only_its_default_may_go() {
        let old =
            json!({"a": {"type": "object", "default": {}, "properties": {"b": {"default": 1}}}});
        assert!(causes(old.clone(), json!({}), json!({"a": {"b": 1}}), None).is_empty());
        let lost = causes(old, json!({}), json!({"a": {"b": 2}}), None);
        assert_eq!(lost, ["spec.a holds data, and would be dropped"]);
    }

    #[test]
    fn a_release_may_rename_a_field_of_its_own_object_but_not_retype_it() {
        let (text, list) = (json!({"type": "string"}), json!({"type": "array"}));
        let (old, stored) = (json!({"a": text}), json!({"a": "hunter2"}));
        let renamed = Some([stored.clone(), json!({"b": "x"})]);
        assert!(causes(old.clone(), json!({"b": text}), stored.clone(), renamed).is_empty());
        let retyped = Some([stored.clone(), json!({"a": ["x"]})]);
        let refused = causes(old, json!({"a": list}), stored, retyped);
        assert_eq!(
            refused,
            ["spec.a has a value that is not of type \"array\""]
        );
    }
}
