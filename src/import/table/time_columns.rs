//! Which columns of a table hold the time, and in which zone.

use std::fmt::Write;

use anyhow::{Context, ensure};
use itertools::Itertools;
use jiff::tz::TimeZone;

use super::header::is_unix;
use super::rows::Row;
use super::sample::Sample;
use super::time_cells::{
    check_dotted, find_date_in_year, has_hour_ranges, is_day_zero, is_half_day, packed_digits,
    parse_hour_range,
};
use crate::import::time::{TimeFormat, When, stamp};
use crate::import::{Naming, Trouble, names};
use crate::reading::zone;

/// Year, month, day, hour, minute and second, each in a column of its own.
const PARTS: [&[&str]; 6] = [
    &["year", "yyyy", "yy", "jahr", "année"],
    &["month", "mo", "mm", "monat", "mois"],
    &["day", "dd", "dy", "tag", "jour"],
    &["hour", "hh", "hr", "stunde", "heure"],
    &["minute", "mm", "mn", "min"],
    &["second", "ss", "sec", "sekunde"],
];
const DAY_OF_YEAR: &[&str] =
    &["doy", "dayofyear", "julianday", "jday", "julian", "yday", "jd", "ddd", "dayrtm"];
const YEAR_OF_DAY: &[&str] = &["year", "yyyy", "yy", "yr", "jahr", "année", "yearrtm"];
const INTERVAL: &[&str] = &["interval", "period", "hours", "slot", "zeitraum", "intervall", "période"];
/// The headings of an interval's start that have no word for a time.
const INTERVAL_START: &[&str] = &[
    "from",
    "start",
    "begin",
    "von",
    "ab",
    "beginn",
    "de",
    "début",
    "desde",
    "inicio",
    "van",
    "intervalstart",
];
const FRACTIONS: [(&str, f64); 4] =
    [("ms", 1.0), ("msec", 1.0), ("milliseconds", 1.0), ("timefractsec", 1000.0)];

#[derive(Default)]
pub struct TimeColumns {
    /// The date, with or without the time of day; or the year, if there are `parts`.
    pub main: usize,
    clock: Option<usize>,
    /// The columns of the month and so on, or of the hour and so on.
    parts: Vec<usize>,
    starts_with_year: bool,
    /// The column that counts the days of the year in `main`.
    day_of_year: Option<usize>,
    /// Whether the time of day is a range of whole hours, such as `09-10`.
    has_hour_ranges: bool,
    /// The columns after `main` whose cells `--time-format` describes, joined by spaces.
    formatted: Vec<usize>,
    /// The column that says AM or PM.
    half_day: Option<usize>,
    /// How many digits the time of day had before it lost its leading zeros, as in `930`.
    clock_digits: usize,
    /// With the milliseconds in its unit.
    fraction: Option<(usize, f64)>,
    /// With whether it has the USGS's codes.
    zone: Option<(usize, bool)>,
    header_zone: Option<(TimeZone, String)>,
    /// The headings of the date and time, and their units.
    pub heading: String,
}

impl TimeColumns {
    pub fn alone(main: usize) -> Self {
        Self { main, ..Self::default() }
    }

