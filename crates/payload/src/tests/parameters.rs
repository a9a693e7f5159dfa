//! Expressions, conditions and charts, for a site's values.

use proptest::prelude::*;
use serde_json::json;

use super::*;

const CONFIG: &str = "parameters: {text: {type: string}, count: {type: integer}, db: {type: object}, password: {type: string, secret: true}}\n";

fn site(values: Value) -> Site {
    let value = |(name, value): (&String, &Value)| {
        (
            name.clone(),
            json!({"value": value, "isSecret": name == "password"}),
        )
    };
    let values: Value = values.as_object().unwrap().iter().map(value).collect();
    Site {
        release_name: "north".into(),
        parameters: serde_json::from_value(json!({"values": values})).unwrap(),
        kube_version: "v1.34.3".into(),
        api_versions: ["batch/v1".into()].into(),
    }
}

fn parse(texts: &[(&str, &str)]) -> Result<Payload, Problems> {
    Payload::parse(files(texts), Some("1.2.3"), &Limits::default())
}

fn expand(texts: &[(&str, &str)], values: Value, outputs: &[&str]) -> Result<Release, Problems> {
    let expanded = parse(texts)?.expand(
        &site(values),
        outputs.iter().map(|it| it.as_bytes().to_vec()),
    )?;
    Ok(expanded.render(&Settings::default(), &|_, _| None)?.release)
}

fn spec(spec: &str, values: Value) -> Result<Value, Problems> {
    let widget = manifest("x.io/v1 Widget w", "", &format!("spec: {spec}"));
    Ok(body(
        &expand(
            &[("release.yaml", CONFIG), ("a.yaml", &widget)],
            values,
            &[],
        )?,
        "Widget",
    )["spec"]
        .take())
}

#[test]
fn a_whole_expression_keeps_its_type_and_an_empty_optional_drops_the_field() {
    let written = r#"
  count: ${{ params.count + 1 }}
  text: ${{ params.text.upperAscii() }}-${{ params.count }} ${{ '${{' }} }}
  map: "${{ {'a': {'b': params.db}} }}"
  gone: ${{ params.db.?port }}
  list: [a, "${{ optional.ofNonZeroValue('') }}"]
  ${{ params.text }}: ${{ release.name }} ${{ release.version }} ${{ cluster.minor }} ${{ 'batch/v1' in cluster.apiVersions }}
  encoded: ${{ base64.encode(params.text) }} ${{ json.encode(params.db) }}"#;
    let expected = json!({
        "count": 3,
        "text": "HI-2 ${{ }}",
        "map": {"a": {"b": {"host": "h"}}},
        "list": ["a"],
        "hi": "north 1.2.3 34 true",
        "encoded": r#"aGk= {"host":"h"}"#,
    });
    assert_eq!(
        spec(
            written,
            json!({"text": "hi", "count": 2, "db": {"host": "h"}})
        )
        .unwrap(),
        expected
    );
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]
    #[test]
    fn a_value_stays_a_value(text in r#"(\$\{\{ 1 \}\}|\n---\n|[:"'\\\x00\u{85}\u{2028} #&*]|no|0\.0\.1-snapshot|\PC){0,12}"#) {
        let found = spec(r#"{a: "${{ params.text }}", b: "<${{ params.text }}>"}"#, json!({"text": text})).unwrap();
        prop_assert_eq!(found, json!({"a": text, "b": format!("<{text}>")}));
    }
}

#[test]
fn without_parameters_an_expression_is_text() {
    let release = render(&manifest(
        "v1 ConfigMap c",
        "",
        "data: {a: '${{ params.a }} ${{'}",
    ));
    assert_eq!(
        body(&release, "ConfigMap")["data"]["a"],
        "${{ params.a }} ${{"
    );
}

#[test]
fn a_condition_selects_objects_and_the_rest_keep_their_order() {
    let when = |name: &str, condition: &str| {
        annotated(
            &format!("v1 ConfigMap {name}"),
            &format!("relsync.dev/when: '{condition}'"),
            "",
        )
    };
    let plain = |name: &str| manifest(&format!("v1 ConfigMap {name}"), "", "");
    let text = [
        when("d", "params.count > 1"),
        plain("c"),
        when("b", "params.count < 1"),
        when("b", "${{ true }}"),
        plain("a"),
    ]
    .concat();
    let release = expand(
        &[("release.yaml", CONFIG), ("0000_10_x_0.yaml", &text)],
        json!({"count": 2}),
        &[],
    )
    .unwrap();
    assert_eq!(names(&release), ["d", "c", "b", "a"]);
}

#[test]
fn mistakes_are_named_with_their_field_and_no_secret() {
    let error = |written: &str| {
        spec(written, json!({"password": "hunter2", "db": {}}))
            .unwrap_err()
            .to_string()
    };
    assert_eq!(
        error("{a: ['${{ params.cuont }}']}"),
        "a.yaml:2: spec.a[0]: release.yaml declares no parameter cuont; did you mean count?"
    );
    assert_mentions(&error("'${{ params.text'"), "spec: `${{` has no `}}`");
    assert_mentions(&error("'a ${{ params.db }}'"), "use json.encode");
    assert_mentions(&error("'${{ params.db.port }}'"), "there is no field port");
    assert!(!error("'${{ int(params.password) }}'").contains("hunter2"));
    let named = manifest("v1 ConfigMap '${{params.password}}'", "", "");
    assert_mentions(
        &rejection(&[("release.yaml", CONFIG), ("a.yaml", &named)]),
        "cannot be part of a name",
    );
    assert_mentions(
        &rejection(&[("release.yaml", "parameters: {a: {secert: true}}")]),
        "parameter a: secert is not a keyword that it can have; did you mean secret?",
    );
}

