//! What status says when real Pods do not start.

use relsync_lab::prelude::*;
use relsync_lab::{Node, Operator};

use super::Site;

/// A workload `name` with one container, after merging these fields into its Pod and its container.
fn workload(node: &Node, kind: &str, name: &str, mut pod: Value, mut container: Value) -> Value {
    container["name"] = json!("app");
    for (field, default) in [
        ("image", json!(node.busybox)),
        ("args", json!(["sleep", "9999"])),
    ] {
        container
            .as_object_mut()
            .unwrap()
            .entry(field)
            .or_insert(default);
    }
    (pod["containers"], pod["terminationGracePeriodSeconds"]) = (json!([container]), json!(1));
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let (api, spec) = match kind {
        "Job" => ("batch/v1", json!({"template": template, "backoffLimit": 0})),
        _ => (
            "apps/v1",
            json!({"template": template, "selector": {"matchLabels": labels}}),
        ),
    };
    json!({"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn script(text: &str) -> Value {
    json!({"args": ["sh", "-c", text]})
}

fn start_operator(node: &Node) -> Operator {
    node.plane.install_crds();
    node.plane.client().create_namespace("relsync-system");
    let mut operator = Operator::new(node.plane.kubeconfig("admin"), "relsync-system");
    operator.start();
    operator
}

#[test]
fn status_names_why_pods_do_not_run_and_a_late_crash_is_rolled_back() {
    Node::test(|node| {
        let (_operator, site) = (start_operator(node), Site::new(node));
        let of = |kind, name, pod, container| workload(node, kind, name, pod, container);
        let deployment = |name, pod, container| of("Deployment", name, pod, container);
        let in_namespace = |name| {
            site.cluster.create_namespace(name);
            let mut workload = of("StatefulSet", name, json!({}), json!({}));
            workload["metadata"]["namespace"] = json!(name);
            workload
        };
        let (quota, strict) = (in_namespace("quota"), in_namespace("strict"));
        site.cluster.apply("{apiVersion: v1, kind: ResourceQuota, metadata: {name: q, namespace: quota}, spec: {hard: {pods: '0'}}}");
        site.cluster
            .object("ResourceQuota", "quota/q")
            .wait_for("/status/used/pods", "0");
        let enforce =
            json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
        site.cluster.object("Namespace", "strict").patch(enforce);
        let mut hungry =
            script("/bin/busybox sleep 1; exec /bin/busybox dd if=/dev/zero of=/dev/null bs=200M");
        hungry["resources"] = json!({"limits": {"memory": "32Mi"}});
        // Without a probe, a container counts as ready for the moment that it runs.
        let never_ready = |mut container: Value| {
            container["readinessProbe"] = json!({"tcpSocket": {"port": 1}});
            container
        };
        let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "claim"},
            "spec": {"storageClassName": "fast", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
        let none = || json!({});
        let cases = [
            (
                deployment(
                    "pull",
                    none(),
                    json!({"image": format!("{}/busybox:typo", node.registry.host())}),
                ),
                "cannot pull image",
            ),
            (
                deployment("crash", none(), never_ready(script("exit 3"))),
                "ended with exit code 3 (Error)",
            ),
            (
                deployment("oom", none(), never_ready(hungry)),
                "ran out of memory (OOMKilled",
            ),
            (
                deployment(
                    "huge",
                    none(),
                    json!({"resources": {"requests": {"cpu": "999"}}}),
                ),
                "Insufficient cpu",
            ),
            (
                of(
                    "DaemonSet",
                    "env",
                    none(),
                    json!({"envFrom": [{"secretRef": {"name": "db"}}]}),
                ),
                r#"secret "db" not found"#,
            ),
            (
                deployment(
                    "volume",
                    json!({"volumes": [{"name": "v", "secret": {"secretName": "tls"}}]}),
                    json!({"volumeMounts": [{"name": "v", "mountPath": "/v"}]}),
                ),
                r#"secret "tls" not found"#,
            ),
            (
                of(
                    "Job",
                    "migrate",
                    json!({"restartPolicy": "Never"}),
                    script("exit 7"),
                ),
                "container app ended with exit code 7",
            ),
            (claim, "StorageClass fast does not exist"),
            (quota, "exceeded quota: q"),
            (strict, r#"violates PodSecurity "restricted"#),
        ];
        let name = |object: &Value| object["metadata"]["name"].as_str().unwrap().to_owned();
        let files = cases
            .each_ref()
            .map(|(it, _)| (format!("10-{}/a.yaml", name(it)), it.to_string()));
        // The dry run foresees the Pod Security denial.

        site.request(
            "1.0.0",
            &files.each_ref().map(|(path, text)| (&**path, &**text)),
        );
        site.release
            .wait_message("ReleaseAccepted", "False", "its Pods would be denied");
        site.release
            .set(json!({"desiredUpdate": {"waive": [{"check": "DryRun", "version": "1.0.0"}]}}));
        for (object, cause) in &cases {
            let subject = format!("/{}: ", name(object));
            within(
                Duration::from_secs(120),
                &format!("status says {subject}{cause}"),
                || {
                    let screen = node.plane.relsync(&["status", "platform"]).ok();
                    let found = screen
                        .lines()
                        .any(|it| it.contains(&subject) && it.contains(cause));
                    found.then_some(()).ok_or(screen)
                },
            );
        }

        site.release.set(json!({"pruneLimit": {"percent": 100}}));
        let web = |text| deployment("web", none(), script(text)).to_string();
        site.request(
            "1.1.0",
            &[("web.yaml", &web("exec /bin/busybox sleep 9999"))],
        );
        site.release.wait_completed("1.1.0");
        site.release.set(json!({"rollout": {"autoRollback": true, "progressDeadline": "10s", "minHealthyTime": "12s"}}));
        site.request(
            "1.2.0",
            &[("web.yaml", &web("/bin/busybox sleep 5; exit 4"))],
        );
        let message = site
            .release
            .wait_message("ReleaseAccepted", "False", "exit code 4");
        assert!(message.contains("web"), "{message}");
        assert!(site.release.history().contains(&"1.2.0 Partial".to_owned()));
    });
}
