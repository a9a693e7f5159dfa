//! `cargo xtask schemas`: the schemas of Kubernetes' kinds, from a real API server's OpenAPI
//! documents, reduced to what a CRD's schema can say, and their merge keys.

use std::collections::{BTreeMap, btree_map::Entry};

use anyhow::Result;
use relsync_lab::{ControlPlane, tools::workspace_root, write_files};
use serde_json::{Value, json};

use crate::openapi::{OpenApi, reference};

const SCHEMAS: &str = "crates/relsync/src/lint/kubernetes.json";
const MERGE_KEYS: &str = "crates/payload/src/render/merge_keys.json";

pub fn run() -> Result<()> {
    crate::tools::provide(&["etcd", "kube-apiserver"])?;
    let schemas = for_lint(&OpenApi::read(&ControlPlane::private())?);
    // Sites patch alpha and beta kinds too.
    let every_api = ControlPlane::builder()
        .flag("--runtime-config=api/all=true")
        .flag("--feature-gates=AllAlpha=true,AllBeta=true");
    let merge_keys = crate::merge_keys::table(&OpenApi::read(&every_api.start())?);
    write_files(
        workspace_root(),
        &[(SCHEMAS, &schemas), (MERGE_KEYS, &merge_keys)],
    );
    eprintln!("wrote {SCHEMAS} and {MERGE_KEYS}");
    Ok(())
}

fn for_lint(api: &OpenApi) -> String {
    let kinds: BTreeMap<_, _> = (api.kinds())
        .map(|([group, version, kind], name)| {
            let key = format!("{group}/{version} {kind}");
            (key.trim_start_matches('/').to_owned(), name.to_owned())
        })
        .collect();
    let (mut definitions, mut pending) = (BTreeMap::new(), Vec::from_iter(kinds.values().cloned()));
    while let Some(name) = pending.pop() {
        if let Entry::Vacant(entry) = definitions.entry(name) {
            let mut schema = api.schemas[entry.key()].clone();
            // relsync drops a manifest's status.
            if schema["x-kubernetes-group-version-kind"].is_array() {
                schema["properties"]
                    .as_object_mut()
                    .map(|fields| fields.remove("status"));
            }
            entry.insert(reduce(&schema, &mut pending));
        }
    }
    let version = &api.version;
    let lines: Vec<_> = definitions
        .iter()
        .map(|(name, schema)| format!("\"{name}\":{schema}"))
        .collect();
    format!(
        "{{\"version\":\"{version}\",\n\"kinds\":{:#},\n\"definitions\":{{\n{}\n}}}}\n",
        json!(kinds),
        lines.join(",\n")
    )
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
