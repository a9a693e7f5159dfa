//! `relsync events`.

use std::process::ExitCode;

use console::Term;

use crate::{
    connect::{ClusterArgs, explain},
    events::{self, Event},
    output::{self, Format},
    releases::{self, Releases},
    ui::{Page, Tone},
};

/// List a release's Events, oldest first
///
/// The API server keeps an Event for an hour by default. History keeps every rollout.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relsync events platform
  relsync events platform -o json | jq -r '.[] | select(.reason == \"Repaired\").message'")]
pub struct Args {
    /// The ClusterRelease
    #[arg(value_parser = releases::parse_name)]
    name: String,
    /// Print a list for programs
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let releases = Releases::connect(&args.cluster).await?;
    let uid = releases
        .get_for_display(&args.name)
        .await?
        .metadata
        .uid
        .unwrap_or_default();
    let events = events::about(releases.cluster(), "", &uid)
        .await
        .map_err(explain)?;
    match args.output {
        Some(format) => output::document(&events, format)?,
        None if events.is_empty() => {
            output::notice(format_args!("{} has no recent Events.", args.name))
        }
        None => {
            let mut page = Page::on(&Term::stdout());
            let row = |event: &Event| {
                vec![
                    (
                        Tone::Plain,
                        event.time.map_or("-".into(), |time| page.age(time.into())),
                    ),
                    (
                        if event.type_ == "Warning" {
                            Tone::Bad
                        } else {
                            Tone::Plain
                        },
                        event.type_.clone(),
                    ),
                    (Tone::Strong, event.reason.clone()),
                    (Tone::Plain, relsync_model::shorten_digests(&event.message)),
                ]
            };
            let rows = events.iter().map(row).collect();
            page.table(&["AGE", "TYPE", "REASON", "MESSAGE"], rows);
            output::line(page.finish())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
