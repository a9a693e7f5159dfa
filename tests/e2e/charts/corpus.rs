//! Five published charts as one release, at two sites.

use std::{collections::BTreeSet, path::Path};

use super::*;

const PARAMETERS: &str = "parameters:
  domain: {type: string}
  replicas: {type: integer, default: 1}
  admin: {generate: {password: {}}}
  monitoring: {generate: {password: {}}}
examples: [{name: one, parameters: {domain: a.example}}]
";
/// The component, the chart, which is also the release name and the namespace, and its values.
const CHARTS: [(&str, &str, &str); 5] = [
    ("10-certs", "cert-manager", "{crds: {enabled: true}}"),
    (
        "20-storage",
        "longhorn",
        "{persistence: {defaultClassReplicaCount: REPLICAS}}",
    ),
    (
        "30-monitoring",
        "kube-prometheus-stack",
        "{grafana: {adminPassword: MONITORING}, prometheus: {prometheusSpec: {replicas: REPLICAS}}}",
    ),
    (
        "40-grafana",
        "grafana",
        "{adminPassword: ADMIN, env: {PUBLIC_HOST: DOMAIN}, podLabels: {build: VERSION}}",
    ),
    (
        "40-ingress",
        "ingress-nginx",
        "{controller: {replicaCount: REPLICAS}}",
    ),
];

fn values(template: &str, version: &str, value_of: impl Fn(&str) -> String) -> String {
    let names = ["domain", "replicas", "admin", "monitoring"];
    names
        .iter()
        .fold(template.replace("VERSION", version), |text, name| {
            text.replace(&name.to_uppercase(), &value_of(name))
        })
}

/// Finishes each hook's Job until `version` has completed. Returns the names of those that ran.
fn roll_out(t: &Fixture, version: &str) -> BTreeSet<String> {
    let mut ran = BTreeSet::new();
    within(
        Duration::from_mins(5),
        &format!("{version} completes"),
        || {
            for mut job in t.cluster.in_namespace("").list("Job") {
                // The items of a list have no kind.
                job["kind"] = json!("Job");
                let name = ["namespace", "name"]
                    .map(|it| job["metadata"][it].as_str().unwrap())
                    .join("/");
                if job["status"]["conditions"].is_null()
                    && t.object("Job", &name).try_mark_ready(&job)
                {
                    ran.insert(name);
                }
            }
            let newest = &t.release.status()["history"][0];
            newest["version"] == version && newest["state"] == "Completed"
        },
    );
    ran
}

/// Checks that the cluster has what `helm template` gives for the site's values. Returns its passwords.
fn compare_with_helm(t: &Fixture, corpus: &Path, version: &str, site: &Value) -> [String; 2] {
    let passwords = [
        "grafana/grafana",
        "kube-prometheus-stack/kube-prometheus-stack-grafana",
    ]
    .map(|name| secret_text(&t.object("Secret", name), "admin-password"));
    let value_of = |name: &str| match name {
        "admin" => json!(passwords[0]).to_string(),
        "monitoring" => json!(passwords[1]).to_string(),
        _ => site[name].to_string(),
    };
    for (_, chart, template) in CHARTS {
        let flags = [
            "--include-crds",
            "--no-hooks",
            "--skip-tests",
            "--values=-",
            "--kube-version=1.34.3",
            "--api-versions=policy/v1/PodDisruptionBudget,monitoring.coreos.com/v1",
        ];
        let helm = Run::tool("helm", &["template", chart, "-n", chart])
            .arg(corpus.join(chart))
            .args(flags);
        let expected = helm.stdin(&values(template, version, value_of)).ok();
        // A server-side apply of equal objects under relsync's own name changes only relsync's marks.
        let diff = t
            .plane
            .kubectl(&[
                "diff",
                "--server-side",
                "--field-manager=relsync",
                "-f",
                "-",
            ])
            .stdin(&expected)
            .output();
        assert_eq!(diff.stderr, "");
        let changed = diff.stdout.lines().filter(|it| {
            it.starts_with(['+', '-']) && !it.starts_with("+++") && !it.starts_with("---")
        });
        let is_mark = |line: &&str| {
            line.contains("relsync.dev/")
                || ["annotations:", "labels:"].contains(&line[1..].trim())
                || line[1..].trim().starts_with("generation:")
        };
        assert_eq!(
            Vec::from_iter(changed.filter(|it| !is_mark(it))),
            [""; 0],
            "{chart}"
        );
        assert_has(&diff.stdout, &["relsync.dev/hash"]);
    }
    passwords
}

#[test]
fn two_sites_install_update_and_roll_back_five_charts_with_their_own_values() {
    let can_run = |_: &_| tools::slow_tests_wanted() && tools::available(&["helm"]);
    let Some(corpus) = tools::corpus("charts").filter(can_run) else {
        return;
    };
    // Longhorn's containers are privileged.
    let plane = || ControlPlane::builder().flag("--allow-privileged").start();
    let (north, mut images) = (Fixture::on(plane(), "north"), Vec::new());
    for version in ["1.0.0", "1.1.0"] {
        let chart = |(component, chart, template): (&str, &str, &str)| {
            let values = values(template, version, |name| {
                format!("'${{{{ params.{name} }}}}'")
            });
            format!(
                "- {{component: {component}, chart: {:?}, releaseName: {chart}, namespace: {chart}, values: {values}}}\n",
                corpus.join(chart)
            )
        };
        images.push(north.publish(
            version,
            &[(
                "release.yaml",
                &format!("{PARAMETERS}charts:\n{}", CHARTS.map(chart).concat()),
            )],
        ));
    }
    let run = |t: &Fixture, site: Value| {
        let spec = json!({"parameters": site, "verification": north.signer.verification(), "rollout": {"waitForHealth": false}});
        t.release.request_with(&images[0], spec);
        let installed = roll_out(t, "1.0.0");
        assert!(
            installed.contains("cert-manager/cert-manager-startupapicheck"),
            "{installed:?}"
        );
        assert!(
            !installed.iter().any(|it| it.contains("longhorn")),
            "{installed:?}"
        );
        let passwords = compare_with_helm(t, &corpus, "1.0.0", &site);
        t.release.request(&images[1]);
        let upgraded = roll_out(t, "1.1.0");
        assert!(
            upgraded.contains("longhorn/longhorn-post-upgrade"),
            "{upgraded:?}"
        );
        assert_eq!(compare_with_helm(t, &corpus, "1.1.0", &site), passwords);
        t.relsync(&["rollback", &t.name]).ok();
        roll_out(t, "1.0.0");
        assert_eq!(compare_with_helm(t, &corpus, "1.0.0", &site), passwords);
        passwords
    };
    let of_north = run(&north, json!({"domain": "north.example", "replicas": 1}));
    let south = Fixture::on(plane(), "south");
    let of_south = run(&south, json!({"domain": "south.example", "replicas": 3}));
    assert_eq!(BTreeSet::from_iter([of_north, of_south].concat()).len(), 4);
}
