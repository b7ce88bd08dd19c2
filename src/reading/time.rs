//! Times are Unix milliseconds. This file turns what devices send into them, or says why not.

use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;

use super::Fault;

pub const NS_PER_MS: i64 = 1_000_000;
pub const HOUR_MS: i64 = 3_600_000;
pub const DAY_MS: i64 = 24 * HOUR_MS;
/// 1800-01-01: older than any instrument record, and later than the zero time of Go and .NET.
pub const EARLIEST_MS: i64 = -5_364_662_400_000;
const YEAR_1971_MS: i64 = 365 * DAY_MS;
pub const YEAR_2001_MS: i64 = 978_307_200_000;

pub fn now_ms() -> i64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    since_epoch.map_or(0, |elapsed| elapsed.as_millis() as i64)
}

/// A time for printing as RFC 3339, clamped to the years that it can show.
pub fn timestamp(time_ms: i64) -> Timestamp {
    let nearest_end = if time_ms < 0 { Timestamp::MIN } else { Timestamp::MAX };
    Timestamp::from_millisecond(time_ms).unwrap_or(nearest_end)
}

/// Rounds down, also before 1970.
pub fn floor_ms(time: Timestamp) -> i64 {
    time.as_nanosecond().div_euclid(1_000_000) as i64
}

/// A time as it was sent. Only `ms` is stored; the remainder tells distinct times of one millisecond apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PreciseTime {
    pub ms: i64,
    pub remainder_ns: u32,
}

impl PreciseTime {
    #[inline(always)]
    fn from_ms_and_ns(ms: i64, ns: i64) -> Self {
        Self {
            ms: ms.saturating_add(ns.div_euclid(NS_PER_MS)),
            remainder_ns: ns.rem_euclid(NS_PER_MS) as u32,
        }
    }

    /// Saturates `ms` at the range of `i64`.
    pub fn from_ns(ns: i128) -> Self {
        let ms = ns.div_euclid(NS_PER_MS.into()).clamp(i64::MIN.into(), i64::MAX.into());
        Self { ms: ms as i64, remainder_ns: ns.rem_euclid(NS_PER_MS.into()) as u32 }
    }
}

impl From<Timestamp> for PreciseTime {
    fn from(time: Timestamp) -> Self {
        Self::from_ms_and_ns(time.as_second() * 1000, time.subsec_nanosecond().into())
    }
}

/// Reads a setting such as `"90d"`, or `"off"`.
pub fn duration_or_off<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    let text: String = serde::Deserialize::deserialize(from)?;
    let mistake =
        |_| serde::de::Error::custom(format!("{text:?} is neither a duration such as 90d, nor \"off\""));
    (text != "off").then(|| super::time_syntax::parse_duration(&text).map_err(mistake)).transpose()
}

/// The unit of a Unix number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Precision {
    Hours,
    Minutes,
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
}

impl FromStr for Precision {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Ok(match name {
            "h" => Self::Hours,
            "m" => Self::Minutes,
            "s" | "second" => Self::Seconds,
            "ms" | "millisecond" => Self::Milliseconds,
            "us" | "u" | "µ" | "µs" | "microsecond" => Self::Microseconds,
            "ns" | "n" | "nanosecond" => Self::Nanoseconds,
            _ => return Err(format!("precision {name:?} is not one of ns, us, ms, s, m, h")),
        })
    }
}

impl Precision {
    /// The only unit in which `whole` can be a time between 2001 and the year 5000.
    fn of(whole: i64) -> Self {
        match whole {
            ..100_000_000_000 => Self::Seconds,
            100_000_000_000..100_000_000_000_000 => Self::Milliseconds,
            100_000_000_000_000..100_000_000_000_000_000 => Self::Microseconds,
            _ => Self::Nanoseconds,
        }
    }

