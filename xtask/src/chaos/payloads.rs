//! The releases that the runs move between, and what the checker knows of them.

use relsync_lab::manifest::{annotated, config_map, crd, deployment, job};

/// The signed releases. Each drops objects that the others have.
pub const SIGNED: [&str; 3] = ["1.0.0", "1.1.0", "1.2.0"];
/// A release that must never be accepted.
pub const UNSIGNED: &str = "1.3.0";
/// A signed release that takes more memory to parse than the operators allow.
pub const OVERSIZED: &str = "1.4.0";
/// The group of the custom resources, whose names start with `late-`.
pub const GROUP: &str = "chaos.test";
/// On every custom resource. The run removes it, as a controller would.
const FINALIZER: &str = "chaos.test/clean-up";
/// The one Deployment, which holds up the level after it.
pub const WORKLOAD: &str = "web";
/// The one Job. It also blocks the next level, and each release deletes and creates anew.
pub const JOB: &str = "migrate";
/// Exists before the install, which adopts it.
pub const ADOPTED: &str = "base";
/// A ConfigMap that relsync does not own, although it has the release's label and is in the unsigned release.
pub const FOREIGN: &str = "bystander";

/// The run level and name of each object of a release.
pub fn objects(version: &str) -> Vec<(u32, &'static str)> {
    let own: &[_] = match version {
        "1.0.0" => &[(10, "early-a"), (30, "late-ab")],
        "1.1.0" => &[(10, "early-b"), (30, "late-ab"), (30, "late-bc")],
        "1.2.0" => &[(10, "early-c"), (30, "late-bc")],
        _ => &[(10, FOREIGN)],
    };
    [
        &[(10, ADOPTED), (20, WORKLOAD), (20, JOB), (30, "top")],
        own,
    ]
    .concat()
}

/// A release's files. Every object says which release it is from: see [`content`].
pub fn files(version: &str) -> Vec<(String, String)> {
    let file = |(level, name)| {
        let manifest = match name {
            WORKLOAD => deployment(name, &format!("registry.example/web:{version}")),
            JOB => job(name, &format!("registry.example/migrate:{version}")),
            _ if name.starts_with("late-") => format!(
                "apiVersion: {GROUP}/v1\nkind: Gadget\nmetadata: {{name: {name}, finalizers: [{FINALIZER}]}}\ndata: {{value: {version}}}\n"
            ),
            FOREIGN if version == OVERSIZED => format!(
                "{}list: [{}]\n",
                config_map(name, version),
                "[],".repeat(1_000_000)
            ),
            _ => config_map(name, version),
        };
        (format!("{level}-{name}/{name}.yaml"), manifest)
    };
    objects(version).into_iter().map(file).collect()
}

/// The custom resources' CRD, as `version` has it.
pub fn definition(version: &str) -> String {
    annotated(&crd(GROUP, "Gadget"), "chaos.test/version", version)
}

/// The version that a live object is from, or whatever else was written in its place.
pub fn content(object: &serde_json::Value) -> &str {
    let image = object["spec"]["template"]["spec"]["containers"][0]["image"].as_str();
    let tag = image.and_then(|image| image.rsplit(':').next());
    tag.or(object["data"]["value"].as_str()).unwrap_or_default()
}
