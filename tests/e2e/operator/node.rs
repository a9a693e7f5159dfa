//! The operator as a Pod, from the shipped manifests, rolling out real Pods.

use relsync_lab::manifest::annotated;
use relsync_lab::prelude::*;
use relsync_lab::{Client, Node, Release, http};

use crate::cli::install::kustomize_overlay;
use crate::day_two::support_bundle::contents;

mod charts;
mod root_causes;

const OPERATORS: &str = "app.kubernetes.io/name=relsync";

#[test]
fn levels_wait_for_real_readiness_and_a_migration_even_if_the_leader_is_deleted() {
    Node::test(|node| {
        let site = Site::installed_by_kustomize(node);
        let platform = |version| {
            // It fails for good unless the database of its own release answers.
            let script = format!("[ $(wget -qO- http://$DB_SERVICE_HOST/ready) = {version} ]");
            let long_waiting =
                format!("for i in 1 2 3 4 5; do {script} && exit; sleep 1; done; exit 1");
            let migration = job("migrate", &node.busybox)
                + &format!(
                    "        args: {}\n  backoffLimit: 0\n",
                    json!(["sh", "-c", long_waiting])
                );
            site.request(
                version,
                &[
                    (
                        "10-db/db.yaml",
                        &(site.server("db", version) + &config_map("db", "x") + DB_SERVICE),
                    ),
                    ("20-migrate/job.yaml", &migration),
                    ("30-app/app.yaml", &config_map("app", version)),
                ],
            );
        };
        let (migration, app) = (
            site.cluster.object("Job", "migrate"),
            site.cluster.object("ConfigMap", "app"),
        );

        platform("1.0.0");
        let db = site.running_pod("db", "1.0.0");
        site.release.wait_message("Progressing", "True", "db");
        assert!(!migration.exists() && !app.exists());
        site.make_ready(&db);
        site.release.wait_completed("1.0.0");
        assert_eq!(migration.condition("Complete")["status"], "True");
        let first_run = migration.uid();

        platform("1.1.0");
        let db = site.running_pod("db", "1.1.0");
        let leader = site.leader();
        site.cluster
            .object("Pod", &format!("relsync-system/{leader}"))
            .delete();
        eventually("another Pod leads", || site.leader() != leader);
        assert_eq!(
            (migration.uid(), app.field("/data/value")),
            (first_run.clone(), json!("1.0.0"))
        );
        site.make_ready(&db);

        app.wait_for("/data/value", "1.1.0");
        assert_ne!(migration.uid(), first_run);
        assert_eq!(migration.condition("Complete")["status"], "True");
        site.release.wait_completed("1.1.0");
        assert_eq!(
            site.release.history(),
            ["1.1.0 Completed", "1.0.0 Completed"]
        );
    });
}