    #[inline(always)]
    fn to_time(self, UnixNumber { whole, billionths }: UnixNumber) -> PreciseTime {
        let scale = |unit_ms: i64| {
            PreciseTime::from_ms_and_ns(
                whole.saturating_mul(unit_ms),
                (billionths * unit_ms).div_euclid(1000),
            )
        };
        match self {
            Self::Hours => scale(HOUR_MS),
            Self::Minutes => scale(60_000),
            Self::Seconds => scale(1000),
            Self::Milliseconds => scale(1),
            Self::Microseconds => PreciseTime::from_ms_and_ns(
                whole.div_euclid(1000),
                whole.rem_euclid(1000) * 1000 + billionths / 1_000_000,
            ),
            Self::Nanoseconds => PreciseTime::from_ms_and_ns(0, whole),
        }
    }
}

/// A decimal kept out of floating point, where 1700000000.001 would land on the wrong millisecond.
#[derive(Clone, Copy)]
struct UnixNumber {
    whole: i64,
    billionths: i64,
}

impl UnixNumber {
    fn parse(text: &str) -> Option<Self> {
        if text.contains(['e', 'E']) {
            return Self::parse(&text.parse::<f64>().ok()?.to_string());
        }
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        if !fraction.bytes().all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        let digits = fraction.bytes().chain(std::iter::repeat(b'0')).take(9);
        let billionths = digits.fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
        Some(Self {
            whole: whole.parse().ok()?,
            billionths: if text.starts_with('-') { -billionths } else { billionths },
        })
    }
}

/// A Unix number in whichever unit its size suggests, however implausible the time.
pub fn unix_ms(text: &str) -> Option<i64> {
    UnixNumber::parse(text).map(|number| Precision::of(number.whole.saturating_abs()).to_time(number).ms)
}

/// What a time is judged against.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub now_ms: i64,
    /// The unit that the sender declared for Unix numbers, if any.
    pub precision: Option<Precision>,
}

impl Clock {
    pub fn new(precision: Option<Precision>) -> Self {
        Self { now_ms: now_ms(), precision }
    }

    /// Resolves RFC 3339 or a Unix number.
    pub fn parse(&self, text: &str) -> Result<i64, Fault> {
        self.parse_precise(text).map(|time| time.ms)
    }

    /// As [`Clock::parse`], with the digits below the millisecond.
    pub fn parse_precise(&self, text: &str) -> Result<PreciseTime, Fault> {
        if let Some(number) = UnixNumber::parse(text) {
            return self.resolve(number);
        }
        match text.parse::<Timestamp>() {
            Ok(time) => self.check_precise(time.into()),
            Err(_) if text.parse::<jiff::civil::DateTime>().is_ok() => Err(Fault::Time(format!(
                "time {text:.40} has no zone; write it as 2027-01-02T13:05:00Z or with an offset"
            ))),
            Err(_) => Err(Fault::Time(format!("time \"{text:.40}\" is neither RFC 3339 nor a Unix number"))),
        }
    }

    /// Resolves a whole Unix number.
    #[inline(always)]
    pub fn unix(&self, whole: i64) -> Result<i64, Fault> {
        self.resolve_integer(whole).map(|time| time.ms)
    }

    /// As [`Clock::unix`], with the digits below the millisecond.
    #[inline(always)]
    pub fn resolve_integer(&self, whole: i64) -> Result<PreciseTime, Fault> {
        self.resolve(UnixNumber { whole, billionths: 0 })
    }

    /// As [`Clock::resolve_integer`], for line protocol, whose default unit is the nanosecond: that also
    /// applies before 2001, to a number that is no time between 1800 and tomorrow in any other unit.
    #[inline(always)]
    pub fn resolve_line_timestamp(&self, whole: i64) -> Result<PreciseTime, Fault> {
        match self.resolve_integer(whole) {
            Err(_)
                if self.precision.is_none()
                    && !(EARLIEST_MS * 1000..YEAR_1971_MS * NS_PER_MS).contains(&whole) =>
            {
                self.check_precise(PreciseTime::from_ms_and_ns(0, whole))
            }
            resolved => resolved,
        }
    }

