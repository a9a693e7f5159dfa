//! Health rules in CEL: which apply to an object, and what they say.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
};

use relsync_api::HealthRule;
use relsync_payload::{ContentHash, Expression, ExpressionError, Object, Release};
use serde_json::Value;

use super::{Health, built_in_rules, kinds};

/// Where a rule comes from, in order of precedence.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Source {
    Annotation,
    Site,
    Release,
    BuiltIn,
}

/// One expression of a rule.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rule<'a> {
    pub source: Source,
    pub cel: &'a str,
}

/// The expressions that judge one object.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rules<'a> {
    pub ready: Option<Rule<'a>>,
    pub failed: Option<Rule<'a>>,
}

impl<'a> Rules<'a> {
    /// Takes each expression from the first source that has it. A `ready` also hides every `failed`
    /// of a later source, since whoever wrote it has replaced that source's rule.
    pub fn find(object: &'a Object, site: &'a [HealthRule], release: &'a Release) -> Self {
        let (id, own) = (&object.id, &object.directives);
        let site = site.iter().find(|it| id.is(&it.group, &it.kind));
        let shipped = (release.info.config.health.iter()).find(|it| id.is(&it.group, &it.kind));
        let pair = |ready: &'a Option<String>, failed: &'a Option<String>| {
            (ready.as_deref(), failed.as_deref())
        };
        let sources = [
            (
                Source::Annotation,
                Some(pair(&own.ready_when, &own.failed_when)),
            ),
            (Source::Site, site.map(|it| pair(&it.ready, &it.failed))),
            (
                Source::Release,
                shipped.map(|it| pair(&it.ready, &it.failed)),
            ),
            (
                Source::BuiltIn,
                built_in_rules::find(id).map(|it| (Some(it.ready), it.failed)),
            ),
        ];
        let mut rules = Self::default();
        for (source, expressions) in sources {
            let (ready, failed) = expressions.unwrap_or_default();
            let rule = |cel| Rule { source, cel };
            if rules.ready.is_none() {
                (rules.ready, rules.failed) = (ready.map(rule), rules.failed.or(failed.map(rule)));
            }
        }
        rules
    }
}

/// Identifies the way in which `object` is judged, so that a stored result is not trusted after
/// that has changed. None for a check that every version of relsync has, or a `ready-when`.
pub(crate) fn basis(
    object: &Object,
    site: &[HealthRule],
    release: &Release,
) -> Option<ContentHash> {
    let Rules { ready, failed } = Rules::find(object, site, release);
    let is_in_manifest = |rule: Option<Rule>| rule.is_none_or(|it| it.source == Source::Annotation);
    let is_by_convention = ready.is_none() && kinds::is_custom(object);
    (is_by_convention || !is_in_manifest(ready) || !is_in_manifest(failed)).then(|| {
        let [ready, failed] = [ready, failed].map(|rule| rule.map_or("", |it| it.cel));
        ContentHash::of(format!("{ready}\0{failed}").as_bytes())
    })
}

/// Compiles each expression once.
#[derive(Default)]
pub(super) struct Evaluator(Mutex<HashMap<String, Result<Expression, ExpressionError>>>);

impl Evaluator {
    /// Blocks for up to a second.
    fn evaluate(&self, cel: &str, object: &Value) -> Result<bool, ExpressionError> {
        let mut compiled = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = compiled.entry(cel.to_owned());
        let expression = entry.or_insert_with(|| Expression::compile(cel)).clone();
        drop(compiled);
        expression?.evaluate(object)
    }

    /// The object's health if `rule` says that it has failed.
    pub fn failure(&self, rule: Rule, object: &Value) -> Option<Health> {
        let name = rule.name("failed");
        match self.evaluate(rule.cel, object) {
            Ok(true) => Some(Health::Failed(format!("{name} holds").into())),
            Err(error @ ExpressionError::Invalid(_)) => {
                Some(Health::Failed(format!("{name}: {error}").into()))
            }
            // Most often the status that the rule reads is not there yet.
            Ok(false) | Err(_) => None,
        }
    }

    pub fn readiness(&self, rule: Rule, object: &Value) -> Health {
        let name = rule.name("ready");
        match self.evaluate(rule.cel, object) {
            Ok(true) => Health::Healthy,
            Ok(false) => Health::Waiting(format!("{name} does not hold yet").into()),
            Err(error @ ExpressionError::Invalid(_)) => {
                Health::Failed(format!("{name}: {error}").into())
            }
            Err(error) => Health::Waiting(format!("{name} does not hold yet: {error}").into()),
        }
    }
}

impl Rule<'_> {
    fn name(self, key: &str) -> String {
        let cel = relsync_model::brief(self.cel, 200);
        match self.source {
            Source::Annotation => format!("{key}-when `{cel}`"),
            Source::Site => format!("{key} `{cel}` in spec.healthRules"),
            Source::Release => format!("{key} `{cel}` in release.yaml"),
            Source::BuiltIn => format!("the built-in {key} rule"),
        }
    }
}
