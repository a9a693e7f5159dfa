use proptest::prelude::*;

use super::*;

fn webhook(service: &str) -> String {
    manifest(
        &format!("admissionregistration.k8s.io/v1 ValidatingWebhookConfiguration {service}"),
        "",
        &format!(
            "webhooks: [{{clientConfig: {{service: {{namespace: default, name: {service}}}}}}}]"
        ),
    )
}

fn service(name: &str) -> String {
    manifest(
        &format!("v1 Service {name}"),
        "",
        &format!("spec: {{selector: {{app: {name}}}}}"),
    )
}

fn workload(header: &str, app: &str) -> String {
    manifest(
        header,
        "",
        &format!("spec: {{template: {{metadata: {{labels: {{app: {app}}}}}}}}}"),
    )
}

#[test]
fn the_plan_follows_paths_kinds_and_needs() {
    let operator = [
        manifest("x.io/v1 Widget first", "", ""),
        webhook("hook"),
        workload("batch/v1 Job certificate", "hook"),
        workload("apps/v1 Deployment hook", "hook"),
        workload("apps/v1 DaemonSet agent", "agent"),
        service("hook"),
        manifest(
            "security.openshift.io/v1 SecurityContextConstraints agent",
            "",
            "",
        ),
        crd("Widget", "Namespaced"),
    ];
    let folder = [
        (
            "0000_20_etcd_10_b.yaml",
            manifest("v1 Namespace etcd", "", ""),
        ),
        (
            "0000_20_etcd_03_a.yaml",
            manifest("v1 Pod before", "", "") + &manifest("v1 Secret after", "", ""),
        ),
        (
            "100-late/sub/a.yaml",
            annotated("v1 Pod old", "relsync.dev/delete: 'true'", ""),
        ),
        (
            "9_early/a.json",
            r#"{"apiVersion":"v1","kind":"Pod","metadata":{"name":"early"}}"#.into(),
        ),
        ("operator/all.yaml", operator.concat()),
        (
            "3scale/widget.YML",
            manifest("x.io/v1 Widget second", "namespace: etcd", ""),
        ),
        ("loose.yaml", manifest("v1 ConfigMap loose", "", "")),
    ];
    let folder = folder.each_ref().map(|(name, text)| (*name, text.as_str()));
    let release = try_render(&folder, &Settings::default()).unwrap().release;
    insta::assert_snapshot!(release.order_graph());
}

#[test]
fn waits_that_could_never_end_are_rejected_naming_both_objects() {
    let namespace = manifest("v1 Namespace apps", "", "");
    let pod = manifest("v1 Pod web", "namespace: apps", "");
    let report = rejection(&[
        ("10-a/pod.yaml", &pod),
        ("20-b/namespace.yaml", &namespace),
        (
            "0000_30_c_1.yaml",
            &(manifest("x.io/v1 Widget w", "", "") + &crd("Widget", "Cluster")),
        ),
        ("40-d/hook.yaml", &(webhook("hook") + &service("hook"))),
        (
            "41-e/backend.yaml",
            &workload("apps/v1 Deployment hook", "hook"),
        ),
        (
            "0000_60_f_1.yaml",
            &(manifest("v1 Pod f", "namespace: g", "") + &manifest("v1 Namespace f", "", "")),
        ),
        (
            "0000_60_g_1.yaml",
            &(manifest("v1 Pod g", "namespace: f", "") + &manifest("v1 Namespace g", "", "")),
        ),
    ]);
    insta::assert_snapshot!(report);
}

#[test]
fn matching_webhooks_to_their_backends_has_a_limit() {
    let pair = |n| {
        let renamed = webhook("hook").replacen("name: hook", &format!("name: hook-{n}"), 1);
        renamed + &workload(&format!("apps/v1 Deployment hook-{n}"), "other")
    };
    let text = service("hook") + &(0..1500).map(pair).collect::<String>();
    assert_mentions(&rejection(&[("a.yaml", &text)]), "too many webhooks");
}

/// Whether every object is eventually applied, by a naive simulation of the rules.
fn finishes(places: &[ApplyPosition], needs: &dyn Fn(usize) -> Vec<usize>) -> bool {
    let precedes = |a: &ApplyPosition, b: &ApplyPosition| {
        a.level < b.level || (a.level == b.level && a.component == b.component && a.step < b.step)
    };
    let mut done = vec![false; places.len()];
    while let Some(next) = (0..places.len()).find(|&i| {
        !done[i]
            && (0..places.len()).all(|j| done[j] || !precedes(&places[j], &places[i]))
            && needs(i).iter().all(|&j| done[j])
    }) {
        done[next] = true;
    }
    done.iter().all(|done| *done)
}

/// Objects that need one another, and the files that they can be scattered over.
fn pieces() -> Vec<String> {
    let mut pieces = vec![
        crd("Widget", "Namespaced"),
        webhook("hook"),
        service("hook"),
    ];
    pieces.push(workload("apps/v1 Deployment hook", "hook"));
    for name in ["a", "b"] {
        let inside = format!("namespace: {name}");
        pieces.push(manifest(&format!("v1 Namespace {name}"), "", ""));
        pieces.push(manifest("x.io/v1 Widget w", &inside, ""));
    }
    pieces
}

const PATHS: [&str; 8] = [
    "0000_20_x_",
    "0000_20_x_",
    "0000_20_y_",
    "0000_20_y_",
    "0000_20_z_",
    "20-x/",
    "20-w/",
    "30-v/",
];

