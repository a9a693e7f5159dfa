//! Patches and rollbacks from the stored payloads, with the registry down.

use base64::prelude::*;
use relsync_lab::{HangingServer, Object, prelude::*};

fn patch(name: &str, patch: &str) -> Value {
    json!({"patches": [{"target": {"name": name}, "patch": patch}]})
}

/// A ConfigMap that does not compress, so that its payload needs chunks of its own.
fn filler() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let text: String = std::iter::repeat_with(|| random.alphanumeric())
        .take(20_000)
        .collect();
    config_map("filler", &text)
}

fn loader_secret(t: &Fixture) -> Object {
    let name = format!("{}/relsync.{}.loader", t.operator_namespace, t.name);
    t.object("Secret", &name)
}

fn stored_releases(t: &Fixture) -> Value {
    let packed = loader_secret(t).field("/data/record");
    let packed = BASE64_STANDARD.decode(packed.as_str().unwrap()).unwrap();
    let mut record: Value = serde_json::from_slice(&zstd::decode_all(&*packed).unwrap()).unwrap();
    record["releases"].take()
}

/// Stops the operator, and leaves the record as a version that stored no payloads wrote it.
fn forget_payloads(t: &mut Fixture) {
    t.operator.kill();
    let mut releases = stored_releases(t);
    for release in releases.as_array_mut().unwrap() {
        release.as_object_mut().unwrap().remove("payload");
    }
    let packed = zstd::encode_all(json!({"releases": releases}).to_string().as_bytes(), 1).unwrap();
    loader_secret(t).patch(json!({"data": {"record": BASE64_STANDARD.encode(packed)}}));
}

fn newest_note(status: &Value) -> &str {
    status["history"][0]["acceptedRisks"]
        .as_str()
        .unwrap_or_default()
}

#[test]
fn a_patch_and_a_rollback_that_keeps_it_need_no_registry() {
    let mut t = Fixture::new("offline");
    let v1 = t.install(
        "1.0.0",
        &[("app.yaml", &(config_map("settings", "one") + &filler()))],
    );
    t.install("1.1.0", &[("app.yaml", &(config_map("settings", "two")))]);
    t.operator.kill();
    t.registry.stop();
    t.operator.start();

    let settings = t.object("ConfigMap", "settings");
    t.release.set(patch("settings", "data: {site: north}"));
    settings.wait_for("/data", json!({"value": "two", "site": "north"}));
    t.release.wait_completed("1.1.0");
    t.release.request(&v1);
    let status = t.release.wait_completed("1.0.0");
    assert_eq!(
        settings.field("/data"),
        json!({"value": "one", "site": "north"})
    );
    assert!(
        newest_note(&status).contains("today's render settings"),
        "{status}"
    );
    t.release.wait_event("RollbackWithCurrentSettings");
    assert_eq!(
        loader_secret(&t).field("/data/format"),
        BASE64_STANDARD.encode("1")
    );
}

#[test]
fn a_rollback_that_the_settings_do_not_fit_takes_the_earlier_ones_and_stays() {
    let misfits = [
        ("added", "data: {site: north}", "added"),
        // This one renders, and gives the earlier object one key twice.
        ("settings", "binaryData: {old: eA==}", "DryRun failed"),
    ];
    for (target, text, cause) in misfits {
        let mut t = Fixture::new("misfit");
        let v1 = t.install(
            "1.0.0",
            &[("app.yaml", &(config_map("settings", "one") + "  old: x\n"))],
        );
        t.install(
            "1.1.0",
            &[(
                "app.yaml",
                &(config_map("settings", "two") + &config_map("added", "")),
            )],
        );
        t.release.set(patch(target, text));
        t.release.wait_completed("1.1.0");
        t.registry.stop();
        let plan = t
            .relsync(&[
                "rollback",
                &t.name,
                "--dry-run",
                "-n",
                &t.operator_namespace,
            ])
            .ok();
        assert!(
            plan.contains("without the changes to spec.patches"),
            "{plan}"
        );

        t.release.request(&v1);
        let status = t.release.wait_completed("1.0.0");
        let note = newest_note(&status);
        assert!(
            note.contains("without the changes to spec.patches") && note.contains(cause),
            "{note}"
        );
        t.release.wait_event("RollbackWithEarlierSettings");

        t.operator.kill();
        t.release.set(json!({"loadTimeout": "3m"}));
        t.operator.start();
        t.release
            .wait_message("ReleaseAccepted", "True", "spec.patches");
        assert_eq!(t.release.status()["history"], status["history"]);
    }
}

