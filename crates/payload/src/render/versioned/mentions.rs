//! Finds mentions of a versioned object's old name that could not be rewritten.

use serde_json::Value;

use super::{Renamed, Renames};
use crate::{
    Problems, body,
    manifest::Manifest,
    problems::{MAX_PROBLEMS, printable},
};

const MAX_PER_OBJECT: usize = 10;
/// Limits the bytes of a key and the resources of a rule, which are read again for each mention.
const MAX_SCANNED: usize = 64;

/// A field that is plainly a reference is a problem, since nothing will have that name. A word in
/// a command line or an RBAC rule may be a coincidence, and is a warning.
pub(super) fn report(
    manifest: &Manifest,
    renames: &Renames,
    problems: &mut Problems,
    warnings: &mut Vec<String>,
) {
    let object = body::parse(&manifest.body);
    let mut search = Search {
        renames,
        path: Vec::new(),
        found: Vec::new(),
    };
    search.visit(&object, &Value::Null, &manifest.id.namespace);
    let Manifest { id, origin, .. } = manifest;
    for Mention {
        path,
        renamed,
        certain,
    } in search.found
    {
        let old = &renamed.old;
        if certain {
            let cause = format!(
                "{id} refers to the versioned {old} in {path}, which cannot be rewritten; \
                 remove relsync.dev/versioned from it"
            );
            problems.at(origin, cause);
        } else if warnings.len() < MAX_PROBLEMS {
            warnings.push(format!(
                "{origin}: {id} may refer to the versioned {old} in {path}, which is not rewritten"
            ));
        }
    }
}

struct Mention<'a> {
    path: String,
    renamed: &'a Renamed,
    certain: bool,
}

struct Search<'a> {
    renames: &'a Renames,
    /// The keys that lead to the current value.
    path: Vec<&'a str>,
    found: Vec<Mention<'a>>,
}

impl<'a> Search<'a> {
    /// `holder` is the nearest map around `value`.
    fn visit(&mut self, value: &'a Value, holder: &'a Value, namespace: &'a str) {
        match value {
            Value::Object(map) => {
                let namespace = value["namespace"].as_str().unwrap_or(namespace);
                for (key, inner) in map.iter().filter(|(key, _)| *key != "metadata") {
                    self.path.push(key);
                    self.visit(inner, value, namespace);
                    self.path.pop();
                }
            }
            Value::Array(items) => items
                .iter()
                .for_each(|item| self.visit(item, holder, namespace)),
            Value::String(text) => self.examine(text, holder, namespace),
            _ => {}
        }
    }

    fn examine(&mut self, text: &str, holder: &Value, namespace: &str) {
        let (field, parent) = match self.path[..] {
            [.., parent, field] => (field, parent),
            _ => return,
        };
        let free_text = matches!(field, "args" | "command" | "value" | "resourceNames");
        let name = if free_text {
            text.rsplit(['=', '/']).next().unwrap_or(text)
        } else {
            text
        };
        let namesakes = self.renames.get(name).into_iter().flatten();
        // A cluster-scoped object may mean any of them; one warning for each kind is enough.
        let reachable =
            namesakes.filter(|r| namespace.is_empty() || *r.old.namespace == *namespace);
        for renamed in reachable.take(2) {
            let kind = renamed.old.kind.to_lowercase();
            let mentions =
                |text: &str| text.len() <= MAX_SCANNED && text.to_lowercase().contains(&kind);
            let certain = match field {
                "name" => mentions(parent) || holder["kind"] == *renamed.old.kind,
                _ => mentions(field) && !field.ends_with("Key"),
            };
            let possible = match field {
                "resourceNames" => (holder["resources"].as_array().into_iter().flatten())
                    .take(MAX_SCANNED)
                    .filter_map(Value::as_str)
                    .any(mentions),
                _ => free_text,
            };
            if (certain || possible) && self.found.len() < MAX_PER_OBJECT {
                self.found.push(Mention {
                    path: printable(&self.path.join(".")),
                    renamed,
                    certain: certain && !namespace.is_empty(),
                });
            }
        }
    }
}
