//! Turns a payload that declares parameters into the plain payload that one site gets.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    Chart, ChartInput, ExistingSecret, ParameterValues, Payload, Problems, Redactor, ValueSources,
    body, chart_output,
    collect::Collector,
    deferred::{Deferred, Document, WHEN},
    interpolate::Interpolator,
    layout::CONFIG,
    level::level_of,
    manifest::{check_name, check_namespace},
    parse_version,
    text::decode,
    yaml::Reader,
};

/// What expressions and charts see of a site.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Site {
    /// The name of its ClusterRelease.
    pub release_name: String,
    /// Its values.
    pub parameters: ParameterValues,
    /// The version of its Kubernetes, such as `v1.34.3`.
    pub kube_version: String,
    /// The APIs that it serves, each as `group/version` and as `group/version/Kind`.
    pub api_versions: BTreeSet<String>,
}

type SiteChart = (ChartInput, Arc<[u8]>);

/// An expansion that has got as far as the charts.
struct Expansion<'a> {
    collector: Collector,
    problems: Problems,
    /// The charts that the site has, by run level.
    charts: Vec<(&'a Chart, ChartInput)>,
    parameters: ParameterValues,
}

impl Payload {
    /// Whether [`Self::expand`] must come before [`Self::render`].
    pub fn needs_parameters(&self) -> bool {
        self.deferred.is_some()
    }

    /// The parameters that it declares; none unless it [`Self::needs_parameters`].
    pub fn declared_parameters(&self) -> Option<&crate::Parameters> {
        self.config.parameters.as_ref()
    }

    /// Whether it has charts that are rendered at the site.
    pub fn needs_helm(&self) -> bool {
        self.deferred
            .as_ref()
            .is_some_and(|it| !it.archives.is_empty())
    }

    /// Whether the expansion depends on the cluster's version or APIs.
    pub fn needs_cluster(&self) -> bool {
        self.needs_helm()
            || self
                .deferred
                .as_ref()
                .is_some_and(|it| it.expressions.reads_cluster())
    }

    /// How the parameter `name` gets its value at `site`, which has the values that are not generated.
    pub fn value_sources(&self, name: &str, site: &Site) -> Result<ValueSources, String> {
        let declared = self.declared_parameters().and_then(|it| it.get(name));
        let (deferred, parameter) = (self.deferred.as_ref().zip(declared))
            .ok_or_else(|| format!("there is no parameter {name}"))?;
        let sources = json!({"generate": parameter.generate, "existing": parameter.existing});
        let sources = self
            .interpolator(deferred, site)
            .value(sources)
            .map_err(|cause| format!("parameters.{name}{cause}"))?;
        let sources = ValueSources::deserialize(sources.unwrap_or_default()).map_err(|_| {
            format!(
                "parameters.{name}: each expression in generate and existing must give a string"
            )
        })?;
        if let Some(ExistingSecret {
            namespace,
            name: secret,
            ..
        }) = &sources.existing
        {
            let checked = namespace
                .as_deref()
                .map_or(Ok(()), check_namespace)
                .and_then(|()| check_name(secret).map_err(|cause| format!("its name {cause}")));
            checked.map_err(|cause| format!("parameters.{name}.existing: {cause}"))?;
        }
        Ok(sources)
    }

    /// The charts that `site` must render, by run level, each with its archive. Also its values,
    /// with the secrets that went into theirs.
    pub fn site_charts(&self, site: &Site) -> Result<(Vec<SiteChart>, ParameterValues), Problems> {
        let Some(deferred) = self.deferred.as_ref().filter(|_| self.needs_helm()) else {
            return Ok((Vec::new(), site.parameters.clone()));
        };
        let mut expansion = self.expand_documents(deferred, site);
        expansion.finish()?;
        let with_archive = |(chart, mut input): (&Chart, ChartInput)| {
            let archive = deferred.archives.get(&chart.archive_file())?.clone();
            let level = chart.level();
            let earlier = expansion
                .collector
                .manifests
                .iter()
                .filter(|it| level_of(&it.origin.file) <= level);
            input.api_versions.extend(chart_output::apis_of(earlier));
            input.api_versions.extend(site.api_versions.iter().cloned());
            Some((input, archive))
        };
        let charts = expansion
            .charts
            .into_iter()
            .filter_map(with_archive)
            .collect();
        Ok((charts, expansion.parameters))
    }

