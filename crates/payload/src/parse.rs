//! Reads a payload's files.

use std::{borrow::Cow, collections::BTreeMap};

use semver::Version;
use serde_json::Value;

use crate::{
    Files, Limits, Payload, Problems, ReleaseConfig, VERSION_PLACEHOLDER, body, chart_output,
    collect::Collector,
    deferred::Deferred,
    layout::{self, Entry, Role},
    metadata::{self, ListedImages, Metadata},
    openshift, parse_version,
    problems::{MAX_PROBLEMS, printable},
    sops,
    text::{LineError, decode},
    yaml::{Document, Reader},
};

/// The largest `release.yaml` or `release-metadata`, both of which end up in the store's index.
const MAX_DESCRIPTION_BYTES: usize = 256 << 10;

/// The largest `image-references`; it has room for thousands of images.
const MAX_IMAGE_LIST_BYTES: usize = 2 << 20;

impl Payload {
    /// Reads the files of a release image or of a plain folder, and reports every bad one.
    ///
    /// `version_hint` is the version of a payload without `release-metadata`. It then also replaces
    /// [`VERSION_PLACEHOLDER`], as it would have in a build.
    pub fn parse(
        files: Files,
        version_hint: Option<&str>,
        limits: &Limits,
    ) -> Result<Self, Problems> {
        let mut entries = layout::entries(files);
        let mut parser = Parser::new(limits);
        if !entries.iter().any(|entry| entry.role == Role::Metadata) {
            match version_hint.map(parse_version) {
                Some(Ok(version)) => parser.unbuilt_version = Some(version),
                Some(Err(error)) => parser.problems.general(error),
                None => parser.problems.general(
                    "the payload has no release-metadata and no version was given for it; \
                     make it with `relsync build`, or name its version",
                ),
            }
        }
        let has_templates = entries.iter().any(|entry| entry.role == Role::Template);
        // What the other files mean depends on it. If it is wrong, they may still be plain manifests.
        if let Err(problems) = parser.configure(&mut entries) {
            if parser.declares_inputs {
                return Err(problems);
            }
            parser.problems = problems;
        }
        parser.require_rendered(&entries);
        for entry in entries
            .into_iter()
            .filter(|entry| entry.role != Role::Config)
        {
            parser.file(&entry);
        }
        parser.finish(has_templates)
    }
}

struct Parser {
    reader: Reader,
    collector: Collector,
    problems: Problems,
    unbuilt_version: Option<Version>,
    metadata: Option<Metadata>,
    config: Option<ReleaseConfig>,
    /// Whether `release.yaml` has parameters, charts or kustomizations, even if it is wrong.
    declares_inputs: bool,
    deferred: Option<Deferred>,
    listed_images: ListedImages,
    warnings: Vec<String>,
}

impl Parser {
    fn new(limits: &Limits) -> Self {
        Self {
            reader: Reader::new(limits),
            collector: Collector::new(limits),
            problems: Problems::default(),
            unbuilt_version: None,
            metadata: None,
            config: None,
            declares_inputs: false,
            deferred: None,
            listed_images: ListedImages::default(),
            warnings: Vec::new(),
        }
    }

    /// Reads `release.yaml`. A file of that name that holds manifests gets their role.
    fn configure(&mut self, entries: &mut [Entry]) -> Result<(), Problems> {
        for entry in entries
            .iter_mut()
            .filter(|entry| entry.role == Role::Config)
        {
            match decode(&entry.bytes).and_then(|text| self.holds_manifests(&text)) {
                Ok(true) => entry.role = Role::Manifests,
                Ok(false) => self.file(entry),
                Err(LineError { line, cause }) => self.problems.in_file(&entry.name, line, cause),
            }
        }
        self.problems.finish()
    }

    /// Only `relsync build` runs Helm and Kustomize, so any other artifact lacks what they make.
    fn require_rendered(&mut self, entries: &[Entry]) {
        let Some(config) = &self.config else {
            return;
        };
        let charts = config
            .charts
            .iter()
            .map(|chart| match config.is_rendered_at_site(chart) {
                true => (&chart.chart, chart.archive_file()),
                false => (&chart.chart, chart.output_file()),
            });
        let kustomizations = config
            .kustomizations
            .iter()
            .enumerate()
            .map(|(index, it)| (&it.path, it.output_file(index)));
        for (source, file) in charts.chain(kustomizations) {
            if !entries.iter().any(|entry| entry.name == file) {
                let cause = format!(
                    "{source} is not rendered in this artifact; make it with `relsync build`"
                );
                self.problems.in_file(layout::CONFIG, 0, cause);
            }
        }
    }

