//! Everything that is wrong with a payload, reported at once.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

/// Bounds the memory that a payload made of nothing but mistakes, or warnings, can take.
pub(crate) const MAX_PROBLEMS: usize = 200;

/// Bounds one message, which may quote names of any length.
const MAX_CAUSE_BYTES: usize = 1000;

/// A place in a payload's files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The file's path among the manifests.
    pub file: Arc<str>,
    /// The line, counted from 1; 0 stands for the whole file.
    pub line: u32,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.file))?;
        match self.line {
            0 => Ok(()),
            line => write!(f, ":{line}"),
        }
    }
}

/// One fault. Its text never holds a value from a Secret.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    /// Where it is, unless it concerns the whole payload or a setting.
    pub origin: Option<Origin>,
    /// What is wrong, and what to do.
    pub cause: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.origin {
            Some(origin) => write!(f, "{origin}: {}", self.cause),
            None => f.write_str(&self.cause),
        }
    }
}

/// The faults that make a payload unusable, one to a line when printed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Problems {
    kept: Vec<Problem>,
    omitted: usize,
}

impl Problems {
    /// The faults, up to the first 200.
    pub fn iter(&self) -> impl Iterator<Item = &Problem> {
        self.kept.iter()
    }

    pub(crate) fn at(&mut self, origin: &Origin, cause: impl fmt::Display) {
        self.push(Some(origin.clone()), cause);
    }

    /// Records a fault at `line` of `file`, or of the whole file if `line` is 0.
    pub(crate) fn in_file(&mut self, file: &str, line: u32, cause: impl fmt::Display) {
        let file = Arc::from(file);
        self.push(Some(Origin { file, line }), cause);
    }

    pub(crate) fn general(&mut self, cause: impl fmt::Display) {
        self.push(None, cause);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    /// Replaces each cause.
    pub(crate) fn rewrite(&mut self, change: impl Fn(&str) -> String) {
        self.kept
            .iter_mut()
            .for_each(|problem| problem.cause = change(&problem.cause));
    }

    /// Ends a stage of work: an error if it found any fault.
    pub(crate) fn finish(&mut self) -> Result<(), Self> {
        if self.is_empty() {
            Ok(())
        } else {
            Err(std::mem::take(self))
        }
    }

    fn push(&mut self, origin: Option<Origin>, cause: impl fmt::Display) {
        if self.kept.len() == MAX_PROBLEMS {
            self.omitted += 1;
            return;
        }
        let cause = printable(&cause.to_string());
        self.kept.push(Problem { origin, cause });
    }
}

/// Cuts `text` to size and escapes what would act on a terminal or forge a line of output.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::new();
    for character in text.chars() {
        if safe.len() >= MAX_CAUSE_BYTES {
            safe.push('…');
            break;
        } else if character.is_control() {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let [only] = self.kept.as_slice() {
            return only.fmt(f);
        }
        write!(f, "{} problems:", self.kept.len() + self.omitted)?;
        for problem in &self.kept {
            write!(f, "\n  {problem}")?;
        }
        if self.omitted > 0 {
            write!(f, "\n  and {} more", self.omitted)?;
        }
        Ok(())
    }
}

impl std::error::Error for Problems {}
