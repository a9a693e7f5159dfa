//! Finds the container images that an object names, wherever it names them.
//!
//! An operator gets its operands' images through arguments, variables, custom resources or its
//! configuration. Outside a container's `image` field, a word counts by its form and by the name
//! of the key, flag or variable that it is the value of.

use std::collections::BTreeSet;

use serde_json::{Map, Value, value::RawValue};

use crate::{ObjectId, body::Body, workload};

/// Gets each image, and returns what replaces it, if anything.
pub(crate) type Visitor<'a> = &'a mut dyn FnMut(&str) -> Option<String>;

/// Whether an object of this kind, with this JSON, is worth parsing for images.
pub(crate) fn may_name_images(id: &ObjectId, json: &str) -> bool {
    match id.is("", "ConfigMap") {
        true => json.contains("mage") || json.contains("IMAGE"),
        false => workload::pod_spec_path(id).is_some(),
    }
}

/// The images that one object names.
pub(crate) fn list(id: &ObjectId, json: &RawValue) -> BTreeSet<String> {
    let mut images = BTreeSet::new();
    if may_name_images(id, json.get()) {
        visit(id, &mut Body::open(json), &mut |image| {
            images.insert(image.to_owned());
            None
        });
    }
    images
}

pub(crate) fn visit(id: &ObjectId, body: &mut Body<'_>, visitor: Visitor) {
    let mut search = Search {
        // Dashboards and notes mention images that nothing runs.
        needs_name: id.is("", "ConfigMap"),
        visitor,
    };
    for key in body.keys() {
        if !matches!(&*key, "apiVersion" | "kind" | "metadata" | "binaryData")
            && let Some(value) = body.field(&key)
        {
            search.value(value, &key);
        }
    }
}

struct Search<'a> {
    /// Whether even a full reference counts only under a name that has "image" in it.
    needs_name: bool,
    visitor: Visitor<'a>,
}

impl Search<'_> {
    fn value(&mut self, value: &mut Value, name: &str) {
        match value {
            Value::String(text) => self.text(text, name),
            Value::Object(fields) => self.object(fields, name),
            Value::Array(items) => {
                let mut flag: Option<String> = None;
                for item in items {
                    self.value(item, flag.as_deref().unwrap_or(name));
                    let is_flag = |text: &&str| text.starts_with('-') && !text.contains('=');
                    flag = item.as_str().filter(is_flag).map(Into::into);
                }
            }
            _ => {}
        }
    }

    fn object(&mut self, fields: &mut Map<String, Value>, name: &str) {
        let is_split = self.split_image(fields, name).is_some();
        let variable = fields
            .get("name")
            .and_then(Value::as_str)
            .map(str::to_owned);
        for (key, value) in fields {
            let is_image_field = (key == "image" && workload::CONTAINERS.contains(&name))
                || (key == "reference" && name == "image");
            match value {
                Value::String(image) if is_image_field && !image.trim().is_empty() => {
                    if let Some(new) = (self.visitor)(image.trim()) {
                        *image = new;
                    }
                }
                _ if is_split
                    && matches!(key.as_str(), "image" | "registry" | "repository" | "tag") => {}
                _ => self.value(
                    value,
                    variable
                        .as_deref()
                        .filter(|_| key == "value")
                        .unwrap_or(key),
                ),
            }
        }
    }

    /// `image: {registry, repository, tag}` or `{image, tag}`, as Helm's conventions have it.
    fn split_image(&mut self, fields: &mut Map<String, Value>, name: &str) -> Option<()> {
        let text = |key: &str| fields.get(key)?.as_str().filter(|it| !it.is_empty());
        let key = if text("repository").is_some() && mentions_image(name) {
            "repository"
        } else {
            "image"
        };
        let registry = text("registry").map(|host| format!("{host}/"));
        let image = format!(
            "{}{}:{}",
            registry.as_deref().unwrap_or_default(),
            text(key)?,
            text("tag")?
        );
        Form::of(&image)?;
        if let Some(new) = (self.visitor)(&image) {
            let (mut repository, tag) = new.split_at(repository_of(&new).len());
            if let Some((host, path)) = repository.split_once('/').filter(|_| registry.is_some()) {
                fields.insert("registry".into(), host.into());
                repository = path;
            }
            fields.insert(key.into(), repository.into());
            fields.insert("tag".into(), tag.trim_start_matches(':').into());
        }
        Some(())
    }

    /// Looks at each word of `text`, which may be a flag, a script or a configuration file.
    fn text(&mut self, text: &mut String, field: &str) {
        if !text.contains([':', '/']) {
            return;
        }
        let is_separator = |c: char| !c.is_ascii_alphanumeric() && !"._-/:@".contains(c);
        let (mut name, mut rewritten) = (field, String::new());
        for piece in text.split_inclusive(is_separator) {
            let word = piece.trim_end_matches(is_separator);
            // As in `web:v$(VERSION)`, where only the running program knows the rest.
            let is_partial = piece.ends_with(['$', '{', '%', '*', '<']);
            let is_image = !is_partial
                && Form::of(word).is_some_and(|form| form.is_image(name, self.needs_name));
            match is_image.then(|| (self.visitor)(word)).flatten() {
                Some(new) => rewritten.extend([&*new, &piece[word.len()..]]),
                None => rewritten.push_str(piece),
            }
            if !is_image && !matches!(word, "" | ":" | "-") {
                name = word.trim_end_matches(':');
            }
        }
        *text = rewritten;
    }
}

