//! When maintenance windows are open.

use croner::parser::{CronParser, FixedTimeRule};
use jiff::{Timestamp, tz::TimeZone};
use relsync_api::MaintenanceWindow;

/// When the next window opens; none if one is open at `now`, or if there are none.
pub(crate) fn next_opening(
    windows: &[MaintenanceWindow],
    now: Timestamp,
) -> Result<Option<Timestamp>, String> {
    let opening = |(index, window)| {
        first_not_over(window, now)
            .map_err(|cause| format!("correct spec.maintenanceWindows[{index}]: {cause}"))
    };
    let openings: Vec<_> = windows
        .iter()
        .enumerate()
        .map(opening)
        .collect::<Result<_, _>>()?;
    Ok(openings.into_iter().min().filter(|first| *first > now))
}

/// The earliest opening of `window` that has not closed by `now`. Its duration is elapsed time,
/// whatever the clocks do meanwhile.
fn first_not_over(window: &MaintenanceWindow, now: Timestamp) -> Result<Timestamp, String> {
    let (schedule, zone) = (
        &window.schedule,
        window.time_zone.as_deref().unwrap_or("UTC"),
    );
    let zone = TimeZone::get(zone).map_err(|_| format!("{zone:?} is not an IANA time zone"))?;
    // As in cron: a named hour that the clocks skip or repeat comes exactly once.
    let parser = CronParser::builder()
        .fixed_time_rule(FixedTimeRule::NoWildcard)
        .build();
    let cron = parser
        .parse(schedule)
        .map_err(|cause| format!("{schedule:?} is not a cron schedule: {cause}"))?;
    let since = now
        .checked_sub(window.duration.get())
        .map_err(|cause| cause.to_string())?;
    let opening = cron.find_next_occurrence(&since.to_zoned_datetime(zone), false);
    Ok(opening
        .map_err(|_| format!("{schedule:?} never comes"))?
        .timestamp())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(schedule: &str, zone: &str) -> MaintenanceWindow {
        MaintenanceWindow {
            schedule: schedule.into(),
            duration: "1h".parse().unwrap(),
            time_zone: Some(zone.into()),
        }
    }

    fn at(windows: &[MaintenanceWindow], now: &str) -> String {
        match next_opening(windows, now.parse().unwrap()) {
            Ok(opening) => opening.map_or("open".into(), |opening| opening.to_string()),
            Err(cause) => cause,
        }
    }

    #[test]
    fn a_window_is_open_from_its_first_instant_until_just_before_its_last() {
        let windows = [window("0 2 * * SUN", "UTC"), window("0 2 * * SAT", "UTC")];
        assert_eq!(
            at(&windows, "2026-06-06T01:59:59.9Z"),
            "2026-06-06T02:00:00Z"
        );
        assert_eq!(at(&windows, "2026-06-06T02:00:00Z"), "open");
        assert_eq!(at(&windows, "2026-06-06T02:59:59.9Z"), "open");
        assert_eq!(at(&windows, "2026-06-06T03:00:00Z"), "2026-06-07T02:00:00Z");
        assert_eq!(at(&[], "2026-06-06T03:00:00Z"), "open");
    }

    #[test]
    fn a_skipped_hour_opens_after_the_gap_and_a_repeated_one_opens_once() {
        let nightly = [window("30 2 * * *", "Europe/Berlin")];
        for (now, expected) in [
            ("2026-03-28T00:00:00Z", "2026-03-28T01:30:00Z"),
            ("2026-03-29T00:00:00Z", "2026-03-29T01:00:00Z"),
            ("2026-03-29T01:59:00Z", "open"),
            ("2026-03-29T02:00:00Z", "2026-03-30T00:30:00Z"),
            ("2026-10-25T00:00:00Z", "2026-10-25T00:30:00Z"),
            ("2026-10-25T01:15:00Z", "open"),
            ("2026-10-25T01:45:00Z", "2026-10-26T01:30:00Z"),
            ("2026-10-25T02:15:00Z", "2026-10-26T01:30:00Z"),
        ] {
            assert_eq!(at(&nightly, now), expected, "at {now}");
        }
    }

    #[test]
    fn a_window_that_cannot_open_is_named() {
        for (bad, cause) in [
            (window("0 2 * * *", "Mars/Olympus"), "not an IANA time zone"),
            (window("0 25 * * *", "UTC"), "not a cron schedule"),
            (window("0 2 30 2 *", "UTC"), "never comes"),
        ] {
            let said = at(&[window("* * * * *", "UTC"), bad], "2026-06-06T00:00:00Z");
            assert!(
                said.contains("maintenanceWindows[1]") && said.contains(cause),
                "{said}"
            );
        }
    }
}
