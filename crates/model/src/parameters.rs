//! Gives a release's parameters the values that a site has set, or says why it cannot.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use relsync_payload::{
    Parameter, ParameterValue, ParameterValues, Parameters, did_you_mean, nearest,
};
use serde_json::{Map, Value, json};

use crate::{RenderSettings, SecretValue, crd::conform_value, join_limited};

/// The values that are known before any is generated.
#[derive(Debug, Default)]
pub struct Bound {
    /// Those that the site has set, and the defaults.
    pub values: ParameterValues,
    /// The parameters that are left for `generate` and `existing`.
    pub kept: Vec<String>,
}

/// Checks the values in `settings` against `declared`. Values for other names are [`undeclared`]'s to judge.
pub fn bind(declared: &Parameters, settings: &RenderSettings) -> Result<Bound, Vec<String>> {
    let (mut bound, mut faults) = (Bound::default(), Vec::new());
    for (name, parameter) in declared {
        let inline = settings.parameters.get(name).filter(|it| !it.is_null());
        let sources = settings
            .parameters_from
            .iter()
            .filter(|it| it.name == *name);
        if sources.count() + usize::from(inline.is_some()) > 1 {
            faults.push(format!("parameter {name} is set twice; keep it in either spec.parameters or spec.parametersFrom"));
            continue;
        }
        let from_secret = settings.secret_values.get(name);
        let given = match (from_secret, inline) {
            (Some(SecretValue::Missing(cause)), _) => {
                Err(vec![format!("parameter {name}: {cause}")])
            }
            (Some(SecretValue::Found(found)), _) => {
                checked(name, parameter, typed(parameter, found))
            }
            (None, Some(value)) => checked(name, parameter, value.clone()),
            (None, None) if parameter.is_kept() => {
                bound.kept.push(name.clone());
                continue;
            }
            (None, None) => default_of(name, parameter),
        };
        match given {
            Ok(value) => {
                let mut value = value_of(parameter, value);
                value.is_secret |= from_secret.is_some();
                bound.values.values.insert(name.clone(), value);
            }
            Err(found) => faults.extend(found),
        }
    }
    if faults.is_empty() {
        Ok(bound)
    } else {
        Err(faults)
    }
}

/// `value`, with what `parameter` says of it.
pub fn value_of(parameter: &Parameter, value: Value) -> ParameterValue {
    ParameterValue {
        value,
        is_secret: parameter.is_secret(),
        is_immutable: parameter.immutable,
        is_certificate: parameter.is_certificate(),
        ..ParameterValue::default()
    }
}

/// The value of a parameter that the site has not set and that nothing else supplies.
pub fn default_of(name: &str, parameter: &Parameter) -> Result<Value, Vec<String>> {
    match parameter.default_value() {
        Some(Value::Null) => Ok(Value::Null),
        Some(default) => checked(name, parameter, default.clone()),
        None => {
            let about = parameter.schema.get("description").and_then(Value::as_str);
            let about = about
                .map(|it| format!(" ({})", it.trim()))
                .unwrap_or_default();
            let way = match parameter.is_secret() {
                true => "name a Secret for it in spec.parametersFrom".to_owned(),
                false => format!("set it in spec.parameters, or with --set {name}=VALUE"),
            };
            Err(vec![format!("parameter {name}{about} is required; {way}")])
        }
    }
}

/// What `text`, from a Secret or a command line, means for `parameter`: itself for a string, and otherwise JSON.
pub fn typed(parameter: &Parameter, text: &Value) -> Value {
    let json = text.as_str().filter(|_| parameter.type_name() != "string");
    json.and_then(|it| serde_json::from_str(it).ok())
        .unwrap_or_else(|| text.clone())
}

