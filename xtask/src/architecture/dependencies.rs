//! What each crate must not depend on, directly or through another crate.

use std::collections::BTreeSet;
use std::process::Command;

use relsync_lab::tools::workspace_root;

use crate::shell;

const ASYNC: &[&str] = &["tokio"];
const NETWORK: &[&str] = &["hyper", "reqwest", "kube-client", "rustls", "aws-lc-rs"];
const KUBERNETES: &[&str] = &["kube", "kube-core", "k8s-openapi"];

struct Rule {
    /// The crate's folder in `crates`.
    name: &'static str,
    /// The only crates of the workspace that it may depend on.
    may_use: &'static [&'static str],
    /// Third-party crates that it must not depend on.
    never: &'static [&'static [&'static str]],
}

#[rustfmt::skip]
const RULES: &[Rule] = &[
    Rule { name: "api", may_use: &[], never: &[ASYNC, NETWORK] },
    Rule { name: "payload", may_use: &[], never: &[ASYNC, NETWORK] },
    Rule { name: "net", may_use: &[], never: &[ASYNC, KUBERNETES] },
    Rule { name: "source", may_use: &["net"], never: &[KUBERNETES] },
    Rule { name: "channel", may_use: &["payload", "net", "source"], never: &[KUBERNETES] },
    Rule { name: "model", may_use: &["api", "payload"], never: &[ASYNC, NETWORK] },
    Rule { name: "fleet", may_use: &["api", "payload", "model"], never: &[ASYNC, NETWORK] },
    Rule { name: "cluster", may_use: &["api", "payload", "model", "net"], never: &[&["reqwest"]] },
    Rule { name: "store", may_use: &["api", "payload", "model", "net", "cluster"], never: &[&["reqwest"]] },
    Rule { name: "applier", may_use: &["api", "payload", "model", "net", "cluster", "store"], never: &[&["reqwest"]] },
    Rule { name: "loader", may_use: &["api", "payload", "source", "model", "net", "cluster", "store"], never: &[] },
    Rule { name: "engine", may_use: &["api", "payload", "source", "model", "net", "cluster", "store", "applier", "loader", "channel"], never: &[] },
    Rule { name: "operator", may_use: &["api", "payload", "source", "model", "net", "cluster", "store", "applier", "loader", "channel", "engine", "fleet"], never: &[] },
];

/// The crates that `package` links. `cargo metadata` would merge the features of the whole
/// workspace, and so show kube's client under every user of kube's types.
fn dependencies(package: &str) -> BTreeSet<String> {
    let mut tree = Command::new(env!("CARGO"));
    tree.current_dir(workspace_root())
        .args(["tree", "--frozen", "--edges=normal", "--prefix=none"])
        .args(["--package", package]);
    let listed = shell::read(&mut tree).unwrap();
    let names = listed.lines().filter_map(|line| line.split(' ').next());
    names
        .filter(|name| *name != package)
        .map(Into::into)
        .collect()
}

fn forbidden<'a>(rule: &Rule, dependencies: &'a BTreeSet<String>) -> Vec<&'a str> {
    let is_forbidden = |name: &&str| match name.strip_prefix("relsync-") {
        Some(ours) => !rule.may_use.contains(&ours),
        None => rule.never.iter().any(|group| group.contains(name)),
    };
    dependencies
        .iter()
        .map(String::as_str)
        .filter(is_forbidden)
        .collect()
}

#[test]
fn no_crate_has_a_forbidden_dependency() {
    let mut violations = Vec::new();
    for entry in workspace_root().join("crates").read_dir().unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        // The command line is the top of the graph, and may use everything.
        if name == "relsync" {
            continue;
        }
        let rule = RULES.iter().find(|rule| rule.name == name);
        let rule = rule.unwrap_or_else(|| panic!("add a rule for the crate {name}"));
        let found = dependencies(&format!("relsync-{name}"));
        assert!(!found.is_empty(), "cargo tree listed nothing");
        violations.extend(
            forbidden(rule, &found)
                .iter()
                .map(|it| format!("{name} -> {it}")),
        );
    }
    assert!(violations.is_empty(), "forbidden: {violations:#?}");
}

#[test]
fn the_loaders_dependencies_would_break_the_appliers_rule() {
    let applier = RULES.iter().find(|rule| rule.name == "applier").unwrap();
    let found = dependencies("relsync-loader");
    assert_eq!(forbidden(applier, &found), ["relsync-source", "reqwest"]);
}
