use super::*;

fn settings(settings: Value) -> RenderSettings {
    serde_json::from_value(settings).unwrap()
}

fn bound(declared: Value, given: Value) -> Result<Value, String> {
    let bound = bind(&serde_json::from_value(declared).unwrap(), &settings(given));
    let values = bound.map_err(|faults| faults.join("\n"))?.values.values;
    Ok(values
        .into_iter()
        .map(|(name, it)| (name, it.value))
        .collect())
}

#[test]
fn values_come_from_the_spec_from_secrets_and_from_defaults() {
    let declared = json!({
        "count": {"type": "integer"},
        "pin": {"type": "string"},
        "db": {"type": "object", "properties": {"port": {"type": "integer", "default": 5432}}},
        "tolerations": {"type": "array", "items": {"type": "object"}},
        "labels": {"type": "object", "default": {"a": "b"}},
        "unset": {"type": "string", "default": null},
        "password": {"generate": {"password": {}}},
    });
    let given = json!({
        "parameters": {"db": {}, "tolerations": [{"key": "gpu"}]},
        "secretValues": {"count": {"found": "3\n"}, "pin": {"found": "1234"}},
    });
    let expected = json!({"count": 3, "pin": "1234", "db": {"port": 5432}, "tolerations": [{"key": "gpu"}], "labels": {"a": "b"}, "unset": null});
    assert_eq!(bound(declared, given), Ok(expected));
}

#[test]
fn every_wrong_value_is_named_and_none_is_quoted() {
    let declared = json!({
        "count": {"type": "integer", "minimum": 1},
        "db": {"type": "object", "properties": {"port": {"type": "integer"}}},
        "domain": {"type": "string", "description": "The host name"},
        "pin": {"type": "string", "secret": true},
    });
    let given = json!({"parameters": {"count": 0, "db": {"prot": 1}, "pin": 987654}});
    let expected = [
        "parameter count does not fit the schema's minimum, 1",
        "parameter db.prot is not a known field",
        "parameter domain (The host name) is required; set it in spec.parameters, or with --set domain=VALUE",
        "parameter pin has a value that is not of type \"string\"; quote it, or use --set-string",
    ];
    assert_eq!(bound(declared, given), Err(expected.join("\n")));
}

#[test]
fn a_running_release_takes_values_for_its_next_version_but_no_misspelling() {
    let (declared, given) = (
        ["replicas"],
        settings(json!({"parameters": {"region": "a", "replcas": 2}})),
    );
    let (unknown, misspelt) = (
        "the release has no parameter region; it has replicas",
        "the release has no parameter replcas; did you mean replicas?",
    );
    let refused = |rule| undeclared(&declared, &given, rule);
    let none = RenderSettings::default();
    assert_eq!(refused(Undeclared::Refuse), [unknown, misspelt]);
    assert_eq!(refused(Undeclared::RefuseMisspelt(&none)), [misspelt]);
    assert!(refused(Undeclared::RefuseMisspelt(&given)).is_empty());
    assert!(refused(Undeclared::Ignore).is_empty());
}