    /// `units` are the rows below the header, and `preamble` those above it.
    pub fn find(sample: &Sample, units: &[Row], preamble: &[Row], naming: &Naming) -> anyhow::Result<Self> {
        let flagged: Vec<usize> = naming.time_column.iter().map(|name| sample.named(name)).try_collect()?;
        let has_pattern = matches!(naming.time.time_format, Some(TimeFormat::Pattern(_)));
        let mut time = match flagged[..] {
            [] => Self::by_content(sample).context("found no column of dates; pass --time-column NAME")?,
            [main, _, _, ..] if has_pattern => {
                Self { main, formatted: flagged[1..].into(), ..Self::default() }
            }
            [main, ref rest @ ..] => Self::from_flags(sample, main, rest, has_pattern)?,
        };
        let has_only_date = time.parts.len() == if time.starts_with_year { 2 } else { 0 };
        if time.clock.is_none() && time.formatted.is_empty() && has_only_date {
            time.find_clock(sample);
        }
        time.has_hour_ranges = !has_pattern && time.clock.is_some_and(|clock| has_hour_ranges(sample, clock));
        if let Some(clock) = time.clock.filter(|_| naming.time.time_format.is_none()) {
            check_dotted(sample, clock)?;
        }
        let last = time.clock.or(time.parts.last().copied()).unwrap_or(time.main);
        if last != time.main {
            time.clock_digits = packed_digits(sample, last);
        }
        if let Some(clock) =
            time.clock.filter(|_| time.clock_digits == 0 && naming.time.time_format.is_none())
        {
            time.resolve_short_clock(sample, clock)?;
        }
        let says_half_day = |at: usize| {
            sample.mostly(at, is_half_day)
                && (sample.cells(at).any(|cell| cell.len() > 1) || sample.keys[at] == "ampm")
        };
        time.half_day = Some(last + 1).filter(|&at| at < sample.keys.len() && says_half_day(at));
        let next = time.half_day.unwrap_or(last) + 1;
        let fraction =
            FRACTIONS.iter().find(|(name, _)| sample.keys.get(next).is_some_and(|key| key == name));
        let is_fraction = |unit_ms: f64| sample.cells(next).all(|cell| fraction_ms(cell, unit_ms).is_some());
        time.fraction =
            fraction.filter(|(_, unit_ms)| is_fraction(*unit_ms)).map(|&(_, unit_ms)| (next, unit_ms));

        let is_named_zone = |cell: &str| cell.parse::<u8>().is_err() && zone::parse(cell).is_some();
        let zone = names::best(&sample.keys, names::ZONE, |_| true).or_else(|| {
            names::best(&sample.keys, &["zone", "offset"], |at| {
                at == next && sample.mostly(at, is_named_zone)
            })
        });
        time.zone = zone.map(|column| (column, sample.keys[column] == "tzcd"));

        let headed = [Some(time.main), Some(last).filter(|&last| last != time.main)].into_iter().flatten();
        let headings =
            headed.flat_map(|at| units.iter().map(move |row| row.cell(at)).chain([&*sample.names[at]]));
        time.header_zone = headings.clone().find_map(zone::in_heading);
        time.heading = headings.collect_vec().join(" ");
        if naming.time.tz.is_none() && time.header_zone.is_none() {
            time.header_zone = preamble.iter().find_map(zone_setting);
        }
        Ok(time)
    }

    /// `rest` is a time of day, or the parts that follow a year or a date, from the largest unit down.
    fn from_flags(sample: &Sample, main: usize, rest: &[usize], has_pattern: bool) -> anyhow::Result<Self> {
        let mut time = Self { main, ..Self::default() };
        let is_year = |cell: &str| matches!(cell.len(), 2 | 4) && cell.parse::<u16>().is_ok();
        let clock_columns = match *rest {
            [second, ref others @ ..] if !has_pattern && sample.mostly(main, is_year) => {
                let key = sample.keys[second].as_str();
                let exceeds_months =
                    sample.cells(second).any(|cell| cell.parse().is_ok_and(|day: u16| day > 12));
                if others.is_empty() && !PARTS[1].contains(&key)
                    || exceeds_months
                    || DAY_OF_YEAR.contains(&key)
                    || PARTS[2].contains(&key)
                {
                    time.day_of_year = Some(second);
                    others
                } else {
                    ensure!(
                        PARTS[1].contains(&key) && !others.is_empty(),
                        "column {:?} could be the month or the day of the year; pass --time-column for every \
                         part, and --time-format such as \"%Y %m %d\" or \"%Y %j %H%M\"",
                        sample.names[second]
                    );
                    (time.parts, time.starts_with_year) = (vec![second, others[0]], true);
                    &others[1..]
                }
            }
            _ => rest,
        };
        ensure!(
            clock_columns.len() <= 3,
            "--time-column is given for more than a date, hour, minute and second"
        );
        match *clock_columns {
            [clock] => time.clock = Some(clock),
            _ => time.parts.extend(clock_columns),
        }
        Ok(time)
    }

