//! An update graph, and the questions that can be asked of it.

use std::collections::{BTreeMap, HashMap, VecDeque};

use semver::Version;

/// Releases, and the updates between them.
#[derive(Debug, Clone, Default)]
pub struct Graph {
    pub(super) releases: Vec<Release>,
    pub(super) positions: HashMap<Version, usize>,
    pub(super) risks: Vec<Risk>,
    /// For each release, its targets and the risks of getting there, all by position.
    pub(super) edges: Vec<BTreeMap<usize, Vec<usize>>>,
}

/// A node of the graph.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Release {
    /// Its version.
    pub version: Version,
    /// Its image, as the graph wrote it.
    pub image: String,
    /// Its release notes.
    pub url: Option<String>,
    /// The channels that it is in.
    pub channels: Vec<String>,
}

/// A known problem with an update.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Risk {
    /// The name by which it is accepted.
    pub name: String,
    /// What can go wrong.
    pub message: String,
    /// Where to read more.
    pub url: String,
    /// The first rule that can be evaluated says whether the risk applies to a cluster.
    pub rules: Vec<Rule>,
}

/// A way to tell whether a risk applies.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Rule {
    /// It applies everywhere.
    Always,
    /// It applies if this query gives 1, and not if it gives 0. See [`Prometheus::matches`](super::Prometheus::matches).
    PromQl(String),
    /// A rule of this type, which cannot be evaluated.
    Unknown(String),
}

/// One step from a release to another.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Update<'a> {
    /// Where it leads.
    pub to: &'a Release,
    /// Empty if the update is recommended for every cluster.
    pub risks: Vec<&'a Risk>,
}

impl Graph {
    /// A graph of `releases`, each with the risks of every update to it. `leads` says whether
    /// there is an update from the first position to the second.
    pub fn new(releases: Vec<(Release, Vec<Risk>)>, leads: impl Fn(usize, usize) -> bool) -> Self {
        let (mut graph, mut risks_of) = (Self::default(), Vec::new());
        for (position, (release, risks)) in releases.into_iter().enumerate() {
            risks_of.push(graph.risks.len()..graph.risks.len() + risks.len());
            graph.risks.extend(risks);
            graph.positions.insert(release.version.clone(), position);
            graph.releases.push(release);
        }
        let edges_from = |from| {
            let targets = risks_of
                .iter()
                .enumerate()
                .filter(|(to, _)| leads(from, *to));
            targets
                .map(|(to, risks)| (to, risks.clone().collect()))
                .collect()
        };
        graph.edges = (0..risks_of.len()).map(edges_from).collect();
        graph
    }

    /// Every release, in no particular order.
    pub fn releases(&self) -> &[Release] {
        &self.releases
    }

    /// The release with this version.
    pub fn release(&self, version: &Version) -> Option<&Release> {
        self.positions
            .get(version)
            .map(|&position| &self.releases[position])
    }

    /// The direct updates from `version`, newest first. `None` if the graph does not know it.
    pub fn updates(&self, version: &Version) -> Option<Vec<Update<'_>>> {
        Some(
            self.steps(*self.positions.get(version)?)
                .into_iter()
                .map(|(_, update)| update)
                .collect(),
        )
    }

    /// The fewest updates that lead from `from` to `to`, with no risk but those that are `tolerable`.
    /// Among equally short paths it takes the newest release at each step.
    pub fn path(
        &self,
        from: &Version,
        to: &Version,
        tolerable: impl Fn(&Risk) -> bool,
    ) -> Option<Vec<Update<'_>>> {
        let (start, goal) = (*self.positions.get(from)?, *self.positions.get(to)?);
        let mut reached_by = HashMap::new();
        let mut queue = VecDeque::from([start]);
        while let Some(here) = queue.pop_front() {
            if here == goal {
                let (mut path, mut at) = (Vec::new(), goal);
                while let Some((previous, update)) = reached_by.remove(&at) {
                    path.push(update);
                    at = previous;
                }
                path.reverse();
                return Some(path);
            }
            for (next, update) in self.steps(here) {
                if next != start
                    && !reached_by.contains_key(&next)
                    && update.risks.iter().all(|risk| tolerable(risk))
                {
                    reached_by.insert(next, (here, update));
                    queue.push_back(next);
                }
            }
        }
        None
    }

    /// The shortest [`path`](Self::path) in words. If none is free of other risks than the
    /// `tolerable` ones, it is the shortest of all, with the risks in its way.
    pub fn directions(
        &self,
        from: &Version,
        to: &Version,
        tolerable: impl Fn(&Risk) -> bool,
    ) -> Option<String> {
        let (lead, path) = match self.path(from, to, &tolerable) {
            Some(path) => ("the shortest recommended path is", path),
            None => (
                "every path has known risks, and the shortest is",
                self.path(from, to, |_| true)?,
            ),
        };
        let mut text = format!("{lead} {from}");
        for Update { to, risks } in path {
            text += &format!(" -> {}", to.version);
            let risks = risks.into_iter().filter(|risk| !tolerable(risk)).take(5);
            let names: Vec<_> = risks
                .map(|risk| crate::error::excerpt(&risk.name))
                .collect();
            if !names.is_empty() {
                text += &format!(" ({})", names.join(", "));
            }
        }
        Some(text)
    }

    fn steps(&self, from: usize) -> Vec<(usize, Update<'_>)> {
        let update = |to: usize, risks: &[usize]| Update {
            to: &self.releases[to],
            risks: risks.iter().map(|&risk| &self.risks[risk]).collect(),
        };
        let mut steps: Vec<_> = self.edges[from]
            .iter()
            .map(|(&to, risks)| (to, update(to, risks)))
            .collect();
        steps.sort_by(|(_, a), (_, b)| b.to.version.cmp(&a.to.version));
        steps
    }
}
