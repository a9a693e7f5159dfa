//! Which objects a patch's target selects.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::{PatchTarget, manifest::Manifest};

/// A [`PatchTarget`], ready to match.
pub(super) struct Target {
    /// For the group, version, kind, namespace and name.
    patterns: [Option<Pattern>; 5],
    labels: Vec<Requirement>,
    annotations: Vec<Requirement>,
}

impl Target {
    pub fn new(target: &PatchTarget) -> Result<Self, String> {
        let pattern = |field, text: &Option<String>| {
            let pattern = text.as_deref().map(Pattern::new).transpose();
            pattern.map_err(|cause| format!("target.{field} {cause}"))
        };
        let selector = |field, text: &Option<String>| {
            requirements(text.as_deref().unwrap_or_default())
                .map_err(|cause| format!("target.{field}: {cause}"))
        };
        Ok(Self {
            patterns: [
                pattern("group", &target.group)?,
                pattern("version", &target.version)?,
                pattern("kind", &target.kind)?,
                pattern("namespace", &target.namespace)?,
                pattern("name", &target.name)?,
            ],
            labels: selector("labelSelector", &target.label_selector)?,
            annotations: selector("annotationSelector", &target.annotation_selector)?,
        })
    }

    pub fn matches(&self, manifest: &Manifest) -> bool {
        let Manifest { id, version, .. } = manifest;
        let actual = [&id.group, version, &id.kind, &id.namespace, &id.name];
        let meets = |requirements: &[Requirement], path| {
            requirements.is_empty() || {
                let marks = manifest.open().at(path).map(Value::take);
                let marks = marks.unwrap_or_default();
                (requirements.iter()).all(|it| it.is_met_by(marks[&it.key].as_str()))
            }
        };
        (self.patterns.iter().zip(actual))
            .all(|(pattern, actual)| pattern.as_ref().is_none_or(|it| it.matches(actual)))
            && meets(&self.labels, "metadata/labels")
            && meets(&self.annotations, "metadata/annotations")
    }
}

struct Pattern {
    text: String,
    regex: Option<Regex>,
}

impl Pattern {
    /// Dots alone do not make a regular expression, so `a.b` does not select `a-b`.
    fn new(text: &str) -> Result<Self, String> {
        let is_plain = |c: char| c.is_alphanumeric() || "-_.:".contains(c);
        let regex = (!text.chars().all(is_plain)).then(|| Regex::new(&format!("^(?:{text})$")));
        let regex = regex.transpose().map_err(|_| {
            format!("{text:?} is neither a name nor a regular expression, such as web-.*")
        })?;
        let text = text.to_owned();
        Ok(Self { text, regex })
    }

    fn matches(&self, actual: &str) -> bool {
        self.text == actual || self.regex.as_ref().is_some_and(|it| it.is_match(actual))
    }
}

/// One term of a label selector.
struct Requirement {
    key: String,
    /// None if any value will do.
    values: Option<Vec<String>>,
    is_negated: bool,
}

impl Requirement {
    fn is_met_by(&self, value: Option<&str>) -> bool {
        let is_listed =
            |value| (self.values.as_ref()).is_none_or(|all| all.iter().any(|it| it == value));
        value.is_some_and(is_listed) != self.is_negated
    }
}

/// The first term of a selector, and the comma after it.
static TERM: LazyLock<Regex> = LazyLock::new(|| {
    let term = r"(?x) ^\s* (?:
        !\s* (?<absent>[\w./-]+)
        | (?<key>[\w./-]+) (?:
            \s* (?<operator>==|=|!=) \s* (?<value>[^\s,=!()]*)
            | \s+ (?<set>in|notin) \s* \( (?<values>[^()]*) \)
        )?
    ) \s* (?:,|$)";
    Regex::new(term).expect("the expression is valid")
});

/// Reads a selector as `kubectl --selector` takes it.
fn requirements(mut selector: &str) -> Result<Vec<Requirement>, String> {
    let mut all = Vec::new();
    while !selector.trim().is_empty() {
        let term = TERM.captures(selector).ok_or_else(|| {
            format!("cannot read {selector:?}; write a=b, a!=b, a in (b,c), a notin (b,c), a or !a")
        })?;
        let part = |name| term.name(name).map(|it| it.as_str());
        let values = part("value").or(part("values"));
        all.push(Requirement {
            key: part("absent").or(part("key")).unwrap_or_default().into(),
            values: values.map(|list| list.split(',').map(|it| it.trim().into()).collect()),
            is_negated: part("absent").is_some()
                || matches!(part("operator").or(part("set")), Some("!=" | "notin")),
        });
        selector = &selector[term[0].len()..];
    }
    Ok(all)
}
