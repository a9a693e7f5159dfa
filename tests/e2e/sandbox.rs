//! A candidate's content is worked on in child processes, which have limits.

use relsync_lab::{prelude::*, tar_gz};

const MIB: usize = 1 << 20;

fn limited(label: &str, limit: &str) -> Fixture {
    let mut t = Fixture::stopped(ControlPlane::shared(), label);
    t.operator.args = vec!["--limit".into(), limit.into()];
    t.operator.start();
    t
}

/// The accepted release is still repaired, and another candidate still loads.
fn assert_unharmed(t: &Fixture) {
    t.object("ConfigMap", "settings").delete();
    t.object("ConfigMap", "settings")
        .wait_for("/data/value", "one");
    t.install("3.0.0", &[("app.yaml", &config_map("settings", "three"))]);
}

fn children(pid: u32) -> usize {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let of_thread =
        |thread: std::fs::DirEntry| std::fs::read_to_string(thread.path().join("children"));
    let lists = threads.flatten().flat_map(of_thread);
    lists.map(|list| list.split_whitespace().count()).sum()
}

#[test]
fn a_payload_that_takes_too_much_memory_is_rejected_by_the_name_of_the_limit() {
    let mut t = limited("memory", &format!("sandbox-bytes={}", 12 * MIB));
    t.install("1.0.0", &[("app.yaml", &config_map("settings", "one"))]);
    let many_nodes = format!(
        "{}list: [{}]\n",
        config_map("big", ""),
        "[],".repeat(500_000)
    );
    let too_long = "#".repeat(14 * MIB);
    for (text, step, activity) in [
        (many_nodes, "LoadPayload", "parsing"),
        (too_long, "RetrievePayload", "unpacking"),
    ] {
        t.release
            .request(&t.publish_unchecked("2.0.0", &[("big.yaml", &text)]));
        let message = t.release.wait_rejected(step);
        assert!(
            message.contains(activity) && message.contains("sandbox-bytes=12582912"),
            "{message}"
        );
    }
    assert_unharmed(&t);
    let pid = t.operator.process().pid();
    eventually("the idle processes have ended", || children(pid) == 0);
}

#[test]
fn work_that_takes_too_long_is_rejected_by_the_name_of_the_limit() {
    let t = limited("deadline", "sandbox-seconds=0");
    let text = format!(
        "{}list: [{}]\n",
        config_map("big", ""),
        "[],".repeat(500_000)
    );
    t.release
        .request(&t.publish_unchecked("1.0.0", &[("big.yaml", &text)]));
    t.release
        .wait_message("ReleaseAccepted", "False", "sandbox-seconds=0");
}

#[test]
fn a_release_may_render_to_more_than_its_payload_but_only_up_to_the_limit() {
    let t = limited("rendered", &format!("rendered-bytes={MIB}"));
    let objects: String = (0..20)
        .map(|n| config_map(&format!("item-{n}"), ""))
        .collect();
    let grown = |bytes| json!({"patches": [{"target": {"kind": "ConfigMap"}, "patch": format!("data: {{more: {}}}", "x".repeat(bytes))}]});
    let image = t.publish(
        "1.0.0",
        &[("app.yaml", &(objects + &config_map("settings", "one")))],
    );
    t.release.request_with(&image, grown(10_000));
    t.release.wait_completed("1.0.0");
    t.release.set(grown(60_000));
    assert!(
        t.release
            .wait_rejected("LoadPayload")
            .contains("rendered-bytes=1048576")
    );
    t.release
        .set(json!({"patches": null, "pruneLimit": {"percent": 100}}));
    assert_unharmed(&t);
}

#[test]
fn an_image_that_is_too_large_to_buffer_is_streamed() {
    let t = Fixture::new("streamed");
    let (mut random, mut noise) = (fastrand::Rng::with_seed(1), vec![0; 9 * MIB]);
    random.fill(&mut noise);
    let (metadata, settings) = (
        r#"{"kind": "cincinnati-metadata-v0", "version": "1.0.0"}"#,
        config_map("settings", "one"),
    );
    let base = tar_gz(&[("usr/bin/tool", &noise)]);
    let payload = tar_gz(&[
        ("release-manifests/release-metadata", metadata.as_bytes()),
        ("release-manifests/app.yaml", settings.as_bytes()),
    ]);
    let layers = [base, payload].map(|layer| {
        t.registry.push_blob(
            &t.name,
            "application/vnd.oci.image.layer.v1.tar+gzip",
            &layer,
        )
    });
    let image = t.registry.push_image(&t.name, "1.0.0", &layers);
    t.sign(&image);
    t.release.request(&image);
    t.release.wait_completed("1.0.0");
}

#[test]
fn a_change_of_a_gates_object_runs_that_gate_alone() {
    let t = Fixture::new("recheck");
    t.install("1.0.0", &[("app.yaml", &config_map("settings", "one"))]);
    let gate = json!({"gates": [{
        "name": "Backup",
        "object": {"apiVersion": "v1", "kind": "ConfigMap", "name": "backup"},
        "condition": "self.data.value == 'done'",
        "message": "Wait for the backup.",
    }]});
    let files = [
        ("release.yaml", &*gate.to_string()),
        ("app.yaml", &config_map("settings", "two")),
    ];
    t.release.request(&t.publish("1.1.0", &files));
    t.release
        .wait_message("ReleaseAccepted", "False", "does not exist");

    const CHANGES: usize = 12;
    let (audit, backup) = (t.audit(), t.object("ConfigMap", "backup"));
    for _ in 0..CHANGES / 2 {
        t.cluster.apply(config_map("backup", "running"));
        t.release
            .wait_message("ReleaseAccepted", "False", "does not meet");
        backup.delete();
        t.release
            .wait_message("ReleaseAccepted", "False", "does not exist");
    }
    // The retries by timer remain, and their pauses double.
    assert!(
        audit.dry_runs().len() < CHANGES / 2,
        "{:#?}",
        audit.dry_runs()
    );
    t.cluster.apply(config_map("backup", "done"));
    t.release.wait_completed("1.1.0");
}

#[test]
fn a_schema_that_takes_too_much_memory_rejects_the_candidate_by_the_name_of_the_limit() {
    let t = limited("schema", &format!("sandbox-bytes={}", 24 * MIB));
    let (settings, plain) = (config_map("settings", "one"), crd("$NAME.test", "Widget"));
    let widget = "---\napiVersion: $NAME.test/v1\nkind: Widget\nmetadata: {name: w}\n";
    // Each pattern is short, and takes most of a megabyte once it is compiled.
    let field = |n| format!("f{n}: {{type: string, pattern: '^{n}-\\pL{{1,20}}$'}}, ");
    let costly = plain.replace(
        "type: object,",
        &format!(
            "type: object, properties: {{{}}},",
            String::from_iter((0..200).map(field))
        ),
    );
    let assert_rejected = |version, files: &str, check| {
        t.release
            .request(&t.publish_unchecked(version, &[("app.yaml", files)]));
        let message = t.release.wait_rejected("PreconditionChecks");
        assert!(
            message.contains(check) && message.contains("sandbox-bytes="),
            "{message}"
        );
    };
    assert_rejected("0.9.0", &(costly.clone() + widget), "DryRun");
    t.install(
        "1.0.0",
        &[("app.yaml", &(settings.clone() + &plain + widget))],
    );
    assert_rejected("2.0.0", &(settings + &costly + widget), "CRDUpgradeSafety");
    assert_unharmed(&t);
}
