//! Differential tests of updates, on seeded pairs of manifests.
//!
//! An update from A to B must give what a fresh install of B gives, and must do what `relsync plan`
//! said. The fresh install is a plain server-side apply, so it shares no code with relsync.

mod shapes;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use serde_json::{Value, json};

use crate::http::{self, Method};
use crate::{Client, Fixture};
use shapes::{Origin, Pair};

const TIMEOUT: Duration = Duration::from_mins(3);
/// Fields whose values the API server picks, so that two installs differ.
const ALLOCATED: [&str; 4] = ["clusterIP", "clusterIPs", "nodePort", "healthCheckNodePort"];

/// What a run found. Each finding names its seed.
#[derive(Debug, Default)]
pub struct Findings {
    /// Objects that differ from a fresh install.
    pub unlike_install: Vec<String>,
    /// Objects to which something else happened than the plan said.
    pub unlike_plan: Vec<String>,
    /// How many objects the update wrote or deleted.
    pub changed: usize,
}

/// Rolls out one release with the first manifest of each seed's pair, then one with the second.
pub fn run(t: &Fixture, seeds: Range<u64>) -> Findings {
    let group = format!("{}.example", t.name);
    let pairs: Vec<_> = seeds.map(|seed| Pair::generate(seed, &group)).collect();
    let definition = shapes::crd(&group);
    t.cluster.apply(&definition);
    t.object("CustomResourceDefinition", &format!("widgets.{group}"))
        .wait_condition("Established", "True");
    for pair in &pairs {
        pair.preinstall(&t.cluster);
    }
    let publish = |version, manifests: Vec<&Value>| {
        let documents = manifests.into_iter().chain([&definition]);
        let text = String::from_iter(documents.map(|it| format!("---\n{it}\n")));
        t.publish(version, &[("all.yaml", &text)])
    };
    let release = t.release.within(TIMEOUT);
    let shipped = pairs.iter().filter(|it| it.is_in_first_release);
    release.request_with(
        &publish("1.0.0", shipped.filter_map(|it| it.a.as_ref()).collect()),
        json!({"rollout": {"waitForHealth": false}, "pruneLimit": {"percent": 100}}),
    );
    release.wait_completed("1.0.0");

    let read = |client: &Client| Vec::from_iter(pairs.iter().map(|it| it.read(client)));
    let before = read(&t.cluster);
    let image = publish(
        "2.0.0",
        pairs.iter().filter_map(|it| it.b.as_ref()).collect(),
    );
    let plan = t
        .relsync(&["plan", &t.name, "-ojson", "--to-image", &image])
        .args(["--namespace", &t.operator_namespace])
        .timeout(TIMEOUT)
        .output();
    let plan: Value = serde_json::from_str(&plan.stdout).expect(&plan.stderr);
    assert_eq!(plan["result"], "Changes", "{}", plan["refusal"]);
    release.request(&image);
    release.wait_completed("2.0.0");
    let after = read(&t.cluster);

    let namespace = format!("{}-fresh", t.name);
    t.cluster.create_namespace(&namespace);
    let fresh = t.cluster.in_namespace(&namespace);
    let mut findings = Findings::default();
    for ((pair, before), after) in pairs.iter().zip(before).zip(after) {
        let installed = pair.b.as_ref().map(|b| fresh.apply(b).remove(0));
        let [updated, installed] = [&after, &installed].map(|it| it.as_ref().map(content));
        if updated != installed {
            let (updated, installed) = (json!(updated), json!(installed));
            let finding = format!("{pair}\n  updated: {updated}\n  fresh:   {installed}");
            findings.unlike_install.push(finding);
        }
        let mut changes = plan["changes"].as_array().into_iter().flatten();
        let change = changes.find(|change| change["name"] == pair.name);
        findings.changed += usize::from(before != after);
        if let Err(finding) = compare_with_plan(change.unwrap_or(&Value::Null), before, after) {
            findings.unlike_plan.push(format!("{pair}\n  {finding}"));
        }
    }
    findings
}

