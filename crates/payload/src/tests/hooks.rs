//! Which manifests are hooks, and in which order they run.

use super::*;

#[test]
fn hooks_of_each_tool_are_ordered_by_weight_kind_and_name_and_tests_are_dropped() {
    let job = |name: &str, annotations| annotated(&format!("batch/v1 Job {name}"), annotations, "");
    let text = [
        job("a", "helm.sh/hook: 'pre-install, post-upgrade'"),
        job(
            "first",
            "relsync.dev/hook: pre-install, relsync.dev/hook-weight: '-5'",
        ),
        annotated("v1 ServiceAccount z", "helm.sh/hook: pre-install", ""),
        job(
            "argo",
            "argocd.argoproj.io/hook: PostSync, argocd.argoproj.io/sync-wave: '-1'",
        ),
        job("a", "helm.sh/hook: pre-delete, helm.sh/hook-weight: '9'"),
        job("test", "helm.sh/hook: test"),
        job("sync", "argocd.argoproj.io/hook: Sync"),
    ];
    let expected = "\
level 50
  default
    hook Job default/first  (pre-install)
    hook ServiceAccount default/z  (pre-install)
    hook Job default/a  (pre-install)
    hook Job default/a  (pre-delete)
      1. Job default/sync
    hook Job default/argo  (post-install, post-upgrade, post-rollback)
    hook Job default/a  (post-upgrade)
";
    assert_eq!(render(&text.concat()).order_graph().to_string(), expected);
}

#[test]
fn a_misspelt_event_never_makes_an_ordinary_object() {
    let job = |key: &str| annotated("batch/v1 Job wipe", &format!("{key}: pre-delte"), "");
    assert_mentions(
        &rejection(&[("a.yaml", &job("relsync.dev/hook"))]),
        "did you mean pre-delete?",
    );
    let of_helm = try_render(&[("a.yaml", &job("helm.sh/hook"))], &Settings::default()).unwrap();
    assert_eq!(of_helm.release.manifests().count(), 0);
    assert_mentions(&of_helm.warnings[0], "runs no hook at \"pre-delte\"");
}
