//! The Helm sidecar and hooks, with real Pods.

use std::path::Path;

use relsync_lab::image::Image;

use super::*;

#[test]
fn the_sidecar_renders_a_chart_whose_hook_runs_and_fails_with_its_cause() {
    if !tools::available(&["helm"]) {
        return;
    }
    Node::test(|node| {
        let ca_bundle = Path::new("/etc/ssl/certs/ca-certificates.crt");
        let image =
            Image::operator_with_helm(&tools::relsync_binary(), ca_bundle, &tools::path("helm"));
        let image = image.push(&node.registry, "relsync", "helm");
        node.plane
            .relsync(&["install", "--image", &image, "--with-helm"])
            .ok();
        let site = Site::new(node);
        let config = "parameters: {code: {type: integer, default: 0}}
charts: [{component: app, chart: app, values: {code: '${{ params.code }}'}}]";
        let hook = annotated(
            &job("migrate", &node.busybox),
            "helm.sh/hook",
            "pre-install,pre-upgrade",
        ) + "        args: [sh, -c, 'exit {{ .Values.code }}']\n  backoffLimit: 0\n  ttlSecondsAfterFinished: 0\n";
        let templates = hook + &config_map("app", "code {{ .Values.code }}");
        site.request(
            "1.0.0",
            &[
                ("release.yaml", config),
                (
                    "app/Chart.yaml",
                    "{apiVersion: v2, name: app, version: 1.0.0}",
                ),
                ("app/templates/all.yaml", &templates),
            ],
        );
        site.release
            .within(Duration::from_mins(2))
            .wait_completed("1.0.0");
        site.cluster.object("Job", "migrate").wait_gone();

        let pod = site.pods("relsync-system", OPERATORS).remove(0);
        let has_token = |container: usize| {
            pod["spec"]["containers"][container]["volumeMounts"]
                .to_string()
                .contains("serviceaccount")
        };
        assert!(has_token(0) && !has_token(1), "{pod}");

        let failure = node
            .plane
            .relsync(&["set", "platform", "code=3", "--wait"])
            .fails();
        assert!(
            failure.contains("pre-upgrade hook") && failure.contains("code 3"),
            "{failure}"
        );
        assert_eq!(
            site.cluster.object("ConfigMap", "app").field("/data/value"),
            "code 0"
        );
    });
}