#[test]
fn what_is_computed_from_a_secret_is_hidden_too() {
    let text = manifest(
        "v1 ConfigMap c",
        "",
        r#"data: {a: "${{ base64.encode('u:' + params.password) }}", b: "x=${{ params.password }}", c: "${{ params.text }}"}"#,
    );
    let release = expand(
        &[("release.yaml", CONFIG), ("a.yaml", &text)],
        json!({"password": "hun\"ter2", "text": "plain"}),
        &[],
    )
    .unwrap();
    let (redactor, mut data) = (
        Redactor::new([&release.info.parameters]),
        body(&release, "ConfigMap")["data"].take(),
    );
    assert_eq!(
        redactor.text(&data.to_string()),
        r#"{"a":"(hidden)","b":"x=(hidden)","c":"plain"}"#
    );
    redactor.json(&mut data);
    assert_eq!(
        data,
        json!({"a": "(hidden)", "b": "x=(hidden)", "c": "plain"})
    );
    assert!(!format!("{release:?}").contains("ter2"));
}

#[test]
fn charts_get_typed_values_their_namespace_and_the_apis_of_earlier_levels() {
    let config = format!("{CONFIG}charts:
- {{component: 30-app, chart: a, namespace: '${{{{ params.text }}}}', values: {{n1: '${{{{ params.count }}}}', tls: no}}}}
- {{component: 20-off, chart: b, when: params.count > 5}}
- {{component: 20-fixed, chart: c, namespace: shipped}}\n");
    let crd = |kind: &str| {
        crd(kind, "Namespaced").replace("scope:", "versions: [{name: v1, served: true}], scope:")
    };
    let fixed = manifest("v1 ConfigMap fixed", "", "data: {a: '${{ not.ours }}'}") + &crd("Early");
    let texts = [
        ("release.yaml", &*config),
        ("10-base/a.yaml", &manifest("v1 Namespace shipped", "", "")),
        ("20-fixed/fixed.chart.yaml", &fixed),
        (
            "20-off/off.chart.yaml",
            &manifest("v1 ConfigMap excluded", "", ""),
        ),
        ("30-app/app.chart.tgz", "archive"),
        ("40-late/a.yaml", &crd("Late")),
    ];
    let values = json!({"text": "shop", "count": 2});
    let (charts, _) = parse(&texts)
        .unwrap()
        .site_charts(&site(values.clone()))
        .unwrap();
    let [(input, archive)] = &charts[..] else {
        panic!("{} charts", charts.len())
    };
    assert_eq!(
        (&*input.release_name, &*input.namespace, &**archive),
        ("app", "shop", &b"archive"[..])
    );
    assert_eq!(input.values, json!({"n1": 2, "tls": false}));
    assert_eq!(
        Vec::from_iter(&input.api_versions),
        ["batch/v1", "x.io/v1", "x.io/v1/Early"]
    );

    let release = expand(
        &texts,
        values,
        &[&manifest("v1 Secret s", "", "").repeat(2)],
    )
    .unwrap();
    let placed = Vec::from_iter(
        release
            .objects
            .iter()
            .map(|it| format!("{} {}", it.place.level, it.id)),
    );
    assert_eq!(
        placed,
        [
            "0 Namespace shop",
            "10 Namespace shipped",
            "20 CustomResourceDefinition earlys.x.io",
            "20 ConfigMap shipped/fixed",
            "30 Secret shop/s",
            "40 CustomResourceDefinition lates.x.io",
        ]
    );
    assert_mentions(
        &rejection(&texts[..4]),
        "a is not rendered in this artifact",
    );
}

#[test]
fn an_artifact_is_refused_if_helm_or_kustomize_would_change_it() {
    let refusal = |texts: &[(&str, &str)]| {
        let mut all = files(&[("a.yaml", ""), ("sub/b.yaml", "")]);
        all.extend(files(texts));
        refuse_unrendered(&all, &Limits::default())
            .err()
            .map(|it| it.to_string())
            .unwrap_or_default()
    };
    let (top, sub) = (
        "kustomization.yaml",
        ("sub/kustomization.yml", "resources: [b.yaml]"),
    );
    assert_eq!(
        refusal(&[(
            top,
            "{kind: Kustomization, resources: [./a.yaml, sub/b.yaml], patches: []}"
        )]),
        ""
    );
    assert_eq!(refusal(&[(top, "resources: [a.yaml, sub/]"), sub]), "");
    assert_eq!(refusal(&[sub]), "");
    assert_mentions(
        &refusal(&[(top, "resources: [a.yaml]")]),
        "it leaves out sub/b.yaml",
    );
    assert_mentions(
        &refusal(&[(top, "resources: [a.yaml]"), sub]),
        "it leaves out sub/kustomization.yml",
    );
    assert_mentions(
        &refusal(&[(top, "{resources: [a.yaml, sub/b.yaml], namePrefix: x}")]),
        "it sets namePrefix",
    );
    assert_mentions(
        &refusal(&[(
            top,
            "resources: [a.yaml, sub/b.yaml, 'https://example.test/c']",
        )]),
        "it lists https://example.test/c",
    );
    assert_mentions(
        &refusal(&[("web/Chart.yaml", "")]),
        "web/Chart.yaml: this artifact holds a Helm chart",
    );
}
