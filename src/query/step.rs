//! Cuts time into the bins of a rollup, by the clocks of a zone.

use std::ops::Range;

use jiff::Span;
use jiff::civil::{Date, date};
use jiff::tz::TimeZone;

use crate::reading::time::{self, HOUR_MS};
use crate::reading::time_syntax;

/// Keeps every bin within the years that can be printed.
const MAX_COUNT: i32 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Starts whenever local clocks show a multiple of this many milliseconds, or jump over one.
    Clock(i64),
    /// Counted from an origin, so that weeks start on Monday.
    Days(i32, Date),
    Months(i32),
}

impl Step {
    pub const HOUR: Self = Self::Clock(HOUR_MS);
    pub const LONGEST: Self = Self::Months(MAX_COUNT);

    pub fn parse(text: &str) -> Result<Self, String> {
        let mistake = || format!("{text:?} is not a step such as 15m, 6h, 1d, 1w, 1mo or 1y");
        let span = time_syntax::parse_span(text).ok().filter(|span| {
            span.get_seconds() == 0
                && [span.get_milliseconds(), span.get_microseconds(), span.get_nanoseconds()] == [0; 3]
        });
        let span = span.ok_or_else(mistake)?;
        let months = 12 * i32::from(span.get_years()) + span.get_months();
        let minutes = 60 * i64::from(span.get_hours()) + span.get_minutes();
        Ok(match (months, span.get_weeks(), span.get_days(), minutes) {
            (0, 0, 0, 1..=60_000_000) => Self::Clock(minutes * 60_000),
            (0, 0, days @ 1..=MAX_COUNT, 0) => Self::Days(days, date(1970, 1, 1)),
            (0, weeks @ 1..=MAX_COUNT, 0, 0) => Self::Days(7 * weeks, date(1970, 1, 5)),
            (1..=MAX_COUNT, 0, 0, 0) => Self::Months(months),
            _ => return Err(mistake()),
        })
    }
}

#[derive(Clone, Debug)]
pub struct Grid {
    pub step: Step,
    pub zone: TimeZone,
}

impl Grid {
    /// The bin that holds `time_ms`.
    pub fn bin(&self, time_ms: i64) -> Range<i64> {
        let (first, span) = match (self.step, self.zone.to_datetime(time::timestamp(time_ms)).date()) {
            (Step::Clock(step_ms), _) => {
                return self.tick_before(time_ms, step_ms)..self.tick_after(time_ms, step_ms);
            }
            (Step::Days(days, origin), day) => {
                let elapsed = (day.duration_since(origin).as_hours() / 24) as i32;
                (day.saturating_sub(Span::new().days(elapsed.rem_euclid(days))), Span::new().days(days))
            }
            (Step::Months(months), day) => {
                let elapsed = i32::from(day.year()) * 12 + i32::from(day.month()) - 1;
                let first =
                    day.first_of_month().saturating_sub(Span::new().months(elapsed.rem_euclid(months)));
                (first, Span::new().months(months))
            }
        };
        let next = first.saturating_add(span);
        // Where clocks go back across midnight, the new day has begun though they show the old one.
        match self.midnight(next) {
            end_ms if end_ms > time_ms => self.midnight(first)..end_ms,
            end_ms => end_ms..self.midnight(next.saturating_add(span)),
        }
    }

    /// About how many bins `times` covers.
    pub fn count(&self, times: &Range<i64>) -> i64 {
        let step_ms = match self.step {
            Step::Clock(step_ms) => step_ms,
            Step::Days(days, _) => i64::from(days) * time::DAY_MS,
            Step::Months(months) => i64::from(months) * 30 * time::DAY_MS,
        };
        (times.end - times.start) / step_ms
    }

    fn midnight(&self, day: Date) -> i64 {
        self.zone.to_timestamp(day.into()).map_or(i64::MAX, time::floor_ms)
    }

    fn offset_ms(&self, time_ms: i64) -> i64 {
        // Whole seconds, because a look-up rounds times before 1970 up.
        let second = time::timestamp(time_ms.div_euclid(1000) * 1000);
        i64::from(self.zone.to_offset(second).seconds()) * 1000
    }

    /// The last tick if the zone's offset had always been what it is at `time_ms`.
    fn plain_tick(&self, time_ms: i64, step_ms: i64) -> i64 {
        time_ms - (time_ms + self.offset_ms(time_ms)).rem_euclid(step_ms)
    }

