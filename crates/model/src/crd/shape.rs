//! What the API server does to an object before it validates it: pruning and defaulting.

use std::collections::HashSet;

use serde_json::Value;

const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";

/// One way in which a value does not fit. It never quotes the value.
#[derive(Debug, PartialEq)]
pub(super) struct Violation {
    pub path: String,
    pub cause: String,
    /// The server cannot even apply over a value of the wrong type.
    pub is_mistyped: bool,
}

/// What [`conform`] came across.
#[derive(Default)]
pub(super) struct Effects {
    /// The pruned fields that held something other than their old default.
    pub lost: Vec<String>,
    /// The lists whose keys are not unique, which JSON Schema has no word for.
    pub violations: Vec<Violation>,
}

/// Prunes and defaults `object`, which was stored under the schema `old`, as `new` would.
pub(super) fn conform(object: &mut Value, old: &Value, new: &Value) -> Effects {
    let mut effects = Effects::default();
    effects.visit(object, old, new, "", false);
    effects
}

/// The path of the field `name` of the object at `path`.
pub(super) fn child(path: &str, name: &str) -> String {
    match path {
        "" => name.to_owned(),
        _ => format!("{path}.{name}"),
    }
}

/// The schema of the field `name` of an object with `schema`.
pub(super) fn field<'s>(schema: &'s Value, name: &str) -> Option<&'s Value> {
    let any = schema
        .get("additionalProperties")
        .filter(|any| any.is_object());
    schema["properties"].get(name).or(any)
}

fn default_of(schema: &Value) -> Option<Value> {
    schema
        .get("default")
        .filter(|value| !value.is_null())
        .cloned()
}

fn holds_data(value: &Value, schema: &Value) -> bool {
    let default = default_of(schema).map(|mut default| {
        Effects::default().visit(&mut default, schema, schema, "default", false);
        default
    });
    !value.is_null() && default.as_ref() != Some(value)
}

impl Effects {
    /// `preserved` says that the list around `value` keeps unknown fields.
    fn visit(&mut self, value: &mut Value, old: &Value, new: &Value, path: &str, preserved: bool) {
        if value.is_null()
            && new["nullable"] != true
            && let Some(default) = default_of(new)
        {
            *value = default;
        }
        let preserved = preserved || new[PRESERVE] == true;
        // A value of another type is for validation to report, and not field by field.
        let is_typed_as = |name: &str| new["type"].as_str().is_none_or(|wanted| wanted == name);
        match value {
            Value::Array(items) if is_typed_as("array") => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.visit(
                        item,
                        &old["items"],
                        &new["items"],
                        &format!("{path}[{index}]"),
                        preserved,
                    );
                }
                self.check_keys(items, new, path);
            }
            Value::Object(fields) if is_typed_as("object") => {
                let is_resource = path.is_empty() || new["x-kubernetes-embedded-resource"] == true;
                for (name, schema) in new["properties"].as_object().into_iter().flatten() {
                    if !fields.contains_key(name) {
                        fields.extend(default_of(schema).map(|default| (name.clone(), default)));
                    }
                }
                fields.retain(|name, value| {
                    if is_resource && matches!(name.as_str(), "apiVersion" | "kind" | "metadata") {
                        return true;
                    }
                    let (old, path) = (field(old, name).unwrap_or(&Value::Null), child(path, name));
                    let Some(schema) = field(new, name) else {
                        let kept = preserved || new["additionalProperties"] == true;
                        if !kept && holds_data(value, old) {
                            self.lost.push(path);
                        }
                        return kept;
                    };
                    self.visit(value, old, schema, &path, false);
                    !value.is_null() || schema["nullable"] == true
                });
            }
            _ => {}
        }
    }

    fn check_keys(&mut self, items: &[Value], schema: &Value, path: &str) {
        let Some(keys) = schema["x-kubernetes-list-map-keys"].as_array() else {
            return;
        };
        let key_of = |item: &Value| -> Vec<String> {
            let names = keys.iter().filter_map(Value::as_str);
            names.map(|name| item[name].to_string()).collect()
        };
        if items.iter().map(key_of).collect::<HashSet<_>>().len() < items.len() {
            self.violations.push(Violation {
                path: path.to_owned(),
                cause: "has entries with the same key, and the schema makes it a map".to_owned(),
                is_mistyped: false,
            });
        }
    }
}
