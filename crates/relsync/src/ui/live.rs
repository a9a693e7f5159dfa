//! A screen that follows the cluster: redrawn in place on a terminal, a line per change elsewhere.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    time::Duration,
};

use console::Term;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use relsync_api::ClusterRelease;
use relsync_cluster::Cluster;
use tokio::sync::watch;

use super::{
    page::{Page, Tone},
    summary,
};
use crate::{
    operators::Operators,
    output::one_line,
    release_view::ReleaseView,
    releases::{Releases, WatchState},
};

/// Ages on the screen count in seconds.
const TICK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// What it drew in place is erased when it is dropped.
pub struct Live {
    term: Term,
    cluster: Cluster,
    operators: Operators,
    watch_states: watch::Receiver<WatchState>,
    /// The releases, or why they cannot be read. Nothing before the first list.
    latest: Option<Result<Vec<ClusterRelease>, String>>,
    /// Where there is a terminal.
    canvas: Option<ProgressBar>,
    /// Elsewhere: the last line about each release.
    told: BTreeMap<String, String>,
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
        let term = match stream {
            Stream::Stdout => Term::buffered_stdout(),
            Stream::Stderr => Term::buffered_stderr(),
        };
        let redraws = term.is_term() && std::env::var("TERM").is_ok_and(|name| name != "dumb");
        let canvas = redraws.then(|| {
            let target = ProgressDrawTarget::term_like(Box::new(term.clone()));
            let style = ProgressStyle::with_template("{msg}").expect("the template is valid");
            ProgressBar::with_draw_target(None, target).with_style(style)
        });
        Self {
            term,
            cluster: cluster.clone(),
            operators: Operators::default(),
            watch_states,
            latest: None,
            canvas,
            told: BTreeMap::new(),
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
        let Some(canvas) = &self.canvas else {
            return self.print_change();
        };
        let mut page = Page::on(&self.term);
        match &self.latest {
            Some(Ok(releases)) => ui(&mut page, &ReleaseView::all(releases, &self.operators)),
            Some(Err(outage)) => page.paragraph(&[], (Tone::Warning, outage)),
            None => {}
        }
        canvas.set_message(page.finish());
        Ok(())
    }

    fn print_change(&mut self) -> io::Result<()> {
        // No release has the empty name, so connection errors are kept under it.
        let mut lines = BTreeMap::new();
        match &self.latest {
            Some(Ok(releases)) => {
                for release_view in ReleaseView::all(releases, &self.operators) {
                    lines.insert(release_view.name.to_owned(), summary(release_view));
                }
                for name in self.told.keys() {
                    if !name.is_empty() && !lines.contains_key(name) {
                        writeln!(self.term, "{}: Deleted", one_line(name))?;
                    }
                }
            }
            Some(Err(outage)) => drop(lines.insert(String::new(), one_line(outage))),
            None => {}
        }
        for (name, line) in &lines {
            if self.told.get(name) != Some(line) {
                writeln!(self.term, "{line}")?;
            }
        }
        self.told = lines;
        self.term.flush()
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        if let Some(canvas) = &self.canvas {
            canvas.finish_and_clear();
        }
    }
}
