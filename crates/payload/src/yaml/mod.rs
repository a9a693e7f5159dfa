//! Reads YAML and JSON so that a file means what it means to kubectl.
//!
//! kubectl reads YAML 1.1, in which `0644` is 420 and `on` is true. Serde's YAML crates read
//! YAML 1.2 and would silently give other values, so scalars are typed here.

mod builder;
mod json;
mod node;
mod scalar;
#[cfg(test)]
mod tests;

use serde::de::IgnoredAny;

use self::builder::Builder;
pub(crate) use self::node::Node;
use crate::{
    Limits,
    text::{LineError, line_at},
};

/// `serde_json` reads 127 levels, and the store puts a few around each object.
pub(crate) const MAX_DEPTH: usize = 120;

/// More warnings than this about one file help nobody.
const MAX_WARNINGS: usize = 10;

/// A document with the line on which it starts, or why it cannot be read.
pub(crate) type Document<'a> = Result<(u32, Node<'a>), LineError>;

/// Reads the files of one payload, which share a budget for aliases.
pub(crate) struct Reader {
    limits: Limits,
    copied: usize,
    warnings: Vec<LineError>,
}

impl Reader {
    pub fn new(limits: &Limits) -> Self {
        Self {
            limits: limits.clone(),
            copied: 0,
            warnings: Vec::new(),
        }
    }

    /// Hands each document of `text` that is not empty to `visit`, and returns the warnings. Only
    /// one document is in memory at a time.
    pub fn read(&mut self, text: &str, mut visit: impl FnMut(Document<'_>)) -> Vec<LineError> {
        let mut visit = |document: Document<'_>| {
            if !matches!(document, Ok((_, Node::Null))) {
                visit(document);
            }
        };
        if starts_with_json(text) {
            self.read_json(text, &mut visit);
        } else {
            self.read_yaml(text, 1, &mut visit);
        }
        std::mem::take(&mut self.warnings)
    }

    fn read_json(&mut self, text: &str, visit: &mut dyn FnMut(Document<'_>)) {
        let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
        let (mut counted, mut line) = (0, 1_u32);
        loop {
            let rest = text[values.byte_offset()..].trim_start();
            let start = text.len() - rest.len();
            line = line.saturating_add(line_at(&text.as_bytes()[counted..], start - counted) - 1);
            counted = start;
            match values.next() {
                None => return,
                Some(Ok(_)) => visit(
                    json::read(&text[start..values.byte_offset()], line, self)
                        .map(|node| (line, node))
                        .map_err(|error| json_error(&error, line)),
                ),
                Some(Err(_)) if rest.starts_with("---") || rest.starts_with('#') => {
                    return self.read_yaml(rest, line, visit);
                }
                Some(Err(error)) => return visit(Err(json_error(&error, 1))),
            }
        }
    }

    /// Splits on `---` before parsing, as kubectl does, so one bad document hides no other.
    fn read_yaml(&mut self, text: &str, first_line: u32, visit: &mut dyn FnMut(Document<'_>)) {
        let (mut start, mut start_line) = (0, first_line);
        let (mut offset, mut number) = (0, first_line);
        for line in text.split_inclusive('\n') {
            let end = offset + line.len();
            // Joining files with `cat` leaves their byte-order marks at the start of a line.
            if let Some(rest) = line.trim_start_matches('\u{feff}').strip_prefix("---") {
                self.read_document(&text[start..offset], start_line, visit);
                let rest = rest.trim();
                if !rest.is_empty() && !rest.starts_with('#') {
                    let cause = "only a comment may follow `---` on its line";
                    visit(Err(LineError::new(number, cause)));
                }
                (start, start_line) = (end, number.saturating_add(1));
            }
            (offset, number) = (end, number.saturating_add(1));
        }
        self.read_document(&text[start..], start_line, visit);
    }

    fn read_document(&mut self, text: &str, line: u32, visit: &mut dyn FnMut(Document<'_>)) {
        let text = text.trim_start_matches('\u{feff}');
        if text.trim().is_empty() || is_directives(text) {
            return;
        }
        if !text.ends_with('\n') {
            return self.read_document(&format!("{text}\n"), line, visit);
        }
        let document = Builder::new(text, line, self).build();
        visit(document.map_err(|error| explained(error, text, line)));
    }

    fn check(&self, nodes: usize, depth: usize) -> Result<(), String> {
        let nesting = self.limits.nesting.min(MAX_DEPTH);
        let max = self.limits.document_nodes;
        if depth > nesting {
            Err(format!(
                "the document is deeper than the limit nesting={nesting}"
            ))
        } else if nodes > max {
            Err(format!(
                "the document has more keys and values than the limit document-nodes={max}"
            ))
        } else {
            Ok(())
        }
    }

    fn copy(&mut self, bytes: usize) -> Result<(), String> {
        self.copied = self.copied.saturating_add(bytes);
        match self.limits.alias_bytes {
            max if self.copied > max => Err(format!(
                "the payload's YAML aliases expand past the limit alias-bytes={max}"
            )),
            _ => Ok(()),
        }
    }

    fn warn(&mut self, line: u32, cause: impl ToString) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.push(LineError::new(line, cause.to_string()));
        }
    }
}

/// Adds the likely reason to an error in the document `text`, where the parser's own is unclear.
fn explained(mut error: LineError, text: &str, first_line: u32) -> LineError {
    // A parser often notices a mistake only on the line after it.
    let skipped = error.line.saturating_sub(first_line).saturating_sub(1);
    let nearby: String = text.lines().skip(skipped as usize).take(2).collect();
    let looks_like_json = (text.trim_start().strip_prefix('{'))
        .is_some_and(|rest| rest.trim_start().starts_with(['"', '/']));
    if looks_like_json && let Err(as_json) = serde_json::from_str::<IgnoredAny>(text) {
        error = json_error(&as_json, first_line);
        if nearby.contains("// ") {
            error.cause += "; JSON has no comments";
        }
    }
    if nearby.contains('\u{a0}') {
        error.cause += "; this line or the one before has a no-break space, which is no space here";
    } else if nearby.contains("${{") {
        error.cause += "; put quotes around a value with `${{ … }}`";
    } else if nearby.contains("{{") {
        error.cause += "; if this is a template, render it first, as with `helm template`";
    }
    error
}

fn starts_with_json(text: &str) -> bool {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    text.trim_start().starts_with('{') && matches!(values.next(), Some(Ok(_)))
}

/// Whether `text` is just the `%YAML` line that some tools write before the first `---`.
fn is_directives(text: &str) -> bool {
    text.starts_with("%YAML") && text.trim_end().lines().count() == 1
}

fn json_error(error: &serde_json::Error, first_line: u32) -> LineError {
    let text = error.to_string();
    let cause = text.split(" at line ").next().unwrap_or_default();
    let lines = u32::try_from(error.line().saturating_sub(1)).unwrap_or(u32::MAX);
    let prefix = if error.is_data() {
        ""
    } else {
        "invalid JSON: "
    };
    LineError::new(first_line.saturating_add(lines), format!("{prefix}{cause}"))
}
