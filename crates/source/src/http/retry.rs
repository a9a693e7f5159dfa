//! When to ask a busy server again.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, RETRY_AFTER};

const MAX_RETRIES: u32 = 3;
/// A longer `Retry-After` ends the call, so that the next mirror is tried.
const MAX_INLINE_WAIT: Duration = Duration::from_secs(30);
/// Docker Hub's quota window. A larger `Retry-After` is cut to this.
const MAX_RETRY_AFTER: Duration = Duration::from_hours(6);

/// The end of each `Retry-After` in force, by origin and by what the requests are for. Clients
/// last for one attempt only, so the process keeps this.
static NOT_BEFORE: Mutex<BTreeMap<(String, String), Timestamp>> = Mutex::new(BTreeMap::new());

fn is_busy(status: StatusCode) -> bool {
    matches!(status.as_u16(), 429 | 500 | 502 | 503 | 504)
}

/// The pause after a failed attempt, or `None` after the last.
pub(crate) fn backoff(attempt: u32) -> Option<Duration> {
    (attempt < MAX_RETRIES).then(|| Duration::from_millis(fastrand::u64(100..200) << attempt))
}

/// How long to wait before the next attempt, or `None` if this answer is final.
pub(crate) fn wait(status: StatusCode, headers: &HeaderMap, attempt: u32) -> Option<Duration> {
    let backoff = backoff(attempt).filter(|_| is_busy(status))?;
    Some(retry_after(headers).unwrap_or(backoff)).filter(|wait| *wait <= MAX_INLINE_WAIT)
}

/// Remembers the `Retry-After` of an answer that is not retried in this call.
pub(super) fn remember(key: (String, String), status: StatusCode, headers: &HeaderMap) {
    if let Some(wait) = retry_after(headers).filter(|_| is_busy(status)) {
        let (now, mut all) = (Timestamp::now(), NOT_BEFORE.lock());
        all.retain(|_, until| *until > now);
        all.insert(key, now + wait.min(MAX_RETRY_AFTER));
    }
}

/// Waits for a `Retry-After` that another call for `key` was given. If that is too long, returns its end.
pub(super) async fn wait_out(key: &(String, String)) -> Result<(), Timestamp> {
    let Some(until) = NOT_BEFORE.lock().get(key).copied() else {
        return Ok(());
    };
    let wait = Duration::try_from(until.duration_since(Timestamp::now())).unwrap_or_default();
    if wait > MAX_INLINE_WAIT {
        return Err(until);
    }
    tokio::time::sleep(wait).await;
    Ok(())
}

/// For a test server that may have the port of an earlier one.
#[cfg(test)]
pub(crate) fn forget(origin: &str) {
    NOT_BEFORE.lock().retain(|key, _| key.0 != origin);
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
