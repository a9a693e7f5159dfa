//! Evaluates a schema's CEL rules (`x-kubernetes-validations`).

use std::collections::HashMap;

use relsync_payload::{Expression, ExpressionError};
use serde_json::Value;

use super::shape::{Violation, child, field};
use crate::truncate;

const RULES: &str = "x-kubernetes-validations";
/// The API server gives strings of these formats other CEL types, which compare differently.
const TYPED_FORMATS: [&str; 4] = ["byte", "date", "date-time", "duration"];

/// Compiles each rule once.
#[derive(Default)]
pub(super) struct Rules {
    compiled: HashMap<String, Option<Expression>>,
    /// The first rule that could not be evaluated, such as one that uses Kubernetes' own functions.
    pub unjudged: Option<String>,
}

/// A value, and its schemas before and after.
#[derive(Clone, Copy)]
struct Node<'a> {
    value: &'a Value,
    old: &'a Value,
    new: &'a Value,
}

impl Rules {
    /// The rules of `new` that `object` breaks, less those that `old` has in the same place.
    ///
    /// A transition rule is tried on a write that changes nothing if the object `is_stored`.
    /// Otherwise it is left out, as it is in a create.
    pub fn violations(
        &mut self,
        object: &Value,
        [old, new]: [&Value; 2],
        is_stored: bool,
    ) -> Vec<Violation> {
        let mut violations = Vec::new();
        let mut pending = vec![(
            String::new(),
            Node {
                value: object,
                old,
                new,
            },
        )];
        while let Some((path, node)) = pending.pop() {
            let Node { value, old, new } = node;
            let known = |rule: &Value| listed(old).any(|it| it["rule"] == rule["rule"]);
            for rule in listed(new).filter(|rule| !value.is_null() && !known(rule)) {
                let text = rule["rule"].as_str().unwrap_or_default();

                match self.holds(text, rule["optionalOldSelf"] == true, node, is_stored) {
                    Some(true) => {}
                    Some(false) => violations.push(Violation {
                        path: path.clone(),
                        cause: format!("would break the rule `{}`", brief(text)),
                        is_mistyped: false,
                    }),
                    None => drop(self.unjudged.get_or_insert_with(|| brief(text))),
                }
            }
            for (index, value) in value.as_array().into_iter().flatten().enumerate() {
                let (old, new) = (&old["items"], &new["items"]);
                pending.push((format!("{path}[{index}]"), Node { value, old, new }));
            }
            for (name, value) in value.as_object().into_iter().flatten() {
                if let Some(new) = field(new, name) {
                    let old = field(old, name).unwrap_or(&Value::Null);
                    pending.push((child(&path, name), Node { value, old, new }));
                }
            }
        }
        violations
    }

    /// None if the API server's answer cannot be known.
    fn holds(
        &mut self,
        rule: &str,
        is_optional: bool,
        node: Node<'_>,
        is_stored: bool,
    ) -> Option<bool> {
        let source = match (rule.contains("oldSelf"), is_stored, is_optional) {
            (false, ..) => rule.to_owned(),
            (true, false, _) => return Some(true),
            (true, true, false) => format!("[self].all(oldSelf, {rule}\n)"),
            (true, true, true) => format!("[optional.of(self)].all(oldSelf, {rule}\n)"),
        };
        let expression = self.compiled.entry(source);
        let expression = expression.or_insert_with_key(|source| Expression::compile(source).ok());
        match expression.as_ref()?.evaluate(node.value) {
            Ok(true) => Some(true),
            // `__` escapes a field's name, as in `__namespace__`.
            _ if rule.contains("__") || reads_special_type(rule, node.new) => None,
            Ok(false) | Err(ExpressionError::MissingField(_)) => Some(false),
            Err(_) => None,
        }
    }
}

/// The first transition rule in `schema` that a change from `from` to `to` is known to break.
pub(super) fn broken_transition(schema: &Value, from: &Value, to: &Value) -> Option<String> {
    if from == to || from.is_null() || to.is_null() {
        return None;
    }
    let is_broken = |rule: &&str| {
        let source =
            format!("[self].all(both, [both[0]].all(oldSelf, [both[1]].all(self, {rule}\n)))");
        let values = Value::from([from.clone(), to.clone()]);
        !reads_special_type(rule, schema)
            && Expression::compile(&source).and_then(|it| it.evaluate(&values)) == Ok(false)
    };
    let own = (listed(schema).filter_map(|it| it["rule"].as_str()))
        .filter(|rule| rule.contains("oldSelf"))
        .find(is_broken);
    own.map(brief).or_else(|| {
        let mut fields = to.as_object()?.iter();
        fields.find_map(|(name, to)| broken_transition(field(schema, name)?, &from[name], to))
    })
}

fn brief(rule: &str) -> String {
    truncate(&Vec::from_iter(rule.split_whitespace()).join(" "), 120)
}

fn listed(schema: &Value) -> impl Iterator<Item = &Value> {
    schema[RULES].as_array().into_iter().flatten()
}

/// Whether `rule` may read a value that the API server does not treat as plain JSON: a typed string,
/// or an unordered list that it compares with another.
fn reads_special_type(rule: &str, schema: &Value) -> bool {
    let is_unordered = matches!(
        schema["x-kubernetes-list-type"].as_str(),
        Some("set" | "map")
    );
    let fields = schema["properties"].as_object().into_iter().flatten();
    let mut inner = fields
        .filter(|(name, _)| rule.contains(name.as_str()))
        .map(|(_, field)| field)
        .chain(
            ["items", "additionalProperties"]
                .iter()
                .filter_map(|key| schema.get(key)),
        );
    TYPED_FORMATS
        .iter()
        .any(|format| schema["format"] == *format)
        || (is_unordered && (rule.contains("== [") || rule.contains("== self")))
        || inner.any(|field| reads_special_type(rule, field))
}
