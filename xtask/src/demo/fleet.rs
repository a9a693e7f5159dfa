//! The demo's fleet: a release for each site, each in a namespace of its own, and one rollout.

use relsync_lab::{Release, json, manifest, scratch_dir, write_files};

use super::Demo;

const ROLLOUT: &str = "shop-2.0";
/// The name and the ring of each.
const SITES: [(&str, &str); 12] = [
    ("lab", "canary"),
    ("staging", "canary"),
    ("berlin", "stores"),
    ("cairo", "stores"),
    ("denver", "stores"),
    ("dublin", "stores"),
    ("lagos", "stores"),
    ("lima", "stores"),
    ("osaka", "stores"),
    ("oslo", "stores"),
    ("perth", "stores"),
    ("seoul", "stores"),
];
/// These lack the ConfigMap that the new release's gate asks for.
const UNPREPARED: [&str; 2] = ["lima", "oslo"];
const GATE: &str = r#"gates:
- name: DatabaseMigrated
  message: 2.0 needs the new database schema. Migrate it, and record that in the ConfigMap migration
  object: {apiVersion: v1, kind: ConfigMap, name: migration}
  condition: self.data.value == "done"
"#;

/// Installs 1.0.0 on every site, and starts the rollout of 2.0.0.
pub fn start(demo: &Demo) {
    let publish = |version: &str, extra: &[(&str, &str)]| {
        let dir = scratch_dir("shop");
        let workload =
            |name| manifest::deployment(name, &format!("registry.example/shop/{name}:{version}"));
        write_files(
            &dir,
            &[
                (
                    "10-config/settings.yaml",
                    &manifest::config_map("settings", version),
                ),
                ("20-orders/orders.yaml", &workload("orders")),
                ("20-stock/stock.yaml", &workload("stock")),
                ("30-web/web.yaml", &workload("web")),
            ],
        );
        write_files(&dir, extra);
        let image = demo.registry.build("shop", version, &dir);
        demo.signer.sign(&demo.registry, &image);
        image
    };
    let (first, second) = (
        publish("1.0.0", &[]),
        publish("2.0.0", &[("release.yaml", GATE)]),
    );
    let cluster = demo.plane.client();
    let releases = SITES.map(|(site, ring)| {
        cluster.create_namespace(site);
        if !UNPREPARED.contains(&site) {
            cluster.in_namespace(site).apply(manifest::config_map("migration", "done"));
        }
        let spec = json!({"verification": demo.signer.verification(), "defaultNamespace": site, "rollout": {"waitForHealth": false}});
        let release = Release::new(&cluster, &format!("shop-{site}"), json!({"product": "shop", "ring": ring}), spec);
        release.request(&first);
        release
    });
    releases
        .iter()
        .for_each(|it| drop(it.wait_completed("1.0.0")));
    let waves = [
        "--wave=canary:ring=canary",
        "--wave=early:25%",
        "--min-healthy-time=15s",
        "--max-concurrent=2",
    ];
    let start = [
        "rollout",
        "start",
        ROLLOUT,
        "-l",
        "product=shop",
        "--to-image",
        &second,
    ];
    demo.plane.relsync(&start).args(waves).ok();
    let rollout = cluster.object("ReleaseRollout", ROLLOUT);
    rollout.wait_for("/status/members/pending", SITES.len() - UNPREPARED.len());
    rollout.wait_for("/status/members/checking", 0);
    println!("$ relsync rollout status {ROLLOUT}");
    print!(
        "{}",
        demo.plane.relsync(&["rollout", "status", ROLLOUT]).ok()
    );
}

/// The commands that let the rollout start.
pub fn print_next_steps() {
    for site in UNPREPARED {
        println!("kubectl -n {site} create configmap migration --from-literal value=done");
    }
    println!("relsync rollout status {ROLLOUT} --watch");
}