    #[inline(always)]
    fn resolve(&self, number: UnixNumber) -> Result<PreciseTime, Fault> {
        let time = self.precision.unwrap_or(Precision::of(number.whole)).to_time(number);
        if self.precision.is_none() && time.ms < YEAR_2001_MS {
            return Err(Fault::Clock(WrongClock::NoUnitFits(number.whole)));
        }
        self.check_precise(time)
    }

    #[inline(always)]
    pub fn check_precise(&self, time: PreciseTime) -> Result<PreciseTime, Fault> {
        self.check(time.ms).map(|_| time)
    }

    /// Refuses the times that a wrong clock or a wrong unit gives.
    #[inline(always)]
    pub fn check(&self, time_ms: i64) -> Result<i64, Fault> {
        // A clock at zero in a zone east of Greenwich reads as the last day of 1969.
        let problem = if (-DAY_MS..YEAR_1971_MS).contains(&time_ms) {
            "at the start of Unix time, 1970: the device's clock is probably not set"
        } else if time_ms < EARLIEST_MS {
            "before 1800: the device's clock is probably not set"
        } else if time_ms > self.now_ms + DAY_MS {
            "more than a day in the future: the device's clock is probably wrong"
        } else {
            return Ok(time_ms);
        };
        Err(Fault::Clock(WrongClock::Implausible {
            time_ms,
            problem,
            has_precision: self.precision.is_some(),
        }))
    }
}

/// A well-formed time that can't be right. It holds no message, since it may be replaced unseen.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum WrongClock {
    #[error(
        "time {} is {problem}{}",
        timestamp(*time_ms),
        if *has_precision { ", or the declared precision is wrong" } else { "" }
    )]
    Implausible { time_ms: i64, problem: &'static str, has_precision: bool },
    #[error(
        "time {0} is not between 2001 and tomorrow in s, ms, µs or ns: the device's clock is probably \
         not set and counts from 1970; for older data, declare the precision"
    )]
    NoUnitFits(i64),
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW_MS: i64 = 1_798_895_100_000;

    fn parse(text: &str, precision: Option<&str>) -> Result<i64, String> {
        let precision = precision.map(|name| name.parse().unwrap());
        let clock = Clock { now_ms: NOW_MS, precision };
        clock.parse(text).map_err(|fault| fault.to_string())
    }

    #[test]
    fn every_spelling_of_an_instant_is_the_same_millisecond() {
        for text in [
            "1700000000.001",
            "1700000000001",
            "1700000000001999",
            "1700000000001999999",
            "1.700000000001e12",
            "2023-11-14T22:13:20.0019Z",
            "2023-11-15 03:43:20.001+05:30",
        ] {
            assert_eq!(parse(text, None), Ok(1_700_000_000_001), "{text}");
        }
    }

    #[test]
    fn a_declared_precision_is_obeyed() {
        assert_eq!(parse("472222", Some("h")), Ok(472_222 * HOUR_MS));
        assert_eq!(parse("28333333", Some("m")), Ok(28_333_333 * 60_000));
        assert_eq!(parse("631152000", Some("s")), Ok(631_152_000_000));
        assert_eq!(parse("-631152000.5", Some("s")), Ok(-631_152_000_500));
        assert!(parse("1700000000", Some("ns")).unwrap_err().contains("precision"));
    }

    #[test]
    fn wrong_clocks_are_refused_with_the_likely_cause() {
        for (text, cause) in [
            ("12345", "not set"),
            ("631152000", "declare the precision"),
            ("1970-01-01T00:00:07+01:00", "not set"),
            ("0001-01-01T00:00:00Z", "not set"),
            ("2036-02-07T06:28:16Z", "future"),
            ("2085978496", "future"),
            ("9223372036854775807", "future"),
            ("2027-01-02T13:05:00", "no zone"),
            ("yesterday", "neither"),
            ("1e999", "neither"),
        ] {
            let message = parse(text, None).unwrap_err();
            assert!(message.contains(cause), "{text}: {message}");
        }
        assert!(parse(&(NOW_MS + DAY_MS).to_string(), None).is_ok());
        assert!(parse(&(NOW_MS + DAY_MS + 1).to_string(), None).is_err());
    }
}
