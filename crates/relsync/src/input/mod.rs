//! Gets a release from whatever the user names, without a cluster.

pub mod charts;
mod folder;
pub mod site;
pub mod sources;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use relsync_payload::{
    Files, ImageMirror, OpenShiftSettings, Payload, Release, Settings, VERSION_PLACEHOLDER,
    is_payload_file,
};
use relsync_source::{Location, Mirror, VerifiedImage};
use serde::de::DeserializeOwned;

use self::{
    charts::Repeat,
    site::{Expander, SiteArgs},
};
use crate::{
    limits::LimitArgs,
    output,
    registry::{RegistryArgs, parse_mirror},
};

/// A payload.
#[derive(clap::Args)]
pub struct PayloadArgs {
    /// A file, a folder, an OCI layout or archive, an image reference, or - for stdin
    pub source: String,
    #[command(flatten)]
    pub reading: ReadArgs,
}

/// How to read a payload.
#[derive(clap::Args)]
pub struct ReadArgs {
    /// The version of a plain folder or artifact; it replaces 0.0.1-snapshot
    #[arg(long, value_name = "V")]
    version: Option<String>,
    #[command(flatten)]
    pub limits: LimitArgs,
}

/// A payload, and the settings to render it with.
#[derive(clap::Args)]
pub struct SourceArgs {
    #[command(flatten)]
    pub payload: PayloadArgs,
    #[command(flatten)]
    pub render: RenderArgs,
}

/// The settings to render a payload with.
#[derive(clap::Args)]
pub struct RenderArgs {
    /// The namespace of namespaced objects that name none
    #[arg(long, value_name = "NAME", default_value = "default")]
    default_namespace: String,
    /// The profile that selects objects
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// The capabilities to enable, or '' for none [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    capabilities: Option<Vec<String>>,
    /// A YAML file with a list of patches, as in a ClusterRelease's spec.patches
    #[arg(long, value_name = "FILE")]
    patches: Option<PathBuf>,
    /// Rewrite images to pull what is under SOURCE from MIRROR; may be repeated
    #[arg(long, value_name = "SOURCE=MIRROR", value_parser = parse_mirror)]
    image_mirror: Vec<Mirror>,
    #[command(flatten)]
    pub site: SiteArgs,
    #[command(flatten)]
    openshift: OpenShiftArgs,
    #[command(flatten)]
    pub registry: RegistryArgs,
}

#[derive(Default, PartialEq, clap::Args)]
#[command(next_help_heading = "OpenShift payloads")]
struct OpenShiftArgs {
    /// The cluster's feature set [default: Default]
    #[arg(long, value_name = "NAME")]
    feature_set: Option<String>,
    /// The enabled feature gates
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    feature_gates: Vec<String>,
    /// Leave out what is annotated exclude.release.openshift.io/NAME
    #[arg(long, value_name = "NAME")]
    exclude: Option<String>,
    /// The value of .ReleaseImage in templates [default: SOURCE]
    #[arg(long, value_name = "REF")]
    release_image: Option<String>,
}

impl PayloadArgs {
    /// Reads the payload. No signature is checked.
    pub async fn read(&self, registry: &RegistryArgs) -> anyhow::Result<Payload> {
        self.reading.read(&self.source, registry).await
    }
}

impl ReadArgs {
    pub async fn read(&self, source: &str, registry: &RegistryArgs) -> anyhow::Result<Payload> {
        self.read_from(source, self.version.as_deref(), registry)
            .await
    }

    /// Reads a payload as `version`, whatever the flag says.
    pub async fn read_from(
        &self,
        source: &str,
        version: Option<&str>,
        registry: &RegistryArgs,
    ) -> anyhow::Result<Payload> {
        let (files, annotated) = self.files(source, version, registry).await?;
        let version = version
            .or(annotated.as_deref())
            .unwrap_or(VERSION_PLACEHOLDER);
        let payload = Payload::parse(files, Some(version), &self.limits.payload())?;
        ensure!(
            !payload.is_empty(),
            "{source} has no manifests: no .yaml, .yml or .json file holds an object"
        );
        Ok(payload)
    }

