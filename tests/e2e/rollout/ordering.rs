//! Order, health and truthful status.

use relsync_lab::{manifest::annotated, prelude::*};

pub fn value_of(t: &Fixture, name: &str) -> Value {
    t.object("ConfigMap", name).field("/data/value")
}

#[test]
fn status_says_what_each_component_waits_for_while_later_levels_are_still_repaired() {
    let t = Fixture::new("levels");
    let publish = |version, value: &str| {
        t.publish(
            version,
            &[
                (
                    "0000_10_db_1.yaml",
                    &deployment("db", &format!("db:{value}")),
                ),
                ("0000_10_db_2.yaml", &config_map("db-after", value)),
                ("10-cache/all.yaml", &job("warm", &format!("warm:{value}"))),
                ("20-app/all.yaml", &config_map("app", value)),
            ],
        )
    };
    let (db, warm, app) = (
        t.object("Deployment", "db"),
        t.object("Job", "warm"),
        t.object("ConfigMap", "app"),
    );
    t.release.request(&publish("1.0.0", "one"));
    db.mark_ready();
    warm.mark_ready();
    t.release.wait_completed("1.0.0");

    t.release.request(&publish("1.1.0", "two"));
    t.release
        .wait_message("Progressing", "True", "1 of 4 done, waiting for Job");
    let progress = t.release.field("/status/progress");
    let summary = |c: &Value| {
        json!([
            c["level"],
            c["name"],
            c["done"],
            c["total"],
            c["waitingFor"][0]["message"]
        ])
    };
    assert_eq!(
        progress["components"]
            .as_array()
            .unwrap()
            .iter()
            .map(summary)
            .collect::<Value>(),
        json!([
            [10, "cache", 0, 1, "has not finished"],
            [
                10,
                "db",
                1,
                2,
                "its controller has not yet seen generation 2"
            ],
            [20, "app", 0, 1, null],
        ])
    );
    app.delete();
    app.wait_for("/data/value", "one");

    db.mark_ready();
    t.release.wait_for("/status/progress/done", 2);
    db.mark_failed();
    t.release.wait_reason("Failing", "True", "Unhealthy");
    warm.mark_ready();
    t.release.wait_for("/status/progress/done", 3);
    assert_eq!(
        app.field("/data/value"),
        "one",
        "level 10 must be healthy all at once"
    );
    db.mark_ready();
    t.release.wait_completed("1.1.0");
}

#[test]
fn a_new_target_takes_over_and_each_object_is_repaired_from_the_release_that_last_reached_it() {
    let mut t = Fixture::new("retarget");
    let publish = |t: &Fixture, version, stuck_at: &str| {
        let (first, last) = (config_map("first", version), config_map("last", version));
        let stuck = deployment(&format!("stuck-{}", &stuck_at[..2]), "x");
        t.publish(
            version,
            &[
                ("20-a/a.yaml", &first),
                (stuck_at, &stuck),
                ("40-z/z.yaml", &last),
            ],
        )
    };
    t.install(
        "1.0.0",
        &[
            ("20-a/a.yaml", &config_map("first", "1.0.0")),
            ("40-z/z.yaml", &config_map("last", "1.0.0")),
        ],
    );
    t.release.request(&publish(&t, "1.1.0", "30-b/b.yaml"));
    t.release.wait_message("Progressing", "True", "stuck-30");
    t.release.request(&publish(&t, "1.2.0", "10-b/b.yaml"));
    t.release.wait_message("Progressing", "True", "stuck-10");
    assert_eq!(
        t.release.history(),
        ["1.2.0 Partial", "1.1.0 Partial", "1.0.0 Completed"]
    );

    for restart in [false, true] {
        if restart {
            t.operator.kill();
        }
        t.object("ConfigMap", "first").delete();
        t.object("ConfigMap", "last").delete();
        if restart {
            t.operator.start();
        }
        t.object("ConfigMap", "first")
            .wait_for("/data/value", "1.1.0");
        t.object("ConfigMap", "last")
            .wait_for("/data/value", "1.0.0");
    }

    t.object("Deployment", "stuck-10").mark_ready();
    t.release.wait_completed("1.2.0");
    assert_eq!(
        t.release.history(),
        ["1.2.0 Completed", "1.1.0 Partial", "1.0.0 Completed"]
    );
    assert!(!t.object("Deployment", "stuck-30").exists());
}

#[test]
fn a_rollout_past_its_deadline_is_failing_until_ignore_health_lets_it_through() {
    let t = Fixture::new("deadline");
    let v1 = t.publish(
        "1.0.0",
        &[
            ("10-db/db.yaml", &deployment("db", "db:1")),
            ("20-app/a.yaml", &config_map("app", "")),
        ],
    );
    t.release
        .request_with(&v1, json!({"rollout": {"progressDeadline": "1s"}}));
    assert!(
        t.release
            .wait_reason("Failing", "True", "ProgressDeadlineExceeded")
            .contains("db")
    );
    assert_eq!(t.release.condition("Progressing")["status"], "True");

    t.release.set(json!({"overrides": [{"group": "apps", "kind": "Deployment", "namespace": t.name, "name": "db", "ignoreHealth": true}]}));
    t.release.wait_completed("1.0.0");

    // Without the override it is an installed release that is unhealthy.
    t.release.set(json!({"overrides": null}));
    t.release.wait_reason("Failing", "True", "Unhealthy");
    assert_eq!(t.release.history(), ["1.0.0 Completed"]);
}