fn mentions_image(name: &str) -> bool {
    // A Prometheus recording rule has colons, and is no name of a value.
    name.to_ascii_lowercase().contains("image") && !name.contains(':')
}

/// `image` without its tag and digest.
pub(crate) fn repository_of(image: &str) -> &str {
    let name = image.split('@').next().unwrap_or_default();
    let tagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    tagged.map_or(name, |(repository, _)| repository)
}

/// The parts of a word that is a valid image reference.
pub(crate) struct Form<'a> {
    has_host: bool,
    path: &'a str,
    tag: Option<&'a str>,
    has_digest: bool,
}

impl<'a> Form<'a> {
    pub fn of(word: &'a str) -> Option<Self> {
        let (name, digest) = word
            .split_once('@')
            .map_or((word, None), |(name, it)| (name, Some(it)));
        let repository = repository_of(name);
        let tag = name[repository.len()..].strip_prefix(':');
        let host = repository
            .split_once('/')
            .filter(|(host, _)| host.contains(['.', ':']) || *host == "localhost");
        let path = host.map_or(repository, |(_, path)| path);
        let is_word = |text: &str, extra: &str| {
            text.starts_with(|c: char| c.is_ascii_alphanumeric())
                && text
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
        };
        let is_valid = host.is_none_or(|(host, _)| is_word(host, ".-:"))
            && path
                .split('/')
                .all(|part| is_word(part, "._-") && part == part.to_ascii_lowercase())
            && tag.is_none_or(|tag| is_word(tag, "._-"))
            && digest.is_none_or(|it| it.len() == 71 && it.starts_with("sha256:"));
        is_valid.then_some(Self {
            has_host: host.is_some(),
            path,
            tag,
            has_digest: digest.is_some(),
        })
    }

    /// Whether it is an image as the value of `name`, and not a path or a host with its port.
    fn is_image(&self, name: &str, needs_name: bool) -> bool {
        let is_named = mentions_image(name);
        let ends_with_image = is_named
            && name
                .to_ascii_lowercase()
                .trim_end_matches('s')
                .ends_with("image");
        match self.tag {
            // A bare `v1@sha256:…` is the value of a `tag` field.
            _ if self.has_digest => {
                is_named || (!needs_name && (self.has_host || self.path.contains('/')))
            }
            Some(_) if self.has_host => is_named || !needs_name,
            Some(_) if self.path.contains('/') => is_named,
            Some(_) if self.path.contains('.') || self.path == "sha256" => false,
            Some(tag) => ends_with_image || (is_named && tag.parse::<u16>().is_err()),
            None => self.has_host && ends_with_image,
        }
    }
}
