//! A running operator notices damage to the store, and writes it again from memory.

use base64::prelude::*;
use relsync_lab::{Object, prelude::*};

fn secret(t: &Fixture, name: &str) -> Object {
    t.object("Secret", &format!("{}/{name}", t.operator_namespace))
}

/// The names of the release's Secrets.
fn names(t: &Fixture) -> Vec<String> {
    let selector = format!("relsync.dev/store={}", t.name);
    let secrets = (t.cluster.in_namespace(&t.operator_namespace))
        .list_where("Secret", &[("labelSelector", &selector)]);
    let name = |secret: &Value| secret["metadata"]["name"].as_str().unwrap().to_owned();
    secrets.iter().map(name).collect()
}

#[test]
fn a_deleted_or_corrupted_store_is_written_again_with_no_registry() {
    let mut t = Fixture::new("rewritten");
    let v1 = t.install("1.0.0", &[("app.yaml", &config_map("settings", "one"))]);
    t.install("1.1.0", &[("app.yaml", &config_map("settings", "two"))]);
    let history = t.release.field("/status/history");
    t.registry.stop();

    names(&t).iter().for_each(|name| secret(&t, name).delete());
    eventually("both records and the accepted objects are back", || {
        names(&t).len() == 3
    });
    let whole = names(&t);
    let chunk = secret(
        &t,
        whole
            .iter()
            .find(|name| name.contains(".release."))
            .unwrap(),
    );
    chunk.delete();
    chunk.wait_exists();
    let rubbish = BASE64_STANDARD.encode("rubbish");
    for part in ["loader", "applier"] {
        let record = secret(&t, &format!("relsync.{}.{part}", t.name));
        record.patch(json!({"data": {"record": rubbish}}));
        eventually("the record is replaced", || {
            record.field("/data/record") != rubbish
        });
    }

    t.operator.kill();
    t.object("ConfigMap", "settings").delete();
    t.operator.start();
    t.object("ConfigMap", "settings")
        .wait_for("/data/value", "two");
    assert_eq!(t.release.wait_completed("1.1.0")["history"], history);
    t.release.request(&v1);
    t.release.wait_completed("1.0.0");
}

#[test]
fn a_lost_payload_is_downloaded_again_and_an_annotation_is_no_damage() {
    let t = Fixture::new("annotated");
    let mut random = fastrand::Rng::with_seed(1);
    let text: String = std::iter::repeat_with(|| random.alphanumeric())
        .take(20_000)
        .collect();
    t.install("1.0.0", &[("app.yaml", &config_map("settings", &text))]);
    let applier = secret(&t, &format!("relsync.{}.applier", t.name));
    let payload = secret(
        &t,
        names(&t)
            .iter()
            .find(|name| name.contains(".payload."))
            .unwrap(),
    );

    // A write of the record would remove the annotation.
    applier.patch(json!({"metadata": {"annotations": {"backup": "taken"}}}));
    payload.delete();
    payload.wait_exists();
    assert_eq!(applier.field("/metadata/annotations/backup"), "taken");
}
