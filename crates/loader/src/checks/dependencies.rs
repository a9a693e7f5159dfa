//! `Dependencies`: the releases in `spec.dependsOn` have completed, in versions that fit.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use relsync_api::{ClusterRelease, Dependency};
use relsync_cluster::{ApiError, ApiResource, Cluster, ObjectRef};
use relsync_payload::{VersionRange, parse_version};

use super::{
    CheckInput, RecheckTrigger,
    outcome::{CheckOutcome, Problems, each, some_of},
};

/// The search for a cycle reads no more releases than this, beyond the direct dependencies.
const MAX_RELEASES: usize = 200;

/// What each release depends on.
type Graph = BTreeMap<String, Vec<String>>;

pub(super) async fn check(input: CheckInput<'_>) -> CheckOutcome {
    let wanted = &input.spec.depends_on;
    if wanted.is_empty() {
        return CheckOutcome::passed("it depends on no other release");
    }
    let mut graph = Graph::from([(input.name.to_owned(), names(wanted))]);
    let mut releases = BTreeMap::new();
    while releases.len() < MAX_RELEASES {
        let unread = graph
            .values()
            .flatten()
            .filter(|name| !graph.contains_key(*name));
        let unread = Vec::from_iter(unread.cloned().collect::<BTreeSet<_>>());
        if unread.is_empty() {
            break;
        }
        let answers = each(&unread, 8, |name| {
            read_release(input.management_cluster, name)
        })
        .await;
        for (name, answer) in unread.into_iter().zip(answers) {
            let (release, triggers) = match answer {
                Ok(read) => read,
                Err(error) => {
                    return CheckOutcome::could_not_check(format!(
                        "cannot read ClusterRelease {name}: {error}"
                    ));
                }
            };
            let needs = release
                .as_ref()
                .map(|release| names(&release.spec.depends_on));
            graph.insert(name.clone(), needs.unwrap_or_default());
            releases.insert(name, (release, triggers));
        }
    }

    if let Some(path) = cycle(&graph, input.name) {
        let members = path.iter().filter_map(|name| releases.remove(*name));
        let triggers: Vec<_> = members.map(|(_, triggers)| triggers).collect();
        let path = path.join(" -> ");
        let message =
            format!("spec.dependsOn forms a cycle, {path}; remove one of these dependencies");
        return CheckOutcome::failed(message).because_of(triggers);
    }
    let (mut problems, mut met, mut unmet) = (Problems::default(), Vec::new(), BTreeSet::new());
    for dependency in wanted {
        let release = releases
            .get(&dependency.name)
            .and_then(|(release, _)| release.as_ref());
        match judge(dependency, release) {
            Ok(how) => met.push(how),
            Err(failure) => {
                problems.failures.push(failure);
                unmet.insert(&dependency.name);
            }
        }
    }
    let unmet = unmet.into_iter().filter_map(|name| releases.remove(name));
    problems
        .triggers
        .extend(unmet.map(|(_, triggers)| triggers));
    problems
        .into_rejection("This release goes on by itself once its spec.dependsOn is met")
        .unwrap_or_else(|| CheckOutcome::passed(some_of(met)))
}

/// The ClusterRelease of that name, if there is one.
pub(super) async fn read_release(
    management_cluster: &Cluster,
    name: &str,
) -> Result<(Option<ClusterRelease>, RecheckTrigger), ApiError> {
    let address: ObjectRef = ApiResource::cluster_releases().at("", name);
    let live = management_cluster.get(&address).await?;
    // An unreadable field of another release must not fail this release's check.
    let release = live.as_ref().map(|live| ClusterRelease {
        status: Some(relsync_model::decode_status(live.field("status")).0),
        ..ClusterRelease::new(name, relsync_model::decode_spec(live.field("spec")).0)
    });
    Ok((
        release,
        RecheckTrigger::new(management_cluster, address, live.as_ref()),
    ))
}

fn names(dependencies: &[Dependency]) -> Vec<String> {
    dependencies
        .iter()
        .map(|dependency| dependency.name.clone())
        .collect()
}

fn judge(dependency: &Dependency, release: Option<&ClusterRelease>) -> Result<String, String> {
    let name = &dependency.name;
    let range = dependency
        .version
        .as_deref()
        .map(str::parse::<VersionRange>);
    let range =
        (range.transpose()).map_err(|error| format!("spec.dependsOn, for {name}: {error}"))?;
    let release = release.ok_or_else(|| format!("ClusterRelease {name} does not exist"))?;
    let completed = release
        .status
        .as_ref()
        .and_then(|status| status.last_completed());
    let completed = completed.ok_or_else(|| format!("ClusterRelease {name} has not completed"))?;
    let state = format!("ClusterRelease {name} has completed {}", completed.version);
    match range {
        Some(range) if !parse_version(&completed.version).is_ok_and(|v| range.matches(&v)) => {
            Err(format!("{state}, which is not in {range}"))
        }
        _ => Ok(state),
    }
}

/// A shortest path from `start` back to itself.
fn cycle<'g>(graph: &'g Graph, start: &'g str) -> Option<Vec<&'g str>> {
    let (mut paths, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
    while let Some(path) = paths.pop_front() {
        for next in graph.get(*path.last()?).into_iter().flatten() {
            let longer = [&path[..], &[next.as_str()]].concat();
            if next == start {
                return Some(longer);
            }
            if seen.insert(next) {
                paths.push_back(longer);
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_path_back_to_the_release_itself_is_its_cycle() {
        let edges = [
            ("a", "b c"),
            ("b", "d"),
            ("c", "d"),
            ("d", "e"),
            ("e", "c"),
            ("s", "s"),
        ];
        let node =
            |(name, needs): (&str, &str)| (name.into(), needs.split(' ').map(Into::into).collect());
        let graph: Graph = edges.into_iter().map(node).collect();
        assert_eq!(cycle(&graph, "a"), None);
        assert_eq!(cycle(&graph, "c").unwrap(), ["c", "d", "e", "c"]);
        assert_eq!(cycle(&graph, "s").unwrap(), ["s", "s"]);
    }
}
