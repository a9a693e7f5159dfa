//! The part of Go's templates that OpenShift's payloads use: two fields and quoted literals.

use crate::text::{LineError, line_at};

/// Each field's placeholder. It is read as YAML in place of the value, which is put into the JSON
/// later, so no value can change the structure of a manifest.
pub(crate) const RELEASE_IMAGE: &str = "relsync-template-field-ReleaseImage";
pub(crate) const CLUSTER_PROFILE: &str = "relsync-template-field-ClusterProfile";

pub(crate) fn has_template_field(text: &str) -> bool {
    text.contains("relsync-template-field-")
}

/// Replaces each literal by its text and each field by its placeholder.
pub(crate) fn expand_template(template: &str) -> Result<String, LineError> {
    let mut expanded = String::with_capacity(template.len());
    let mut rest = template;
    while let Some((before, action)) = rest.split_once("{{") {
        let trimming = action.strip_prefix("- ");
        expanded.push_str(if trimming.is_some() {
            before.trim_end()
        } else {
            before
        });
        rest = expand_action(trimming.unwrap_or(action), &mut expanded).ok_or_else(|| {
            let line = line_at(template.as_bytes(), template.len() - action.len());
            let action = action.split("}}").next().unwrap_or_default();
            let word = action.split(['"', '`', '\n']).next().unwrap_or_default();
            let cause = format!(
                "cannot render the template action {{{{{word}}}}}: only .ReleaseImage, \
                 .ClusterProfile and quoted text are supported"
            );
            LineError::new(line, cause)
        })?;
    }
    Ok(expanded + rest)
}

/// Expands the action at the start of `text`, and returns what follows it.
fn expand_action<'t>(text: &'t str, expanded: &mut String) -> Option<&'t str> {
    let text = text.trim_start();
    let rest = if let Some(rest) = text.strip_prefix(".ReleaseImage") {
        expanded.push_str(RELEASE_IMAGE);
        rest
    } else if let Some(rest) = text.strip_prefix(".ClusterProfile") {
        expanded.push_str(CLUSTER_PROFILE);
        rest
    } else if let Some(comment) = text.strip_prefix("/*") {
        comment.split_once("*/")?.1
    } else if let Some(raw) = text.strip_prefix('`') {
        let (literal, rest) = raw.split_once('`')?;
        expanded.push_str(literal);
        rest
    } else {
        // The escapes that payloads use in Go's strings are JSON's too.
        let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
        expanded.push_str(&strings.next()?.ok()?);
        &text[strings.byte_offset()..]
    };
    let rest = rest.trim_start();
    (rest.strip_prefix("-}}").map(str::trim_start)).or(rest.strip_prefix("}}"))
}