    fn change_is_tick(&self, change_ms: i64, step_ms: i64) -> bool {
        let jump_ms = self.offset_ms(change_ms) - self.offset_ms(change_ms - 1);
        change_ms - self.plain_tick(change_ms, step_ms) <= jump_ms.max(0)
    }

    fn tick_before(&self, mut time_ms: i64, step_ms: i64) -> i64 {
        loop {
            let tick_ms = self.plain_tick(time_ms, step_ms);
            let change = self.zone.preceding(time::timestamp(time_ms.div_euclid(1000) * 1000 + 1000)).next();
            match change.map(|change| time::floor_ms(change.timestamp())).filter(|&at| at > tick_ms) {
                None => return tick_ms,
                Some(change_ms) if self.change_is_tick(change_ms, step_ms) => return change_ms,
                Some(change_ms) => time_ms = change_ms - 1,
            }
        }
    }

    fn tick_after(&self, mut time_ms: i64, step_ms: i64) -> i64 {
        loop {
            let tick_ms = self.plain_tick(time_ms, step_ms) + step_ms;
            let change = self.zone.following(time::timestamp(time_ms.div_euclid(1000) * 1000)).next();
            match change.map(|change| time::floor_ms(change.timestamp())).filter(|&at| at <= tick_ms) {
                None => return tick_ms,
                Some(change_ms) if self.change_is_tick(change_ms, step_ms) => return change_ms,
                Some(change_ms) => time_ms = change_ms,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grid(step: &str, zone: &str) -> Grid {
        Grid { step: Step::parse(step).unwrap(), zone: TimeZone::get(zone).unwrap() }
    }

    fn ms(time: &str) -> i64 {
        time::floor_ms(time.parse().unwrap())
    }

    #[test]
    fn bins_follow_local_clocks() {
        for (step, zone, time, start, minutes) in [
            ("1d", "Europe/Paris", "2026-03-29T12:00Z", "2026-03-28T23:00Z", 23 * 60),
            ("1d", "Europe/Paris", "2026-10-25T12:00Z", "2026-10-24T22:00Z", 25 * 60),
            ("1d", "America/Havana", "2026-11-01T05:30Z", "2026-11-01T04:00Z", 25 * 60),
            ("1d", "America/Santiago", "2026-09-06T12:00Z", "2026-09-06T04:00Z", 23 * 60),
            ("1d", "Asia/Kolkata", "2026-01-01T18:29Z", "2025-12-31T18:30Z", 24 * 60),
            ("1h", "Asia/Kolkata", "2026-01-01T00:00Z", "2025-12-31T23:30Z", 60),
            ("1h", "Europe/Paris", "2026-10-25T01:30Z", "2026-10-25T01:00Z", 60),
            ("2h", "Europe/Paris", "2026-03-29T01:30Z", "2026-03-29T01:00Z", 60),
            ("6h", "Europe/Paris", "2026-10-25T04:00Z", "2026-10-24T22:00Z", 7 * 60),
            ("90m", "UTC", "2026-01-01T02:00Z", "2026-01-01T01:30Z", 90),
            ("1w", "UTC", "2027-01-03T23:00Z", "2026-12-28T00:00Z", 7 * 24 * 60),
            ("1w", "UTC", "1950-01-01T00:00Z", "1949-12-26T00:00Z", 7 * 24 * 60),
            ("1mo", "America/New_York", "2026-03-01T05:00Z", "2026-03-01T05:00Z", 31 * 24 * 60 - 60),
            ("3mo", "UTC", "2024-03-31T00:00Z", "2024-01-01T00:00Z", 91 * 24 * 60),
        ] {
            let expected = ms(start)..ms(start) + minutes * 60_000;
            assert_eq!(grid(step, zone).bin(ms(time)), expected, "{step} {zone} {time}");
        }
    }

    #[test]
    fn bins_tile_time_in_awkward_zones() {
        let zones =
            ["Australia/Lord_Howe", "America/St_Johns", "Pacific/Apia", "America/Havana", "Europe/London"];
        for (zone, step, from) in
            itertools::iproduct!(zones, ["50m", "5h", "24h", "1d", "1mo"], ["1967", "2010"])
        {
            let (grid, from_ms) = (grid(step, zone), ms(&format!("{from}-02-01T00:00Z")));
            let mut bin = grid.bin(from_ms);
            while bin.end < from_ms + 740 * time::DAY_MS {
                let next = grid.bin(bin.end);
                assert_eq!((next.start, grid.bin(bin.end - 1)), (bin.end, bin), "{zone} {step}");
                assert!(next.end > next.start);
                bin = next;
            }
        }
    }
}
