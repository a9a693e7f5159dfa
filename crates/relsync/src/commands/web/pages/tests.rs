//! What the pages make of releases that a browser test cannot produce quickly.

use std::rc::Rc;

use relsync_api::ClusterRelease;
use serde_json::{Value, json};

use super::releases;
use crate::{
    commands::web::lookups::Reading,
    release_view::ReleaseView,
    ui::samples::{self, failing, ready, rejected, with},
};

fn list(all: &[ClusterRelease], query: &str) -> String {
    releases(all.iter().map(ReleaseView::of).collect(), query).render("lab")
}

fn names(page: &str) -> Vec<&str> {
    let links = page.split("href=\"/releases/").skip(1);
    links.filter_map(|it| it.split('"').next()).collect()
}

#[test]
fn a_thousand_releases_come_in_pages_with_the_problems_first_and_can_be_filtered() {
    let site = |index: usize| {
        let metadata = json!({"name": format!("site-{index:03}"), "labels": {"ring": (index % 10).to_string()}});
        samples::release(with(
            if index == 777 { failing() } else { ready() },
            json!({"metadata": metadata}),
        ))
    };
    let all: Vec<_> = (0..1000).map(site).collect();
    let first = list(&all, "");
    assert_eq!(
        (names(&first).len(), &names(&first)[..2]),
        (100, &["site-777", "site-000"][..])
    );
    assert!(first.contains("Page 1 of 10") && first.contains("Ready <b>999</b>"));
    assert_eq!(names(&list(&all, "page=99")).last(), Some(&"site-999"));
    assert_eq!(names(&list(&all, "state=problem")), ["site-777"]);
    assert_eq!(names(&list(&all, "q=+SITE-12")).len(), 10);
    assert_eq!(names(&list(&all, "q=ring%3D7&state=ready")).len(), 99);
    assert!(list(&all, "q=ring+in+(").contains("is not KEY=VALUE"));
}

/// `value` with `extra` after each text that a payload or a cluster can choose.
fn tainted(value: &mut Value, extra: &str) {
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                match field {
                    Value::String(text)
                        if ["name", "message", "version", "image", "kind"].contains(&&**key) =>
                    {
                        *text += extra
                    }
                    _ => tainted(field, extra),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|it| tainted(it, extra)),
        _ => {}
    }
}

#[test]
fn text_from_a_cluster_stays_text() {
    for mut sample in [ready(), rejected(), failing()] {
        tainted(&mut sample["status"], "\"><x-taint>\u{202e}");
        let release = samples::release(sample);
        let (objects, events) = (
            Reading::Failed("<x-taint>".into()),
            Reading::Ready(Rc::default()),
        );
        let detail =
            super::release(ReleaseView::of(&release), &objects, &events).render("<x-taint>");
        for page in [detail, list(&[release], "state=%22%3E%3Cx-taint%3E")] {
            assert!(
                page.contains("&quot;&gt;&lt;x-taint&gt;\\u{202e}"),
                "{page}"
            );
            assert!(
                !page.contains("<x-taint") && !page.contains('\u{202e}'),
                "{page}"
            );
        }
    }
}
