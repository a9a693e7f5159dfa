//! `release-metadata` and `image-references`, in the formats that `oc adm release info` reads.

use std::collections::{BTreeMap, BTreeSet};

use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Pins, parse_version,
    text::LineError,
    version,
    yaml::{Node, Reader},
};

const KIND: &str = "cincinnati-metadata-v0";

/// The contents of `release-metadata`.
#[derive(Serialize, Deserialize)]
struct MetadataFile {
    kind: String,
    version: String,
    #[serde(default, deserialize_with = "version::deserialize_list")]
    previous: Vec<Version>,
    #[serde(default)]
    metadata: Option<BTreeMap<String, Value>>,
}

#[derive(Clone)]
pub(crate) struct Metadata {
    pub version: Version,
    pub previous: Vec<Version>,
    pub facts: BTreeMap<String, String>,
}

impl Metadata {
    pub fn parse(text: &str) -> Result<Self, String> {
        let file: MetadataFile = serde_json::from_str(text).map_err(|e| e.to_string())?;
        if file.kind != KIND {
            return Err(format!("its kind must be {KIND}"));
        }
        let as_text = |(key, value)| match value {
            Value::String(text) => (key, text),
            other => (key, other.to_string()),
        };
        Ok(Self {
            version: parse_version(&file.version).map_err(|e| e.to_string())?,
            previous: file.previous,
            facts: file.metadata.into_iter().flatten().map(as_text).collect(),
        })
    }

    pub fn to_json(&self) -> String {
        let file = json!({
            "kind": KIND,
            "version": self.version,
            "previous": self.previous,
            "metadata": self.facts,
        });
        format!("{file:#}\n")
    }
}

/// Marks an entry whose image replaces, in the manifests, the reference in this annotation.
const PINS: &str = "relsync.dev/pins";

/// The contents of `image-references`.
#[derive(Clone, Default)]
pub(crate) struct ListedImages {
    /// By their short names.
    pub by_name: BTreeMap<String, String>,
    pub pins: Pins,
}

pub(crate) fn parse_images(text: &str, reader: &mut Reader) -> Result<ListedImages, LineError> {
    let (mut listed, mut result) = (ListedImages::default(), Ok(()));
    let mut add = |tag: &Node<'_>| {
        let (name, from) = (tag.get_str("name")?, tag.get("from")?);
        // Go matches field names in any case, and real payloads rely on it.
        let image = from.get_str("name").or(from.get_str("Name"))?;
        listed.by_name.insert(name.to_owned(), image.to_owned());
        let written = tag.get("annotations")?.get_str(PINS)?;
        listed.pins.insert(written.to_owned(), image.to_owned())
    };
    reader.read(text, |document| {
        result = document.map(|(_, stream)| {
            if let Some(Node::List(tags)) = stream.get("spec").and_then(|spec| spec.get("tags")) {
                tags.iter().for_each(|tag| drop(add(tag)));
            }
        });
    });
    result.map(|()| listed)
}

/// An `image-references` file with the `listed` images, and the rest of `images` under the last
/// part of their repositories.
pub(crate) fn images_to_json(
    version: &Version,
    listed: &ListedImages,
    mut images: BTreeSet<String>,
) -> String {
    let mut named = listed.by_name.clone();
    for image in named.values_mut() {
        *image = listed.pins.get(image).unwrap_or(image).clone();
    }
    for image in named.values() {
        images.remove(image);
    }
    for image in images {
        let last = image.rsplit('/').next().unwrap_or_default();
        let short = last.split([':', '@']).next().unwrap_or_default();
        let (mut name, mut count) = (short.to_owned(), 1);
        while named.contains_key(&name) {
            count += 1;
            name = format!("{short}-{count}");
        }
        named.insert(name, image);
    }
    let tag = |(name, image): (&String, &String)| {
        let mut tag = json!({"name": name, "from": {"kind": "DockerImage", "name": image}});
        if let Some((written, _)) = listed.pins.iter().find(|(_, pinned)| *pinned == image) {
            tag["annotations"] = json!({PINS: written});
        }
        tag
    };
    let stream = json!({
        "apiVersion": "image.openshift.io/v1",
        "kind": "ImageStream",
        "metadata": {"name": version},
        "spec": {"tags": named.iter().map(tag).collect::<Vec<_>>()},
    });
    format!("{stream:#}\n")
}
