//! The files of a support bundle, within its size limit, and the archive that they go into.

use std::{
    collections::BTreeSet,
    fmt::Display,
    io::{self, Write},
};

use flate2::{Compression, write::GzEncoder};
use relsync_cluster::clock;
use serde::Serialize;

use super::redact;

const MAX_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) struct Bundle {
    files: Vec<(String, Content)>,
    bytes: usize,
    errors: Vec<String>,
    /// Secrets' values. They are removed when the archive is written, and so from every file.
    hidden: BTreeSet<String>,
}

enum Content {
    Text(String),
    Json(serde_json::Value),
}

impl Bundle {
    pub fn add_json(&mut self, path: &str, value: &impl Serialize) {
        if let Some(value) = self.note(path, serde_json::to_value(value)) {
            self.add(path, format!("{value:#}").len(), Content::Json(value));
        }
    }

    pub fn add_text(&mut self, path: &str, text: String) {
        self.add(path, text.len(), Content::Text(text));
    }

    fn add(&mut self, path: &str, bytes: usize, content: Content) {
        if self.bytes + bytes > MAX_BYTES {
            return self.skip(format!("{path}: the bundle is full"));
        }
        self.bytes += bytes;
        self.files.push((path.to_owned(), content));
    }

    /// The value, or else none and an entry in errors.txt about `what`.
    pub fn note<T>(&mut self, what: &str, result: Result<T, impl Display>) -> Option<T> {
        result
            .map_err(|error| self.skip(format!("{what}: {error:#}")))
            .ok()
    }

    pub fn skip(&mut self, what_and_why: String) {
        self.errors.push(what_and_why);
    }

    pub fn hide(&mut self, values: Vec<String>) {
        self.hidden.extend(values);
    }

    /// The number of files and of errors.
    pub fn counts(&self) -> (usize, usize) {
        (self.files.len(), self.errors.len())
    }

    /// Writes a .tar.gz whose files are in `folder`.
    pub fn write(self, folder: &str, out: impl Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(GzEncoder::new(out, Compression::default()));
        let errors = Content::Text(self.errors.iter().map(|it| format!("{it}\n")).collect());
        let redactor = redact::Redactor::new(&self.hidden).map_err(io::Error::other)?;
        for (path, content) in self
            .files
            .into_iter()
            .chain([("errors.txt".into(), errors)])
        {
            let text = match content {
                Content::Text(text) => redactor.text(&text),
                Content::Json(mut value) => {
                    redactor.json(&mut value);
                    format!("{value:#}\n")
                }
            };
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o600);
            header.set_mtime(clock::timestamp().as_second().unsigned_abs());
            archive.append_data(&mut header, format!("{folder}/{path}"), text.as_bytes())?;
        }
        archive.into_inner()?.finish().map(drop)
    }
}

/// One path component from an object's identity. RBAC objects may have nearly any name.
pub(super) fn file_name(parts: &[&str]) -> String {
    let parts: Vec<_> = parts
        .iter()
        .copied()
        .filter(|part| !part.is_empty())
        .collect();
    parts.join("_").replace(
        |c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c),
        "-",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_does_not_fit_is_listed_instead() {
        let mut bundle = Bundle::default();
        bundle.add_text("a", "a".repeat(MAX_BYTES - 1));
        bundle.add_text("b", "bb".into());
        bundle.add_text("c", "c".into());
        assert_eq!(
            (bundle.files.len(), &*bundle.errors),
            (2, &["b: the bundle is full".to_owned()][..])
        );
    }
}