    /// Decides whether a time of day of one or two digits counts hours, or is `hhmm` without its zeros.
    fn resolve_short_clock(&mut self, sample: &Sample, clock: usize) -> anyhow::Result<()> {
        let numbers: Option<Vec<u8>> = sample.cells(clock).map(|cell| cell.parse().ok()).collect();
        let Some(largest) = numbers.into_iter().flatten().max() else { return Ok(()) };
        let key = sample.keys[clock].as_str();
        if largest > 24 || key.contains("hhmm") || key.starts_with("hourmin") {
            self.clock_digits = 4;
        } else {
            ensure!(
                largest == 0 || PARTS[3].contains(&key),
                "the times of day in column {:?} could be hours or minutes; rename it to hour or hhmm with --columns",
                sample.names[clock]
            );
            self.parts.extend(self.clock.take());
        }
        Ok(())
    }

    fn by_content(sample: &Sample) -> Option<Self> {
        let is_named = |column: usize| names::may_say_time(&sample.names[column]);
        let is_date = |cell: &str| stamp::parse(cell).is_some_and(|stamp| stamp.day.is_some());
        let holds_times = |&column: &usize| {
            let fits = |cell: &str| match cell.parse::<f64>() {
                Ok(_) => is_named(column) && (is_date(cell) || is_unix(cell)),
                Err(_) => is_date(cell),
            };
            sample.mostly(column, fits)
        };
        let rank = |&column: &usize| {
            let first = sample.cells(column).next().unwrap_or_default();
            let stamp = stamp::parse(first).unwrap_or_default();
            let has_zone =
                is_unix(first) || !stamp.zone.is_empty() || zone::in_heading(&sample.names[column]).is_some();
            let is_exact = names::TIME.contains(&sample.keys[column].as_str());
            let has_clock = stamp.clock_ms.is_some() || is_unix(first);
            (!is_named(column), !(is_exact && has_clock), !is_exact, !has_zone)
        };
        let columns = || (0..sample.names.len()).filter(|column| !sample.ignored.contains(column));
        if let Some(main) = columns().filter(holds_times).min_by_key(rank) {
            return Some(Self { main, ..Self::default() });
        }
        if let [main, ref parts @ ..] = parts(sample, &PARTS)[..]
            && parts.len() >= 2
        {
            return Some(Self { main, parts: parts.into(), starts_with_year: true, ..Self::default() });
        }
        // Without a month, a day can only be that of the year.
        let has_month = sample.keys.iter().any(|key| PARTS[1].contains(&key.as_str()));
        let day_names = [DAY_OF_YEAR, if has_month { &[] } else { PARTS[2] }].concat();
        if let [main, day] = parts(sample, &[YEAR_OF_DAY, &day_names])[..] {
            return Some(Self { main, day_of_year: Some(day), ..Self::default() });
        }
        let main = columns()
            .find(|&at| names::says_time(&sample.names[at]))
            .or_else(|| columns().find(|&at| is_named(at)))?;
        Some(Self { main, ..Self::default() })
    }

