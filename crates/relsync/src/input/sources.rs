//! Puts what Helm and Kustomize make of an author's folder in place of their inputs.

use std::{
    collections::BTreeSet,
    io,
    path::{Component, Path},
    process::Command,
};

use anyhow::{Context, bail, ensure};
use relsync_payload::{
    Files, KUSTOMIZATION_FILES, ReleaseConfig, apis_in_output, fill_in_version, read_config,
};

use super::{
    charts::{self, Repeat},
    folder,
};
use crate::{limits::LimitArgs, lint::KUBERNETES, output, registry::RegistryArgs};

/// The payload's files for the folder, file or stdin at `path`, as the release `version`.
pub async fn read(
    path: &Path,
    version: &str,
    repeat: Repeat,
    limits: &LimitArgs,
    registry: &RegistryArgs,
) -> anyhow::Result<Files> {
    let mut files = folder::read(path, limits.source())?;
    let config = match read_config(&files, &limits.payload()) {
        Ok(Some(config)) if !config.charts.is_empty() || !config.kustomizations.is_empty() => {
            config
        }
        // Parsing the payload reports what is wrong with it.
        _ => return Ok(files),
    };
    let root = if path.is_dir() {
        path
    } else {
        path.parent().unwrap_or(path)
    };
    drop_inputs(&mut files, &config);
    for (index, it) in config.kustomizations.iter().enumerate() {
        let built = kustomize(&root.join(&it.path))
            .with_context(|| format!("kustomization {}", it.path))?;
        add(&mut files, it.output_file(index), built)?;
    }
    let (kube_version, mut apis) = (
        kube_version(&config),
        BTreeSet::from_iter(KUBERNETES.api_versions()),
    );
    let mut unread: Vec<_> = files.keys().cloned().collect();
    for chart in config.charts_by_level() {
        let archive = charts::archive(root, chart, registry, limits)
            .with_context(|| format!("chart {}", chart.chart))?;
        if config.is_rendered_at_site(chart) {
            add(&mut files, chart.archive_file(), archive)?;
            continue;
        }
        for name in unread.drain(..) {
            apis.extend(apis_in_output(&files[&name], &limits.payload()));
        }
        let mut input = chart.input(&kube_version);
        input.values = serde_json::from_str(&fill_in_version(&input.values.to_string(), version))?;
        input.api_versions.extend(apis.iter().cloned());
        add(
            &mut files,
            chart.output_file(),
            charts::template(&input, &archive, repeat, limits).await?,
        )?;
        unread.push(chart.output_file());
    }
    Ok(files)
}

fn add(files: &mut Files, name: String, content: Vec<u8>) -> anyhow::Result<()> {
    ensure!(
        !files.contains_key(&name),
        "relsync needs the name {name} for a file of its own; rename yours"
    );
    files.insert(name, content);
    Ok(())
}

/// The newest Kubernetes that both lint and the release know.
fn kube_version(config: &ReleaseConfig) -> String {
    let newest = KUBERNETES
        .version
        .rsplit('.')
        .next()
        .and_then(|it| it.parse().ok())
        .unwrap_or(0);
    let is_allowed = |minor: &u64| {
        config
            .kubernetes_version
            .as_ref()
            .is_none_or(|it| it.matches(&semver::Version::new(1, *minor, 0)))
    };
    format!(
        "v1.{}.0",
        (0..=newest).rev().find(is_allowed).unwrap_or(newest)
    )
}

/// Drops every chart and kustomization, listed or not: a base, a subchart or another overlay is no manifest of the release.
fn drop_inputs(files: &mut Files, config: &ReleaseConfig) {
    let plain = |path: &str| {
        let parts = Path::new(path)
            .components()
            .filter(|it| *it != Component::CurDir);
        Vec::from_iter(parts.map(|it| it.as_os_str().to_string_lossy())).join("/")
    };
    let listed = config
        .charts
        .iter()
        .map(|it| &it.chart)
        .chain(config.kustomizations.iter().map(|it| &it.path));
    let mut inputs: BTreeSet<_> = listed.map(|it| plain(it)).collect();
    for (folder, name) in files.keys().filter_map(|path| path.rsplit_once('/')) {
        let is_within = |it: &String| it.is_empty() || Path::new(folder).starts_with(it);
        let is_chart = name == "Chart.yaml";
        if (is_chart || KUSTOMIZATION_FILES.contains(&name)) && !inputs.iter().any(is_within) {
            if is_chart || config.kustomizations.is_empty() {
                output::notice(format_args!(
                    "warning: skipped {}: release.yaml does not list it",
                    output::plain(folder)
                ));
            }
            inputs.insert(folder.to_owned());
        }
    }
    let is_input = |path: &str| inputs.iter().any(|it| Path::new(path).starts_with(it));
    files.retain(|path, _| {
        !is_input(path) || matches!(path.as_str(), "release.yaml" | "release.yml")
    });
}

fn kustomize(path: &Path) -> anyhow::Result<Vec<u8>> {
    ensure!(
        KUSTOMIZATION_FILES
            .iter()
            .any(|name| path.join(name).is_file()),
        "{} has no kustomization.yaml",
        path.display()
    );
    for [program, command] in [["kustomize", "build"], ["kubectl", "kustomize"]] {
        let output = match Command::new(program)
            .arg(command)
            .arg(std::path::absolute(path)?)
            .output()
        {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            output => output.with_context(|| format!("cannot run {program}"))?,
        };
        let said = output::plain(String::from_utf8_lossy(&output.stderr).trim());
        ensure!(
            output.status.success(),
            "`{program} {command}` failed: {said}"
        );
        return Ok(output.stdout);
    }
    bail!("it needs `kustomize` or `kubectl` on PATH; install either")
}
