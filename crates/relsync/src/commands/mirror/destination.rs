//! Where each copy goes, and the spec that leads a cluster there.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, bail};
use relsync_source::{Image, Location, Reference};
use serde_json::{Value, json};

pub enum Destination {
    /// A registry's host, perhaps with a path.
    Registry(String),
    Layout(PathBuf),
}

impl Destination {
    pub fn new(registry: Option<&str>, dir: Option<PathBuf>) -> anyhow::Result<Self> {
        let Some(prefix) = registry.map(|prefix| prefix.trim_end_matches('/')) else {
            return Ok(Self::Layout(dir.context("pass --to or --out")?));
        };
        let host = prefix.split('/').next().unwrap_or_default();
        // Taken for a short name, a typing mistake would publish the release on Docker Hub.
        match format!("{prefix}/image").parse::<Reference>() {
            Ok(sample) if sample.registry().eq_ignore_ascii_case(host) => {
                Ok(Self::Registry(prefix.to_owned()))
            }
            _ => bail!(
                "--to takes a registry's host and an optional lowercase path, with no scheme or tag, as in registry.example/mirror"
            ),
        }
    }

    pub fn of_release(&self, release: &Image, tag: &str) -> anyhow::Result<Location> {
        let place = match (self, release.origin()) {
            (Self::Layout(dir), _) => Location::layout(dir),
            (Self::Registry(_), Some(origin)) => self.of_workload(origin)?,
            // It has never been in a registry, so it has no name to keep.
            (Self::Registry(prefix), None) => {
                format!("{prefix}/release").parse::<Reference>()?.into()
            }
        };
        Ok(place.with_tag(tag)?)
    }

    pub fn of_workload(&self, image: &Reference) -> anyhow::Result<Location> {
        Ok(match self {
            Self::Layout(dir) => Location::workload_in_layout(dir, image),
            Self::Registry(prefix) => {
                let rest = &image.to_string()[image.registry().len()..];
                format!("{}{rest}", mirror_of(prefix, image.registry()))
                    .parse::<Reference>()?
                    .into()
            }
        })
    }

    /// A merge patch for a ClusterRelease, if the copy is somewhere that a cluster can pull from.
    pub fn spec(
        &self,
        release: &Image,
        copy: &Location,
        workloads: &BTreeSet<Reference>,
    ) -> Option<Value> {
        let Self::Registry(prefix) = self else {
            return None;
        };
        let rule = |host: &str| json!({"source": host, "mirror": mirror_of(prefix, host)});
        let mut spec = match release.origin() {
            Some(origin) => json!({
                "desiredUpdate": {"image": origin.with_digest(release.digest())},
                "registry": {"mirrors": [rule(origin.registry())]},
            }),
            None => json!({"desiredUpdate": {"image": copy.to_string()}}),
        };
        // The last request's version would reject this one, and its force was not meant for it.
        for field in ["version", "force"] {
            spec["desiredUpdate"][field] = Value::Null;
        }
        let hosts: BTreeSet<_> = workloads.iter().map(Reference::registry).collect();
        if !hosts.is_empty() {
            spec["imageMirrors"] = hosts.into_iter().map(rule).collect();
        }
        Some(json!({"spec": spec}))
    }
}

/// Each source registry gets a path of its own, so that equal repository names cannot collide.
fn mirror_of(prefix: &str, host: &str) -> String {
    let component = host.replace([':', '[', ']'], "-");
    format!("{prefix}/{}", component.trim_matches('-'))
}