    fn find_clock(&mut self, sample: &Sample) {
        // A spreadsheet may pad bare dates with 00:00:00.
        let lacks_clock = |cell: &str| match stamp::parse(cell) {
            Some(stamp) => stamp.clock_ms.is_none_or(|clock_ms| clock_ms == 0),
            None => !is_unix(cell),
        };
        if !sample.cells(self.main).all(lacks_clock) {
            return;
        }
        let is_clock = |cell: &str| stamp::parse_clock(cell).is_some_and(|it| it.day.is_none_or(is_day_zero));
        let has_clocks = |column| sample.mostly(column, |cell| cell.contains(':') && is_clock(cell));
        // A daily summary may have a `Time` after its maximum, and another after its minimum.
        let is_other = |at: usize| {
            let is_repeated = sample.keys.iter().filter(|key| **key == sample.keys[at]).count() > 1;
            names::says_other_time(&sample.names[at]) || is_repeated && at.abs_diff(self.main) > 1
        };
        let is_hour = |at: usize| {
            let key = sample.keys[at].as_str();
            key == "hhmm" || key.starts_with("hourmin") || PARTS[3].contains(&key)
        };
        let is_named = |column: usize| names::may_say_time(&sample.names[column]) || is_hour(column);
        let date_columns = self.columns().collect_vec();
        // Loggers head the time of day that follows a day of the year with its zone, such as `MST`.
        let is_zone_heading = |at: usize| {
            let name = &sample.names[at];
            date_columns.last() == at.checked_sub(1).as_ref()
                && (zone::is_ambiguous(name)
                    || name.starts_with(char::is_alphabetic) && zone::parse(name).is_some()
                    || ["LST", "LT"].contains(&name.as_str()))
                && sample.mostly(at, |cell| is_clock(cell) || cell.parse::<u32>().is_ok())
        };
        let others =
            (0..sample.names.len()).filter(|at| !date_columns.contains(at) && !sample.ignored.contains(at));
        let clocks = others.filter(|&at| !is_other(at)).filter(|&column| match is_named(column) {
            _ if is_zone_heading(column) => true,
            false if INTERVAL_START.contains(&sample.keys[column].as_str()) => has_clocks(column),
            _ if INTERVAL.contains(&sample.keys[column].as_str())
                || is_hour(column) && has_hour_ranges(sample, column) =>
            {
                has_hour_ranges(sample, column)
                    || sample.mostly(column, |cell| cell.contains(['-', '–']) && is_clock(cell))
            }
            // Under this heading, a cell that can't be read must be refused and not stored at midnight.
            true if ["time", "uhrzeit", "zeit", "hora"].contains(&sample.keys[column].as_str()) => {
                sample.cells(column).next().is_some()
            }
            // `hr` may be a heart rate.
            true if sample.keys[column] == "hr" => has_clocks(column),
            true => sample.mostly(column, is_clock) || is_hour(column) && packed_digits(sample, column) > 0,
            false if date_columns.last() == column.checked_sub(1).as_ref() => {
                let needs_clock = sample.keys[column].is_empty() || !sample.cells(self.main).all_unique();
                (needs_clock || !is_named(self.main)) && has_clocks(column)
            }
            false => !is_named(self.main) && has_clocks(column),
        });
        // A file may give the date and the time twice: local, and in UTC.
        let zone = |column: usize| zone::in_heading(&sample.names[column]).map(|(_, name)| name);
        let is_other_zone = |column| zone(self.main).is_some() && zone(column) != zone(self.main);
        self.clock = clocks.min_by_key(|&at| (is_other_zone(at), at.abs_diff(self.main), at < self.main));
        if self.clock.is_none() {
            self.parts.extend(parts(sample, &PARTS[3..]));
        }
    }

    pub fn columns(&self) -> impl Iterator<Item = usize> {
        let (fraction, zone) = (self.fraction.map(|(column, _)| column), self.zone.map(|(column, _)| column));
        let date = [self.main]
            .into_iter()
            .chain(self.day_of_year)
            .chain(self.parts.clone())
            .chain(self.formatted.clone());
        date.chain([self.clock, self.half_day, fraction, zone].into_iter().flatten())
    }