#[test]
fn each_pod_keeps_its_own_config_through_an_update_a_crash_loop_and_a_rollback() {
    Node::test(|node| {
        let site = Site::installed_by_kustomize(node);
        let request = |version, server: String| {
            let config = annotated(&config_map("web", version), "relsync.dev/versioned", "true");
            site.request(version, &[("web.yaml", &(config + &server))]);
        };
        let config_of = |pod: &Value| {
            let name = &pod["spec"]["volumes"][0]["configMap"]["name"];
            site.cluster.object("ConfigMap", name.as_str().unwrap())
        };
        request("1.0.0", site.server("web", "1.0.0"));
        let old = site.running_pod("web", "1.0.0");
        site.make_ready(&old);
        site.release.wait_completed("1.0.0");

        request("1.1.0", site.server("web", "1.1.0"));
        let new = site.running_pod("web", "1.1.0");
        // Long enough for kubelet to refresh a mounted ConfigMap that was changed in place.
        consistently(
            Duration::from_secs(4),
            "each Pod reads its own config",
            || served_config(&old) == "1.0.0" && served_config(&new) == "1.1.0",
        );
        site.make_ready(&new);
        site.release.wait_completed("1.1.0");
        config_of(&old).wait_gone();

        let crashing = site
            .server("web", "1.2.0")
            .replace("httpd", "echo, last, words");
        request("1.2.0", crashing + "  progressDeadlineSeconds: 5\n");
        site.release.wait_message("Failing", "True", "web");
        assert!(
            site.release.condition("Available")["message"]
                .as_str()
                .unwrap()
                .contains("1.1.0")
        );
        assert_eq!(served_config(&new), "1.1.0");

        let archive = scratch_dir("bundle").join("bundle.tar.gz");
        eventually("a support bundle has the logs and the metrics", || {
            node.plane
                .relsync(&["support-bundle", "platform", "--out"])
                .arg(&archive)
                .ok();
            let text = contents(&archive);
            let wanted = [".log\nlast words", "relsync_build_info", "operator.log\n"];
            if wanted.iter().all(|part| text.contains(part)) {
                Ok(())
            } else {
                Err(text.rsplit("== ").next().unwrap().to_owned())
            }
        });

        node.plane.relsync(&["rollback", "platform", "--wait"]).ok();
        site.release.wait_completed("1.1.0");
        assert_eq!(
            site.release.history()[..2],
            ["1.1.0 Completed", "1.2.0 Partial"]
        );
        eventually("the crashing Pod is gone", || {
            site.pods("default", "version=1.2.0").is_empty()
        });
        assert_eq!(served_config(&new), "1.1.0");
    });
}

#[test]
fn the_operator_updates_itself_and_outlives_a_broken_image() {
    Node::test(|node| {
        let first = node.operator_image();
        node.plane
            .relsync(&["install", "--image", &first, "--wait"])
            .ok();
        let site = Site::new(node);
        let request = |version, image: &str, more: &str| {
            let operator = relsync(&["install", "--image", image, "--print"]).ok();
            let app = config_map("app", version) + more;
            site.request(
                version,
                &[("00-relsync/relsync.yaml", &operator), ("app.yaml", &app)],
            );
        };
        let app = site.cluster.object("ConfigMap", "app");
        let leaders_image = || {
            let pod = site
                .cluster
                .object("Pod", &format!("relsync-system/{}", site.leader()));
            Some(pod.get()?["spec"]["containers"][0]["image"].clone())
        };
        request("1.0.0", &first, "");
        site.release.wait_completed("1.0.0");

        let second = node.registry.tag(&first, "second");
        let unready = site.server("app", "1.1.0");
        request("1.1.0", &second, &unready);
        let pod = site.running_pod("app", "1.1.0");
        eventually("a new Pod leads", || {
            leaders_image().is_some_and(|image| image == second)
        });
        assert_eq!(site.release.history()[0], "1.1.0 Partial");
        site.make_ready(&pod);
        site.release.wait_completed("1.1.0");
        assert_eq!(
            site.release.history(),
            ["1.1.0 Completed", "1.0.0 Completed"]
        );

        let leader = site.leader();
        request("1.2.0", &node.busybox, &unready);
        eventually("the new Pod has crashed", || {
            let pods = site.pods("relsync-system", OPERATORS);
            pods.iter()
                .any(|pod| pod["status"]["containerStatuses"][0]["restartCount"].as_u64() > Some(0))
        });
        app.delete();
        assert_eq!(app.wait_exists()["data"]["value"], "1.1.0");
        assert_eq!(site.leader(), leader);

        node.plane.relsync(&["rollback", "platform", "--wait"]).ok();
        site.release.wait_completed("1.1.0");
        assert_eq!(site.leader(), leader);
    });
}

const DB_SERVICE: &str = "---
apiVersion: v1
kind: Service
metadata: {name: db}
spec:
  selector: {app: db}
  ports: [{port: 80, targetPort: 8080}]
";