impl Pair {
    /// Creates the first manifest's object as another installer would, if one does.
    fn preinstall(&self, cluster: &Client) {
        let Some(manifest) = &self.a else { return };
        let installer = format!("installer-{}", self.name);
        match self.origin {
            Origin::Relsync => {}
            Origin::Applied => drop(cluster.as_manager(&installer).apply(manifest)),
            Origin::Created => {
                let path = cluster.await_resource(&self.kind).path(&cluster.namespace);
                let request = cluster.request(Method::POST, &path);
                let request = request.query(&[("fieldManager", installer)]);
                let created = http::send(request.json(manifest));
                created.and_then(http::Response::success).expect("a create");
            }
        }
    }

    fn read(&self, cluster: &Client) -> Option<Value> {
        cluster.object(&self.kind, &self.name).get()
    }
}

/// What a plan's diff covers of `object`.
fn planned_part(mut object: Value) -> Value {
    remove(&mut object, "", &["status"]);
    let bookkeeping = [
        "creationTimestamp",
        "generation",
        "managedFields",
        "resourceVersion",
        "uid",
    ];
    remove(&mut object, "/metadata", &bookkeeping);
    // The API server counts a DaemonSet's templates in this annotation.
    let counter = "deprecated.daemonset.template.generation";
    remove(
        &mut object,
        "/metadata/annotations",
        &["relsync.dev/hash", counter],
    );
    remove_if_empty(&mut object, "annotations");
    object
}

/// What two installs of one manifest have in common.
fn content(object: &Value) -> Value {
    fn mask(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(mask),
            Value::Object(fields) => fields.iter_mut().for_each(|(name, value)| {
                match ALLOCATED.contains(&name.as_str()) {
                    true => *value = "allocated".into(),
                    false => mask(value),
                }
            }),
            _ => {}
        }
    }
    let mut object = planned_part(object.clone());
    remove(&mut object, "/metadata", &["namespace"]);
    remove(&mut object, "/metadata/labels", &["relsync.dev/release"]);
    remove_if_empty(&mut object, "labels");
    mask(&mut object);
    object
}

fn remove(object: &mut Value, pointer: &str, names: &[&str]) {
    if let Some(Value::Object(fields)) = object.pointer_mut(pointer) {
        fields.retain(|name, _| !names.contains(&name.as_str()));
    }
}

fn remove_if_empty(object: &mut Value, section: &str) {
    if object["metadata"][section] == json!({}) {
        remove(object, "/metadata", &[section]);
    }
}

fn compare_with_plan(
    change: &Value,
    before: Option<Value>,
    after: Option<Value>,
) -> Result<(), String> {
    let uid = |object: &Value| object["metadata"]["uid"].clone();
    let (happened, states) = match (before, after) {
        (None, None) => (None, None),
        (None, Some(_)) => (Some("Create"), None),
        (Some(_), None) => (Some("Prune"), None),
        (Some(before), Some(after)) if uid(&before) != uid(&after) => (Some("Recreate"), None),
        (Some(before), Some(after)) => {
            let states = [before, after].map(planned_part);
            ((states[0] != states[1]).then_some("Change"), Some(states))
        }
    };
    if change["action"].as_str() != happened {
        return Err(format!("planned {change}, but {happened:?} happened"));
    }
    // A plan hides a Secret's values.
    let Some([before, after]) = states.filter(|[it, _]| it["kind"] != "Secret") else {
        return Ok(());
    };
    // The lines before, less the diff's removals, plus its additions, must be the lines after.
    let mut surplus = BTreeMap::<String, i32>::new();
    let mut count = |line: &str, by| {
        if !ALLOCATED.iter().any(|name| line.contains(name)) {
            *surplus
                .entry(line.trim_start_matches([' ', '-']).to_owned())
                .or_default() += by;
        }
    };
    for (state, by) in [(before, 1), (after, -1)] {
        let text = serde_saphyr::to_string(&state).expect("JSON is YAML");
        text.lines().for_each(|line| count(line, by));
    }
    let diff = change["diff"].as_str().unwrap_or_default();
    for line in diff.lines() {
        match line.split_at_checked(1) {
            Some(("+", added)) => count(added, 1),
            Some(("-", removed)) => count(removed, -1),
            _ => {}
        }
    }
    surplus.retain(|_, count| *count != 0);
    match surplus.is_empty() {
        true => Ok(()),
        false => Err(format!("the plan is off by {surplus:?}: {change}")),
    }
}
