use super::*;

#[test]
fn too_many_objects_are_rejected_naming_the_limit_and_the_file() {
    let mut limits = Limits::default();
    limits.set("objects", 2);
    let text = manifest("v1 ConfigMap a", "", "").repeat(5);
    let report = Payload::parse(files(&[("a.yaml", &text)]), Some("1.0.0"), &limits).unwrap_err();
    assert_eq!(
        report.to_string(),
        "a.yaml:12: the payload is over the limit objects=2"
    );
}

#[test]
fn the_key_that_serde_json_reserves_is_an_error_and_no_panic() {
    let text = manifest(
        "v1 Pod a",
        "",
        "spec: {'$serde_json::private::RawValue': 1}",
    );
    assert_mentions(&rejection(&[("a.yaml", &text)]), "is reserved");
}

#[test]
fn an_object_that_is_too_large_in_bytes_or_in_memory_is_rejected() {
    for spec in [
        format!("\"{}\"", "x".repeat(3 << 20)),
        format!("[{}0]", "{},".repeat(100_000)),
    ] {
        let text = format!(
            r#"{{"apiVersion": "v1", "kind": "Pod", "metadata": {{"name": "a"}}, "spec": {spec}}}"#
        );
        assert_mentions(
            &rejection(&[("a.json", &text)]),
            "a.json:1: Pod a is over the limit for one object",
        );
    }
}
