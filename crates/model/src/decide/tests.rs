use relsync_api::ClusterReleaseSpec;
use relsync_payload::{ContentHash, Limits, Payload, Settings};
use serde_json::{Value, json};

use super::*;
use crate::{Applied, CachedMeta, FailedJob};

fn object(api_version: &str, kind: &str, rest: Value) -> Object {
    let mut manifest = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}});
    manifest["spec"] = rest;
    let files = [("a.json".to_owned(), manifest.to_string().into_bytes())];
    let payload = Payload::parse(files.into(), Some("1.0.0"), &Limits::default()).unwrap();
    let rendered = payload.render(&Settings::default(), &|_, _| None);
    rendered.unwrap().release.objects.remove(0)
}

fn policy(spec: Value) -> ApplyPolicy {
    ApplyPolicy::new(
        &serde_json::from_value::<ClusterReleaseSpec>(spec).unwrap(),
        false,
    )
}

/// The entry and the live facts of `object`, just after it was applied.
fn installed(object: &Object) -> (InventoryEntry, LiveFacts) {
    let content_hash = ContentHash::of(b"content");
    let applied = Applied {
        manifest: object.hash,
        uid: "uid".into(),
        resource_version: "1".into(),
        metadata_hash: None,
        content_hash,
        ignoring: None,
        healthy: true,
        healthy_by: None,
    };
    let meta = CachedMeta {
        uid: "uid".into(),
        resource_version: "1".into(),
        owner: Some("us".into()),
        applied_hash: Some(object.hash),
        metadata_hash: None,
        job_end: None,
    };
    (
        InventoryEntry {
            applied: Some(applied),
            ..InventoryEntry::new(object)
        },
        LiveFacts {
            content_hash: Some(content_hash),
            is_applied_by_relsync: true,
            ..LiveFacts::cached(meta, Owner::This)
        },
    )
}

#[test]
fn drift_is_repaired_unless_it_is_only_reported_or_about_to_be_replaced() {
    let old = object("v1", "Service", json!({"a": 1}));
    let new = object("v1", "Service", json!({"a": 2}));
    let (entry, live) = installed(&old);
    let edited = LiveFacts {
        content_hash: Some(ContentHash::of(b"edited")),
        ..live.clone()
    };
    let (repair, report) = (policy(json!({})), policy(json!({"drift": "Report"})));
    for (intent, live, policy, expected) in [
        (
            Intent::Repair(&old),
            Some(&live),
            &repair,
            Action::None(NoAction::UpToDate),
        ),
        (Intent::Repair(&old), Some(&edited), &repair, Action::Update),
        (Intent::Repair(&old), None, &repair, Action::Create),
        (
            Intent::Repair(&old),
            Some(&edited),
            &report,
            Action::ReportDrift,
        ),
        (Intent::Repair(&old), None, &report, Action::ReportDrift),
        (
            Intent::AwaitUpdate(&old),
            Some(&edited),
            &repair,
            Action::ReportDrift,
        ),
        (
            Intent::AwaitUpdate(&old),
            None,
            &repair,
            Action::ReportDrift,
        ),
        (
            Intent::Apply(&old),
            Some(&edited),
            &report,
            Action::ReportDrift,
        ),
        (Intent::Apply(&old), None, &report, Action::Create),
        (Intent::Apply(&new), Some(&edited), &report, Action::Update),
    ] {
        assert_eq!(
            decide(intent, &entry, live, policy),
            expected,
            "{intent:?} {live:?}"
        );
    }
}

#[test]
fn another_release_keeps_an_object_unless_one_of_the_two_takes_it_over() {
    let decided = |object: &Object, theirs: Value, ours: Value| {
        let owner = Owner::Other {
            name: "them".into(),
            takes: serde_json::from_value(theirs).unwrap(),
        };
        let mut live = LiveFacts {
            owner,
            ..installed(object).1
        };
        live.meta.applied_hash = None;
        decide(
            Intent::Apply(object),
            &InventoryEntry::new(object),
            Some(&live),
            &policy(json!({"takeOver": ours})),
        )
    };
    let (service, none) = (object("v1", "Service", json!({})), || json!([]));
    let conflict = Action::Conflict("them".into());
    assert_eq!(decided(&service, none(), none()), conflict);
    assert_eq!(
        decided(&service, none(), json!([{"from": "them"}])),
        Action::Update
    );
    assert_eq!(
        decided(
            &service,
            none(),
            json!([{"from": "them", "kind": "Secret"}])
        ),
        conflict
    );
    assert_eq!(
        decided(&service, json!([{"from": "us"}]), none()),
        Action::None(NoAction::NotOurs)
    );
    assert_eq!(
        decided(&object("v1", "Namespace", json!({})), none(), none()),
        Action::None(NoAction::NotOurs)
    );
    assert_eq!(
        decided(
            &object("example.com/v1", "Namespace", json!({})),
            none(),
            none()
        ),
        conflict
    );
}

#[test]
fn only_our_own_unneeded_object_is_pruned() {
    let (entry, live) = installed(&object("v1", "Service", json!({})));
    let pruned = |change: fn(&mut LiveFacts)| {
        let mut live = live.clone();
        change(&mut live);
        decide(
            Intent::Prune(&DesiredObjects::default()),
            &entry,
            Some(&live),
            &ApplyPolicy::default(),
        )
    };
    let not_ours = Action::None(NoAction::NotOurs);
    assert_eq!(pruned(|_| {}), Action::Prune);
    assert_eq!(pruned(|live| live.owner = Owner::Unlabelled), Action::Prune);
    assert_eq!(pruned(|live| live.owner = Owner::Gone), not_ours);
    assert_eq!(
        pruned(|live| (live.meta.uid, live.is_applied_by_relsync) = ("copy".into(), false)),
        not_ours
    );
    assert_eq!(
        pruned(|live| live.opts_out_of_pruning = true),
        Action::Orphan(OrphanCause::NotPrunable)
    );
    assert_eq!(
        pruned(|live| live.dependent = Some(Dependent::Pod("p".into()))),
        Action::Wait(WaitCause::InUse("p".into()))
    );

    let alias = DesiredObjects {
        uids: ["uid".into()].into(),
        ..DesiredObjects::default()
    };
    assert_eq!(
        decide(
            Intent::Prune(&alias),
            &entry,
            Some(&live),
            &ApplyPolicy::default()
        ),
        not_ours
    );
}

#[test]
fn a_failed_job_that_is_gone_runs_again_only_if_no_ttl_removed_it() {
    let decided = |spec: Value| {
        let job = object("batch/v1", "Job", spec);
        let failed = FailedJob {
            is_retried: false,
            manifest: job.hash,
            uid: "uid".into(),
            revision: 1,
            message: "why".into(),
        };
        let entry = InventoryEntry {
            failed: Some(Box::new(failed)),
            ..installed(&job).0
        };
        decide(Intent::Apply(&job), &entry, None, &ApplyPolicy::default())
    };
    assert_eq!(
        decided(json!({"ttlSecondsAfterFinished": 0})),
        Action::None(NoAction::JobFailed("why".into()))
    );
    assert_eq!(decided(json!({})), Action::Create);
}
