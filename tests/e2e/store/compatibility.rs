//! What users have stored with a released version opens in this one.

use std::collections::BTreeSet;

use relsync_lab::{HangingServer, Release, prelude::*};

/// The path of every field of `value`, or of every field that the schema `value` allows.
fn fields(value: &Value, path: &str, is_schema: bool, found: &mut BTreeSet<String>) {
    let (children, items) = match is_schema {
        true => (&value["properties"], Vec::from_iter(value.get("items"))),
        false => (value, value.as_array().into_iter().flatten().collect()),
    };
    for (name, child) in children.as_object().into_iter().flatten() {
        found.insert(format!("{path}.{name}"));
        fields(child, &format!("{path}.{name}"), is_schema, found);
    }
    items
        .into_iter()
        .for_each(|item| fields(item, path, is_schema, found));
}

#[test]
fn a_cluster_release_with_every_field_is_stored_whole_and_understood() {
    let t = Fixture::new("every-field");
    let stored = t
        .cluster
        .apply(t.expand(include_str!("../../fixtures/every-field.yaml")))
        .remove(0);
    let definition = t.object("CustomResourceDefinition", "clusterreleases.relsync.dev");
    let schema = definition.field("/spec/versions/0/schema/openAPIV3Schema/properties/spec");
    let (mut used, mut allowed) = Default::default();
    fields(&stored["spec"], "spec", false, &mut used);
    fields(&schema, "spec", true, &mut allowed);
    assert_eq!(
        &allowed - &used,
        BTreeSet::new(),
        "add these to the fixture"
    );
    t.release
        .wait_reason("Failing", "True", "TargetUnavailable");
}

#[test]
fn a_store_of_format_1_is_rolled_out_and_back_with_no_registry() {
    let t = Fixture::new("format");
    t.cluster.create_namespace("format-1");
    let store = t.cluster.in_namespace(&t.operator_namespace);
    store.apply(include_str!("../../fixtures/format-1/store.yaml"));
    let spec: Value =
        serde_json::from_str(include_str!("../../fixtures/format-1/spec.json")).unwrap();
    let release = Release::new(&t.cluster, "format-1", json!({"test": t.name}), spec);
    // This store has no payloads, so the operator asks a registry for them. That one never answers.
    let registry = HangingServer::start();
    let mirror = json!({"source": "127.0.0.1:27850", "mirror": registry.host()});
    release.set(json!({"registry": {"mirrors": [mirror]}}));

    let status = release.wait_completed("1.1.0");
    assert_eq!(release.history(), ["1.1.0 Completed", "1.0.0 Completed"]);
    assert_eq!(status["history"][0]["acceptedRisks"], "Forced.");
    let settings = t.object("ConfigMap", "format-1/settings");
    settings.wait_for("/data", json!({"value": "two", "site": "north"}));
    assert!(
        !t.object("Job", "format-1/migrate").exists(),
        "it had finished"
    );

    release.request(status["history"][1]["image"].as_str().unwrap());
    settings.wait_for("/data/value", "one");
}
