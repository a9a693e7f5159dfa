//! Refuses an artifact that Helm or Kustomize was meant to render first.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    Files, Limits, Problems, body,
    layout::{self, METADATA, RELEASE_FOLDER, file_name},
    text::decode,
    yaml::Reader,
};

/// The names under which Kustomize looks for a kustomization.
pub const KUSTOMIZATION_FILES: [&str; 3] =
    ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// The keys of a kustomization that change no object.
const INERT_KEYS: [&str; 5] = ["apiVersion", "kind", "metadata", "resources", "sortOptions"];

/// Checks the `files` of an artifact from a registry. One that `relsync build` made always passes.
pub fn refuse_unrendered(files: &Files, limits: &Limits) -> Result<(), Problems> {
    let mut problems = Problems::default();
    let root = if layout::is_image(files) {
        RELEASE_FOLDER
    } else {
        ""
    };
    if files.contains_key(&format!("{root}{METADATA}")) {
        return Ok(());
    }
    let names = || {
        files
            .keys()
            .filter(|path| path.starts_with(root) && !layout::is_hidden(path))
    };
    if let Some(chart) = names()
        .filter(|path| file_name(path) == "Chart.yaml")
        .min_by_key(|path| path.len())
    {
        problems.in_file(chart, 0, "this artifact holds a Helm chart, not a release; name the chart under `charts` in a release.yaml, and run `relsync build`");
        return Err(problems);
    }
    let kustomizations: Vec<_> = names()
        .filter(|path| KUSTOMIZATION_FILES.contains(&file_name(path)))
        .collect();
    let folders: Vec<_> = kustomizations.iter().map(|path| folder_of(path)).collect();
    let mut refuse = |path: &str, cause: String| {
        problems.in_file(path, 0, format!("this kustomization would change the result, since {cause}; name it under `kustomizations` in a release.yaml, and run `relsync build`"));
    };
    let mut listed = BTreeSet::new();
    for path in &kustomizations {
        match resources(path, files, limits) {
            Ok(resources) => listed.extend(resources),
            Err(cause) => refuse(path, cause),
        }
    }
    for (path, folder) in kustomizations.iter().zip(&folders) {
        // What is below another kustomization counts only if that one is listed.
        let is_left_out = |other: &&String| match KUSTOMIZATION_FILES.contains(&file_name(other)) {
            true => other != path && !listed.contains(folder_of(other)),
            false => layout::holds_manifests(&other[root.len()..]) && !listed.contains(*other),
        };
        if let Some(other) = names()
            .filter(|other| other.starts_with(folder))
            .find(is_left_out)
        {
            refuse(path, format!("it leaves out {other}"));
        }
    }
    problems.finish()
}

/// With its trailing slash, unless it is the root.
fn folder_of(path: &str) -> &str {
    &path[..path.len() - file_name(path).len()]
}

/// The files and folders that the kustomization at `path` lists, if it does nothing else.
fn resources(path: &str, files: &Files, limits: &Limits) -> Result<Vec<String>, String> {
    let unreadable = |cause: String| format!("it cannot be read ({cause})");
    let mut read = Ok(Value::Null);
    let text = decode(&files[path]).map_err(|error| unreadable(error.cause))?;
    Reader::new(limits).read(&text, |document| {
        read = document.map(|(_, node)| body::parse(&node.to_json()))
    });
    let kustomization = read.map_err(|error| unreadable(error.cause))?;
    let is_empty = |value: &Value| {
        value.is_null()
            || value.as_array().is_some_and(Vec::is_empty)
            || value.as_object().is_some_and(|it| it.is_empty())
    };
    let mut fields = kustomization.as_object().into_iter().flatten();
    if let Some((key, _)) =
        fields.find(|(key, value)| !INERT_KEYS.contains(&key.as_str()) && !is_empty(value))
    {
        return Err(format!("it sets {key}"));
    }
    let resolve = |resource: &Value| {
        let resource = resource.as_str().unwrap_or_default();
        let mut parts = Vec::new();
        for part in folder_of(path).split('/').chain(resource.split('/')) {
            match part {
                "" | "." => {}
                ".." if parts.pop().is_some() => {}
                _ => parts.push(part),
            }
        }
        let (file, folder) = (
            parts.join("/"),
            parts
                .iter()
                .map(|part| format!("{part}/"))
                .collect::<String>(),
        );
        if files.contains_key(&file) && layout::holds_manifests(&file) {
            return Ok(file);
        }
        let is_kustomization = KUSTOMIZATION_FILES
            .iter()
            .any(|name| files.contains_key(&format!("{folder}{name}")));
        is_kustomization
            .then_some(folder)
            .ok_or_else(|| format!("it lists {resource}, which is no manifest of the artifact"))
    };
    kustomization["resources"]
        .as_array()
        .into_iter()
        .flatten()
        .map(resolve)
        .collect()
}
