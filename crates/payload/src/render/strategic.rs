//! Strategic merge patches: merge patches in which the lists of built-in kinds merge by key.

use serde_json::{Map, Value};

use crate::ObjectId;

const DIRECTIVE: &str = "$patch";

pub(super) fn merge(id: &ObjectId, object: &mut Value, patch: &Value) -> Result<(), String> {
    merge_value(id, object, patch, "")
}

/// The field by which the items of a list are matched, as Kubernetes' types declare it.
fn merge_key(id: &ObjectId, list: &str) -> Option<&'static str> {
    match list {
        _ if !id.is_built_in() || id.is_crd() => None,
        "containers"
        | "initContainers"
        | "ephemeralContainers"
        | "env"
        | "volumes"
        | "imagePullSecrets"
        | "secrets"
        | "resourceClaims"
        | "schedulingGates"
        | "webhooks"
        | "matchConditions"
        | "variables" => Some("name"),
        "volumeMounts" => Some("mountPath"),
        "volumeDevices" => Some("devicePath"),
        "hostAliases" => Some("ip"),
        "topologySpreadConstraints" => Some("topologyKey"),
        "ownerReferences" => Some("uid"),
        "ports" if id.is("", "Service") => Some("port"),
        "ports" if crate::workload::pod_spec_path(id).is_some() => Some("containerPort"),
        _ => None,
    }
}

fn merge_value(
    id: &ObjectId,
    target: &mut Value,
    patch: &Value,
    field: &str,
) -> Result<(), String> {
    match (patch, merge_key(id, field)) {
        (Value::Object(patch), _) => {
            let mut map = match target.take() {
                Value::Object(map) if directive(patch)? != Some("replace") => map,
                _ => Map::new(),
            };
            merge_map(id, &mut map, patch)?;
            *target = map.into();
        }
        (Value::Array(patch), Some(key)) => {
            let mut items = target
                .as_array_mut()
                .map(std::mem::take)
                .unwrap_or_default();
            merge_list(id, &mut items, patch, key).map_err(|cause| format!("{field}: {cause}"))?;
            *target = items.into();
        }
        (Value::Array(items), None) if items.iter().any(|item| item.get(DIRECTIVE).is_some()) => {
            return Err(format!(
                "{field} is replaced whole, so {DIRECTIVE} means nothing in it; use a JSON patch"
            ));
        }
        _ => *target = patch.clone(),
    }
    Ok(())
}

fn merge_map(
    id: &ObjectId,
    map: &mut Map<String, Value>,
    patch: &Map<String, Value>,
) -> Result<(), String> {
    for (key, value) in patch {
        let unsupported = [
            "$retainKeys",
            "$setElementOrder/",
            "$deleteFromPrimitiveList/",
        ];
        if unsupported.iter().any(|prefix| key.starts_with(prefix)) {
            return Err(format!("{key} is not supported; use a JSON patch"));
        } else if key == DIRECTIVE {
            if directive(patch)? == Some("delete") {
                return Err("a patch cannot delete a whole object".to_owned());
            }
        } else if value.is_null() || value[DIRECTIVE] == "delete" {
            map.remove(key);
        } else {
            merge_value(id, map.entry(key).or_insert(Value::Null), value, key)?;
        }
    }
    Ok(())
}

fn merge_list(
    id: &ObjectId,
    items: &mut Vec<Value>,
    patch: &[Value],
    key: &str,
) -> Result<(), String> {
    let replaces_list = |item: &Value| item[DIRECTIVE] == "replace" && item.get(key).is_none();
    if patch.iter().any(replaces_list) {
        items.clear();
    }
    for change in patch.iter().filter(|item| !replaces_list(item)) {
        let wanted = change
            .get(key)
            .ok_or(format!("each item needs its {key}"))?;
        // One port number may be listed for TCP, which is the default, and again for UDP.
        let protocol = change["protocol"].as_str();
        let is_wanted = |item: &Value| {
            item.get(key) == Some(wanted)
                && protocol.is_none_or(|it| it == item["protocol"].as_str().unwrap_or("TCP"))
        };
        if change[DIRECTIVE] == "delete" {
            items.retain(|item| !is_wanted(item));
            continue;
        }
        let position = items.iter().position(is_wanted).unwrap_or_else(|| {
            items.push(Value::Null);
            items.len() - 1
        });
        merge_value(id, &mut items[position], change, "")?;
    }
    Ok(())
}

fn directive(patch: &Map<String, Value>) -> Result<Option<&str>, String> {
    match patch.get(DIRECTIVE).map(Value::as_str) {
        None => Ok(None),
        Some(known @ Some("merge" | "replace" | "delete")) => Ok(known),
        Some(_) => Err(format!("{DIRECTIVE} must be merge, replace or delete")),
    }
}