#[test]
fn an_automatic_rollback_keeps_the_settings_that_fit() {
    for (target, data) in [
        ("settings", json!({"value": "one", "site": "north"})),
        ("added", json!({"value": "one"})),
    ] {
        let t = Fixture::new("auto-settings");
        t.install("1.0.0", &[("app.yaml", &config_map("settings", "one"))]);
        let stalls =
            config_map("settings", "two") + &config_map("added", "") + &deployment("web", "web:2");
        t.release.request_with(
            &t.publish("1.1.0", &[("app.yaml", &stalls)]),
            patch(target, "data: {site: north}"),
        );
        t.release.wait_accepted("1.1.0");
        t.registry.stop();
        t.release
            .set(json!({"rollout": {"autoRollback": true, "progressDeadline": "1s"}}));
        t.release
            .wait_message("ReleaseAccepted", "False", "RolledBack");

        t.release
            .set(json!({"desiredUpdate": null, "rollout": {"progressDeadline": "5m"}}));
        let status = t.release.wait_completed("1.0.0");
        assert_eq!(t.object("ConfigMap", "settings").field("/data"), data);
        assert!(newest_note(&status).contains("spec.patches"), "{status}");
    }
}

#[test]
fn a_store_with_no_payloads_rolls_back_offline_and_gains_them_from_the_registry() {
    let mut t = Fixture::new("no-payloads");
    let v1 = t.install(
        "1.0.0",
        &[("app.yaml", &(config_map("settings", "one") + &filler()))],
    );
    t.install("1.1.0", &[("app.yaml", &config_map("settings", "two"))]);
    t.release.set(patch("settings", "data: {site: north}"));
    t.release.wait_completed("1.1.0");
    forget_payloads(&mut t);
    t.registry.stop();
    t.operator.start();

    t.release.request(&v1);
    let status = t.release.wait_completed("1.0.0");
    assert!(
        newest_note(&status).contains("settings that this release had"),
        "{status}"
    );

    t.registry.restart();
    eventually("every release has its payload", || {
        let releases = stored_releases(&t);
        releases
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it.get("payload").is_some())
    });
    t.registry.stop();
    t.release.set(patch("settings", "data: {site: south}"));
    t.object("ConfigMap", "settings")
        .wait_for("/data", json!({"value": "one", "site": "south"}));
}

#[test]
fn settings_that_wait_with_a_rejected_candidate_are_named() {
    let t = Fixture::new("waiting");
    t.install("1.0.0", &[("app.yaml", &config_map("settings", "one"))]);
    let unsigned = t.publish_unsigned("1.1.0", &[("app.yaml", &config_map("settings", "two"))]);
    t.release
        .request_with(&unsigned, patch("settings", "data: {site: north}"));
    let message = t.release.wait_rejected("VerifyPayload");
    assert!(
        message.contains("Changes to spec.patches wait with it"),
        "{message}"
    );
    assert_eq!(
        t.release.field("/status/candidate/waitingSettings"),
        json!(["spec.patches"])
    );
    let screen = t.relsync(&["status", &t.name]).output().stdout;
    assert!(
        screen.contains("changes to spec.patches wait with it"),
        "{screen}"
    );

    t.release.set(json!({"desiredUpdate": null}));
    t.object("ConfigMap", "settings")
        .wait_for("/data", json!({"value": "one", "site": "north"}));
}

#[test]
fn an_edit_of_the_overrides_does_not_cancel_a_download() {
    let (t, registry) = (Fixture::new("uncancelled"), HangingServer::start());
    t.install("1.0.0", &[("app.yaml", &config_map("settings", "one"))]);
    t.release.request(&registry.image());
    eventually("the download has begun", || registry.waiting() > 0);
    let connections = registry.accepted();
    t.release
        .set(json!({"overrides": [{"kind": "ConfigMap", "name": "settings", "unmanaged": true}]}));
    t.release
        .wait_reason("ReleaseAccepted", "Unknown", "Loading");
    assert_eq!(
        (registry.accepted(), registry.waiting()),
        (connections, connections)
    );
}

#[test]
fn after_a_key_rotation_the_retained_releases_are_verified_again() {
    let t = Fixture::new("rotation");
    let v1 = t.install("1.0.0", &[("app.yaml", &config_map("settings", "one"))]);
    let v2 = t.install("1.1.0", &[("app.yaml", &config_map("settings", "two"))]);
    let (old, new) = (
        stored_releases(&t)[1]["verdict"]["signers"].clone(),
        relsync_lab::Signer::generate(),
    );
    new.sign(&t.registry, &v1);
    t.release.set(json!({"verification": new.verification()}));
    t.release
        .wait_reason("SignerTrusted", "False", "SignerNotTrusted");
    new.sign(&t.registry, &v2);
    t.release.wait_reason("SignerTrusted", "True", "Trusted");
    assert_ne!(stored_releases(&t)[1]["verdict"]["signers"], old);

    t.registry.stop();
    t.release.request(&v1);
    t.release.wait_completed("1.0.0");
}
