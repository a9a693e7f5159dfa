//! A channel's name, and the tags that are derived from it.

use std::{fmt, str::FromStr};

use relsync_payload::VersionRange;
use relsync_source::Digest;
use serde::{Deserialize, Serialize};

use crate::Error;

const TAG_PREFIX: &str = "channel-";

/// A name such as `stable-1.3`. It is never a version range, which in a spec selects tags.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ChannelName(String);

impl ChannelName {
    /// The tag of the current revision, which sites read.
    pub fn tag(&self) -> String {
        format!("{TAG_PREFIX}{self}")
    }

    /// The channel whose current revision has this tag.
    pub fn of_tag(tag: &str) -> Option<Self> {
        tag.strip_prefix(TAG_PREFIX)?.parse().ok()
    }

    /// A tag that only this revision ever has. A name has no underscore.
    pub(crate) fn revision_tag(&self, sequence: u64, digest: Digest) -> String {
        format!("{}_{sequence}_{}", self.tag(), &digest.hex()[..12])
    }

    /// The sequence number in a tag from [`Self::revision_tag`].
    pub(crate) fn sequence_of(&self, tag: &str) -> Option<u64> {
        let rest = tag.strip_prefix(&self.tag())?.strip_prefix('_')?;
        rest.split_once('_')?.0.parse().ok()
    }
}

impl FromStr for ChannelName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let is_valid = name.len() <= 63
            && name.starts_with(|c: char| c.is_ascii_lowercase())
            && name
                .chars()
                .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'))
            && name.parse::<VersionRange>().is_err();
        is_valid
            .then(|| Self(name.into()))
            .ok_or_else(|| Error::InvalidName(name.into()))
    }
}

impl TryFrom<String> for ChannelName {
    type Error = Error;

    fn try_from(name: String) -> Result<Self, Error> {
        name.parse()
    }
}

impl fmt::Display for ChannelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
