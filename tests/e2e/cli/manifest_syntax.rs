//! A manifest means to relsync what it means to kubectl, however it was saved.

use std::{fs, path::Path};

use relsync_lab::prelude::*;

/// Each is read plain, as a value.
const SCALARS: &str = "y Y yes Yes YES yEs n N no No NO on On ON oN off Off OFF true True TRUE tRUE
    false ~ null Null NULL nULL 0 -0 +1 007 0644 -0644 089 0o17 0O17 0x1F 0X1f -0x1F 0x 0xG 0x+1
    0b101 -0b101 0b2 1_000 1__0 _1 1_ 0_7 9223372036854775807 9223372036854775808
    -9223372036854775808 -9223372036854775809 18446744073709551616 1.0 1. .5 -.5 +.5 1.5e3 1e3 1E3
    1e-3 1e+3 1e 1e400 1_0.5 .5_5 ._5 .5_ 0.1 -0.0 1e18 1e19 1e21 1e22 12e03 1234567e8 0x1p-2 . .. + +inf
    -inf inf nan -nan .iNF 1.2.3 1,000 1:30 190:20:30 2001-01-01 2001-12-14T21:59:43Z = << 1Gi 100m";

/// Each is read plain, as a key.
const KEYS: &str = "on n 0x10 0644 1_000 1.0 1.5 .5 1e3 0.00001 2001-01-01 = 1:30";

/// Each is the rest of a document of its own.
const FRAGMENTS: &[&str] = &[
    "v: ['0644', \"on\", '~', '']",
    "v: [!!str 0644, !!str on, !!int '12', !!float 1, !!bool 'yes', !!null '', !custom 12]",
    "v: !!binary aGVsbG8=",
    "v: !!binary |\n  aGVs\n  bG8=",
    "v: !!map {a: !!seq [1]}",
    "v:",
    "v: {a, b: , 'c':d}",
    "v: |\n  a\n\n  b\n\n",
    "v: |+\n  a\n\n",
    "v: |-\n  0644",
    "v: >\n  a\n  b\n\n   c\n  d",
    "v: |2\n    indented\n  less",
    "v: plain\n  folded\n\n  twice # comment",
    "v: \"\\x41\\u00e9\\U0001F600\\t\\e\\0\\N\\_\\L \\\n  joined\"",
    "v: 'it''s\n  folded'",
    "v: a#b http://x/y?z=1 é ☃",
    "v:\ttab",
    "v: \"  spaced \"\nw: \"a\\n\\n\"\nx: \"\\n a\"\nz: \"a\\r\\nb\"",
    "v: 1\nv: 2",
    "a: &a {x: 1, z: [2]}\nv: *a",
    "a: &a 1\nb: &a 2\nv: *a",
    "&k a: 1\nv: *k",
    "a: &a {x: 1, z: 1}\nv: {x: 2, <<: *a, z: 2}",
    "a: &a {x: 1}\nb: &b {x: 2, z: 2}\nv: {<<: [*a, *b]}",
    "v: {<<: {x: 1}, '<<': 2}",
    "? v\n: explicit",
    "v:\n- a\n-\n- - b\n  - c: d",
    "v: [a,\nb,\n]",
    "v: \"a\nb\"",
    "v: 1\n...",
];

/// kubectl refuses these, and relsync must not make something of them.
const REFUSED: &[&str] = &[
    "v: .nan",
    "v: -.inf",
    "~: 1",
    "[a]: 1",
    "v: *unknown",
    "v: !!int x",
    "v: {<<: 1}",
    "v: a: b",
    "v:\n\t- tab",
    "v: 1\n--- text",
];

fn document(number: usize, rest: &str) -> String {
    format!("---\napiVersion: x.io/v1\nkind: Case\nmetadata:\n  name: case-{number}\n{rest}\n")
}

fn kubectl(file: &Path) -> Run {
    Run::tool(
        "kubectl",
        &["label", "--local", "-o", "json", "read=yes", "-f"],
    )
    .arg(file)
}

/// The objects as kubectl reads them, without the label that `kubectl label --local` adds.
fn kubectl_reads(file: &Path) -> Vec<Value> {
    let text = kubectl(file).ok();
    let objects = serde_json::Deserializer::from_str(&text).into_iter::<Value>();
    let unlabelled = |mut object: Value| {
        object["metadata"].as_object_mut().unwrap().remove("labels");
        as_go_reads(&mut object);
        object
    };
    objects.map(Result::unwrap).map(unlabelled).collect()
}

/// Go prints a float past the range of `int64` without an exponent, but it is still a float.
fn as_go_reads(value: &mut Value) {
    match value {
        Value::Number(number) if !number.is_i64() => *value = json!(number.as_f64()),
        Value::Array(items) => items.iter_mut().for_each(as_go_reads),
        Value::Object(map) => map.values_mut().for_each(as_go_reads),
        _ => {}
    }
}

fn render(path: &Path, format: &str) -> Run {
    relsync(&["render", "-o", format]).arg(path)
}

