//! Reads a payload's files.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use semver::Version;

use crate::{
    Files, Limits, Origin, Payload, Problems, ReleaseConfig, VERSION_PLACEHOLDER,
    layout::{self, Entry, Role},
    manifest::{HELM_HOOK, Inspector, Manifest},
    metadata::{self, ListedImages, Metadata},
    openshift, parse_version,
    problems::{MAX_PROBLEMS, printable},
    sops,
    text::{LineError, decode},
    yaml::{Node, Reader},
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
        let entries = layout::entries(files);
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
        for entry in entries {
            if let Err(LineError { line, cause }) = parser.file(&entry) {
                parser.problems.in_file(&entry.name, line, cause);
            }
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
    listed_images: ListedImages,
    warnings: Vec<String>,
}

impl Parser {
    fn new(limits: &Limits) -> Self {
        Self {
            reader: Reader::new(limits),
            collector: Collector {
                limits: limits.clone(),
                inspector: Inspector::new(limits),
                manifests: Vec::new(),
                seen: 0,
            },
            problems: Problems::default(),
            unbuilt_version: None,
            metadata: None,
            config: None,
            listed_images: ListedImages::default(),
            warnings: Vec::new(),
        }
    }

    fn file(&mut self, Entry { name, role, bytes }: &Entry) -> Result<(), LineError> {
        if let Role::Skipped(reason) = role {
            self.warn(format!("skipped {name}: {reason}"));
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
            Role::Config if !self.holds_manifests(&text)? => self.config(name, &text)?,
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
            Ok((_, node)) => manifests |= node.get("kind").is_some(),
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
        let config = ReleaseConfig::parse(text)?;
        for cause in config.faults(&mut self.collector.inspector) {
            self.problems.in_file(name, 0, cause);
        }
        self.config = Some(config);
        Ok(())
    }

    fn manifests(&mut self, name: &str, text: &str) {
        let file = Arc::<str>::from(name);
        let warnings = self.reader.read(text, |document| match document {
            Ok((line, node)) => {
                let file = file.clone();
                let origin = Origin { file, line };
                self.collector.collect(node, origin, &mut self.problems);
            }
            Err(LineError { line, cause }) => self.problems.in_file(name, line, cause),
        });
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
        let mut manifests = std::mem::take(&mut self.collector.manifests);
        manifests.shrink_to_fit();
        for hook in manifests
            .iter()
            .filter(|m| m.annotation(HELM_HOOK).is_some())
        {
            self.warn(format!(
                "{}: {} is a Helm hook, which is applied like any other object",
                hook.origin, hook.id
            ));
        }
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
            listed_images: self.listed_images,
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

/// Gathers the manifests in documents.
struct Collector {
    limits: Limits,
    inspector: Inspector,
    manifests: Vec<Manifest>,
    seen: usize,
}

impl Collector {
    fn collect(&mut self, node: Node<'_>, mut origin: Origin, problems: &mut Problems) {
        if let Node::Map(line, _) = node {
            origin.line = line;
        }
        if node.is_list_of_objects() {
            for item in node.into_objects() {
                self.collect(item, origin.clone(), problems);
            }
            return;
        }
        self.seen += 1;
        let max = self.limits.objects;
        if self.seen <= max {
            match self.inspector.inspect(&node, origin.clone()) {
                Ok(manifest) => self.manifests.push(manifest),
                Err(_) if sops::is_encrypted(&node) => problems.at(&origin, sops::ENCRYPTED),
                Err(cause) => problems.at(&origin, cause),
            }
        } else if self.seen - 1 == max {
            let cause = format!("the payload is over the limit objects={max}");
            problems.at(&origin, cause);
        }
    }
}
