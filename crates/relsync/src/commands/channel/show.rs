//! `relsync channel show`.

use relsync_channel::{Channel, Entry, Published};
use serde_json::json;

use crate::output::{self, Format, one_line};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Style {
    Text,
    Json,
    Mermaid,
}

pub fn print(Published { digest, channel }: &Published, style: Style) -> anyhow::Result<()> {
    let lines = match style {
        Style::Text => text(channel),
        Style::Mermaid => mermaid(channel),
        Style::Json => {
            let mut document = json!(channel);
            document["digest"] = json!(digest);
            return output::document(&document, Format::Json);
        }
    };
    Ok(output::line(lines.join("\n"))?)
}

fn text(channel: &Channel) -> Vec<String> {
    let mut lines = vec![format!(
        "Channel {}, sequence {}",
        channel.name, channel.sequence
    )];
    for (version, entry) in channel.releases.iter().rev() {
        lines.push(format!("\n{version}  {}", entry.digest));
        lines.extend(
            details(entry)
                .iter()
                .map(|line| format!("  {}", one_line(line))),
        );
    }
    lines
}

fn details(entry: &Entry) -> Vec<String> {
    let range = entry.update_from.iter().map(ToString::to_string);
    let from: Vec<_> = range
        .chain(entry.previous.iter().map(ToString::to_string))
        .collect();
    let period = jiff::SignedDuration::from_secs(entry.over_seconds.into());
    let mut lines = vec![
        match &entry.recalled {
            Some(reason) => format!("Recalled: {reason}"),
            None if period.is_zero() => format!("Offered since {}", entry.added),
            None => format!("Phased in over {period:#} from {}", entry.added),
        },
        match from.is_empty() {
            true => "Updates from any older version".into(),
            false => format!("Updates from {}", from.join(", ")),
        },
    ];
    lines.extend(
        entry
            .risks
            .iter()
            .map(|(name, risk)| format!("Risk {name}: {}", risk.message)),
    );
    lines
}

/// Only versions are printed, and those hold nothing that Mermaid reads as syntax.
fn mermaid(channel: &Channel) -> Vec<String> {
    let mut lines = vec!["flowchart LR".to_owned()];
    let releases = || channel.releases.iter().enumerate();
    for (to, (version, entry)) in releases() {
        let note = if entry.recalled.is_some() {
            " (recalled)"
        } else {
            ""
        };
        lines.push(format!("  r{to}[\"{version}{note}\"]"));
        let arrow = if entry.risks.is_empty() {
            "-->"
        } else {
            "-. risk .->"
        };
        let sources = releases().filter(|(_, (from, _))| channel.leads(from, version));
        lines.extend(sources.map(|(from, _)| format!("  r{from} {arrow} r{to}")));
    }
    lines
}
