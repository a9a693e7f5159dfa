//! A storage migration of many objects, which is held up by its last object and by a kill.

use std::time::Duration;

use serde_json::{Value, json};

use crate::http::{self, Method};
use crate::{Fixture, eventually, manifest};

/// The most memory that the operator may take, however many objects there are.
const MAX_RSS: u64 = 100 << 20;
const WRITERS: u64 = 4;
/// How many objects the operator migrates between two saves of its progress.
const PAGE: usize = 500;

/// Stores `count` objects of about 2 kB as v1, rolls out a CRD that has only v2, and checks that
/// each one survives. Returns the operator's peak RSS.
pub fn run(t: &mut Fixture, count: u64) -> u64 {
    let group = format!("{}.example", t.name);
    let v1 = manifest::crd(&group, "Widget");
    // The schema changes too, so that the checks read every object.
    let v2 = v1.replace("name: v1", "name: v2").replace(
        "{type: object,",
        "{type: object, required: [spec], properties: {spec: {type: object, x-kubernetes-preserve-unknown-fields: true}},",
    );
    t.install("1.0.0", &[("crd.yaml", &v1)]);
    store(t, &group, count);

    let last = (0..count)
        .map(|it| format!("w{it}"))
        .max()
        .expect("an object");
    let rule = format!("resources: [widgets], resourceNames: [{last}], operations: [UPDATE]");
    let policy = manifest::admission_policy(&rule, "expression: 'false'").replace("[v1]", "['*']");
    t.cluster.apply(t.expand(&policy));
    let held = t.object(&format!("{group}/v1/Widget"), &last);
    eventually("the policy is in force", || {
        held.try_patch("", "merge-patch+json", &json!({})).is_err()
    });

    t.release.request(&t.publish("2.0.0", &[("crd.yaml", &v2)]));
    let release = t.release.within(Duration::from_mins(20));
    release.wait_message("Progressing", "True", "migrating its stored objects");
    release.wait_message(
        "Failing",
        "True",
        &format!("cannot migrate Widget {}/{last}", t.name),
    );
    let definition = t.object("CustomResourceDefinition", &format!("widgets.{group}"));
    assert_eq!(
        definition.field("/status/storedVersions"),
        json!(["v1", "v2"])
    );
    let peak = t.operator.peak_rss();
    t.operator.kill();
    let audit = t.audit();
    t.object("ValidatingAdmissionPolicyBinding", &t.name)
        .delete();
    t.operator.start();
    release.wait_completed("2.0.0");
    let rewrites = audit
        .writes()
        .into_iter()
        .filter(|it| it.resource == "widgets");
    assert!(rewrites.count() < PAGE, "the migration started over");
    assert_eq!(definition.field("/status/storedVersions"), json!(["v2"]));

    let path = format!("/apis/{group}/v1/widgets?limit=1");
    eventually("v1 is retired", || {
        let response = http::send(t.cluster.request(Method::GET, &path));
        response.and_then(http::Response::success).is_err()
    });
    // An object that etcd still held as v1 would fail the whole list.
    let stored = t.cluster.list(&format!("{group}/v2/Widget"));
    let size = |widget: &Value| widget["spec"]["size"].as_u64();
    let mut sizes = Vec::from_iter(stored.iter().filter_map(size));
    sizes.sort_unstable();
    assert!(sizes.into_iter().eq(0..count), "objects were lost");
    let names_v1 = json!(stored).to_string().contains(&format!("{group}/v1"));
    assert!(!names_v1, "some managedFields still name v1");
    let peak = peak.max(t.operator.peak_rss());
    assert!(peak < MAX_RSS, "the operator took {peak} bytes");
    peak
}

fn store(t: &Fixture, group: &str, count: u64) {
    let cluster = &t.cluster;
    std::thread::scope(|scope| {
        for writer in 0..WRITERS {
            scope.spawn(move || {
                for size in (0..count).filter(|it| it % WRITERS == writer) {
                    cluster.apply(json!({
                        "apiVersion": format!("{group}/v1"),
                        "kind": "Widget",
                        "metadata": {"name": format!("w{size}")},
                        "spec": {"size": size, "notes": "n".repeat(1500)},
                    }));
                }
            });
        }
    });
}