fn relsync_reads(path: &Path) -> Vec<Value> {
    render(path, "json").json()["items"]
        .as_array()
        .unwrap()
        .clone()
}

fn save(name: &str, content: impl AsRef<[u8]>) -> std::path::PathBuf {
    let file = scratch_dir("syntax").join(name);
    fs::write(&file, content).unwrap();
    file
}

#[track_caller]
fn assert_same(cases: &[String], ours: &[Value], theirs: &[Value]) {
    assert_eq!((ours.len(), theirs.len()), (cases.len(), cases.len()));
    let differences: Vec<_> = (cases.iter().zip(ours).zip(theirs))
        .filter(|((_, ours), theirs)| ours != theirs)
        .map(|((case, ours), theirs)| format!("{case:?}\n  relsync {ours}\n  kubectl {theirs}"))
        .collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn awkward_yaml_is_read_as_kubectl_reads_it_and_written_so_that_it_stays_the_same() {
    if !tools::available(&["kubectl"]) {
        return;
    }
    let cases: Vec<String> = (SCALARS.split_whitespace())
        .map(|text| format!("v: {text}\nquoted: '{text}'\n'{text}': key"))
        .chain(KEYS.split_whitespace().map(|key| format!("{key}: v")))
        .chain(FRAGMENTS.iter().map(|text| text.to_string()))
        .collect();
    let documents = cases.iter().enumerate().map(|(n, rest)| document(n, rest));
    let file = save("cases.yaml", documents.collect::<String>());
    let ours = relsync_reads(&file);
    assert_same(&cases, &ours, &kubectl_reads(&file));

    let written = save("written.yaml", render(&file, "yaml").output().stdout);
    assert_same(&cases, &ours, &kubectl_reads(&written));
}

#[test]
fn what_kubectl_refuses_is_rejected() {
    if !tools::available(&["kubectl"]) {
        return;
    }
    for rest in REFUSED {
        let file = save("bad.yaml", document(0, rest));
        kubectl(&file).fails();
        assert!(
            render(&file, "json").fails().contains("bad.yaml:"),
            "{rest}"
        );
    }
}

#[test]
fn json_streams_and_lists_are_read_as_kubectl_reads_them() {
    if !tools::available(&["kubectl"]) {
        return;
    }
    let case = |name| {
        let values = r#"[1.0, 1e2, 0.5, 9223372036854775808, "\ud83d\ude00\/"]"#;
        format!(
            r#"{{"apiVersion": "x.io/v1", "kind": "Case", "metadata": {{"name": "{name}"}}, "v": {values}}}"#
        )
    };
    let (a, b) = (case("a"), case("b"));
    for text in [
        format!("\n {a}\n{b}"),
        format!("{a}\n{}", document(1, "v: on")),
        format!(r#"{{"apiVersion": "v1", "kind": "List", "items": [{a}, {b}]}}"#),
        "{apiVersion: x.io/v1, kind: Case, metadata: {name: flow}, v: on}".to_owned(),
        "apiVersion: x.io/v1\nkind: CaseList\nitems:\n- metadata: {name: typed}".to_owned(),
        "apiVersion: x.io/v1\nkind: AllowList\nmetadata: {name: no-items}".to_owned(),
        format!(
            "# only a comment\n---\n\n--- # next\n{}v: |\n  no newline",
            document(1, "")
        ),
    ] {
        let file = save("case.yaml", &text);
        assert_eq!(relsync_reads(&file), kubectl_reads(&file), "{text}");
    }
}

#[test]
fn files_as_people_save_them_give_the_same_objects_or_name_the_cause() {
    let text = document(0, "v: |\n  café\n  crème") + &document(1, "v: 0644");
    let expected = relsync_reads(&save("clean.yaml", &text));
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(unit).collect::<Vec<_>>()
    };
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for (name, content) in [
        ("crlf.yaml", text.replace('\n', "\r\n").into_bytes()),
        ("cr.yaml", text.replace('\n', "\r").into_bytes()),
        ("notepad.yaml", marked.clone().into_bytes()),
        (
            "joined.yaml",
            text.replace("---", "\u{feff}---").into_bytes(),
        ),
        ("powershell.yaml", utf16(&marked, u16::to_le_bytes)),
        ("big-endian.yaml", utf16(&marked, u16::to_be_bytes)),
        ("SHOUTING.YAML", text.clone().into_bytes()),
        ("réglages (copie).yml", text.clone().into_bytes()),
    ] {
        assert_eq!(
            relsync_reads(save(name, content).parent().unwrap()),
            expected,
            "{name}"
        );
    }

    let latin1: Vec<u8> = text.chars().map(|c| c as u8).collect();
    for (content, cause) in [
        (latin1, "a.yaml:7: this is not UTF-8"),
        (
            utf16(&document(0, ""), u16::to_le_bytes),
            "UTF-16 without a byte-order mark",
        ),
    ] {
        let error = render(&save("a.yaml", content), "json").fails();
        assert!(error.contains(cause), "{error}");
    }
}
