//! What a channel says. These types are the published format.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use relsync_payload::VersionRange;
use relsync_source::updates::{Graph, Release, Risk, Rule};
use relsync_source::{Digest, Reference};
use semver::Version;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::{ChannelName, Error};

/// A site keeps the last good channel in one Secret.
const MAX_BYTES: usize = 512 << 10;
/// A graph has an edge for each pair of releases at worst.
const MAX_RELEASES: usize = 500;
const MAX_RISKS: usize = 500;

/// One revision of a channel. Nothing is ever removed from it, so two revisions can be merged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Channel {
    /// Signed with the rest, so that one channel cannot be served as another.
    pub name: ChannelName,
    /// Rises with each revision. A site ignores a lower one than it has seen.
    pub sequence: u64,
    /// The releases, by version.
    pub releases: BTreeMap<Version, Entry>,
}

/// One release in a channel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// Its image, in the channel's own repository.
    pub digest: Digest,
    /// The single versions that may update to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub previous: Vec<Version>,
    /// The range of versions that may update to it. With neither, any older version may.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub update_from: Option<VersionRange>,
    /// Its release notes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// When it was added.
    pub added: Timestamp,
    /// The period from `added` over which sites begin to be offered it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub over_seconds: u32,
    /// Why it was recalled, if it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recalled: Option<String>,
    /// The known risks of updating to it, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub risks: BTreeMap<String, KnownRisk>,
}

/// A known problem with updating to a release.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KnownRisk {
    /// When it was written. Of two risks with one name, the later one counts.
    pub added: Timestamp,
    /// What can go wrong.
    pub message: String,
    /// A query that gives 1 where the risk applies. Without one, it applies everywhere.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub promql: Option<String>,
}

fn is_zero(seconds: &u32) -> bool {
    *seconds == 0
}

impl Entry {
    /// When the site with this stable identifier begins to be offered the release. Each release
    /// orders the sites anew, so that no site is always the first.
    pub fn offered_at(&self, site: &str) -> Timestamp {
        let hash = Sha256::digest(format!("{site} {}", self.digest));
        let share = u64::from(u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]));
        let delay = (share * u64::from(self.over_seconds)) >> 32;
        let delay = SignedDuration::from_secs(delay.cast_signed());
        self.added.checked_add(delay).unwrap_or(Timestamp::MAX)
    }

    fn is_reachable_from(&self, from: &Version) -> bool {
        (self.previous.is_empty() && self.update_from.is_none())
            || self
                .previous
                .iter()
                .any(|it| it.cmp_precedence(from).is_eq())
            || self
                .update_from
                .as_ref()
                .is_some_and(|range| range.matches(from))
    }

    fn merge(&mut self, other: &Self) {
        (self.added, self.over_seconds) =
            (self.added, self.over_seconds).max((other.added, other.over_seconds));
        self.recalled = self.recalled.take().max(other.recalled.clone());
        for (name, risk) in &other.risks {
            let kept = self
                .risks
                .entry(name.clone())
                .or_insert_with(|| risk.clone());
            *kept = risk.max(kept).clone();
        }
    }
}

impl Channel {
    /// A channel with no release.
    pub fn new(name: ChannelName) -> Self {
        Self {
            name,
            sequence: 0,
            releases: BTreeMap::new(),
        }
    }

    /// Reads the document of the channel `name`.
    pub fn parse(json: &[u8], name: &ChannelName) -> Result<Self, Error> {
        if json.len() > MAX_BYTES {
            return Err(Error::TooLarge(format!("{MAX_BYTES} bytes")));
        }
        let channel: Self = serde_json::from_slice(json).map_err(|error| {
            Error::Malformed(format!("its JSON is unexpected at byte {}", error.column()))
        })?;
        if channel.name != *name {
            return Err(Error::Malformed(format!(
                "it is the channel {}, not {name}",
                channel.name
            )));
        }
        let risks: usize = channel.releases.values().map(|it| it.risks.len()).sum();
        if channel.releases.len() > MAX_RELEASES || risks > MAX_RISKS {
            return Err(Error::TooLarge(format!(
                "{MAX_RELEASES} releases and {MAX_RISKS} risks"
            )));
        }
        Ok(channel)
    }

