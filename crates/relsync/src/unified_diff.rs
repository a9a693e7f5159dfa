//! Two states of an object as a unified diff of YAML.

use std::{io, time::Duration};

use console::Style;
use serde_json::Value;
use similar::TextDiff;

use crate::output::{line, plain};

/// A null stands for an object that does not exist.
pub fn of([before, after]: &[Value; 2]) -> anyhow::Result<String> {
    let yaml = |state: &Value| match state {
        Value::Null => Ok(String::new()),
        state => serde_saphyr::to_string(state),
    };
    let (before, after) = (yaml(before)?, yaml(after)?);
    // Past the timeout the diff gets longer than it need be, and stays right.
    let diff = TextDiff::configure()
        .timeout(Duration::from_secs(2))
        .diff_lines(&before, &after);
    Ok(diff.unified_diff().to_string())
}

pub fn print(diff: &str, indent: &str) -> io::Result<()> {
    for text in diff.lines() {
        let style = match text.as_bytes().first() {
            Some(b'+') => Style::new().green(),
            Some(b'-') => Style::new().red(),
            Some(b'@') => Style::new().cyan(),
            _ => Style::new(),
        };
        line(format_args!("{indent}{}", style.apply_to(plain(text))))?;
    }
    Ok(())
}
