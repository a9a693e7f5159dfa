//! The lab's own behaviour, which the other tests rely on.

use std::net::TcpStream;

use relsync_lab::Client;
use relsync_lab::prelude::*;

#[test]
fn the_audit_log_tells_writes_from_dry_runs_and_users_apart() {
    let plane = ControlPlane::shared();
    let (user, other) = (plane.new_operator_user(), plane.new_operator_user());
    let client = |user| Client::new(plane.url(), plane.ca(), &plane.token(user));
    client(&user).apply(config_map("audit-before", "x"));

    let audit = plane.audit(&user);
    client(&other).apply(config_map("audit-other", "x"));
    client(&user).apply(config_map("audit-real", "x"));
    let dry_run = Run::tool(
        "kubectl",
        &["create", "configmap", "audit-dry", "--dry-run=server"],
    );
    dry_run.env("KUBECONFIG", plane.kubeconfig(&user)).ok();

    eventually("the dry run is logged", || audit.dry_runs().len() == 1);
    let writes = Vec::from_iter(audit.writes_by_object());
    assert_eq!(writes, [("configmaps/default/audit-real".to_owned(), 1)]);
}

#[test]
fn the_api_server_dials_no_webhook() {
    let cluster = ControlPlane::shared().client().in_namespace("egress");
    let webhook = HangingServer::start();
    cluster.create_namespace("egress");
    cluster.apply(json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "egress"},
        "webhooks": [{
            "name": "egress.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": format!("https://{}", webhook.host())},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "egress"}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["configmaps"]}],
        }],
    }));
    let rejection = eventually("the webhook is in force", || {
        cluster.try_apply(config_map("a", "x")).err()
    });
    assert!(rejection.contains("failed calling webhook"), "{rejection}");
    assert_eq!(webhook.accepted(), 0);
}

#[test]
fn simulated_workload_status_satisfies_kubectl() {
    let plane = ControlPlane::shared();
    let cluster = plane.client();
    cluster.apply(deployment("played", "web:1") + &job("played", "job:1") + &job("lost", "job:1"));
    cluster.object("Deployment", "played").mark_failed();
    let rollout = || plane.kubectl(&["rollout", "status", "deployment/played", "--timeout=30s"]);
    assert!(rollout().fails().contains("progress deadline"));
    cluster.object("Deployment", "played").mark_ready();
    assert!(rollout().ok().contains("successfully rolled out"));

    cluster.object("Job", "played").mark_ready();
    cluster.object("Job", "lost").mark_failed();
    let jobs = plane.kubectl(&["get", "jobs", "played", "lost"]).ok();
    assert!(
        jobs.contains("Complete") && jobs.contains("Failed"),
        "{jobs}"
    );
}

#[test]
fn cosign_verifies_the_quick_signature_on_a_private_registry() {
    let registry = Registry::builder().password().tls().start();
    let image = registry.push_payload("app", "1.0.0", &[("a.yaml", &config_map("a", "x"))]);
    let signer = Signer::generate();
    signer.sign(&registry, &image);
    registry.restart();

    let verify = Run::tool(
        "cosign",
        &["verify", "--key", &signer.public_key_file(), &image],
    );
    let verify = verify.args(["--insecure-ignore-tlog", "--new-bundle-format=false"]);
    assert!(registry.admit(verify).ok().contains(digest_of(&image)));
    assert_ne!(registry.blob_downloads(""), 0);
    assert_eq!(registry.blob_downloads(&registry.layer_digest(&image)), 0);
}

#[test]
fn cosign_stores_each_format_under_its_own_tag() {
    let (registry, signer) = (Registry::start(), Signer::generate());
    let image = registry.push_payload("app", "1.0.0", &[]);
    let tag = digest_of(&image).replace(':', "-");
    let stored =
        || [tag.clone(), format!("{tag}.sig")].map(|tag| registry.manifest("app", &tag).is_some());
    signer.cosign(&registry, &image, SignatureFormat::Bundle);
    assert_eq!(stored(), [true, false]);
    signer.cosign(&registry, &image, SignatureFormat::Legacy);
    assert_eq!(stored(), [true, true]);
}

#[test]
fn servers_end_when_their_test_is_killed() {
    const NAME: &str = "lab::servers_end_when_their_test_is_killed";
    if let Ok(report) = std::env::var("RELSYNC_LAB_VICTIM") {
        let registry = Registry::start();
        std::fs::write(report, registry.host()).unwrap();
        loop {
            std::thread::park();
        }
    }
    let report = scratch_dir("victim").join("host");
    let victim = Run::program(std::env::current_exe().unwrap()).args(["--exact", NAME]);
    let victim = victim.env("RELSYNC_LAB_VICTIM", &report).start();
    let host = eventually("its registry is up", || {
        std::fs::read_to_string(&report)
            .ok()
            .filter(|host| !host.is_empty())
    });
    assert!(TcpStream::connect(&host).is_ok());

    drop(victim);
    eventually("its registry is gone", || {
        TcpStream::connect(&host).is_err()
    });
}
