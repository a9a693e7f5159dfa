//! Caps on what a payload may cost to read.

/// Caps that keep a hostile or broken payload from exhausting the process.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Limits {
    /// Objects in one payload.
    pub objects: usize,
    /// Levels of maps and lists in one object. Values above 120 count as 120, which is as deep as
    /// the JSON reader goes.
    pub nesting: usize,
    /// Keys and values in one YAML or JSON document.
    pub document_nodes: usize,
    /// Bytes that YAML anchors and aliases may add to one payload.
    pub alias_bytes: usize,
    /// Bytes in one CEL expression. Values above 4096 count as 4096.
    pub expression_bytes: usize,
}

impl Limits {
    /// The names that [`Limits::set`] takes and that errors use.
    pub const NAMES: &[&str] = &[
        "objects",
        "nesting",
        "document-nodes",
        "alias-bytes",
        "expression-bytes",
    ];

    /// Sets a limit by its name. Returns false if there is no such limit.
    pub fn set(&mut self, name: &str, value: u64) -> bool {
        let limit = match name {
            "objects" => &mut self.objects,
            "nesting" => &mut self.nesting,
            "document-nodes" => &mut self.document_nodes,
            "alias-bytes" => &mut self.alias_bytes,
            "expression-bytes" => &mut self.expression_bytes,
            _ => return false,
        };
        *limit = usize::try_from(value).unwrap_or(usize::MAX);
        true
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            objects: 100_000,
            nesting: 100,
            document_nodes: 2_000_000,
            alias_bytes: 32 << 20,
            expression_bytes: 4096,
        }
    }
}