    /// The payload as `site` gets it. `outputs` are Helm's, for [`Self::site_charts`] in their order.
    pub fn expand(
        &self,
        site: &Site,
        outputs: impl IntoIterator<Item = Vec<u8>>,
    ) -> Result<Self, Problems> {
        let Some(deferred) = &self.deferred else {
            return Ok(self.clone());
        };
        let (mut expansion, mut outputs) =
            (self.expand_documents(deferred, site), outputs.into_iter());
        expansion.finish()?;
        let Expansion {
            collector,
            problems,
            charts,
            ..
        } = &mut expansion;
        for (chart, input) in charts
            .iter()
            .filter(|(chart, _)| deferred.archives.contains_key(&chart.archive_file()))
        {
            let (file, before) = (chart.output_file(), collector.manifests.len());
            match outputs.next().as_deref().map(decode) {
                Some(Ok(text)) => drop(collector.collect_text(
                    &file,
                    &text,
                    &mut Reader::new(&self.limits),
                    problems,
                )),
                Some(Err(error)) => problems.in_file(&file, error.line, error.cause),
                None => problems.in_file(&file, 0, "Helm has not rendered this chart"),
            }
            chart_output::adapt(&mut collector.manifests, before, &input.namespace);
        }
        chart_output::add_namespaces(
            collector,
            charts.iter().map(|(_, input)| &*input.namespace),
            problems,
        );
        expansion.finish()?;
        Ok(Self {
            metadata: self.metadata.clone(),
            config: self.config.clone(),
            manifests: expansion.collector.manifests,
            deferred: None,
            parameters: expansion.parameters,
            listed_images: self.listed_images.clone(),
            example_images: Default::default(),
            openshift: self.openshift,
            limits: self.limits.clone(),
            warnings: self.warnings.clone(),
        })
    }

    fn interpolator<'a>(&self, deferred: &'a Deferred, site: &'a Site) -> Interpolator<'a> {
        let minor = parse_version(&site.kube_version).map_or(0, |it| it.minor);
        let version = site.kube_version.trim_start_matches('v');
        let variables = Map::from_iter([
            (
                "release".into(),
                json!({"name": site.release_name, "version": self.version()}),
            ),
            (
                "cluster".into(),
                json!({"version": version, "minor": minor, "apiVersions": site.api_versions}),
            ),
        ]);
        Interpolator::new(&deferred.expressions, &site.parameters, variables)
    }

    /// Does all that needs no Helm.
    fn expand_documents<'a>(&'a self, deferred: &Deferred, site: &Site) -> Expansion<'a> {
        let (mut interpolator, mut problems) =
            (self.interpolator(deferred, site), Problems::default());
        let (mut charts, mut left_out) = (Vec::new(), Vec::new());
        for (index, chart) in self.config.charts.iter().enumerate() {
            match chart_input(chart, site, &mut interpolator) {
                Ok(Some(input)) => charts.push((chart, input)),
                Ok(None) => left_out.push(chart.output_file()),
                Err(cause) => problems.in_file(CONFIG, 0, format!("charts[{index}]{cause}")),
            }
        }
        charts.sort_by_key(|(chart, _)| chart.level());

        let (mut collector, mut copied) = (Collector::new(&self.limits), 0);
        collector.seen = self.manifests.len();
        for document in &deferred.documents {
            collector
                .manifests
                .extend_from_slice(&self.manifests[copied..document.position]);
            copied = document.position;
            match manifest_of(document, &mut interpolator) {
                Ok(Some(manifest)) => {
                    collector.collect_json(&manifest, &document.origin, &mut problems)
                }
                Ok(None) => {}
                Err(cause) => problems.at(&document.origin, cause.trim_start_matches('.')),
            }
        }
        problems.rewrite(|cause| {
            cause.replace(
                "; quote its value",
                "; quote its value or, in an expression, use string(…)",
            )
        });
        collector
            .manifests
            .extend_from_slice(&self.manifests[copied..]);
        collector
            .manifests
            .retain(|manifest| !left_out.iter().any(|file| **file == *manifest.origin.file));

        let mut parameters = site.parameters.clone();
        parameters
            .derived_secrets
            .extend(interpolator.derived_secrets);
        Expansion {
            collector,
            problems,
            charts,
            parameters,
        }
    }
}

impl Expansion<'_> {
    fn finish(&mut self) -> Result<(), Problems> {
        let redactor = Redactor::new([&self.parameters]);
        self.problems.rewrite(|cause| redactor.text(cause));
        self.problems.finish()
    }
}

/// `None` if its condition does not hold.
fn manifest_of(
    document: &Document,
    interpolator: &mut Interpolator<'_>,
) -> Result<Option<Value>, String> {
    let mut manifest = body::parse(&document.json);
    let annotations = manifest
        .pointer_mut("/metadata/annotations")
        .and_then(Value::as_object_mut);
    if let Some(Value::String(condition)) = annotations.and_then(|it| it.remove(WHEN))
        && !interpolator
            .condition(&condition)
            .map_err(|cause| format!("{WHEN}: {cause}"))?
    {
        return Ok(None);
    }
    interpolator.value(manifest)
}

/// `None` if its condition does not hold.
fn chart_input(
    chart: &Chart,
    site: &Site,
    interpolator: &mut Interpolator<'_>,
) -> Result<Option<ChartInput>, String> {
    if let Some(condition) = &chart.when
        && !interpolator
            .condition(condition)
            .map_err(|cause| format!(".when: {cause}"))?
    {
        return Ok(None);
    }
    let mut settings = interpolator
        .value(chart.site_settings())?
        .unwrap_or_default();
    let namespace = settings["namespace"]
        .as_str()
        .unwrap_or_default()
        .to_owned();
    check_namespace(&namespace).map_err(|cause| format!(".namespace: {cause}"))?;
    Ok(Some(ChartInput {
        namespace,
        values: settings["values"].take(),
        ..chart.input(&site.kube_version)
    }))
}