fn needs(objects: &[Object], position: usize) -> Vec<usize> {
    let id = &objects[position].id;
    let needed = |other: &ObjectId| match (&*id.kind, &*other.kind) {
        (_, "Namespace") => other.name == id.namespace,
        ("Widget", "CustomResourceDefinition")
        | ("ValidatingWebhookConfiguration", "Deployment") => true,
        _ => false,
    };
    (0..objects.len())
        .filter(|&i| needed(&objects[i].id))
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(600))]

    #[test]
    fn a_release_is_rejected_exactly_when_its_rollout_could_not_finish(
        scatter in proptest::collection::vec((0..PATHS.len(), 0..10_u8), pieces().len())
    ) {
        let include = "annotations: {include.release.openshift.io/p: 'true'}, name:";
        let folder: Files = (pieces().into_iter().zip(scatter).enumerate())
            .map(|(n, (text, (path, rank)))| {
                let text = text.replace("metadata: {name:", &format!("metadata: {{{include}"));
                (format!("{}{rank}{n}.yaml", PATHS[path]), text.into_bytes())
            })
            .collect();
        let mut payload = Payload::parse(folder, Some("1.0.0"), &Limits::default()).unwrap();
        payload.openshift = false;
        let strict = Settings { profile: Some("p".into()), ..Settings::default() };
        let lenient = Settings { openshift: Some(OpenShiftSettings::default()), ..strict.clone() };

        // OpenShift's rules set aside the waits that cannot end, which shows the places either way.
        let objects = payload.render(&lenient, &|_, _| None).unwrap().release.objects;
        let places: Vec<_> = objects.iter().map(|object| object.place.clone()).collect();
        let waits = |objects: &[Object], i: usize| {
            let binding = objects[i].waits.iter().filter(|w| w.until != crate::Until::AppliedIfParallel);
            let mut waits: Vec<_> = binding.map(|w| w.index as usize).collect();
            waits.sort_unstable();
            waits
        };
        prop_assert!(places.is_sorted());
        prop_assert!(finishes(&places, &|i| waits(&objects, i)));

        let rendered = payload.render(&strict, &|_, _| None);
        prop_assert_eq!(rendered.is_ok(), finishes(&places, &|i| needs(&objects, i)));
        if let Ok(Rendered { release, .. }) = rendered {
            for i in 0..places.len() {
                prop_assert_eq!(waits(&release.objects, i), needs(&release.objects, i));
            }
        }
    }
}

/// What `name` waits for to be healthy.
fn awaited(release: &Release, name: &str) -> Vec<String> {
    let object = release.objects.iter().find(|it| &*it.id.name == name);
    let waits = object.unwrap().waits.iter();
    waits
        .filter(|wait| wait.until == crate::Until::Healthy)
        .map(|wait| release.objects[wait.index as usize].id.kind.to_string())
        .collect()
}

#[test]
fn a_custom_resource_waits_only_for_a_webhook_that_covers_it_and_does_not_need_it() {
    let rules = "rules: [{apiGroups: [x.io], operations: [CREATE], resources: [policies, issuers, certificates]}], clientConfig";
    let pod = "template: {spec: {containers: [], volumes: [{secret: {secretName: tls}}]}, ";
    let text = [
        webhook("hook").replace("clientConfig", rules),
        service("hook"),
        workload("apps/v1 Deployment hook", "hook").replace("template: {", pod),
        manifest("x.io/v1 Policy covered", "", ""),
        manifest("x.io/v1 Widget other-kind", "", ""),
        manifest("y.io/v1 Policy other-group", "", ""),
        manifest("x.io/v1 Issuer own", "", ""),
        manifest(
            "x.io/v1 Certificate serving",
            "namespace: default",
            "spec: {secretName: tls, issuerRef: {name: own}}",
        ),
    ];
    let rendered = try_render(&[("a.yaml", &text.concat())], &Settings::default());
    let release = rendered.unwrap().release;
    assert_eq!(
        awaited(&release, "covered"),
        ["ValidatingWebhookConfiguration"]
    );
    let hook = release
        .objects
        .iter()
        .find(|it| it.id.is_webhook())
        .unwrap();
    for name in ["other-kind", "other-group", "own", "serving"] {
        assert_eq!(awaited(&release, name), [""; 0], "{name}");
        let object = release.objects.iter().find(|it| &*it.id.name == name);
        assert_eq!(object.unwrap().place, hook.place);
    }
}

#[test]
fn a_conversion_webhook_has_backends_unless_its_objects_come_before_them() {
    let conversion = "versions: [{}, {}], conversion: {webhook: {clientConfig: {service: {namespace: default, name: hook}}}}";
    let spec =
        format!("spec: {{group: x.io, names: {{kind: Widget}}, scope: Cluster, {conversion}}}");
    let definition = manifest(
        "apiextensions.k8s.io/v1 CustomResourceDefinition widgets.x.io",
        "",
        &spec,
    );
    let backend = service("hook") + &workload("apps/v1 Deployment hook", "hook");
    let widget = manifest("x.io/v1 Widget w", "", "");
    for (file, backends) in [("30-w/w.yaml", 1), ("15-w/w.yaml", 0)] {
        let files = [
            ("10-a/a.yaml", &*definition),
            ("20-b/b.yaml", &backend),
            (file, &widget),
        ];
        let release = try_render(&files, &Settings::default()).unwrap().release;
        let found = &release.objects[0].directives.conversion_backends;
        assert_eq!(
            (found.len(), awaited(&release, "w").len()),
            (backends, backends)
        );
    }
}
