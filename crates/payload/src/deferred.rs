//! The parts of a payload that become manifests only once a site's parameters are known.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json, value::RawValue};

use crate::{
    Origin, Parameters, ReleaseConfig, body,
    interpolate::{Expressions, OPEN},
    manifest::split_api_version,
    yaml::Node,
};

pub(crate) const WHEN: &str = "relsync.dev/when";

/// What a release that declares parameters has besides its plain manifests.
#[derive(Clone)]
pub(crate) struct Deferred {
    pub expressions: Expressions,
    pub documents: Vec<Document>,
    /// The archives of the charts that are rendered at the site, by file name.
    pub archives: BTreeMap<String, Arc<[u8]>>,
}

/// A manifest with an expression or a condition.
#[derive(Clone)]
pub(crate) struct Document {
    /// How many plain manifests come before it.
    pub position: usize,
    pub origin: Origin,
    /// Its group, version and kind, unless an expression gives them.
    pub kind: Option<(String, String, String)>,
    pub json: Arc<RawValue>,
}

impl Deferred {
    /// Compiles the expressions of `config`, and adds what is wrong with them to `faults`.
    pub fn new(
        config: &ReleaseConfig,
        declared: &Parameters,
        longest: usize,
        faults: &mut Vec<String>,
    ) -> Self {
        let mut expressions = Expressions::new(declared.clone(), longest);
        for (name, parameter) in declared {
            let added = expressions.add_value(
                &json!({"generate": parameter.generate, "existing": parameter.existing}),
            );
            faults.extend(added.err().map(|cause| format!("parameters.{name}{cause}")));
        }
        for (index, chart) in config.charts.iter().enumerate() {
            let condition = chart
                .when
                .iter()
                .try_for_each(|it| expressions.add_condition(it));
            let added = condition
                .map_err(|cause| format!(".when: {cause}"))
                .and_then(|()| expressions.add_value(&chart.site_settings()));
            faults.extend(added.err().map(|cause| format!("charts[{index}]{cause}")));
        }
        Self {
            expressions,
            documents: Vec::new(),
            archives: BTreeMap::new(),
        }
    }

    /// Whether a file or document with this text needs a site's parameters.
    pub fn is_needed_for(text: &str) -> bool {
        text.contains(OPEN) || text.contains(WHEN)
    }

    /// Keeps `node` for later, if it needs a site's parameters. Says whether it does.
    pub fn keep(
        &mut self,
        node: &Node<'_>,
        origin: &Origin,
        position: usize,
    ) -> Result<bool, String> {
        let json = node.to_json();
        if !Self::is_needed_for(json.get()) {
            return Ok(false);
        }
        let value = body::parse(&json);
        let text = |pointer| {
            value
                .pointer(pointer)
                .and_then(Value::as_str)
                .unwrap_or_default()
        };
        let (api_version, kind) = (text("/apiVersion"), text("/kind"));
        if kind.is_empty() || kind.contains(OPEN) {
            return Err("a manifest must have a kind, and no expression can give it".into());
        }
        self.expressions
            .add_value(&value)
            .map_err(|cause| cause.trim_start_matches('.').to_owned())?;
        if let Some(condition) = value["metadata"]["annotations"].get(WHEN) {
            let condition = condition
                .as_str()
                .ok_or_else(|| format!("{WHEN} must be a string; quote its value"))?;
            self.expressions
                .add_condition(condition)
                .map_err(|cause| format!("{WHEN}: {cause}"))?;
        }
        if ["/metadata/name", "/metadata/namespace"]
            .iter()
            .any(|it| self.expressions.reads_secret(text(it)))
        {
            return Err(
                "a secret parameter cannot be part of a name or namespace, which status shows"
                    .into(),
            );
        }
        let kind = split_api_version(api_version)
            .ok()
            .map(|(group, version)| (group.into(), version.into(), kind.into()));
        self.documents.push(Document {
            position,
            origin: origin.clone(),
            kind,
            json: json.into(),
        });
        Ok(true)
    }
}
