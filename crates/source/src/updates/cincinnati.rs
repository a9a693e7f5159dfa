//! The Cincinnati protocol, in which OpenShift publishes its update graphs.

use std::collections::BTreeMap;
use std::fmt;

use reqwest::header::ACCEPT;
use semver::Version;
use serde::Deserialize;
use url::Url;

use super::{Graph, Release, Risk, Rule};
use crate::Limits;
use crate::error::{Error, ErrorKind, Result, excerpt};
use crate::http::{self, Http, Request};
use crate::manifest::null_as_default;

/// Each edge of a group gets each of its risks, so a small reply could otherwise fill memory.
const MAX_RISKS_ON_EDGES: usize = 1_000_000;

/// Limits risks and channel names together. Each takes far more memory parsed than as JSON.
const MAX_NAMES: usize = 100_000;

/// A Cincinnati server, or a static JSON file on any web server.
#[derive(Clone)]
pub struct Upstream {
    http: Http,
    url: Url,
}

impl Upstream {
    /// Contacts nothing.
    pub fn new(url: &str, ca_pem: Option<&[u8]>, limits: Limits) -> Result<Self> {
        Ok(Self {
            url: http::web_url(url, "the update graph")?,
            http: Http::new(ca_pem, None, limits)?.scoped(url.to_owned()),
        })
    }

    /// What graphs call this machine's architecture.
    pub fn native_arch() -> &'static str {
        match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            "powerpc64" => "ppc64le",
            other => other,
        }
    }

    /// Fetches the graph of `channel` for `arch`, such as `amd64` or `multi`. An `arch` in the
    /// upstream's own URL wins.
    pub async fn graph(&self, channel: &str, arch: &str) -> Result<Graph> {
        let mut url = self.url.clone();
        let mut query: Vec<_> = self
            .url
            .query_pairs()
            .filter(|(name, _)| name != "channel")
            .collect();
        if query.iter().all(|(name, _)| name != "arch") {
            query.push(("arch".into(), arch.into()));
        }
        url.query_pairs_mut()
            .clear()
            .extend_pairs(query)
            .append_pair("channel", channel);
        let response = self
            .http
            .send(&mut Request::get(url).header(ACCEPT, "application/json"))
            .await?;
        let server = http::origin(&self.url);
        if !response.status().is_success() {
            return Err(ErrorKind::Content.because(format!(
                "{server} answered {}; check the upstream's URL and the channel",
                response.status()
            )));
        }
        let body = self
            .http
            .read(response, self.http.limits.graph(), "the update graph")
            .await?;
        let parsed = tokio::task::spawn_blocking(move || Graph::parse(&body)).await;
        parsed
            .map_err(malformed)?
            .map_err(|error| error.context(server))
    }
}

impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Upstream({})", http::origin(&self.url))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    #[serde(deserialize_with = "null_as_default")]
    nodes: Vec<Node>,
    #[serde(default, deserialize_with = "null_as_default")]
    edges: Vec<(usize, usize)>,
    #[serde(default, deserialize_with = "null_as_default")]
    conditional_edges: Vec<ConditionalEdges>,
}

#[derive(Deserialize)]
struct Node {
    version: String,
    payload: String,
    #[serde(default, deserialize_with = "null_as_default")]
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
struct Metadata {
    url: Option<String>,
    #[serde(default, rename = "io.openshift.upgrades.graph.release.channels")]
    channels: String,
}

#[derive(Deserialize)]
struct ConditionalEdges {
    #[serde(deserialize_with = "null_as_default")]
    edges: Vec<Edge>,
    #[serde(default, deserialize_with = "null_as_default")]
    risks: Vec<WireRisk>,
}

#[derive(Deserialize)]
struct Edge {
    from: String,
    to: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireRisk {
    name: String,
    #[serde(default)]
    message: String,
    #[serde(default)]
    url: String,
    #[serde(default, deserialize_with = "null_as_default")]
    matching_rules: Vec<WireRule>,
}

#[derive(Deserialize)]
struct WireRule {
    r#type: String,
    promql: Option<Query>,
}

#[derive(Deserialize)]
struct Query {
    promql: String,
}

impl Graph {
    /// Reads a Cincinnati reply. An update that is listed both with and without risks has them.
    pub fn parse(json: &[u8]) -> Result<Self> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let reply: Reply = serde_json::from_slice(json).map_err(malformed)?;
        let channels = reply
            .nodes
            .iter()
            .map(|node| node.metadata.channels.split(',').count());
        let risks = reply
            .conditional_edges
            .iter()
            .map(|group| group.risks.len());
        if channels.chain(risks).sum::<usize>() > MAX_NAMES {
            return Err(malformed("it names too many channels and risks"));
        }
        let mut graph = Self::default();
        for node in reply.nodes {
            let version = version(&node.version)?;
            if graph
                .positions
                .insert(version.clone(), graph.releases.len())
                .is_some()
            {
                return Err(malformed(format!("it lists {version} twice")));
            }
            let channels = node
                .metadata
                .channels
                .split(',')
                .map(str::trim)
                .filter(|name| !name.is_empty());
            let channels = channels.map(str::to_owned).collect();
            graph.releases.push(Release {
                version,
                image: node.payload,
                url: node.metadata.url,
                channels,
            });
            graph.edges.push(BTreeMap::new());
        }
        for (from, to) in reply.edges {
            if from.max(to) >= graph.releases.len() {
                return Err(malformed(format!(
                    "the edge [{from}, {to}] leads past its {} nodes",
                    graph.releases.len()
                )));
            }
            graph.edges[from].insert(to, Vec::new());
        }
        let mut room = MAX_RISKS_ON_EDGES;
        for group in reply.conditional_edges {
            if group.risks.is_empty() && !group.edges.is_empty() {
                return Err(malformed("it has conditional edges with no risk"));
            }
            let needed = group.edges.len().saturating_mul(group.risks.len());
            room = room
                .checked_sub(needed)
                .ok_or_else(|| malformed("its edges have too many risks"))?;
            graph.add_conditional(group)?;
        }
        Ok(graph)
    }

    fn add_conditional(&mut self, group: ConditionalEdges) -> Result<()> {
        let first = self.risks.len();
        self.risks.extend(group.risks.into_iter().map(Risk::from));
        for edge in group.edges {
            // Servers name versions here that are not in the channel.
            if let (Some(&from), Some(&to)) = (
                self.positions.get(&version(&edge.from)?),
                self.positions.get(&version(&edge.to)?),
            ) {
                let risks = self.edges[from].entry(to).or_default();
                if risks.last().is_none_or(|&last| last < first) {
                    risks.extend(first..self.risks.len());
                }
            }
        }
        Ok(())
    }
}

impl From<WireRisk> for Risk {
    fn from(risk: WireRisk) -> Self {
        let rule = |rule: WireRule| match (rule.r#type.as_str(), rule.promql) {
            ("Always", _) => Rule::Always,
            ("PromQL", Some(query)) => Rule::PromQl(query.promql),
            _ => Rule::Unknown(rule.r#type),
        };
        Self {
            name: risk.name,
            message: risk.message,
            url: risk.url,
            rules: risk.matching_rules.into_iter().map(rule).collect(),
        }
    }
}

fn version(text: &str) -> Result<Version> {
    text.strip_prefix('v')
        .unwrap_or(text)
        .parse()
        .map_err(|_| malformed(format!("{:?} is not a semantic version", excerpt(text))))
}

fn malformed(why: impl fmt::Display) -> Error {
    ErrorKind::Content.because(format!(
        "the reply is not a Cincinnati update graph: {}",
        excerpt(why)
    ))
}
