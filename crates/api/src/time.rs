//! Instants and durations, written the way Kubernetes writes them.

use std::{borrow::Cow, fmt, str::FromStr};

use jiff::{SignedDuration, Timestamp};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// An instant in whole seconds, so that it equals itself after a trip through the API server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Time(Timestamp);

impl Time {
    /// The current second.
    pub fn now() -> Self {
        Timestamp::now().into()
    }

    /// The instant itself.
    pub fn timestamp(self) -> Timestamp {
        self.0
    }

    /// How long ago this was; zero if it is in the future.
    pub fn elapsed(self) -> std::time::Duration {
        let elapsed = Timestamp::now().duration_since(self.0);
        elapsed.try_into().unwrap_or_default()
    }
}

impl From<Timestamp> for Time {
    fn from(instant: Timestamp) -> Self {
        Self(Timestamp::from_second(instant.as_second()).unwrap_or(instant))
    }
}

impl TryFrom<String> for Time {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.parse() {
            Ok(timestamp) => Ok(Self(timestamp)),
            // People write 9999-12-31 for "never", and a Timestamp ends a day earlier.
            Err(_) if text.starts_with("9999-12-3") => Ok(Timestamp::MAX.into()),
            Err(error) => Err(error.to_string()),
        }
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl JsonSchema for Time {
    fn schema_name() -> Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "date-time"})
    }
}

/// A positive duration such as `90s` or `1h30m`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Duration(std::time::Duration);

impl Duration {
    pub(crate) const fn minutes(minutes: u64) -> Self {
        Self(std::time::Duration::from_mins(minutes))
    }

    /// Its length.
    pub fn get(self) -> std::time::Duration {
        self.0
    }
}

impl FromStr for Duration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<SignedDuration>()
            .ok()
            .filter(|length| length.is_positive() && length.as_hours() < 1_000_000)
            .map(|length| Self(length.unsigned_abs()))
            .ok_or_else(|| format!("{text:?} is not a positive duration such as 90s or 1h30m"))
    }
}

impl TryFrom<String> for Duration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Duration> for String {
    fn from(duration: Duration) -> Self {
        duration.to_string()
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_zero() {
            return f.write_str("0s");
        }
        let seconds = self.0.as_secs();
        let parts = [
            (seconds / 3600, "h"),
            (seconds / 60 % 60, "m"),
            (seconds % 60, "s"),
            (self.0.subsec_millis().into(), "ms"),
        ];
        parts
            .iter()
            .filter(|(count, _)| *count > 0)
            .try_for_each(|(count, unit)| write!(f, "{count}{unit}"))
    }
}

impl JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "maxLength": 32,
            "x-kubernetes-validations": [{
                "rule": "self.matches('^([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,7}s)?([0-9]{1,7}ms)?$') && self.matches('[1-9]')",
                "message": "must be a positive duration such as 90s, 4m or 1h30m",
            }],
        })
    }
}

/// Reads a duration that may be zero.
pub(crate) fn zero_or_more<'de, D: serde::Deserializer<'de>>(
    from: D,
) -> Result<Duration, D::Error> {
    let text = String::deserialize(from)?;
    match text == "0" || text.parse().is_ok_and(|it: SignedDuration| it.is_zero()) {
        true => Ok(Duration::default()),
        false => text.parse().map_err(serde::de::Error::custom),
    }
}

pub(crate) fn zero_or_more_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "string",
        "minLength": 1,
        "maxLength": 32,
        "x-kubernetes-validations": [{
            "rule": "self.matches('^(0|([0-9]{1,5}h)?([0-9]{1,6}m)?([0-9]{1,7}s)?([0-9]{1,7}ms)?)$')",
            "message": "must be a duration such as 0s, 90s or 4m",
        }],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_printed_as_the_schema_accepts_them() {
        for (text, printed) in [("90s", "1m30s"), ("1h30m", "1h30m"), ("1500ms", "1s500ms")] {
            assert_eq!(text.parse::<Duration>().unwrap().to_string(), printed);
        }
        for text in ["", "0s", "-1m", "soon", "4"] {
            assert!(text.parse::<Duration>().is_err(), "{text}");
        }
    }
}
