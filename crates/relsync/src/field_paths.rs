//! Names the fields in which two objects differ, without their values.

use serde_json::Value;

/// The fields of `a` that `b` lacks or has another value for.
pub fn differing(a: &Value, b: &Value) -> Vec<String> {
    find(a, b, |_| true)
}

/// The fields of `a` that `b` lacks.
pub fn missing(a: &Value, b: &Value) -> Vec<String> {
    find(a, b, Value::is_null)
}

fn find(a: &Value, b: &Value, counts: fn(&Value) -> bool) -> Vec<String> {
    let mut paths = Vec::new();
    visit(a, b, "", counts, &mut paths);
    paths
}

fn visit(a: &Value, b: &Value, path: &str, counts: fn(&Value) -> bool, paths: &mut Vec<String>) {
    match (a, b) {
        _ if a == b => {}
        (Value::Object(fields), Value::Object(_) | Value::Null) if !fields.is_empty() => {
            let dot = if path.is_empty() { "" } else { "." };
            for (key, field) in fields {
                visit(field, &b[key], &format!("{path}{dot}{key}"), counts, paths);
            }
        }
        (Value::Array(items), Value::Array(others)) => {
            for (index, item) in items.iter().enumerate() {
                let (label, other) = match item["name"].as_str() {
                    Some(name) => (name.to_owned(), others.iter().find(|it| it["name"] == name)),
                    None => (
                        index.to_string(),
                        others.iter().find(|it| *it == item).or(others.get(index)),
                    ),
                };
                let path = format!("{path}[{label}]");
                match other {
                    Some(other) => visit(item, other, &path, counts, paths),
                    None => paths.push(path),
                }
            }
        }
        _ => paths.extend(counts(b).then(|| path.to_owned())),
    }
}
