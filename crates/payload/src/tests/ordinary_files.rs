use super::*;

#[test]
fn separators_around_release_yaml_change_nothing() {
    let pod = manifest("v1 Pod a", "", "");
    let config = |text: &str| {
        try_render(
            &[("a.yaml", &pod), ("release.yaml", text)],
            &Settings::default(),
        )
        .map(|rendered| rendered.release.info.previous)
        .map_err(|problems| problems.to_string())
    };
    for text in [
        "---\nprevious: [1.0.0]\n---\n",
        "previous: [1.0.0]\r\n---",
        "\u{feff}# notes\n---\n---\nprevious: [1.0.0]\n--- # end\n# more\n---\n",
        "previous: [1.0.0]\n...\n",
    ] {
        assert_eq!(
            config(text),
            Ok(vec![semver::Version::new(1, 0, 0)]),
            "{text:?}"
        );
    }
    let two = config("previous: [1.0.0]\n---\nupdateFrom: '1.x'\n");
    assert_mentions(
        &two.unwrap_err(),
        "release.yaml: the file has several documents",
    );
    let typo = config("---\n---\npervious: []\n---\n");
    assert_mentions(&typo.unwrap_err(), "release.yaml:3: unknown field");
}

#[test]
fn a_number_that_orders_nothing_gets_a_warning() {
    let warnings = |paths: &[&str]| {
        let texts =
            Vec::from_iter((0..paths.len()).map(|n| manifest(&format!("v1 Pod p{n}"), "", "")));
        let files: Vec<_> = paths.iter().zip(&texts).map(|(p, t)| (*p, &**t)).collect();
        try_render(&files, &Settings::default()).unwrap().warnings
    };
    for (paths, expected) in [
        (
            ["00-a.yaml", "10-b.yaml"],
            "in 00-a.yaml and 1 more is ignored",
        ),
        (["05.base/a.yaml", "b.yaml"], "in 05.base/ is ignored"),
        (["10/a.yaml", "b.yaml"], "in 10/ is ignored"),
        (["05base/a.yaml", "b.yaml"], "in 05base/ is ignored"),
        (["0000_20.yaml", "b.yaml"], "in 0000_20.yaml is ignored"),
        (
            ["20-db/1_a.yaml", "20-db/2_b.yaml"],
            "in 20-db/1_a.yaml and 1 more",
        ),
        (["20-db/10-a/a.yaml", "b.yaml"], "in 20-db/10-a/ is ignored"),
        (
            ["all/10-a/a.yaml", "all/20-b/b.yaml"],
            "all of all/ is one component",
        ),
    ] {
        let found = warnings(&paths);
        assert_eq!(found.len(), 1, "{found:?}");
        assert_mentions(&found[0], expected);
    }
    let plain = [
        "10-db/a.yaml",
        "0000_20_etcd_03_config.yaml",
        "3scale/a.yaml",
        "1.2.3/a.yaml",
        "jobs/2024-01-31-import.yaml",
    ];
    assert_eq!(warnings(&plain), [""; 0]);
    assert_eq!(warnings(&["10-alone.yaml"]), [""; 0]);
}

#[test]
fn a_sops_file_is_named_whichever_of_its_fields_are_encrypted() {
    let (value, sops) = (
        "'ENC[AES256_GCM,data:AAAA,type:str]'",
        "sops: {version: 3.9.0}",
    );
    let secret = |field| {
        manifest(
            "v1 Secret a",
            "",
            &format!("{field}: {{a: {value}}}\n{sops}"),
        )
    };
    for (name, text) in [
        ("a.yaml", secret("stringData")),
        ("a.yaml", secret("data")),
        (
            "a.yaml",
            format!("apiVersion: {value}\nkind: {value}\n{sops}"),
        ),
        ("secrets.yaml", format!("password: {value}\n{sops}")),
        ("release.yaml", format!("updateFrom: {value}\n{sops}")),
    ] {
        let report = rejection(&[(name, &text)]);
        assert!(report.starts_with(name), "{report}");
        assert_mentions(&report, "is encrypted with SOPS");
    }
    let custom = manifest("x.io/v1 SopsSecret a", "", sops);
    let rendered = try_render(&[("a.yaml", &custom)], &Settings::default()).unwrap();
    assert_mentions(&rendered.warnings[0], "only if its controller decrypts it");
    render(&manifest(
        "v1 ConfigMap a",
        "",
        "data: {sops: {version: x}}",
    ));
}