    /// The payload's files, and the version that its image is annotated with.
    async fn files(
        &self,
        source: &str,
        version: Option<&str>,
        registry: &RegistryArgs,
    ) -> anyhow::Result<(Files, Option<String>)> {
        let path = Path::new(source);
        if source == "-" || (path.exists() && !Location::is_layout(path)) {
            let version = version.unwrap_or(VERSION_PLACEHOLDER);
            return Ok((
                sources::read(path, version, Repeat::Once, &self.limits, registry).await?,
                None,
            ));
        }
        let location = match source.parse() {
            Ok(layout @ Location::Layout(_)) => layout,
            _ if is_mistyped_path(source) => bail!(
                "there is no file or folder {source}; for an image, give its registry or its tag"
            ),
            parsed => parsed?,
        };
        let client = registry.client(self.limits.source())?;
        let image = VerifiedImage::trusted_as_given(client.resolve(location).await?);
        let contents = client.fetch(&image).await?;
        relsync_payload::refuse_unrendered(&contents.files, &self.limits.payload())?;
        Ok((contents.files, contents.version_annotation))
    }
}

impl SourceArgs {
    pub async fn release(self) -> anyhow::Result<Release> {
        let PayloadArgs { source, reading } = &self.payload;
        let mut expander = self.render.site.expander(&reading.limits);
        self.render.release(source, reading, &mut expander).await
    }

    pub fn settings(&self, payload: &Payload) -> anyhow::Result<Settings> {
        self.render.settings(&self.payload.source, payload)
    }
}

impl RenderArgs {
    /// Reads and renders the payload, and prints its warnings. No signature is checked.
    pub async fn release(
        &self,
        source: &str,
        reading: &ReadArgs,
        expander: &mut Expander<'_>,
    ) -> anyhow::Result<Release> {
        let mut payload = reading.read(source, &self.registry).await?;
        if payload.needs_parameters() || self.site.has_values() {
            payload = expander
                .expand(&payload, self.site.values(&payload)?)
                .await?;
        }
        let rendered = payload.render(&self.settings(source, &payload)?, &|_, _| None)?;
        warn(&rendered.warnings);
        Ok(rendered.release)
    }

    fn settings(&self, source: &str, payload: &Payload) -> anyhow::Result<Settings> {
        let is_openshift = payload.is_openshift() || self.openshift != OpenShiftArgs::default();
        let openshift = is_openshift.then(|| OpenShiftSettings {
            feature_set: self.openshift.feature_set.clone(),
            feature_gates: self.openshift.feature_gates.iter().cloned().collect(),
            exclude: self.openshift.exclude.clone(),
        });
        let named = |names: Vec<String>| names.into_iter().filter(|n| !n.is_empty()).collect();
        Ok(Settings {
            default_namespace: self.default_namespace.clone(),
            profile: self.profile.clone(),
            capabilities: self.capabilities.clone().map(named),
            patches: self
                .patches
                .as_deref()
                .map_or(Ok(Vec::new()), read_patches)?,
            image_mirrors: (self.image_mirror.iter().cloned())
                .map(|Mirror { source, mirror }| ImageMirror { source, mirror })
                .collect(),
            openshift,
            image: self
                .openshift
                .release_image
                .clone()
                .or(Some(source.to_owned())),
            ..Settings::default()
        })
    }
}

pub fn warn(warnings: &[String]) {
    for warning in warnings {
        output::notice(format_args!("warning: {warning}"));
    }
}

/// `deploy/prod` is a valid name on Docker Hub too, but must not be looked for there.
fn is_mistyped_path(source: &str) -> bool {
    let has_registry =
        (source.split_once('/')).is_some_and(|(host, _)| host.contains('.') || host == "localhost");
    let is_reference = source.contains([':', '@']) || (has_registry && !is_payload_file(source));
    source.starts_with(['.', '/']) || !is_reference
}

pub fn read_patches<T: DeserializeOwned>(path: &Path) -> anyhow::Result<Vec<T>> {
    read_yaml(path)
        .with_context(|| format!("cannot read the list of patches in {}", path.display()))
}

pub fn read_yaml<T: DeserializeOwned>(path: &Path) -> anyhow::Result<T> {
    // The parser's own rendering quotes the lines around a fault, which may patch a Secret.
    serde_saphyr::from_str(&fs::read_to_string(path)?)
        .map_err(|error| anyhow::anyhow!("{}", error.without_snippet()))
}
