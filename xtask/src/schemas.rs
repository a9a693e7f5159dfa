//! `cargo xtask schemas`: the schemas of Kubernetes' kinds, from a real API server's OpenAPI
//! documents, reduced to what a CRD's schema can say.

use std::collections::{BTreeMap, btree_map::Entry};

use anyhow::{Context, Result};
use relsync_lab::http::{Method, send};
use relsync_lab::{ControlPlane, tools::workspace_root, write_files};
use serde_json::{Map, Value, json};

const OUTPUT: &str = "crates/relsync/src/lint/kubernetes.json";

pub fn run() -> Result<()> {
    crate::tools::provide(&["etcd", "kube-apiserver"])?;
    let plane = ControlPlane::private();
    let get = |path: &str| -> Result<Value> {
        let response = send(plane.client().request(Method::GET, path));
        Ok(response
            .map_err(|error| anyhow::anyhow!("{path}: {error}"))?
            .json())
    };
    let (mut all, mut kinds) = (Map::new(), BTreeMap::new());
    for path in get("/openapi/v3")?["paths"]
        .as_object()
        .context("no OpenAPI paths")?
        .keys()
    {
        let document = get(&format!("/openapi/v3/{path}"))?;
        all.extend(
            document["components"]["schemas"]
                .as_object()
                .cloned()
                .unwrap_or_default(),
        );
    }
    for (name, schema) in &all {
        let is_object = reference(&schema["properties"]["metadata"])
            .is_some_and(|it| it.ends_with(".ObjectMeta"));
        for kind in schema["x-kubernetes-group-version-kind"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|_| is_object)
        {
            let [group, version, kind] =
                ["group", "version", "kind"].map(|key| kind[key].as_str().unwrap_or_default());
            kinds.insert(
                format!("{group}/{version} {kind}")
                    .trim_start_matches('/')
                    .to_owned(),
                name.clone(),
            );
        }
    }
    let (mut definitions, mut pending) = (BTreeMap::new(), Vec::from_iter(kinds.values().cloned()));
    while let Some(name) = pending.pop() {
        if let Entry::Vacant(entry) = definitions.entry(name) {
            let mut schema = all[entry.key()].clone();
            // relsync drops a manifest's status.
            if schema["x-kubernetes-group-version-kind"].is_array() {
                schema["properties"]
                    .as_object_mut()
                    .map(|fields| fields.remove("status"));
            }
            entry.insert(reduce(&schema, &mut pending));
        }
    }
    let server = get("/version")?;
    let version = ["major", "minor"]
        .map(|key| server[key].as_str().unwrap_or_default())
        .join(".");
    let lines: Vec<_> = definitions
        .iter()
        .map(|(name, schema)| format!("\"{name}\":{schema}"))
        .collect();
    let text = format!(
        "{{\"version\":\"{version}\",\n\"kinds\":{:#},\n\"definitions\":{{\n{}\n}}}}\n",
        json!(kinds),
        lines.join(",\n")
    );
    write_files(workspace_root(), &[(OUTPUT, &text)]);
    eprintln!("wrote {OUTPUT}");
    Ok(())
}

fn reference(schema: &Value) -> Option<&str> {
    let target = schema["$ref"]
        .as_str()
        .or(schema["allOf"][0]["$ref"].as_str());
    target?.rsplit('/').next()
}

/// Adds the names of the definitions that `schema` refers to to `pending`.
fn reduce(schema: &Value, pending: &mut Vec<String>) -> Value {
    if let Some(name) = reference(schema) {
        pending.push(name.to_owned());
        return json!({"$ref": name});
    }
    let mut reduced = json!({});
    for keyword in ["type", "enum", "x-kubernetes-list-map-keys"] {
        if let Some(value) = schema.get(keyword) {
            reduced[keyword] = value.clone();
        }
    }
    // To the server, an empty string is an absent field.
    if let Some(values) = reduced
        .get_mut("enum")
        .and_then(Value::as_array_mut)
        .filter(|it| !it.contains(&json!("")))
    {
        values.push("".into());
    }
    if schema["default"].as_str().is_some_and(|it| !it.is_empty()) {
        reduced["default"] = schema["default"].clone();
    }
    if let Some(choices) = schema["oneOf"].as_array() {
        reduced["anyOf"] = choices.clone().into();
    }
    for keyword in ["items", "additionalProperties"]
        .into_iter()
        .filter(|it| schema[it].is_object())
    {
        reduced[keyword] = reduce(&schema[keyword], pending);
    }
    let Some(fields) = schema["properties"].as_object() else {
        if reduced.get("additionalProperties").is_none()
            && schema["type"].as_str().is_none_or(|it| it == "object")
        {
            reduced["x-kubernetes-preserve-unknown-fields"] = true.into();
        }
        return reduced;
    };
    let reduce_field = |(name, field): (&String, _)| (name.clone(), reduce(field, pending));
    reduced["properties"] = Value::Object(fields.iter().map(reduce_field).collect());
    // OpenAPI also calls a field required if Go always writes it, as with roleRef.apiGroup, which
    // the server defaults. Those are scalars with a zero default. A name is really required.
    let is_required = |name: &&str| {
        *name == "name"
            || fields
                .get(*name)
                .is_some_and(|it| it["default"].is_null() || it["default"].is_object())
    };
    let required = schema["required"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    let required: Vec<_> = required.filter(is_required).collect();
    if !required.is_empty() {
        reduced["required"] = required.into();
    }
    reduced
}
