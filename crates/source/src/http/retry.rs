//! When to ask a busy server again.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};

const MAX_RETRIES: u32 = 3;
/// A server that asks for more gets it from the caller's own backoff, and the next mirror gets its turn.
const MAX_INLINE_WAIT: Duration = Duration::from_secs(30);

/// How long to wait before the next attempt, or `None` if this answer stands.
pub(super) fn wait(status: StatusCode, headers: &HeaderMap, attempt: u32) -> Option<Duration> {
    if attempt >= MAX_RETRIES || !matches!(status.as_u16(), 429 | 500 | 502 | 503 | 504) {
        return None;
    }
    let backoff = || Duration::from_millis(fastrand::u64(100..200) << attempt);
    Some(retry_after(headers).unwrap_or_else(backoff)).filter(|wait| *wait <= MAX_INLINE_WAIT)
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = jiff::fmt::rfc2822::DateTimeParser::new()
        .parse_timestamp(text)
        .ok()?;
    Some(
        date.duration_since(Timestamp::now())
            .try_into()
            .unwrap_or_default(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(status: u16, value: &str, attempt: u32) -> Option<Duration> {
        let headers = HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap())]);
        wait(StatusCode::from_u16(status).unwrap(), &headers, attempt)
    }

    #[test]
    fn retry_after_is_read_as_seconds_or_as_a_date() {
        assert_eq!(after(429, "7", 0), Some(Duration::from_secs(7)));
        assert_eq!(
            after(503, "Sun, 06 Nov 1994 08:49:37 GMT", 0),
            Some(Duration::ZERO)
        );
        let soon = Timestamp::now() + Duration::from_secs(20);
        let date = soon.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
        assert!(after(503, &date, 0).unwrap() > Duration::from_secs(10));
    }

    #[test]
    fn long_waits_lasting_errors_and_rejections_are_not_retried() {
        assert_eq!(after(429, "3600", 0), None);
        assert_eq!(after(503, "1", MAX_RETRIES), None);
        assert_eq!(after(403, "1", 0), None);
    }
}
