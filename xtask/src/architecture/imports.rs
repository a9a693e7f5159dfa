//! No top-level module of a crate may import one that imports it, directly or through others.
//!
//! A module and its submodules count as one, since a submodule often extends its parent's type.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use relsync_lab::tools::workspace_root;

type Graph = BTreeMap<String, BTreeSet<String>>;

/// The tokens of a file, without the test module that ends it.
fn tokens(source: &str) -> Vec<TokenTree> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    code.parse::<TokenStream>().unwrap().into_iter().collect()
}

/// The first name after each `crate::`, as in `crate::a::B` and `crate::{a::B, C}`.
fn imported(tokens: &[TokenTree], names: &mut BTreeSet<String>) {
    for (index, token) in tokens.iter().enumerate() {
        match (token, tokens.get(index + 3)) {
            (TokenTree::Group(group), _) => imported(&Vec::from_iter(group.stream()), names),
            (TokenTree::Ident(word), Some(next)) if word == "crate" => match next {
                TokenTree::Group(group) => {
                    let items = Vec::from_iter(group.stream());
                    names.extend(
                        items
                            .split(|it| it.to_string() == ",")
                            .filter_map(|item| Some(item.first()?.to_string())),
                    );
                }
                name => drop(names.insert(name.to_string())),
            },
            _ => {}
        }
    }
}

/// The module that each name comes from which the crate's root re-exports.
fn reexports(root: &str) -> BTreeMap<String, String> {
    let mut origins = BTreeMap::new();
    for statement in root.split(';').filter_map(|it| it.split_once("pub use ")) {
        let words = statement
            .1
            .split(|c: char| !c.is_alphanumeric() && c != '_');
        let mut words = words.filter(|word| !matches!(*word, "" | "self" | "crate"));
        let module = words.next().unwrap();
        origins.extend(words.map(|name| (name.to_owned(), module.to_owned())));
    }
    origins
}

fn files(path: &Path) -> Vec<PathBuf> {
    let name = path.file_stem().unwrap().to_string_lossy();
    match path.read_dir() {
        _ if name.ends_with("tests") => Vec::new(),
        Ok(entries) => entries.flat_map(|it| files(&it.unwrap().path())).collect(),
        Err(_) => Vec::from_iter((path.extension() == Some("rs".as_ref())).then(|| path.into())),
    }
}

fn graph(src: &Path) -> Graph {
    let (mut graph, mut origins) = (Graph::new(), BTreeMap::new());
    for file in files(src) {
        let (first, source) = (
            file.strip_prefix(src).unwrap().iter().next().unwrap(),
            fs::read_to_string(&file).unwrap(),
        );
        match first.to_str().unwrap().trim_end_matches(".rs") {
            "lib" | "main" => origins = reexports(&source),
            // Only tests use it.
            "testing" => {}
            module => imported(&tokens(&source), graph.entry(module.into()).or_default()),
        }
    }
    let modules: BTreeSet<_> = graph.keys().cloned().collect();
    for (module, names) in &mut graph {
        let origin = |name| {
            if modules.contains(name) {
                Some(name)
            } else {
                origins.get(name)
            }
        };
        *names = names
            .iter()
            .filter_map(origin)
            .filter(|it| *it != module && modules.contains(*it))
            .cloned()
            .collect();
    }
    graph
}

/// What is left after removing, again and again, each module that imports none or that none imports.
fn circles(mut graph: Graph) -> Graph {
    loop {
        let before = graph.clone();
        graph.retain(|module, imports| {
            imports.retain(|it| before.contains_key(it));
            !imports.is_empty() && before.values().any(|theirs| theirs.contains(module))
        });
        if graph == before {
            return graph;
        }
    }
}

#[test]
fn no_crate_has_an_import_circle() {
    let crates = workspace_root()
        .join("crates")
        .read_dir()
        .unwrap()
        .map(|it| it.unwrap().path());
    let found: Vec<_> = crates
        .map(|it| (circles(graph(&it.join("src"))), it))
        .filter(|(circles, _)| !circles.is_empty())
        .collect();
    assert!(found.is_empty(), "{found:?}");
}

#[test]
fn a_circle_is_found_through_a_reexport_and_a_submodule() {
    let dir = relsync_lab::scratch_dir("imports");
    relsync_lab::write_files(
        &dir,
        &[
            ("lib.rs", "pub use a::{A, B};"),
            ("a.rs", "use crate::{c::C, b::B};"),
            ("b/inner.rs", "fn f() { crate::A::new(); }"),
            (
                "c.rs",
                "// crate::a\n#[cfg(test)]\nmod tests { use crate::a; }",
            ),
        ],
    );
    assert_eq!(Vec::from_iter(circles(graph(&dir)).into_keys()), ["a", "b"]);
}