    fn file(&mut self, entry: &Entry) {
        if let Err(LineError { line, cause }) = self.read(entry) {
            self.problems.in_file(&entry.name, line, cause);
        }
    }

    fn read(&mut self, Entry { name, role, bytes }: &Entry) -> Result<(), LineError> {
        if let Role::Skipped(reason) = role {
            self.warn(format!("skipped {name}: {reason}"));
            return Ok(());
        }
        if *role == Role::ChartArchive {
            let is_its_archive = |config: &ReleaseConfig| {
                config
                    .charts
                    .iter()
                    .any(|it| it.archive_file() == *name && config.is_rendered_at_site(it))
            };
            match self
                .deferred
                .as_mut()
                .filter(|_| self.config.as_ref().is_some_and(is_its_archive))
            {
                Some(deferred) => drop(deferred.archives.insert(name.clone(), bytes[..].into())),
                None => self.warn(format!(
                    "skipped {name}: it is not under `charts` in release.yaml"
                )),
            }
            return Ok(());
        }
        let mut text = decode(bytes)?;
        if let Some(version) = &self.unbuilt_version
            && text.contains(VERSION_PLACEHOLDER)
        {
            text = Cow::Owned(layout::fill_in_version(&text, &version.to_string()));
        }
        let whole_file = |cause| LineError::new(0, cause);
        match role {
            Role::Metadata => {
                check_size(&text, MAX_DESCRIPTION_BYTES)?;
                self.metadata = Some(Metadata::parse(&text).map_err(whole_file)?);
            }
            Role::ImageReferences => {
                check_size(&text, MAX_IMAGE_LIST_BYTES)?;
                self.listed_images = metadata::parse_images(&text, &mut self.reader)?;
            }
            Role::Config => self.config(name, &text)?,
            Role::Template => self.manifests(name, &crate::template::expand_template(&text)?),
            _ => self.manifests(name, &text),
        }
        Ok(())
    }

    /// Also puts the file through the limits on aliases and nesting, which serde_yaml lacks.
    fn holds_manifests(&mut self, text: &str) -> Result<bool, LineError> {
        let (mut manifests, mut first_error) = (false, None);
        self.reader.read(text, |document| match document {
            Ok((line, node)) if sops::is_encrypted(&node) && node.get("kind").is_none() => {
                first_error = Some(LineError::new(line, sops::ENCRYPTED));
            }
            Ok((_, node)) if node.get("kind").is_some() => manifests = true,
            Ok((_, node)) => {
                self.declares_inputs |= ["parameters", "charts", "kustomizations"]
                    .iter()
                    .any(|key| node.get(key).is_some())
            }
            Err(error) => drop(first_error.get_or_insert(error)),
        });
        first_error
            .filter(|_| !manifests)
            .map_or(Ok(manifests), Err)
    }

    fn config(&mut self, name: &str, text: &str) -> Result<(), LineError> {
        check_size(text, MAX_DESCRIPTION_BYTES)?;
        if self.config.is_some() {
            return Err(LineError::new(0, "there is a release.yaml already"));
        }
        let mut config = ReleaseConfig::parse(text)?;
        if !config.charts.is_empty() {
            // To Helm, `no` is false and `0644` is 420, as in a manifest.
            let mut typed = read_yaml(name, text.as_bytes()).unwrap_or_default();
            for (index, chart) in config.charts.iter_mut().enumerate() {
                if let Some(values) = typed.pointer_mut(&format!("/charts/{index}/values")) {
                    chart.values = values.take();
                }
            }
        }
        let mut faults = config.faults(&mut self.collector.inspector);
        match &config.parameters {
            Some(declared) => {
                self.deferred = Some(Deferred::new(
                    &config,
                    declared,
                    self.collector.limits.expression_bytes,
                    &mut faults,
                ))
            }
            None if config.charts.iter().any(|chart| chart.has_expressions()) => {
                let warning = format!(
                    "{name}: `${{{{` in a chart's values stays text, since the release declares no `parameters`"
                );
                self.warn(warning);
            }
            None => {}
        }
        for cause in faults {
            self.problems.in_file(name, 0, cause);
        }
        self.config = Some(config);
        Ok(())
    }