/// A node on which the operator runs, and the ClusterRelease `platform`.
struct Site<'a> {
    node: &'a Node,
    cluster: Client,
    signer: Signer,
    release: Release,
}

impl<'a> Site<'a> {
    fn new(node: &'a Node) -> Self {
        let (cluster, signer) = (node.plane.client(), Signer::generate());
        let spec = json!({"verification": signer.verification(), "registry": {"plainHTTP": true}});
        let release = Release::new(&cluster, "platform", json!({}), spec);
        Self {
            node,
            cluster,
            signer,
            release,
        }
    }

    fn installed_by_kustomize(node: &'a Node) -> Self {
        node.plane
            .kubectl(&["apply", "-k"])
            .arg(kustomize_overlay(&node.operator_image()))
            .ok();
        let site = Self::new(node);
        site.cluster
            .object("Deployment", "relsync-system/relsync")
            .wait_for("/status/readyReplicas", 2);
        site
    }

    fn request(&self, version: &str, files: &[(&str, &str)]) {
        let dir = scratch_dir("payload");
        write_files(&dir, files);
        let image = self.node.registry.build("platform", version, &dir);
        self.signer.sign(&self.node.registry, &image);
        self.release.request(&image);
    }

    /// A web server that serves its ConfigMap, and is not ready until [`Self::make_ready`].
    fn server(&self, name: &str, version: &str) -> String {
        let image = &self.node.busybox;
        format!(
            "---
apiVersion: apps/v1
kind: Deployment
metadata: {{name: {name}}}
spec:
  selector:
    matchLabels: {{app: {name}}}
  template:
    metadata:
      labels: {{app: {name}, version: {version}}}
    spec:
      terminationGracePeriodSeconds: 1
      volumes:
      - {{name: config, configMap: {{name: {name}}}}}
      - {{name: www, emptyDir: {{}}}}
      containers:
      - name: main
        image: {image}
        args: [httpd, -f, -p, '8080', -h, /www]
        volumeMounts: [{{name: www, mountPath: /www}}, {{name: config, mountPath: /www/config}}]
        readinessProbe: {{httpGet: {{path: /ready, port: 8080}}, periodSeconds: 1}}
"
        )
    }

    fn running_pod(&self, app: &str, version: &str) -> Value {
        eventually(&format!("a Pod of {app} {version} answers"), || {
            let pod = self
                .pods("default", &format!("app={app},version={version}"))
                .pop()?;
            let address = pod["status"]["podIP"].as_str()?;
            http::get(&format!("http://{address}:8080/ready"))
                .ok()
                .and(Some(pod))
        })
    }

    fn make_ready(&self, pod: &Value) {
        let name = pod["metadata"]["name"].as_str().unwrap();
        let script = format!("echo {} > /www/ready", pod["metadata"]["labels"]["version"]);
        self.node
            .plane
            .kubectl(&["exec", name, "--", "/bin/busybox", "sh", "-c", &script])
            .ok();
    }

    fn pods(&self, namespace: &str, selector: &str) -> Vec<Value> {
        self.cluster
            .in_namespace(namespace)
            .list_where("Pod", &[("labelSelector", selector)])
    }

    /// The name of the Pod that holds the Lease.
    fn leader(&self) -> String {
        eventually("a Pod holds the Lease", || {
            let lease = self
                .cluster
                .in_namespace("relsync-system")
                .list("Lease")
                .pop()?;
            let holder = lease["spec"]["holderIdentity"].as_str()?;
            let pods = self.pods("relsync-system", OPERATORS);
            let mut names = pods
                .iter()
                .filter_map(|pod| pod["metadata"]["name"].as_str());
            names
                .find(|name| holder.starts_with(name))
                .map(str::to_owned)
        })
    }
}

fn served_config(pod: &Value) -> String {
    let address = pod["status"]["podIP"].as_str().unwrap();
    http::get(&format!("http://{address}:8080/config/value"))
        .unwrap()
        .text()
}