#[test]
fn only_a_first_install_is_parallel() {
    let t = Fixture::new("parallel");
    let publish = |version| {
        t.publish(
            version,
            &[
                ("10-db/db.yaml", &deployment("db", version)),
                ("20-app/a.yaml", &config_map("app", version)),
            ],
        )
    };
    t.release.request_with(
        &publish("1.0.0"),
        json!({"rollout": {"installOrder": "Parallel"}}),
    );
    t.object("ConfigMap", "app").wait_exists();
    t.release.wait_message("Progressing", "True", "1 of 2 done");
    t.object("Deployment", "db").mark_ready();
    t.release.wait_completed("1.0.0");

    t.release.request(&publish("1.1.0"));
    t.release.wait_message(
        "Progressing",
        "True",
        "1.1.0: 0 of 2 done, waiting for Deployment",
    );
    assert_eq!(value_of(&t, "app"), "1.0.0");
}

#[test]
fn custom_resources_hold_the_next_level_until_their_status_is_current() {
    let t = Fixture::new("custom-health");
    let publish = |version, size| {
        let widget = |name| {
            format!(
                "---\napiVersion: $NAME.example/v1\nkind: Widget\nmetadata:\n  name: {name}\nspec: {{size: {size}}}\n"
            )
        };
        let own_rule = annotated(
            &widget("own-rule"),
            "relsync.dev/ready-when",
            "self.status.size == self.spec.size",
        );
        let widgets = crd("$NAME.example", "Widget") + &widget("kstatus") + &own_rule;
        t.publish(
            version,
            &[
                ("10-w/w.yaml", &widgets),
                ("20-app/a.yaml", &config_map("app", version)),
            ],
        )
    };
    let [kstatus, own_rule] =
        ["kstatus", "own-rule"].map(|name| t.object("$NAME.example/v1/Widget", name));
    let ready = |generation| json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": generation}]});
    t.release.request(&publish("1.0.0", 1));
    t.release.wait_message(
        "Progressing",
        "True",
        "own-rule: ready-when `self.status.size == self.spec.size` does not hold yet",
    );
    assert!(!t.object("ConfigMap", "app").exists());
    kstatus.wait_exists();
    kstatus.patch_status(ready(1));
    own_rule.patch_status(json!({"size": 1}));
    t.release.wait_completed("1.0.0");

    t.release.request(&publish("1.1.0", 2));
    own_rule.wait_for("/spec/size", 2);
    own_rule.patch_status(json!({"size": 2}));
    t.release.wait_message(
        "Progressing",
        "True",
        "kstatus: its controller has not yet seen generation 2.",
    );
    assert_eq!(value_of(&t, "app"), "1.0.0");
    kstatus.patch_status(ready(2));
    t.release.wait_completed("1.1.0");
}

#[test]
fn patches_mirrors_profiles_and_capabilities_make_new_candidates() {
    let t = Fixture::new("shaping");
    let optional = |name, key, value| annotated(&config_map(name, ""), key, value);
    let files = deployment("web", "quay.io/team/web:1")
        + &optional("metrics", "relsync.dev/capability", "Metrics")
        + &optional("edge", "relsync.dev/profile", "edge");
    let spec = json!({"rollout": {"waitForHealth": false}, "capabilities": []});
    t.release
        .request_with(&t.publish("1.0.0", &[("app.yaml", &files)]), spec);
    t.release.wait_completed("1.0.0");
    assert!(t.cluster.list("ConfigMap").is_empty());

    let env =
        "spec: {template: {spec: {containers: [{name: main, env: [{name: SITE, value: north}]}]}}}";
    t.release.set(json!({
        "patches": [{"target": {"kind": "Deployment"}, "patch": env}],
        "imageMirrors": [{"source": "quay.io", "mirror": "site.example/quay"}],
        "capabilities": ["Metrics"],
        "profile": "edge",
    }));
    assert_eq!(t.release.wait_completed("1.0.0")["desired"]["revision"], 2);
    let container = t
        .object("Deployment", "web")
        .field("/spec/template/spec/containers/0");
    assert_eq!(
        (&container["image"], &container["env"][0]["value"]),
        (&json!("site.example/quay/team/web:1"), &json!("north"))
    );
    assert_eq!(t.cluster.list("ConfigMap").len(), 2);

    t.release.set(json!({"capabilities": []}));
    assert_eq!(
        t.release.wait_completed("1.0.0")["capabilities"]["enabled"],
        json!(["Metrics"])
    );
    assert!(t.object("ConfigMap", "metrics").exists());

    t.release
        .set(json!({"patches": [{"target": {"name": "typo"}, "patch": env}]}));
    assert!(t.release.wait_rejected("LoadPayload").contains("typo"));
}