    fn manifests(&mut self, name: &str, text: &str) {
        let chart = self
            .config
            .iter()
            .flat_map(|it| &it.charts)
            .find(|it| it.output_file() == name);
        // Helm's output is no template, whatever text it holds.
        let may_defer = chart.is_none() && self.deferred.is_some() && Deferred::is_needed_for(text);
        self.collector.deferred = self.deferred.take_if(|_| may_defer);
        let before = self.collector.manifests.len();
        let warnings =
            self.collector
                .collect_text(name, text, &mut self.reader, &mut self.problems);
        self.deferred = self.deferred.take().or(self.collector.deferred.take());
        if let Some(chart) = chart {
            chart_output::adapt(&mut self.collector.manifests, before, &chart.namespace);
        }
        for LineError { line, cause } in warnings {
            self.warn(format!("{name}:{line}: {cause}"));
        }
    }

    fn warn(&mut self, warning: String) {
        if self.warnings.len() < MAX_PROBLEMS {
            self.warnings.push(printable(&warning));
        }
    }

    fn finish(mut self, has_templates: bool) -> Result<Payload, Problems> {
        if let (Some(config), None) = (&self.config, &self.deferred) {
            let namespaces = config.charts.iter().map(|chart| &*chart.namespace);
            chart_output::add_namespaces(&mut self.collector, namespaces, &mut self.problems);
        }
        let mut manifests = std::mem::take(&mut self.collector.manifests);
        manifests.shrink_to_fit();
        let unbuilt = self.unbuilt_version.map(|version| Metadata {
            version,
            previous: Vec::new(),
            facts: BTreeMap::new(),
        });
        let Some(mut metadata) = self.metadata.or(unbuilt) else {
            return Err(self.problems);
        };
        self.problems.finish()?;
        let config = self.config.unwrap_or_default();
        metadata.previous.extend(config.previous.iter().cloned());
        metadata.previous.sort();
        metadata.previous.dedup();
        metadata.facts.extend(config.metadata.clone());
        Ok(Payload {
            openshift: has_templates || openshift::is_payload(&manifests),

            metadata,
            config,
            manifests,
            deferred: self.deferred,
            parameters: Default::default(),
            listed_images: self.listed_images,
            example_images: Default::default(),
            limits: self.collector.limits,
            warnings: self.warnings,
        })
    }
}

fn check_size(text: &str, largest: usize) -> Result<(), LineError> {
    if text.len() > largest {
        let cause = format!("the file is larger than the limit of {largest} bytes");
        return Err(LineError::new(0, cause));
    }
    Ok(())
}

/// The `release.yaml` of a folder, if it has one. Whoever builds the folder needs it before the rest.
pub fn read_config(files: &Files, limits: &Limits) -> Result<Option<ReleaseConfig>, Problems> {
    let candidates = files
        .iter()
        .filter(|(path, _)| layout::is_config(path) && !layout::is_image(files));
    let mut entries = layout::entries(
        candidates
            .map(|(path, bytes)| (path.clone(), bytes.clone()))
            .collect(),
    );
    let mut parser = Parser::new(limits);
    parser.configure(&mut entries)?;
    Ok(parser.config)
}

/// Reads a file of one YAML or JSON document, as kubectl and Helm would. An empty one is null.
pub fn read_yaml(name: &str, bytes: &[u8]) -> Result<Value, Problems> {
    let (mut problems, mut found) = (Problems::default(), None);
    let mut visit = |document: Document<'_>| match document {
        Ok((line, _)) if found.is_some() => problems.in_file(
            name,
            line,
            "this is a second document; remove the `---` before it",
        ),
        Ok((_, node)) => found = Some(body::parse(&node.to_json())),
        Err(LineError { line, cause }) => problems.in_file(name, line, cause),
    };
    match decode(bytes) {
        Ok(text) => drop(Reader::new(&Limits::default()).read(&text, visit)),
        Err(error) => visit(Err(error)),
    }
    problems.finish().map(|()| found.unwrap_or_default())
}
