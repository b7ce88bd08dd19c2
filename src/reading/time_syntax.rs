//! Zones, durations and times as users write them in flags, query parameters and settings. Pure.

use std::time::Duration;

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp};

use super::{time, zone};

/// 30.44 and 365.25 days, for a duration that has no start.
const MONTH_SECONDS: i64 = 2_630_016;
const YEAR_SECONDS: i64 = 31_557_600;

/// An IANA name, an offset such as `-06:00` or `UTC+1`, or an abbreviation that has one meaning.
pub fn parse_zone(text: &str) -> Result<TimeZone, String> {
    TimeZone::get(text).ok().or_else(|| zone::parse(text)).ok_or_else(|| {
        format!("\"{text:.60}\" is not a time zone; give a name such as America/Chicago, UTC, or an offset such as -06:00")
    })
}

/// A signed duration in calendar units, such as `90m`, `1h 30m`, `-7d`, `3mo` or `1y`.
pub fn parse_span(text: &str) -> Result<Span, String> {
    // Settings have always taken humantime's syntax, which also has `1M` and `5m 1h`.
    let parse_humantime = || Span::try_from(humantime::parse_duration(text).ok()?).ok();
    text.parse()
        .ok()
        .or_else(parse_humantime)
        .ok_or_else(|| format!("\"{text:.60}\" is not a duration such as 15m, 6h, 2d, 3mo or 1y"))
}

/// As [`parse_span`], where a day has 24 hours, a month 30.44 days and a year 365.25.
pub fn parse_signed_duration(text: &str) -> Result<jiff::SignedDuration, String> {
    let span = parse_span(text)?;
    let calendar_seconds =
        i64::from(span.get_years()) * YEAR_SECONDS + i64::from(span.get_months()) * MONTH_SECONDS;
    let rest = span.years(0).months(0).to_duration(SpanRelativeTo::days_are_24_hours());
    Ok(rest.map_err(|error| format!("{text:?}: {error}"))?
        + jiff::SignedDuration::from_secs(calendar_seconds))
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    parse_signed_duration(text)?.try_into().map_err(|_| format!("the duration {text:?} is negative"))
}

/// For `#[serde(deserialize_with)]`.
pub fn deserialize_duration<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    parse_duration(&<String as serde::Deserialize>::deserialize(deserializer)?)
        .map_err(serde::de::Error::custom)
}

/// Returns Unix milliseconds for RFC 3339; a month, date or local time in `zone`; `today`, `yesterday` or
/// `tomorrow` at midnight; a Unix time; `now`; or an offset from now such as `-24h`.
pub fn parse_time(text: &str, zone: &TimeZone, now: Timestamp) -> Result<i64, String> {
    let today = zone.to_datetime(now).date();
    let parse_local = || match text {
        "today" => Some(today.into()),
        "yesterday" => Some(today.yesterday().ok()?.into()),
        "tomorrow" => Some(today.tomorrow().ok()?.into()),
        _ => text
            .parse::<DateTime>()
            .ok()
            .or_else(|| Some(text.parse::<Date>().or_else(|_| format!("{text}-01").parse()).ok()?.into())),
    };
    let parse_relative = || {
        let span = parse_span(text).ok().filter(|_| text.starts_with(['-', '+']))?;
        Some(now.to_zoned_datetime(zone.clone()).checked_add(span).ok()?.timestamp())
    };
    // An unescaped `+` in a URL arrives as a space.
    let with_plus = text.rsplit_once(' ').map(|(before, after)| format!("{before}+{after}"));
    let time_ms = match text {
        "now" => Some(time::floor_ms(now)),
        // Read as seconds, a year or a date without dashes would quietly mean 1970.
        _ if text.parse::<u32>().is_ok_and(|number| (1..100_000_000).contains(&number)) => None,
        _ => time::unix_ms(text).or_else(|| {
            let instant = text.parse().ok().or_else(|| with_plus?.parse().ok());
            instant
                .or_else(|| zone.to_timestamp(parse_local()?).ok())
                .or_else(parse_relative)
                .map(time::floor_ms)
        }),
    };
    time_ms.ok_or_else(|| {
        format!(
            "{text:?} is not a time; give RFC 3339 (2027-01-02T13:00:00Z), a date (2027-01-02), a month (2027-01), \
             today, a Unix time, or an offset from now (-24h)"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_in_every_documented_form() {
        let (zone, now) = (parse_zone("Europe/Paris").unwrap(), "2027-03-28T12:00:00Z".parse().unwrap());
        let parse =
            |text| parse_time(text, &zone, now).ok().map(|time_ms| time::timestamp(time_ms).to_string());
        for (text, expected) in [
            ("2027-01-02T13:00:00+05:30", "2027-01-02T07:30:00Z"),
            ("2027-01-02T13:00:00 05:30", "2027-01-02T07:30:00Z"),
            ("2027-01-02 13:00:00", "2027-01-02T12:00:00Z"),
            ("2027-01-02", "2027-01-01T23:00:00Z"),
            ("2026-12", "2026-11-30T23:00:00Z"),
            ("1700000000", "2023-11-14T22:13:20Z"),
            ("1700000000123", "2023-11-14T22:13:20.123Z"),
            ("0", "1970-01-01T00:00:00Z"),
            ("now", "2027-03-28T12:00:00Z"),
            ("yesterday", "2027-03-26T23:00:00Z"),
            ("today", "2027-03-27T23:00:00Z"),
            ("tomorrow", "2027-03-28T22:00:00Z"),
            ("-24h", "2027-03-27T12:00:00Z"),
            ("-1d", "2027-03-27T13:00:00Z"),
            ("-90m", "2027-03-28T10:30:00Z"),
            ("-3mo", "2026-12-28T13:00:00Z"),
            ("-1y", "2026-03-28T13:00:00Z"),
        ] {
            assert_eq!(parse(text).as_deref(), Some(expected), "{text}");
        }
        for text in ["2027", "20270102", "24h", "soon", "2027-02-30", "2027-13", "02/01/2027"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    #[test]
    fn durations_keep_the_lengths_that_settings_gave_them() {
        for text in ["90d", "1y", "1M", "2months", "1h 30m", "1h30m", "5m 1h", "250ms", "2w", "10min", "0s"] {
            assert_eq!(parse_duration(text).ok(), humantime::parse_duration(text).ok(), "{text}");
        }
        assert_eq!(parse_duration("3mo"), parse_duration("3months"));
        for text in ["-1h", "5", "", "1 fortnight"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn zones_are_names_or_offsets() {
        let get_offset = |text| {
            parse_zone(text)
                .map(|zone| zone.to_offset("2027-07-01T00:00:00Z".parse().unwrap()).seconds() / 60)
        };
        let zones = ["-06:00", "+0530", " 05:30", "UTC+1", "utc", "Europe/Paris", "CET"];
        assert_eq!(zones.map(get_offset), [-360, 330, 330, 60, 0, 120, 120].map(Ok));
        assert!(["Mars/Olympus", "CST", "+25:00", ""].iter().all(|text| parse_zone(text).is_err()));
    }
}