fn checked(name: &str, parameter: &Parameter, mut value: Value) -> Result<Value, Vec<String>> {
    let mut schema = match parameter.is_certificate() {
        true => {
            let text = json!({"type": "string", "minLength": 1});
            json!({"type": "object", "required": ["cert", "key"], "properties": {"cert": text, "key": text, "ca": {"type": "string", "default": ""}}})
        }
        false => Value::Object(parameter.schema.clone()),
    };
    if parameter.is_kept() && !parameter.is_certificate() {
        schema["type"] = "string".into();
    }
    schema.as_object_mut().map(open_free_objects);
    let hint = match parameter.type_name() {
        "string" if !value.is_string() => "; quote it, or use --set-string",
        "certificate" => "; name a TLS Secret for it in spec.parametersFrom, with no key",
        _ => "",
    };
    let faults = conform_value(name, &mut value, schema);
    let with_limits = |fault: String| {
        let keyword = fault
            .strip_prefix(name)
            .and_then(|it| it.strip_prefix(" does not fit the schema's "));
        let limit = keyword.and_then(|it| parameter.schema.get(it));
        let limit = limit.map(|it| format!(", {it}")).unwrap_or_default();
        format!("parameter {fault}{limit}{hint}")
    };
    match faults.is_empty() {
        true => Ok(value),
        false => Err(faults.into_iter().map(with_limits).collect()),
    }
}

/// A CRD would drop the fields of an object that lists none. A parameter such as `tolerations` means to take any.
fn open_free_objects(schema: &mut Map<String, Value>) {
    if !schema.contains_key("properties")
        && !schema.contains_key("additionalProperties")
        && !schema.contains_key("items")
    {
        schema.insert("x-kubernetes-preserve-unknown-fields".into(), true.into());
    }
    for (keyword, inner) in schema {
        let inner = match (keyword.as_str(), inner) {
            ("properties", Value::Object(fields)) => fields.values_mut().collect(),
            ("items" | "additionalProperties", inner) => vec![inner],
            _ => Vec::new(),
        };
        inner
            .into_iter()
            .filter_map(Value::as_object_mut)
            .for_each(open_free_objects);
    }
}

/// The names that `settings` gives a value to.
pub fn names_set(settings: &RenderSettings) -> BTreeSet<&str> {
    let from_secrets = settings.parameters_from.iter().map(|it| &*it.name);
    settings
        .parameters
        .keys()
        .map(String::as_str)
        .chain(from_secrets)
        .collect()
}

/// Whether a candidate may come with values for parameters that it does not declare.
#[derive(Clone, Copy, Debug)]
pub enum Undeclared<'a> {
    /// It is an install or an update.
    Refuse,
    /// It is the accepted payload, which has these settings. A site may set values for its next
    /// version, so only a new name that is close to a declared one is refused.
    RefuseMisspelt(&'a RenderSettings),
    /// It has run here before, so the values may be for a later version.
    Ignore,
}

/// Why the values in `settings` for other names than the `declared` ones refuse the candidate.
pub fn undeclared(
    declared: &[&str],
    settings: &RenderSettings,
    rule: Undeclared<'_>,
) -> Vec<String> {
    let names = || declared.iter().copied();
    let is_refused = |name: &&str| match rule {
        _ if declared.contains(name) => false,
        Undeclared::Refuse => true,
        Undeclared::RefuseMisspelt(accepted) => {
            nearest(name, names()).is_some() && !names_set(accepted).contains(name)
        }
        Undeclared::Ignore => false,
    };
    let describe = |name: &str| {
        let advice = match did_you_mean(name, names()) {
            hint if !hint.is_empty() => hint,
            _ if declared.is_empty() => "; it has no parameters".to_owned(),
            _ => format!("; it has {}", join_limited(declared, 20)),
        };
        format!("the release has no parameter {name}{advice}")
    };
    names_set(settings)
        .into_iter()
        .filter(is_refused)
        .map(describe)
        .collect()
}

/// Why going from the values `before` to those `after` is refused.
pub fn changed_immutables(before: &ParameterValues, after: &ParameterValues) -> Vec<String> {
    let changed = after.values.iter().filter_map(|(name, new)| {
        let old = before
            .values
            .get(name)
            .filter(|old| new.is_immutable && old.value != new.value)?;
        let was = match old.is_secret || new.is_secret {
            true => "what it was".to_owned(),
            false => old.value.to_string(),
        };
        Some(format!(
            "parameter {name} is immutable and has changed; set it to {was}, or pass --force"
        ))
    });
    changed.collect()
}
