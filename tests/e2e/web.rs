//! `relsync ui`, in headless Chromium. `RELSYNC_SCREENSHOTS=DIR` saves what it looks like.

use relsync_lab::{Browser, Process, free_port, http, prelude::*};

use crate::fleet::{acknowledgement, gate, member, start, wait_reason};

const MARKUP: &str = "<img id=injected src=/x>";

/// The process, and its URL.
fn serve(t: &Fixture) -> (Process, String) {
    let address = format!("127.0.0.1:{}", free_port());
    let mut ui = t.relsync(&["ui", "--listen", &address]).start();
    let url = format!("http://{address}");
    ui.wait_ready("relsync ui", || http::get(&url).is_ok());
    (ui, url)
}

fn secret(password: &str) -> String {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"password": password}}).to_string()
}

/// Checks what must hold on every page, on a phone's width and on a desktop's.
#[track_caller]
fn inspect(browser: &Browser, name: &str) {
    let html = browser
        .eval("document.documentElement.outerHTML")
        .to_string();
    // The second is how both passwords begin in base64.
    assert!(
        !html.contains("hunter") && !html.contains("aHVudGVy"),
        "{html}"
    );
    assert_eq!(
        browser.eval("document.getElementById('injected')"),
        Value::Null
    );
    for (width, suffix) in [(360, "-phone"), (1280, "")] {
        browser.resize(width, 800);
        browser.screenshot(&format!("{name}{suffix}"));
        let overflow = browser
            .eval("document.documentElement.scrollWidth - document.documentElement.clientWidth");
        assert_eq!(overflow, 0, "{name} at {width} pixels");
    }
}

#[test]
fn the_pages_follow_a_rollout_live_by_keyboard_and_show_no_secret() {
    let Some(browser) = Browser::start() else {
        return;
    };
    let t = Fixture::on(ControlPlane::private(), "web");
    let (ui, url) = serve(&t);
    browser.open(&url);
    browser.wait_text("main", "This cluster has no ClusterReleases");
    inspect(&browser, "empty");

    let (old, new) = (
        config_map("settings", "one"),
        config_map("settings", MARKUP),
    );
    let v1 = t.publish(
        "1.0.0",
        &[
            ("10-base/a.yaml", &old),
            ("10-db/s.yaml", &secret("hunter1")),
        ],
    );
    let files = [
        ("release.yaml", &*gate()),
        ("10-base/a.yaml", &new),
        ("10-db/s.yaml", &secret("hunter2")),
        ("20-web/web.yaml", &deployment("web", "web:2")),
        ("30-edge/b.yaml", &config_map("routes", "two")),
    ];
    let v2 = t.publish("2.0.0", &files);
    let [east, west] =
        ["east", "west"].map(|it| member(&t, it, json!({"desiredUpdate": {"image": v1}})));
    east.wait_completed("1.0.0");
    west.wait_completed("1.0.0");
    t.cluster.apply(acknowledgement(&east));
    start(&t, &v2, &["--wave=canary:site=east"]).ok();
    browser.wait_text("tbody", "2.0.0 fails the preflight at AdminAck");
    browser.wait_text("tbody", "2.0.0 passes the preflight");
    inspect(&browser, "releases");

    browser.press("/site=east");
    browser.wait_text(".tabs", "All 1");
    assert_eq!(browser.eval("document.activeElement.value"), "site=east");
    browser.activate(east.name());
    browser.wait_text("#preflight", "2.0.0 would be accepted");
    browser.activate("Pending update");
    browser.wait_text("#summary", "2 to create, 2 to change");
    browser.wait_text("ins", MARKUP);
    browser.wait_text("del", "password");
    inspect(&browser, "diff");

    browser.activate("Rollouts");
    browser.wait_text("tbody", "fails the preflight");
    browser.activate(&t.name);
    browser.wait_text("#wave-rest .bad", "failed: AdminAck");
    browser.wait_text("#state", &format!("relsync status {}", west.name()));
    inspect(&browser, "rollout");
    t.cluster.apply(acknowledgement(&west));
    browser.wait_text("#wave-canary .busy", "updating");

    browser.open(&format!("{url}/releases/{}", east.name()));
    browser.wait_text("#levels .busy", "Deployment");
    browser.wait_text("#objects", "2 healthy");
    browser.activate("2 healthy");
    let web = t.object("Deployment", &format!("{}/web", east.name()));
    web.mark_failed();
    browser.wait_text("#levels .bad", "web");
    browser.wait_text("#objects .bad", "Failed");
    browser.wait_text("#objects", "kubectl describe deployment.apps/web -n");
    browser.wait_text("#state", "relsync rollback");
    assert_eq!(
        browser.eval("document.getElementById('healthy').open"),
        true
    );
    let background = || browser.eval("getComputedStyle(document.body).backgroundColor");
    let light = background();
    browser.activate("Switch theme");
    assert_ne!(background(), light);
    inspect(&browser, "release");
    web.mark_ready();
    browser.wait_text("#levels .good", "edge");
    wait_reason(&t.object("ReleaseRollout", "$NAME"), "RollingOut");
    assert_eq!(browser.console(), json!([]));

    t.plane.stop_api_server();
    browser.wait_text("main [role=alert]", "cannot reach the cluster");
    inspect(&browser, "outage");
    drop(ui);
    browser.wait_text("#offline:not([hidden])", "out of date");
}

#[test]
fn it_serves_only_reads_and_only_under_a_loopback_name() {
    let t = Fixture::stopped(ControlPlane::shared(), "web-guards");
    let (_ui, url) = serve(&t);
    let send = |request| http::send(request).unwrap();
    let client = http::client(None);
    assert_eq!(
        send(client.get(&url).header("Host", "site.example")).status,
        421
    );
    assert_eq!(send(client.post(&url)).status, 405);
    let page = send(
        client
            .get(format!("{url}/rollouts/a/b"))
            .header("Host", "localhost:1"),
    );
    assert_eq!(page.status, 404);
    let policy = page.headers["content-security-policy"].to_str().unwrap();
    assert!(
        policy.starts_with("default-src 'none'; script-src 'self';"),
        "{policy}"
    );

    // With no kubeconfig, so that it could not start to listen even without the refusal.
    let refusal = relsync(&["ui", "--listen", "0.0.0.0:0"]).fails();
    assert!(refusal.contains("not a loopback address"), "{refusal}");
    let taken = t
        .relsync(&["ui", "--listen", &url["http://".len()..]])
        .fails();
    assert!(taken.contains("choose another address"), "{taken}");
}
