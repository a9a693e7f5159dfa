//! A real platform, there and back again with every check on.

use super::*;

/// metrics-server is left out: it defines two objects that kube-prometheus defines too.
const COMPONENTS: [&str; 4] = [
    "cert-manager",
    "gateway-api",
    "ingress-nginx",
    "kube-prometheus",
];
const POLICY: &str = "safe-upgrades.gateway.networking.k8s.io";

#[test]
fn the_platform_updates_idles_and_rolls_back_with_no_waiver() {
    let Some(corpus) = tools::corpus("platform") else {
        return;
    };
    if !tools::available(&["cosign"]) {
        return;
    }
    let t = Fixture::on(ControlPlane::private(), "platform");
    let publish = |version, folder: &str| {
        let dir = scratch_dir("platform");
        let sources = COMPONENTS.map(|component| corpus.join(folder).join(component));
        Run::program("cp").arg("-R").args(sources).arg(&dir).ok();
        let image = t.registry.build(&t.name, version, &dir);
        t.signer
            .cosign(&t.registry, &image, SignatureFormat::Bundle);
        image
    };
    let release = t.release.within(Duration::from_mins(5));
    let gateways = t.object(
        "CustomResourceDefinition",
        "gateways.gateway.networking.k8s.io",
    );
    let roll_out = |image: &str, version, gateway_api| {
        release.request_with(image, json!({"rollout": {"waitForHealth": false}}));
        let status = release.wait_completed(version);
        assert_eq!(status["history"][0]["verified"], true);
        assert_eq!(status["history"][0]["acceptedRisks"], Value::Null);
        let annotations = gateways.field("/metadata/annotations");
        assert_eq!(
            annotations["gateway.networking.k8s.io/bundle-version"],
            gateway_api
        );
        status["progress"]["total"].as_u64().unwrap()
    };

    let (v1, v2) = (publish("1.0.0", "v1"), publish("2.0.0", "v2"));
    let objects = roll_out(&v1, "1.0.0", "v1.4.1");
    assert_eq!(roll_out(&v2, "2.0.0", "v1.5.1"), objects + 4);
    let policy = t.object("ValidatingAdmissionPolicy", POLICY);
    assert!(policy.exists());

    let audit = t.audit();
    consistently(Duration::from_secs(20), "nothing is written", || {
        let writes = audit.writes_by_object();
        writes.is_empty().then_some(()).ok_or(format!("{writes:?}"))
    });

    // That policy forbids the CRDs of v1, so it has to go first.
    assert_eq!(roll_out(&v1, "1.0.0", "v1.4.1"), objects);
    assert!(!policy.exists());
}
