//! What a release's channel says of a version, before it is asked for.

use std::time::Duration;

use anyhow::bail;
use relsync_api::{ConditionStatus, DesiredUpdate, conditions::RETRIEVED_UPDATES};
use relsync_payload::parse_version;
use relsync_source::{
    Limits,
    updates::{Graph, Upstream},
};

use crate::{output::one_line, release_view::ReleaseView};

/// The operator checks the path too, so a slow graph server is not waited for.
const GRAPH_TIMEOUT: Duration = Duration::from_secs(5);

/// The newest recommended update; none if the accepted release is the newest.
pub fn latest(release_view: ReleaseView<'_>) -> anyhow::Result<Option<&str>> {
    let name = release_view.name;
    if release_view.release.spec.channel.is_none() {
        bail!("{name} has no channel; set spec.channel and spec.upstream, or use --to-image");
    }
    if !release_view.is_observed() || release_view.status.desired.is_none() {
        bail!("{name} lists no updates yet; see `relsync status {name}`");
    }
    if !release_view.status.is_true(RETRIEVED_UPDATES) {
        bail!(
            "the latest version is not known. {}",
            one_line(release_view.message(RETRIEVED_UPDATES))
        );
    }
    Ok(release_view
        .status
        .available_updates
        .first()
        .map(|it| &*it.version))
}

/// Fails, naming the path, if the graph shows that `request` is more than one update away.
pub async fn require_one_step(
    release_view: ReleaseView<'_>,
    request: &DesiredUpdate,
) -> anyhow::Result<()> {
    let (Some(from), Some(to), None, false) = (
        release_view.accepted_version(),
        &request.version,
        &request.image,
        request.force,
    ) else {
        return Ok(());
    };
    let (from, to, status) = (
        parse_version(from)?,
        parse_version(to)?,
        release_view.status,
    );
    let conditional = status.conditional_updates.iter();
    let offered = status
        .available_updates
        .iter()
        .chain(conditional.clone().map(|it| &it.release));
    let mut known = offered
        .map(|it| &it.version)
        .chain(status.history.iter().map(|it| &it.version));
    if known.any(|version| *version == to.to_string()) {
        return Ok(());
    }
    let Some(graph) = graph(release_view).await else {
        return Ok(());
    };
    if graph
        .path(&from, &to, |_| true)
        .is_none_or(|path| path.len() < 2)
    {
        return Ok(());
    }
    let risks = conditional.flat_map(|it| &it.risks);
    let harmless = risks
        .filter(|risk| risk.applies == ConditionStatus::False)
        .map(|risk| &risk.name);
    let tolerable: Vec<_> = harmless
        .chain(request.accept_risks.iter().map(|risk| &risk.name))
        .collect();
    let directions = graph.directions(&from, &to, |risk| tolerable.contains(&&risk.name));
    bail!(
        "{to} is more than one update away; {}. Nothing has changed; ask for each version in turn",
        directions.unwrap_or_default()
    )
}

async fn graph(release_view: ReleaseView<'_>) -> Option<Graph> {
    let spec = &release_view.release.spec;
    let upstream = Upstream::new(spec.upstream.as_ref()?, None, Limits::default()).ok()?;
    let graph = upstream.graph(spec.channel.as_ref()?, Upstream::native_arch());
    tokio::time::timeout(GRAPH_TIMEOUT, graph).await.ok()?.ok()
}
