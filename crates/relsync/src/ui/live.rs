//! A screen that follows the ClusterReleases.

use std::{io, time::Duration};

use relsync_api::ClusterRelease;
use relsync_cluster::Cluster;
use tokio::sync::watch;

use super::{Screen, Stream, page::Page, summary};
use crate::{
    operators::Operators,
    release_view::ReleaseView,
    releases::{Releases, WatchState},
};

/// Ages on the screen count in seconds.
const TICK: Duration = Duration::from_secs(1);

/// What it drew in place is erased when it is dropped.
pub struct Live {
    screen: Screen,
    cluster: Cluster,
    operators: Operators,
    watch_states: watch::Receiver<WatchState>,
    /// The releases, or why they cannot be read. Nothing before the first list.
    latest: Option<Result<Vec<ClusterRelease>, String>>,
}

impl Live {
    /// Follows one release, or all.
    pub fn new(stream: Stream, releases: &Releases, name: Option<&str>) -> Self {
        Self::of(stream, releases.cluster(), releases.follow(name))
    }

    /// Shows the releases in `watch_states`, wherever they come from.
    pub fn of(
        stream: Stream,
        cluster: &Cluster,
        watch_states: watch::Receiver<WatchState>,
    ) -> Self {
        Self {
            screen: Screen::new(stream),
            cluster: cluster.clone(),
            operators: Operators::default(),
            watch_states,
            latest: None,
        }
    }

    /// Waits until it is time to draw. Returns the releases, or why they cannot be read for now.
    pub async fn next(&mut self) -> anyhow::Result<Result<Vec<ClusterRelease>, String>> {
        tokio::select! {
            changed = self.watch_states.changed() => changed?,
            () = tokio::time::sleep(TICK), if self.latest.is_some() => {}
        }
        let latest = self.watch_states.borrow_and_update().releases()?;
        self.operators
            .refresh(&self.cluster, latest.iter().flatten())
            .await;
        Ok(self.latest.insert(latest).clone())
    }

    /// Shows what [`Self::next`] returned, as `ui` if this is a terminal.
    pub fn draw(&mut self, ui: fn(&mut Page, &[ReleaseView])) -> io::Result<()> {
        match &self.latest {
            Some(Ok(releases)) => {
                let views = ReleaseView::all(releases, &self.operators);
                let lines = views.iter().map(|it| (it.name.to_owned(), summary(*it)));
                self.screen.show(|page| ui(page, &views), lines)
            }
            Some(Err(outage)) => self.screen.show_outage(outage),
            None => Ok(()),
        }
    }
}
