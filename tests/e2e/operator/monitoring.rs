//! What `manifests/monitoring` and `manifests/argocd` ship, in the programs that read it.

use std::path::PathBuf;

use relsync_lab::prelude::*;
use relsync_lab::{Process, free_port, http};

fn text(path: &str) -> String {
    std::fs::read_to_string(tools::workspace_root().join(path)).unwrap()
}

fn document(path: &str) -> Value {
    serde_saphyr::from_str(&text(path)).unwrap()
}

fn rules() -> Value {
    document("manifests/monitoring/prometheusrule.yaml")["spec"].take()
}

fn folder(files: &[(&str, &str)]) -> PathBuf {
    let dir = scratch_dir("monitoring");
    write_files(&dir, files);
    dir
}

#[test]
fn every_alert_passes_its_rule_tests_and_has_a_runbook() {
    let cases = include_str!("monitoring/rules.yaml");
    let (rules, runbook) = (rules(), text("docs/alerts.md"));
    for rule in rules["groups"][0]["rules"].as_array().unwrap() {
        if let Some(alert) = rule["alert"].as_str() {
            assert!(cases.contains(alert), "{alert} has no test");
            assert!(runbook.contains(&format!("### {alert}\n")), "{alert}");
            let link = format!("docs/alerts.md#{}", alert.to_lowercase());
            assert_eq!(rule["annotations"]["runbook"], link);
        }
    }
    if tools::available(&["promtool"]) {
        let dir = folder(&[
            ("cases.yaml", cases),
            ("relsync.rules.yaml", &rules.to_string()),
        ]);
        Run::tool("promtool", &["test", "rules", "cases.yaml"])
            .dir(dir)
            .ok();
    }
}

#[test]
fn the_service_monitor_selects_the_shipped_service() {
    let built = |path: &str, kind: &str| {
        let kustomize = Run::tool("kubectl", &["kustomize", path]);
        let all: Vec<Value> =
            serde_saphyr::from_multiple(&kustomize.dir(tools::workspace_root()).ok()).unwrap();
        all.into_iter()
            .find(|object| object["kind"] == kind)
            .unwrap()
    };
    let service = built("manifests", "Service");
    let monitor = built("manifests/monitoring", "ServiceMonitor");
    let (metadata, spec) = (&service["metadata"], &monitor["spec"]);
    assert_eq!(monitor["metadata"]["namespace"], metadata["namespace"]);
    for (label, value) in spec["selector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(&metadata["labels"][label], value);
    }
    assert_eq!(
        spec["endpoints"][0]["port"],
        service["spec"]["ports"][0]["name"]
    );
}

struct Prometheus {
    address: String,
    _process: Process,
}

