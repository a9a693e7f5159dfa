//! Leader election.

use relsync_lab::{Operator, prelude::*};

fn is_leader(operator: &Operator) -> bool {
    operator.metric("relsync_leader", &[]) == Some(1.0)
}

/// A leader with a release installed, a standby, and no registry.
fn pair(label: &str) -> (Fixture, Operator) {
    let mut t = Fixture::stopped(ControlPlane::shared(), label);
    let mut standby = t.another_operator();
    (t.operator.leader_election, standby.leader_election) = (true, true);
    t.operator.start();
    t.install("1.0.0", &[("c.yaml", &config_map("c", "one"))]);
    standby.start();
    t.registry.stop();
    assert!(is_leader(&t.operator) && !is_leader(&standby));
    assert!(
        !standby.metrics().contains(&t.name),
        "only the leader speaks for releases"
    );
    (t, standby)
}

#[test]
fn sigterm_hands_over_within_two_seconds() {
    let (mut t, standby) = pair("handover");
    let asked = std::time::Instant::now();
    assert!(t.operator.terminate().success());
    within(
        Duration::from_secs(2).saturating_sub(asked.elapsed()),
        "the standby leads",
        || is_leader(&standby),
    );
    t.object("ConfigMap", "c").delete();
    t.object("ConfigMap", "c").wait_for("/data/value", "one");
}

#[test]
fn a_frozen_leader_is_replaced_within_twenty_seconds_and_writes_nothing_when_it_wakes() {
    let (mut t, standby) = pair("frozen");
    let writes = |operator: &Operator| {
        operator
            .metrics()
            .lines()
            .filter(|line| {
                line.starts_with("relsync_api_requests_total")
                    && !line.contains("\"GET\"")
                    && !line.contains("\"PUT\"")
            })
            .collect::<String>()
    };
    t.release.wait_event("Completed");
    let before = writes(&t.operator);
    t.operator.pause();
    t.object("ConfigMap", "c").delete();
    t.object("ConfigMap", "c")
        .within(Duration::from_secs(20))
        .wait_for("/data/value", "one");
    assert!(is_leader(&standby));

    // Its watch still holds the deletion, which it would otherwise repair.
    t.release.set(json!({"suspend": true}));
    t.release.wait_condition("Ready", "True");
    t.object("ConfigMap", "c").delete();
    t.operator.resume();
    eventually("the old leader stands by", || !is_leader(&t.operator));
    assert_eq!(writes(&t.operator), before);
    assert!(!t.object("ConfigMap", "c").exists() && is_leader(&standby));
}
