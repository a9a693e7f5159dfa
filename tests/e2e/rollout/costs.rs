//! What pruning and a restart cost, and that neither holds anything else up.

use relsync_lab::prelude::*;

fn many(count: usize) -> String {
    String::from_iter((0..count).map(|n| config_map(&format!("m{n}"), "one")))
}

#[test]
fn objects_of_numbered_files_are_pruned_together_and_finalizers_count_against_the_deadline() {
    let t = Fixture::new("prune-cost");
    let kept = config_map("kept", "one");
    t.install(
        "1.0.0",
        &[("0000_10_a_1.yaml", &kept), ("0000_20_b_1.yaml", &many(60))],
    );
    let held = ["m0", "m59"].map(|name| t.object("ConfigMap", name));
    for object in &held {
        object.patch(json!({"metadata": {"finalizers": ["example.test/never"]}}));
    }
    let audit = t.audit();
    let spec = json!({"pruneLimit": {"percent": 100}, "rollout": {"progressDeadline": "2s"}});
    t.release
        .request_with(&t.publish("1.0.1", &[("0000_10_a_1.yaml", &kept)]), spec);
    t.release
        .wait_reason("Failing", "True", "ProgressDeadlineExceeded");
    eventually("the others are gone", || {
        t.cluster.list("ConfigMap").len() == 3
    });
    for object in &held {
        object.wait("is being deleted", |it| {
            it["metadata"]["deletionTimestamp"].is_string()
        });
        object.patch(json!({"metadata": {"finalizers": null}}));
    }
    t.release.wait_completed("1.0.1");
    let saves = audit.writes_in(&t.operator_namespace).len();
    assert!(saves < 20, "{saves} writes to the store");
}

#[test]
fn releases_that_prune_at_once_share_their_look_ups_of_each_other() {
    const RELEASES: usize = 12;
    let t = Fixture::new("peers");
    let kept = config_map("kept", "one");
    let with = t.publish("1.0.0", &[("a.yaml", &(config_map("old", "one") + &kept))]);
    let without = t.publish("1.0.1", &[("a.yaml", &kept)]);
    let releases = Vec::from_iter((0..RELEASES).map(|n| t.another_release(&n.to_string())));
    for release in &releases {
        t.cluster.create_namespace(release.name());
        release.request_with(&with, json!({"defaultNamespace": release.name()}));
    }
    releases
        .iter()
        .for_each(|it| drop(it.wait_completed("1.0.0")));
    let (audit, start) = (t.audit(), std::time::Instant::now());
    releases.iter().for_each(|it| it.request(&without));
    releases
        .iter()
        .for_each(|it| drop(it.wait_completed("1.0.1")));
    let lists = (audit.requests().iter())
        .filter(|it| it.verb == "list" && it.resource == "clusterreleases")
        .count();
    // One list serves all releases for a second. The operator has a few of its own.
    assert!(
        (1..=start.elapsed().as_secs() + 4).contains(&(lists as u64)),
        "{lists} lists"
    );
}

#[test]
fn after_a_restart_in_a_large_rollout_an_applied_object_is_repaired_before_the_rest_is_written() {
    let mut t = Fixture::new("restart-repair");
    let first = ("30-late/a.yaml", &*config_map("late", "one"));
    t.install("1.0.0", &[first]);
    t.release
        .request(&t.publish("1.1.0", &[("10-big/a.yaml", &many(600)), first]));
    t.object("ConfigMap", "m0").wait_exists();
    t.operator.kill();
    let (late, audit) = (t.object("ConfigMap", "late"), t.audit());
    late.delete();
    t.operator.start();
    t.release.wait_completed("1.1.0");
    let writes = audit.writes_in(&t.name);
    let position = writes.iter().position(|it| it.name == "late").unwrap();
    assert!(
        position < writes.len() / 2,
        "it was write {position} of {}",
        writes.len()
    );
}
