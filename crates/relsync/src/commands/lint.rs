//! `relsync lint`.

use std::process::ExitCode;

use anyhow::Context;
use relsync_model::parameters::Undeclared;
use relsync_payload::{Payload, Problem, Problems};
use serde_json::json;

use crate::input::{self, SourceArgs, charts::Repeat};
use crate::lint::{self, Finding, LintArgs, Rule, Severity};
use crate::output::{self, Format};

/// Find mistakes in a release, with no cluster
///
/// Checks objects against the schemas of Kubernetes and of the release's CRDs, under each profile.
/// Exits with 1 if a finding is an error.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  relsync lint ./platform --from registry.example/platform:1.2.0"
)]
pub struct Args {
    /// Also check the update from this release: immutable fields, CRD changes and pruning
    #[arg(long, value_name = "PREVIOUS")]
    from: Option<String>,
    /// Print the findings in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    lint: LintArgs,
    #[command(flatten)]
    source: SourceArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (payload, registry) = (&args.source.payload, &args.source.render.registry);
    let mut previous = None;
    if let Some(source) = &args.from {
        previous = Some(
            payload
                .reading
                .read_from(source, None, registry)
                .await
                .context("--from")?,
        );
    }
    let checked =
        async { of_each_site(&args, &payload.read(registry).await?, previous.as_ref()).await }
            .await;
    let findings = match checked {
        Ok(findings) => args.lint.select(findings),
        // A file that does not load is a finding too, so that CI gets its line. It cannot be skipped.
        Err(error) => error
            .downcast::<Problems>()?
            .iter()
            .map(unloadable)
            .collect(),
    };
    let errors = findings
        .iter()
        .filter(|it| it.severity == Severity::Error)
        .count();
    if let Some(format) = args.output {
        output::document(&json!({"findings": findings}), format)?;
    } else {
        for finding in &findings {
            let label = if finding.severity == Severity::Error {
                "error"
            } else {
                "warning"
            };
            output::line(format_args!("{label}: {finding}"))?;
        }
        output::notice(format_args!(
            "Errors: {errors}. Warnings: {}.",
            findings.len() - errors
        ));
    }
    Ok(u8::from(errors > 0).into())
}

/// The findings under the values in the flags, or else under each example.
async fn of_each_site(
    args: &Args,
    payload: &Payload,
    previous: Option<&Payload>,
) -> anyhow::Result<Vec<Finding>> {
    let site = &args.source.render.site;
    let mut expander = site.expander(&args.source.payload.reading.limits);
    expander.repeat = Repeat::Compare;
    let expansions = match site.has_values() {
        true => vec![expander.expand(payload, site.values(payload)?).await?],
        false => expander.examples(payload).await?,
    };
    (expander.repeat, expander.undeclared) = (Repeat::Once, Undeclared::Ignore);
    let mut found = Vec::new();
    for expanded in &expansions {
        let mut before = None;
        if let Some(previous) = previous {
            // The site has had the same values, except where it relies on a default.
            let is_set = |name: &str, value| {
                payload
                    .declared_parameters()
                    .and_then(|it| it.get(name)?.default_value())
                    != Some(value)
            };
            let values = expanded
                .parameter_values()
                .values
                .iter()
                .filter(|(name, it)| is_set(name, &it.value));
            let values = values
                .map(|(name, it)| (name.clone(), it.value.clone()))
                .collect();
            before = Some(
                expander
                    .expand(previous, values)
                    .await
                    .map_err(|error| anyhow::anyhow!("--from: {error:#}"))?,
            );
        }
        found.extend(findings(args, expanded, before.as_ref())?);
    }
    Ok(found)
}

fn findings(
    args: &Args,
    payload: &Payload,
    previous: Option<&Payload>,
) -> anyhow::Result<Vec<Finding>> {
    let mut settings = args.source.settings(payload)?;
    let chosen = settings.profile.clone().map(|name| vec![Some(name)]);
    let (mut findings, mut releases, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    for profile in chosen.unwrap_or_else(|| payload.profile_choices()) {
        settings.profile = profile;
        let rendered = payload.render(&settings, &|_, _| None)?;
        if let Some(previous) = previous {
            let before = previous.render(&settings, &|_, _| None);
            let before = before.map_err(|problems| anyhow::anyhow!("--from: {problems}"))?;
            findings.extend(lint::check_update(&before.release, &rendered.release));
        }
        releases.push(rendered.release);
        warnings.extend(rendered.warnings);
    }
    warnings.sort();
    warnings.dedup();
    input::warn(&warnings);
    findings.extend(lint::check(payload, &releases));
    Ok(findings)
}

fn unloadable(Problem { origin, cause }: &Problem) -> Finding {
    Finding {
        file: origin
            .as_ref()
            .map(|it| it.file.to_string())
            .unwrap_or_default(),
        line: origin.as_ref().map(|it| it.line),
        ..Finding::general(Rule::Load, cause.clone())
    }
}
