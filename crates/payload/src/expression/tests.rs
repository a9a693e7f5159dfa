use serde_json::json;

use super::*;

fn evaluate(source: &str, this: &Json) -> Result<bool, ExpressionError> {
    Expression::compile(source)?.evaluate(this)
}

#[test]
fn conditions_read_the_object_as_kubernetes_cel_does() {
    let this = json!({
        "spec": {"replicas": 2},
        "status": {"ready": 3, "conditions": [{"type": "Ready", "status": "True"}, {"type": "Old"}]},
        "data": {"ack-1.3": "true"},
    });
    for (source, expected) in [
        ("self.status.ready == self.spec.replicas + 1", true),
        (
            "self.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')",
            true,
        ),
        ("self.status.conditions.all(c, has(c.status))", false),
        (
            "self.status.conditions.filter(c, c.type != 'Old').map(c, c.type) == ['Ready']",
            true,
        ),
        (
            "self.status.conditions.exists_one(c, c.type.matches('^R'))",
            true,
        ),
        (
            "'ack-1.3' in self.data && self.data['ack-1.3'] == 'true'",
            true,
        ),
        ("self.?data['ack-1.4'].orValue('') == 'true'", false),
        ("self.?spec.?data['ack-1.3'].orValue('') == 'true'", false),
        ("self.?data['ack-1.3'].orValue('') == 'true'", true),
        ("self.?status.?phase.orValue('') == 'Done'", false),
        ("{'a': [1.5]}.a[0] > 1 ? true : false", true),
    ] {
        assert_eq!(evaluate(source, &this), Ok(expected), "{source}");
    }
}

#[test]
fn a_missing_field_is_told_apart_from_other_failures() {
    assert_eq!(
        evaluate("self.status.phase == 'Done'", &json!({})),
        Err(ExpressionError::MissingField("status".to_owned()))
    );
    let not_boolean = evaluate("self", &json!({}));
    assert!(matches!(not_boolean, Err(ExpressionError::Failed(_))));
}

#[test]
fn errors_never_quote_the_object() {
    let this = json!({"data": {"key": "(MARKER"}});
    for source in [
        "self.data.key + 1 == 2",
        "self.data[self.data.key] == ''",
        "int(self.data.key) == 1",
        "'a'.matches(self.data.key)",
        "self.data.key < 1",
        "[1][self.data.key] == 1",
        "self.data.key.all(c, true)",
        "self.data.key",
    ] {
        let error = evaluate(source, &this).unwrap_err();
        assert!(!format!("{error} {error:?}").contains("MARKER"), "{error}");
    }
}

#[test]
fn malformed_long_and_deep_sources_are_rejected() {
    for source in [
        String::new(),
        "self.status ==".to_owned(),
        "status.ready".to_owned(),
        format!("'{}' == ''", "a".repeat(5000)),
        format!("{}true{}", "(".repeat(2000), ")".repeat(2000)),
        format!("{}1{} == []", "[".repeat(2000), "]".repeat(2000)),
        format!("1{} == 1", "+1".repeat(2000)),
        format!("self{}", ".a".repeat(2000)),
        format!("{}true", "true?true:".repeat(400)),
    ] {
        let result = Expression::compile(&source);
        assert!(
            matches!(result, Err(ExpressionError::Invalid(_))),
            "{result:?}"
        );
    }
}

#[test]
fn runaway_loops_and_growth_are_stopped() {
    let this = json!({"items": (0..2000).collect::<Vec<_>>(), "text": "x".repeat(1000)});
    for source in [
        "self.items.all(a, self.items.all(b, self.items.all(c, true))) || true".to_owned(),
        format!(
            "[self.text]{}.size() > 0",
            ".map(s, s+s+s+s+s+s+s+s)".repeat(12)
        ),
        format!(
            "[self.text]{}.size() > 0",
            ".map(s, [s,s,s,s,s,s,s,s])".repeat(12)
        ),
    ] {
        assert_eq!(evaluate(&source, &this), Err(ExpressionError::TooCostly));
    }
    let linear = "self.items.filter(i, i >= 0).size() == 2000";
    assert_eq!(evaluate(linear, &this), Ok(true));
}
