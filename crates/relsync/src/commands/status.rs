//! `relsync status`.

use std::process::ExitCode;

use console::Term;
use relsync_api::ClusterRelease;
use serde_json::json;

use crate::{
    connect::ClusterArgs,
    output::{self, Format},
    releases::{self, Releases},
    ui::{self, Live, Page, Stream},
};

/// Show what runs, what was requested, what blocks it, and what to do next
#[derive(clap::Args)]
#[command(after_help = "Examples:
  relsync status                    all releases
  relsync status platform --watch   one release, live
  relsync status platform -o json | jq .status.candidate.checks")]
pub struct Args {
    /// The ClusterRelease [default: all]
    #[arg(value_parser = releases::parse_name)]
    name: Option<String>,
    /// Keep showing changes until interrupted
    #[arg(short, long)]
    watch: bool,
    /// Print the ClusterRelease itself, or a List if no name is given
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let releases = Releases::connect(&args.cluster).await?;
    // Also before a watch, which would take a wrong name or address for something to wait out.
    let found = match &args.name {
        Some(name) => vec![releases.get_for_display(name).await?],
        None => releases.list().await?,
    };
    if args.watch {
        return watch(&args, &releases).await;
    }
    if let Some(format) = args.output {
        print(&args, &found, format)?;
    } else {
        let mut page = Page::on(&Term::stdout());
        ui::status(&mut page, &found);
        output::line(page.finish())?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn watch(args: &Args, releases: &Releases) -> anyhow::Result<ExitCode> {
    let mut live = Live::new(Stream::Stdout, releases.follow(args.name.as_deref()));
    let mut before = None;
    loop {
        let latest = live.next().await?;
        if let Some(name) = &args.name
            && latest.as_ref().is_ok_and(Vec::is_empty)
        {
            anyhow::bail!("{name} was deleted");
        }
        let seen = Some(serde_json::to_string(&latest)?);
        match (args.output, &latest) {
            (None, _) => live.draw(ui::status)?,
            _ if before == seen => {}
            (Some(_), Err(outage)) => output::notice(outage),
            (Some(format), Ok(found)) => {
                if format == Format::Yaml {
                    output::line("---")?;
                }
                print(args, found, format)?;
            }
        }
        before = seen;
    }
}

fn print(args: &Args, found: &[ClusterRelease], format: Format) -> anyhow::Result<()> {
    let mut found = found.to_vec();
    for release in &mut found {
        release.metadata.managed_fields = None;
    }
    match (&args.name, found.as_slice()) {
        (Some(_), [release]) => output::document(release, format),
        _ => {
            let list = json!({"apiVersion": "v1", "kind": "List", "items": found});
            output::document(&list, format)
        }
    }
}