    /// What the row says of its time. `joined` is for the text of a time that is in several parts.
    #[inline]
    pub fn when<'a>(&'a self, row: &'a Row, joined: &'a mut String) -> When<'a> {
        let (mut text, mut clock) = (row.cell(self.main), self.clock.map(|column| row.cell(column)));
        if self.has_hour_ranges
            || !self.parts.is_empty()
            || !self.formatted.is_empty()
            || self.day_of_year.or(self.half_day).is_some()
            || self.clock_digits > 0
        {
            (text, clock) = self.join(row, joined);
        }
        let zone = self
            .zone
            .map_or("", |(at, is_usgs)| if is_usgs { zone::usgs(row.cell(at)) } else { row.cell(at) });
        When { text, clock, zone, header_zone: self.header_zone.as_ref(), series: ("", ""), line: row.line }
    }

    /// Writes the date, and the time of day if it is apart, as they would be in one cell each.
    fn join<'a>(&self, row: &Row, joined: &'a mut String) -> (&'a str, Option<&'a str>) {
        row.cell(self.main).clone_into(joined);
        if let Some(day) = self.day_of_year {
            match find_date_in_year(joined, row.cell(day)) {
                Some(date) => *joined = date.to_string(),
                None => _ = write!(joined, " day {}", row.cell(day)),
            }
        }
        self.formatted.iter().for_each(|&column| joined.extend([" ", row.cell(column)]));
        let joints = &["-", "-", " ", ":", ":"][if self.starts_with_year { 0 } else { 2 }..];
        for (index, (&joint, &column)) in joints.iter().zip(&self.parts).enumerate() {
            let cell = row.cell(column);
            _ = match joint == " " && index + 1 == self.parts.len() {
                false => write!(joined, "{joint}{cell}"),
                true if self.clock_digits > 0 => write!(joined, " {cell:0>0$}", self.clock_digits),
                true => write!(joined, " {cell}:00"),
            };
        }
        let date_length = joined.len();
        if let Some(clock) = self.clock.map(|column| row.cell(column)).filter(|cell| !cell.is_empty()) {
            _ = match parse_hour_range(clock) {
                Some(hour) if self.has_hour_ranges => write!(joined, "{hour}:00"),
                None if self.has_hour_ranges => write!(joined, "{clock} (not one hour)"),
                _ => write!(joined, "{clock:0>0$}", self.clock_digits),
            };
        }
        if let Some(half_day) = self.half_day {
            _ = write!(joined, " {}", row.cell(half_day));
        }
        match self.clock {
            Some(_) => (&joined[..date_length], Some(&joined[date_length..])),
            None => (joined, None),
        }
    }

    #[inline]
    pub fn fraction_ms(&self, row: &Row) -> Result<i64, Trouble> {
        let Some((column, unit_ms)) = self.fraction else { return Ok(0) };
        let cell = row.cell(column);
        fraction_ms(cell, unit_ms)
            .ok_or_else(|| Trouble::Refuse(format!("{cell:?} is not a fraction of a second")))
    }
}

/// The columns of as many of `wanted` as there are, from the first on.
fn parts(sample: &Sample, wanted: &[&[&str]]) -> Vec<usize> {
    let mut found = Vec::new();
    for known in wanted {
        // `min` is a minute only after an hour, and only if it holds one.
        let is_part = |at: usize| {
            let is_next = found.is_empty()
                || found.len() < wanted.len() - 2
                || found.last() == at.checked_sub(1).as_ref();
            let max = if sample.keys[at] == "hr" { 24 } else { 9999 };
            let fits = |cell: &str| cell.parse::<u16>().is_ok_and(|part| part <= max);
            !found.contains(&at) && !sample.ignored.contains(&at) && is_next && sample.mostly(at, fits)
        };
        let Some(column) = names::best(&sample.keys, known, is_part) else { break };
        found.push(column);
    }
    found
}

fn fraction_ms(cell: &str, unit_ms: f64) -> Option<i64> {
    let fraction = if cell.is_empty() { 0.0 } else { cell.replace(',', ".").parse::<f64>().ok()? };
    Some((fraction * unit_ms).round() as i64).filter(|ms| (0..1000).contains(ms))
}

/// A line above the header such as `Time zone: UTC+1`.
fn zone_setting(row: &Row) -> Option<(TimeZone, String)> {
    let line = row.filled().join(":");
    let (name, value) = line.split_once([':', '='])?;
    let value = value.trim_start_matches([':', ' ']);
    let is_setting = names::ZONE.contains(&names::key(name).as_str());
    // `(UTC-05:00) Eastern Time` is how Windows names a zone that has summer time.
    let is_plain = !value.contains(char::is_whitespace) && value.parse::<u8>().is_err();
    Some((zone::parse(value).filter(|_| is_setting && is_plain)?, value.into()))
}