    /// The document. Equal channels give equal text.
    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// The release `version`.
    pub fn entry(&mut self, version: &Version) -> Result<&mut Entry, Error> {
        let missing = || Error::NoVersion(self.name.clone(), version.clone());
        self.releases.get_mut(version).ok_or_else(missing)
    }

    /// Offers a release. Adding it again with another period starts that period now.
    pub fn add(&mut self, version: &Version, mut entry: Entry) -> Result<(), Error> {
        let known = self.releases.get(version);
        if entry.recalled.is_some() || known.is_some_and(|it| it.recalled.is_some()) {
            return Err(Error::Recalled(version.clone()));
        }
        if let Some(known) = known {
            entry.added = match known.over_seconds == entry.over_seconds {
                true => known.added,
                false => after(known.added, entry.added),
            };
        }
        self.merge_entry(version, &entry)
    }

    /// Marks or replaces a risk of updating to `version`.
    pub fn add_risk(
        &mut self,
        version: &Version,
        name: &str,
        mut risk: KnownRisk,
    ) -> Result<(), Error> {
        let risks = &mut self.entry(version)?.risks;
        match risks.get(name) {
            Some(known) if (&known.message, &known.promql) == (&risk.message, &risk.promql) => {
                return Ok(());
            }
            Some(known) => risk.added = after(known.added, risk.added),
            None => {}
        }
        risks.insert(name.to_owned(), risk);
        Ok(())
    }

    /// Adds every change that `other` has. The order of merging does not change the result.
    pub fn merge(&mut self, other: &Self) -> Result<(), Error> {
        self.sequence = self.sequence.max(other.sequence);
        (other.releases.iter()).try_for_each(|(version, entry)| self.merge_entry(version, entry))
    }

    fn merge_entry(&mut self, version: &Version, entry: &Entry) -> Result<(), Error> {
        let kept = self
            .releases
            .entry(version.clone())
            .or_insert_with(|| entry.clone());
        if kept.digest != entry.digest {
            return Err(Error::OtherDigest(version.clone()));
        }
        kept.merge(entry);
        Ok(())
    }

    /// Whether the channel offers an update from `from`, which it need not list, to `to`. No update
    /// leads to a recalled release, and those from it stay.
    pub fn leads(&self, from: &Version, to: &Version) -> bool {
        let is_open = |entry: &Entry| entry.recalled.is_none() && entry.is_reachable_from(from);
        from.cmp_precedence(to).is_lt() && self.releases.get(to).is_some_and(is_open)
    }

    /// The versions from which no update is offered, although a newer release is.
    pub fn stranded(&self) -> Vec<&Version> {
        let mut offered = self
            .releases
            .iter()
            .filter(|(_, entry)| entry.recalled.is_none());
        let newest = offered.next_back().map(|(version, _)| version);
        let older = self
            .releases
            .keys()
            .filter(|version| Some(*version) < newest);
        older
            .filter(|from| !self.releases.keys().any(|to| self.leads(from, to)))
            .collect()
    }

    /// The update graph, with a node for `running` too if the channel does not list it.
    pub fn graph(&self, repository: &Reference, running: Option<&Version>) -> Graph {
        let unlisted = running.filter(|version| !self.releases.contains_key(version));
        let versions: Vec<_> = self.releases.keys().chain(unlisted).collect();
        let risk = |(name, risk): (&String, &KnownRisk)| Risk {
            name: name.clone(),
            message: risk.message.clone(),
            url: String::new(),
            rules: vec![risk.promql.clone().map_or(Rule::Always, Rule::PromQl)],
        };
        let node = |version: &&Version| {
            let entry = self.releases.get(version);
            let release = Release {
                version: (*version).clone(),
                image: entry
                    .map(|it| repository.with_digest(it.digest).to_string())
                    .unwrap_or_default(),
                url: entry.and_then(|it| it.url.clone()),
                channels: vec![self.name.to_string()],
            };
            (
                release,
                entry.iter().flat_map(|it| &it.risks).map(risk).collect(),
            )
        };
        Graph::new(versions.iter().map(node).collect(), |from, to| {
            self.leads(versions[from], versions[to])
        })
    }
}

/// `now`, unless another publisher's clock was ahead. A merge keeps the later of two changes.
fn after(earlier: Timestamp, now: Timestamp) -> Timestamp {
    now.max(
        earlier
            .checked_add(SignedDuration::from_secs(1))
            .unwrap_or(earlier),
    )
}
