//! Copies the signed channels of a release's repository, which is how a recall reaches a site.

use anyhow::Context;
use relsync_channel::ChannelName;
use relsync_source::{Client, Image, Location, Policy};

use super::destination::Destination;
use crate::output;

pub async fn copy(
    client: &Client,
    source: &Location,
    release: &Image,
    destination: &Destination,
    policy: Option<&Policy>,
) -> anyhow::Result<()> {
    let Some(origin) = release.origin() else {
        return Ok(());
    };
    let repository = match source {
        Location::Layout(layout) => Location::workload_in_layout(layout.dir(), origin),
        Location::Registry(_) => origin.into(),
    };
    // Some logins may pull and not list.
    let tags = client.tags(&repository).await.unwrap_or_else(|error| {
        output::notice(format_args!("warning: any channels are left out: {error}"));
        Vec::new()
    });
    for name in tags.iter().filter_map(|tag| ChannelName::of_tag(tag)) {
        let copy = async {
            let channel = client.resolve(repository.with_tag(&name.tag())?).await?;
            if let Some(policy) = policy
                && let Err(error) = client.verify(&channel, policy).await
            {
                return anyhow::Ok(format!("warning: channel {name} is left out: {error}"));
            }
            let target = destination.of_workload(&origin.with_tag(&name.tag())?)?;
            Ok(match client.copy(&channel, &target, drop).await? {
                0 => format!("warning: channel {name} is not signed, so sites will ignore it"),
                _ => format!("Copied channel {name}"),
            })
        };
        output::notice(copy.await.with_context(|| format!("channel {name}"))?);
    }
    Ok(())
}