impl Prometheus {
    fn start(target: &str, rules: &str) -> Self {
        let config = json!({
            "global": {"scrape_interval": "250ms", "evaluation_interval": "250ms"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [{"job_name": "relsync", "static_configs": [{"targets": [target]}]}],
        });
        let dir = folder(&[("config.yaml", &config.to_string()), ("rules.yaml", rules)]);
        let address = format!("127.0.0.1:{}", free_port());
        let flags = ["--config.file=config.yaml", "--storage.tsdb.path=data"];
        let run = Run::tool("prometheus", &flags).args(["--web.listen-address", &address]);
        let mut process = run.dir(dir).start();
        process.wait_ready("Prometheus", || {
            http::get(&format!("http://{address}/-/ready")).is_ok_and(|reply| reply.is_success())
        });
        Self {
            address,
            _process: process,
        }
    }

    fn has(&self, query: &str) -> bool {
        let request = http::client(None).get(format!("http://{}/api/v1/query", self.address));
        let reply = http::send(request.query(&[("query", query)])).and_then(|r| r.success());
        reply.unwrap().json()["data"]["result"] != json!([])
    }
}

#[test]
fn prometheus_fires_and_resolves_the_alert_and_answers_every_dashboard_query() {
    if !tools::available(&["prometheus"]) {
        return;
    }
    let mut t = Fixture::new("prometheus");
    // Only the hour is shortened.
    let rules = rules().to_string().replace(">= 3600", ">= 2");
    let prometheus = Prometheus::start(&t.operator.address(), &rules);

    let component = "apiVersion: relsync.dev/v1\nkind: ClusterComponent\nmetadata: {name: $NAME}\n";
    let kept = config_map("kept", "1") + "---\n" + component;
    let files = [("a.yaml", &*kept), ("b.yaml", &config_map("dropped", "1"))];
    t.release.request(&t.publish("2.0.0", &files));
    let component = t.object("ClusterComponent", "$NAME");
    component.wait_exists();
    let condition =
        |kind, status| json!({"type": kind, "status": status, "reason": "Test", "message": ""});
    let conditions = [
        ("Available", "True"),
        ("Progressing", "False"),
        ("Degraded", "False"),
    ];
    component.patch_status(json!({"conditions": conditions.map(|(k, s)| condition(k, s))}));
    t.release.wait_completed("2.0.0");
    t.install("2.0.1", &files[..1]);
    t.object("ConfigMap", "kept").delete();
    t.object("ConfigMap", "kept").wait_exists();

    let firing = r#"ALERTS{alertname="ClusterReleaseNotAccepted", alertstate="firing"}"#;
    t.release.request(&t.publish("1.0.0", &files[..1]));
    t.release.wait_rejected("PreconditionChecks");
    eventually("the alert fires", || prometheus.has(firing));

    let dashboard: Value =
        serde_json::from_str(&text("manifests/monitoring/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    for target in panels.flat_map(|panel| panel["targets"].as_array().unwrap()) {
        let query = target["expr"].as_str().unwrap();
        let query = query
            .replace("$name", ".+")
            .replace("$__rate_interval", "1m");
        eventually(&format!("{query} has data"), || prometheus.has(&query));
    }

    let metrics = t.operator.metrics();
    let documented = text("docs/alerts.md");
    for line in metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE "))
    {
        let name = line.split(' ').next().unwrap();
        assert!(
            documented.contains(&format!("| `{name}")),
            "{name} is not documented"
        );
    }

    let since = |t: &Fixture| {
        t.operator
            .metric("relsync_release_unaccepted_since_timestamp_seconds", &[])
    };
    let before = since(&t).unwrap();
    t.operator.kill();
    eventually("the scrape fails", || prometheus.has("up == 0"));
    consistently(Duration::from_secs(1), "the alert fires", || {
        prometheus.has(firing)
    });
    t.release.request(&t.publish_unsigned("3.0.0", &files));
    t.operator.start();
    t.release.wait_rejected("VerifyPayload");
    eventually("the new reason is scraped", || {
        assert!(prometheus.has(firing));
        prometheus.has(r#"relsync_release_condition{reason="VerifyPayload"}"#)
    });
    assert_eq!(since(&t), Some(before));

    t.relsync(&["update", &t.name, "--clear"]).ok();
    eventually("the alert resolves", || !prometheus.has(firing));
}

/// `value` as a Lua expression.
fn lua(value: &Value) -> String {
    let table = |items: Vec<String>| format!("{{{}}}", items.join(", "));
    match value {
        Value::Array(items) => table(items.iter().map(lua).collect()),
        Value::Object(fields) => table(Vec::from_iter(
            fields.iter().map(|(k, v)| format!("[{k:?}] = {}", lua(v))),
        )),
        Value::Null => "nil".into(),
        scalar => scalar.to_string(),
    }
}

#[test]
fn argo_cd_tells_healthy_progressing_degraded_and_suspended_apart() {
    if !tools::available(&["lua5.1"]) {
        return;
    }
    let patch = document("manifests/argocd/health.yaml");
    let script = &patch["data"]["resource.customizations.health.relsync.dev_ClusterRelease"];
    let health = |generation: u32, suspend: bool, statuses: Option<[&str; 3]>| {
        let status = statuses.map(|statuses| {
            let conditions = ["ReleaseAccepted", "Failing", "Ready"]
                .into_iter()
                .zip(statuses);
            let conditions =
                conditions.map(|(kind, is)| json!({"type": kind, "status": is, "message": kind}));
            json!({"observedGeneration": 1, "conditions": Vec::from_iter(conditions)})
        });
        let object = json!({"metadata": {"generation": generation}, "spec": {"suspend": suspend}, "status": status});
        // Argo CD runs Lua 5.1, by default without most of its libraries.
        let program = format!(
            "local check = function()\n{}\nend
            local health = setfenv(check, {{obj = {}, ipairs = ipairs}})()
            print(health.status .. ': ' .. health.message)",
            script.as_str().unwrap(),
            lua(&object),
        );
        Run::tool("lua5.1", &["-"]).stdin(&program).ok()
    };
    for (statuses, expected) in [
        (["True", "False", "True"], "Healthy: Ready"),
        (["True", "False", "False"], "Progressing: Ready"),
        (["Unknown", "True", "False"], "Progressing: Ready"),
        (["False", "False", "False"], "Degraded: ReleaseAccepted"),
        (["True", "True", "False"], "Degraded: Failing"),
    ] {
        assert_eq!(health(1, false, Some(statuses)), expected);
        assert!(health(2, false, Some(statuses)).starts_with("Progressing: Waiting"));
    }
    assert!(health(1, false, None).starts_with("Progressing: Waiting"));
    assert_eq!(
        health(1, true, Some(["True", "False", "False"])),
        "Suspended: Ready"
    );
}
