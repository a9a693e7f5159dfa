//! `relsync objects`.

use std::process::ExitCode;

use console::Term;

use crate::{
    connect::ClusterArgs,
    inventory::{self, ObjectReport, State},
    output::{self, Format},
    releases::{self, Releases},
    stored::{StoreArgs, Stored},
    ui::{Page, Tone},
};

/// List every object of a release, with its health and the version that last wrote it
///
/// Reads the inventory from the release store, and each object from the cluster.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relsync objects platform
  relsync objects platform -o json | jq '.[] | select(.health != \"Healthy\")'")]
pub struct Args {
    /// The release
    #[arg(value_parser = releases::parse_name)]
    name: String,
    /// Print a list for programs
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let releases = Releases::connect(&args.cluster).await?;
    let stored = Stored::open(&releases, &args.store, &args.name).await?;
    let (target, baseline) = (stored.target(&releases).await?, stored.baseline().await?);
    let objects = inventory::read(
        &target,
        &baseline,
        &stored.release.map(|it| it.spec).unwrap_or_default(),
    )
    .await;
    match args.output {
        Some(format) => output::document(&objects, format)?,
        None => {
            let mut page = Page::on(&Term::stdout());
            page.table(
                &["NAMESPACE", "OBJECT", "VERSION", "HEALTH"],
                objects.iter().map(row).collect(),
            );
            output::line(page.finish())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn row(object: &ObjectReport) -> Vec<(Tone, String)> {
    let tone = match object.health {
        State::Healthy => Tone::Good,
        State::Progressing => Tone::Busy,
        State::Missing | State::Unknown => Tone::Warning,
        State::Failed => Tone::Bad,
    };
    let mut health = format!("{:?}", object.health);
    if object.obsolete {
        health += " (to be pruned)";
    }
    if let Some(cause) = &object.cause {
        health += &format!(": {cause}");
    }
    let or_dash = |text: &str| if text.is_empty() { "-" } else { text }.to_owned();
    vec![
        (Tone::Plain, or_dash(&object.id.namespace)),
        (
            Tone::Strong,
            format!("{}/{}", object.id.kind, object.id.name),
        ),
        (
            Tone::Plain,
            or_dash(object.version.as_deref().unwrap_or_default()),
        ),
        (tone, health),
    ]
}
