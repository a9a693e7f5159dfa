//! Whatever the CRDs admit, the Rust types must decode.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{ClusterComponent, ClusterRelease, ReleaseRollout, all_crds};

/// The extreme values that `schema` admits. Each varies one field of the smallest valid value.
fn extremes(schema: &Value) -> Vec<Value> {
    if let Some(values) = schema["enum"].as_array() {
        return values.clone();
    }
    let bound = |name, otherwise| schema[name].as_f64().map_or(otherwise, |it| it as i64);
    let is_duration = schema["x-kubernetes-validations"]
        .to_string()
        .contains("duration");
    match schema["type"].as_str() {
        Some("integer") => vec![
            bound("minimum", i64::MIN).into(),
            bound("maximum", i64::MAX).into(),
        ],
        Some("boolean") => vec![false.into(), true.into()],
        Some("string") if schema["format"] == "date-time" => {
            vec!["0000-01-01T00:00:00Z".into(), "9999-12-31T23:59:59Z".into()]
        }
        Some("string") if is_duration => {
            vec!["1ms".into(), "99999h999999m9999999s9999999ms".into()]
        }
        Some("string") => vec!["a".into()],
        Some("array") => extremes(&schema["items"])
            .into_iter()
            .map(|it| json!([it]))
            .collect(),
        _ => {
            let required = schema["required"].as_array().into_iter().flatten();
            let smallest: Value = (required.filter_map(Value::as_str))
                .map(|name| (name, extremes(&schema["properties"][name]).remove(0)))
                .collect();
            let values = &schema["additionalProperties"];
            let named = schema["properties"].as_object().into_iter().flatten();
            let fields = named.map(|(name, it)| (name.as_str(), it));
            let mut all = vec![smallest.clone()];
            for (name, field) in fields.chain(values.is_object().then_some(("a", values))) {
                all.extend(extremes(field).into_iter().map(|value| {
                    let mut varied = smallest.clone();
                    varied[name] = value;
                    varied
                }));
            }
            all
        }
    }
}

/// Returns how many values were tried.
fn assert_decodes<T: DeserializeOwned>(kind: &str) -> usize {
    let crd = all_crds()
        .into_iter()
        .find(|crd| crd.spec.names.kind == kind);
    let values = extremes(&json!(crd)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]);
    let failures = values.iter().filter_map(|value| {
        let mut object = value.clone();
        object["metadata"] = json!({});
        let error = serde_json::from_value::<T>(object).err()?;
        Some(format!("{error} in {value}"))
    });
    assert_eq!(Vec::from_iter(failures), [""; 0]);
    values.len()
}

#[test]
fn the_extreme_values_of_every_field_can_be_decoded() {
    assert!(assert_decodes::<ClusterRelease>("ClusterRelease") > 200);
    assert!(assert_decodes::<ClusterComponent>("ClusterComponent") > 10);
    assert!(assert_decodes::<ReleaseRollout>("ReleaseRollout") > 100);
}
