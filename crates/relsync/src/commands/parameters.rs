//! `relsync parameters`.

use std::process::ExitCode;

use console::Style;
use relsync_payload::Parameter;
use serde_json::{Value, json};

use crate::{
    input::PayloadArgs,
    output::{self, Format, line, one_line},
    registry::RegistryArgs,
};

/// List what a release lets a site set
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relsync parameters registry.example/platform:1.3.0")]
pub struct Args {
    /// Print the declarations and the examples, as release.yaml has them
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    payload: PayloadArgs,
    #[command(flatten)]
    registry: RegistryArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let payload = args.payload.read(&args.registry).await?;
    let declared = payload.declared_parameters().cloned().unwrap_or_default();
    if let Some(format) = args.output {
        output::document(
            &json!({"parameters": declared, "examples": payload.examples()}),
            format,
        )?;
        return Ok(ExitCode::SUCCESS);
    }
    if declared.is_empty() {
        output::notice("The release has no parameters.");
    }
    for (name, parameter) in &declared {
        line(format_args!(
            "{}: {}",
            Style::new().bold().apply_to(name),
            one_line(&facts(parameter).join(", "))
        ))?;
        if let Some(description) = parameter.schema.get("description").and_then(Value::as_str) {
            line(format_args!("    {}", one_line(description)))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn facts(parameter: &Parameter) -> Vec<String> {
    let source = match parameter.default_value() {
        _ if parameter.generate.is_some() => "generated".to_owned(),
        Some(Value::Null) => "optional".to_owned(),
        Some(_) if parameter.is_secret() => "has a default".to_owned(),
        Some(default) => format!("default {default}"),
        None => "required".to_owned(),
    };
    let mut facts = vec![parameter.type_name().to_owned(), source];
    facts.extend(
        parameter
            .existing
            .iter()
            .map(|it| format!("taken from the Secret {} if that exists", it.name)),
    );
    facts.extend(parameter.is_secret().then(|| "secret".to_owned()));
    facts.extend(parameter.immutable.then(|| "immutable".to_owned()));
    let limits = parameter.schema.iter().filter(|(keyword, value)| {
        !matches!(keyword.as_str(), "type" | "default" | "description") && !value.is_object()
    });
    facts.extend(limits.map(|(keyword, value)| format!("{keyword} {value}")));
    facts
}
