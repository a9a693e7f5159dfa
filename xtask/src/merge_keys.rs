//! The lists that a strategic patch merges, from the schemas of an API server's OpenAPI documents.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use crate::openapi::{OpenApi, reference};

/// The text of the table that `relsync-payload` embeds.
pub fn table(api: &OpenApi) -> String {
    // A type matters if it has a merged list, or a field of a type that matters.
    let mut types = BTreeMap::new();
    loop {
        let known: BTreeSet<&str> = types.keys().copied().collect();
        types = (api.schemas.iter())
            .map(|(name, schema)| (name.as_str(), fields(api, schema, &known)))
            .filter(|(_, fields)| !fields.is_empty())
            .collect();
        if types.len() == known.len() {
            break;
        }
    }
    // A kind has the same merge keys in each version, so one is enough: the stable one if it exists.
    let mut by_stability: Vec<_> = api.kinds().collect();
    by_stability.sort_by_key(|([_, version, _], _)| (version.len() <= 3, *version));
    let kinds: BTreeMap<_, _> = (by_stability.into_iter())
        .map(|([group, _, kind], name)| (format!("{group}/{kind}"), name))
        .collect();

    let (mut lines, mut pending) = (BTreeMap::new(), Vec::from_iter(kinds.values().copied()));
    while let Some(name) = pending.pop() {
        if let Some(fields) = types.get(name).filter(|_| !lines.contains_key(name)) {
            pending.extend(fields.values().filter_map(|it| it["type"].as_str()));
            lines.insert(name, format!("\"{name}\":{}", json!(fields)));
        }
    }
    format!(
        "{{\"kinds\":{:#},\n\"types\":{{\n{}\n}}}}\n",
        json!(kinds),
        Vec::from_iter(lines.into_values()).join(",\n")
    )
}

/// The fields of `schema` that are merged lists, or have one of the `known` types.
fn fields(api: &OpenApi, schema: &Value, known: &BTreeSet<&str>) -> Map<String, Value> {
    let is_kind = schema["x-kubernetes-group-version-kind"].is_array();
    let mut fields = Map::new();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let strategy = field["x-kubernetes-patch-strategy"].as_str();
        let is_merged = strategy.is_some_and(|it| it.split(',').any(|it| it == "merge"));
        // Nothing inside a list that is replaced whole is merged, and relsync drops status.
        if (field["type"] == "array" && !is_merged) || (is_kind && name == "status") {
            continue;
        }
        let (inner, mut declared) = (reference(field).or(reference(&field["items"])), Map::new());
        if let Some(inner) = inner.filter(|it| known.contains(it)) {
            declared.insert("type".into(), inner.into());
        }
        if is_merged {
            let item = inner.map_or(&Value::Null, |it| &api.schemas[it]);
            declared.insert("merge".into(), keys(field, item));
        }
        if !declared.is_empty() {
            fields.insert(name.clone(), declared.into());
        }
    }
    fields
}

fn keys(list: &Value, item: &Value) -> Value {
    let key = &list["x-kubernetes-patch-merge-key"];
    let mut keys = json!({"key": key});
    let all = list["x-kubernetes-list-map-keys"].as_array();
    let others = all.into_iter().flatten().filter(|it| *it != key);
    for other in others.filter_map(Value::as_str) {
        // One without a default of its own is a setting that patches change, as kubectl lets them.
        let default = &item["properties"][other]["default"];
        if default.as_str().is_some_and(|it| !it.is_empty()) {
            keys["also"][other] = default.clone();
        }
    }
    keys
}
