//! What a release's channel says of a version, before it is asked for.

use std::time::{Duration, Instant};

use anyhow::bail;
use relsync_api::{ClusterRelease, ConditionStatus, DesiredUpdate, conditions::RETRIEVED_UPDATES};
use relsync_payload::parse_version;
use relsync_source::{
    Limits,
    updates::{Graph, Upstream},
};
use semver::Version;

use crate::{output::one_line, release_view::ReleaseView, releases::Releases};

/// The operator checks the path too, so a slow graph server is not waited for.
const GRAPH_TIMEOUT: Duration = Duration::from_secs(5);

/// How long the operator may take to read the channel again after an update.
const UPDATES_TIMEOUT: Duration = Duration::from_secs(15);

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
        "{to} is more than one update away; {}. Nothing has changed; ask for each version in turn, or add --step-by-step --wait",
        directions.unwrap_or_default()
    )
}

/// The version to install next on the way to `request`, which may be the requested one itself.
/// None once that is accepted, or if no offered update leads towards it.
pub async fn next_step(
    view: ReleaseView<'_>,
    request: &DesiredUpdate,
    unreachable: &[Version],
) -> anyhow::Result<Option<Version>> {
    let (Some(from), Some(to)) = (view.accepted_version(), &request.version) else {
        return Ok(None);
    };
    let (from, to) = (parse_version(from)?, parse_version(to)?);
    let is_accepted = |name: &String| request.accept_risks.iter().any(|it| it.name == *name);
    let tolerated = (view.status.conditional_updates.iter()).filter(|update| {
        update
            .risks
            .iter()
            .all(|it| it.applies == ConditionStatus::False || is_accepted(&it.name))
    });
    let offered = view
        .status
        .available_updates
        .iter()
        .chain(tolerated.map(|it| &it.release));
    let mut steps: Vec<_> = offered
        .filter_map(|it| parse_version(&it.version).ok())
        .collect();
    steps.retain(|step| from < *step && *step <= to && !unreachable.contains(step));
    // Where the graph can be read from here, a step that leads nowhere is not taken.
    if let Some(graph) = graph(view).await {
        steps.retain(|step| graph.path(step, &to, |_| true).is_some());
    }
    Ok(steps.into_iter().max())
}

/// Waits until status lists the updates from the release that was just installed.
pub async fn wait_for_updates(releases: &Releases, name: &str) -> anyhow::Result<ClusterRelease> {
    let deadline = Instant::now() + UPDATES_TIMEOUT;
    loop {
        let release = releases.get(name).await?;
        let view = ReleaseView::of(&release);
        let is_listed = !(view.status.available_updates.is_empty()
            && view.status.conditional_updates.is_empty());
        if is_listed || Instant::now() >= deadline {
            return Ok(release);
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

async fn graph(release_view: ReleaseView<'_>) -> Option<Graph> {
    let spec = &release_view.release.spec;
    let upstream = Upstream::new(spec.upstream.as_ref()?, None, Limits::default()).ok()?;
    let graph = upstream.graph(spec.channel.as_ref()?, Upstream::native_arch());
    tokio::time::timeout(GRAPH_TIMEOUT, graph).await.ok()?.ok()
}
