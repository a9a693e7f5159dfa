//! Gathers the manifests in documents.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    Limits, Origin, Problems,
    deferred::Deferred,
    manifest::{Inspector, Manifest},
    sops,
    text::LineError,
    yaml::{Node, Reader},
};

pub(crate) struct Collector {
    pub limits: Limits,
    pub inspector: Inspector,
    pub manifests: Vec<Manifest>,
    /// While this is set, it takes the documents that need a site's parameters.
    pub deferred: Option<Deferred>,
    /// How many objects count against the limit so far.
    pub seen: usize,
}

impl Collector {
    pub fn new(limits: &Limits) -> Self {
        Self {
            limits: limits.clone(),
            inspector: Inspector::new(limits),
            manifests: Vec::new(),
            deferred: None,
            seen: 0,
        }
    }

    /// Reads the file `name`, and returns the reader's warnings.
    pub fn collect_text(
        &mut self,
        name: &str,
        text: &str,
        reader: &mut Reader,
        problems: &mut Problems,
    ) -> Vec<LineError> {
        let file = Arc::<str>::from(name);
        reader.read(text, |document| match document {
            Ok((line, node)) => {
                let file = file.clone();
                self.collect(node, Origin { file, line }, problems);
            }
            Err(LineError { line, cause }) => problems.in_file(name, line, cause),
        })
    }

    /// Adds a manifest that was computed, under the same limits and checks as one that was read.
    pub fn collect_json(&mut self, manifest: &Value, origin: &Origin, problems: &mut Problems) {
        Reader::new(&self.limits).read(&manifest.to_string(), |document| match document {
            Ok((_, node)) => self.collect_one(&node, origin, problems),
            Err(error) => problems.at(origin, error.cause),
        });
    }

    fn collect(&mut self, node: Node<'_>, mut origin: Origin, problems: &mut Problems) {
        if let Node::Map(line, _) = node {
            origin.line = line;
        }
        if node.is_list_of_objects() {
            return node
                .into_objects()
                .for_each(|item| self.collect(item, origin.clone(), problems));
        }
        self.collect_one(&node, &origin, problems);
    }

    fn collect_one(&mut self, node: &Node<'_>, origin: &Origin, problems: &mut Problems) {
        self.seen += 1;
        let max = self.limits.objects;
        if self.seen <= max {
            match self.add(node, origin) {
                Err(_) if sops::is_encrypted(node) => problems.at(origin, sops::ENCRYPTED),
                Err(cause) => problems.at(origin, cause),
                Ok(()) => {}
            }
        } else if self.seen - 1 == max {
            problems.at(
                origin,
                format!("the payload is over the limit objects={max}"),
            );
        }
    }

    fn add(&mut self, node: &Node<'_>, origin: &Origin) -> Result<(), String> {
        if let Some(deferred) = &mut self.deferred
            && deferred.keep(node, origin, self.manifests.len())?
        {
            return Ok(());
        }
        self.manifests
            .push(self.inspector.inspect(node, origin.clone())?);
        Ok(())
    }
}
