//! Turns the times that people and loggers write into instants, and asks where it can't know.

mod order;
mod range;
pub mod stamp;

use std::str::FromStr;

use foldhash::HashMap;
use jiff::civil::{Date, DateTime};
use jiff::fmt::strtime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::Trouble;
use crate::reading::time::{Clock, DAY_MS, Precision, floor_ms, timestamp};
use crate::reading::{time_syntax, zone};
pub use order::DateOrder;
use stamp::{Day, Stamp};

/// 1970-01-01 as a spreadsheet's serial number.
const SERIAL_OF_1970: f64 = 25_569.0;
/// Rows this little out of order are jitter, not a clock that was put back.
const JITTER_MS: i64 = 5 * 60_000;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct TimeOptions {
    /// The zone of times that name none: Europe/Berlin, UTC, -05:00
    #[arg(long, value_name = "ZONE", value_parser = named_zone, allow_hyphen_values = true)]
    pub tz: Option<(TimeZone, String)>,
    /// The order of day and month, where the dates don't settle it
    #[arg(long, value_name = "ORDER")]
    pub date_order: Option<DateOrder>,
    /// For times that aren't recognised: s, ms, us or ns since 1970, excel, or a strftime pattern
    #[arg(long, value_name = "FORMAT")]
    pub time_format: Option<TimeFormat>,
}

fn named_zone(text: &str) -> Result<(TimeZone, String), String> {
    if ["CET", "EET", "WET"].contains(&text.to_ascii_uppercase().as_str()) {
        return Err(
            "that may or may not include summer time; give a name such as Europe/Berlin, or an offset".into(),
        );
    }
    Ok((time_syntax::parse_zone(text)?, text.into()))
}

#[derive(Clone, Debug, PartialEq)]
pub enum TimeFormat {
    Unix(Precision),
    Excel,
    Pattern(String),
}

impl FromStr for TimeFormat {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "excel" => Ok(Self::Excel),
            _ if text.contains('%') => Ok(Self::Pattern(text.into())),
            _ => text.parse().map(Self::Unix).or(Err("expected s, ms, us, ns, excel or a strftime pattern")),
        }
    }
}

impl TimeOptions {
    pub fn clock(&self) -> Clock {
        Clock::new(match self.time_format {
            Some(TimeFormat::Unix(precision)) => Some(precision),
            _ => None,
        })
    }
}

/// What one row says about its time.
#[derive(Clone, Copy, Default)]
pub struct When<'a> {
    pub text: &'a str,
    /// The time of day, where it is apart from the date.
    pub clock: Option<&'a str>,
    pub zone: &'a str,
    /// What the header says, for rows that name no zone.
    pub header_zone: Option<&'a (TimeZone, String)>,
    /// The sensor and field, whose rows are in order among themselves.
    pub series: (&'a str, &'a str),
    pub line: u64,
}

/// Where a series is in the hour that comes twice when summer time ends.
struct Fold {
    last_local_ms: i64,
    is_second_time: bool,
}

/// Reads the times of one source: first in a survey, which only gathers evidence, and then for good.
pub struct Times {
    options: TimeOptions,
    clock: Clock,
    evidence: order::Evidence,
    order: Option<DateOrder>,
    range_evidence: range::RangeEvidence,
    has_ranges: bool,
    is_surveying: bool,
    /// Steps forward less steps back, which tells a file that has its newest row first.
    trend: i64,
    last_local_ms: i64,
    folds: HashMap<(String, String), Fold>,
    last_zone: (String, Option<TimeZone>),
    /// Neighbouring rows often share a time.
    last: (String, Option<i64>),
    zone_source: Option<String>,
    in_repeated_hour: u64,
}

impl Times {
    pub fn new(options: &TimeOptions) -> Self {
        Self {
            options: options.clone(),
            clock: options.clock(),
            evidence: Default::default(),
            order: options.date_order,
            range_evidence: Default::default(),
            has_ranges: false,
            is_surveying: true,
            trend: 0,
            last_local_ms: 0,
            folds: HashMap::default(),
            last_zone: Default::default(),
            last: Default::default(),
            zone_source: None,
            in_repeated_hour: 0,
        }
    }

    /// Starts a table, whose time column has this heading.
    pub fn begin(&mut self, heading: &str) {
        self.evidence.declared = self.evidence.declared.or(DateOrder::in_heading(heading));
        self.last.1 = None;
    }

    pub fn is_open(&self) -> bool {
        self.evidence.is_open() && self.options.date_order.is_none()
    }

    /// Ends the survey, or starts over after another pass.
    pub fn settle(&mut self) -> Result<(), String> {
        self.order = self.evidence.decide(self.options.date_order)?;
        (self.is_surveying, self.last.1, self.in_repeated_hour) = (false, None, 0);
        self.folds.clear();
        self.has_ranges = self.range_evidence.shows_ranges();
        Ok(())
    }

    pub fn describe(&self) -> Option<String> {
        let folded = self.in_repeated_hour;
        let parts = [
            self.order.map(|order| order.to_string()),
            self.zone_source.clone(),
            self.has_ranges.then(|| "ranges, stored at their start".into()),
            (folded > 0)
                .then(|| format!("{folded} in the hour that summer time repeats, placed by row order")),
        ];
        parts.into_iter().flatten().reduce(|all, part| format!("{all}; {part}"))
    }

    /// Refuses a time that the server would refuse.
    pub fn check(&self, time_ms: i64) -> Result<i64, Trouble> {
        Ok(self.clock.check(time_ms)?)
    }

    #[inline]
    pub fn read(&mut self, when: &When) -> Result<i64, Trouble> {
        let is_alone = when.clock.is_none() && when.zone.is_empty();
        if let (text, Some(time_ms)) = &self.last
            && is_alone
            && text == when.text
        {
            return Ok(*time_ms);
        }
        let folded = self.in_repeated_hour;
        let time_ms = self.parse(when)?;
        when.text.clone_into(&mut self.last.0);
        self.last.1 = (is_alone && folded == self.in_repeated_hour).then_some(time_ms);
        Ok(time_ms)
    }

    fn parse(&mut self, when: &When) -> Result<i64, Trouble> {
        let text = when.text;
        let mut stamp = match &self.options.time_format {
            Some(TimeFormat::Unix(_)) => return self.unix(text),
            // A workbook may have cells that are formatted as dates among its serial numbers.
            Some(TimeFormat::Excel) if serial(text).is_none() => {
                stamp::parse(text).ok_or_else(|| not_a_time(text))?
            }
            Some(TimeFormat::Excel) => {
                let days = serial(text).ok_or_else(|| not_a_time(text))? - SERIAL_OF_1970;
                let fraction = when.clock.map_or(Some(0.0), serial).ok_or_else(|| not_a_time(text))?;
                // Spreadsheets save too few digits for milliseconds.
                let local_ms = (((days + fraction) * 86_400.0).round() as i64).saturating_mul(1000);
                return self.place(local_ms, when.zone, when);
            }
            Some(TimeFormat::Pattern(pattern)) => {
                let whole = when.clock.map_or(text.into(), |clock| format!("{text} {clock}"));
                let mut parsed = strtime::parse(pattern, &whole).map_err(|_| not_a_time(&whole))?;
                // A month is a range, so it is stored at its start.
                if parsed.month().is_some() && parsed.day().is_none() && parsed.to_date().is_err() {
                    parsed.set_day(Some(1)).map_err(|_| not_a_time(&whole))?;
                }
                if let Ok(instant) = parsed.to_timestamp() {
                    return self.check(floor_ms(instant));
                }
                let local = parsed.to_datetime().map_err(|_| not_a_time(&whole))?;
                return self.place(local_ms(local).ok_or_else(|| not_a_time(&whole))?, when.zone, when);
            }
            None if self.is_unix(text) => return self.unix(text),
            None => stamp::parse(text).ok_or_else(|| not_a_time(text))?,
        };
        if self.is_surveying {
            self.range_evidence.observe(text, &stamp);
        } else if self.has_ranges && range::split_ambiguous(text, &stamp).is_some() {
            stamp.zone = "";
        }
        if let Some(text) = when.clock {
            let clock = stamp::parse_clock(text).ok_or_else(|| not_a_time(text))?;
            stamp = Stamp { day: stamp.day, ..clock };
        }
        let date = self.date(stamp.day.ok_or_else(|| not_a_time(text))?, when)?;
        let midnight_ms = local_ms(date.into()).ok_or_else(|| not_a_time(text))?;
        let zone = if stamp.zone.is_empty() { when.zone } else { stamp.zone };
        self.place(midnight_ms + stamp.clock_ms.unwrap_or(0), zone, when)
    }

    /// A number that isn't a date without separators. `2024013110` as a Unix time is in 2034.
    fn is_unix(&self, text: &str) -> bool {
        let digits = text.bytes().take_while(u8::is_ascii_digit).count();
        let is_number = digits > 8 && matches!(text.as_bytes().get(digits), None | Some(b'.'));
        let may_be_date = digits % 2 == 0 && digits <= 14 && matches!(text.get(..2), Some("19" | "20"));
        is_number && (!may_be_date || self.clock.parse(text).is_ok())
    }

    fn unix(&mut self, text: &str) -> Result<i64, Trouble> {
        self.zone_source.get_or_insert_with(|| "Unix numbers".into());
        match atoi_simd::parse::<i64, true, false>(text.as_bytes()) {
            Ok(whole) => self.clock.unix(whole),
            Err(_) => self.clock.parse(text),
        }
        .map_err(|fault| {
            Trouble::NotATime(fault.to_string().replace("declare the precision", "pass --time-format"))
        })
    }

    fn date(&mut self, day: Day, when: &When) -> Result<Date, Trouble> {
        let (parts, year_may_lead) = match day {
            Day::Known(date) => return Ok(date),
            Day::Unordered { parts, year_may_lead } => (parts, year_may_lead),
        };
        let shown = || format!("the date {:?} (line {})", when.text, when.line);
        if self.is_surveying || self.order.is_none() {
            let this_year = Offset::UTC.to_datetime(timestamp(self.clock.now_ms + DAY_MS)).year();
            self.evidence.observe(parts, year_may_lead, this_year, shown);
        }
        if !self.is_surveying && self.order.is_none() {
            self.order = self.evidence.decide(None).map_err(Trouble::Ask)?;
        }
        let date = match self.order {
            Some(order) => order.date(parts),
            None => [DateOrder::Dmy, DateOrder::Mdy, DateOrder::Ymd].iter().find_map(|it| it.date(parts)),
        };
        let order = self.order.unwrap_or(DateOrder::Dmy);
        date.ok_or_else(|| Trouble::Refuse(format!("{:?} is not a date in the order {order}", when.text)))
    }

    /// The instant at which clocks in the row's zone showed `local_ms`.
    fn place(&mut self, local_ms: i64, named: &str, when: &When) -> Result<i64, Trouble> {
        if self.is_surveying {
            self.trend += (local_ms - std::mem::replace(&mut self.last_local_ms, local_ms)).signum();
        }
        if self.last_zone.0 != named {
            self.last_zone = (named.into(), zone::parse(named));
        }
        let (zone, name, source) = match (&self.last_zone.1, when.header_zone, &self.options.tz) {
            (Some(zone), ..) => (zone, "", "given in each row"),
            _ if !named.is_empty() && !zone::is_ambiguous(named) => {
                return Err(Trouble::NotATime(format!("{named:?} is not a known time zone")));
            }
            (_, Some((zone, name)), Some(_)) => (zone, name.as_str(), ", from the header rather than --tz"),
            (_, Some((zone, name)), _) => (zone, name.as_str(), ", from the header"),
            (_, _, Some((zone, name))) => (zone, name.as_str(), ", from --tz"),
            _ => return Err(no_zone(named, when)),
        };
        self.zone_source.get_or_insert_with(|| format!("zone {name}{source}"));
        let offset = match offset_at(zone, local_ms) {
            AmbiguousOffset::Unambiguous { offset } => offset,
            AmbiguousOffset::Fold { before, after } if self.is_later(local_ms, when) => before.min(after),
            AmbiguousOffset::Fold { before, after } => before.max(after),
            AmbiguousOffset::Gap { before, .. } => {
                return Err(Trouble::Refuse(format!(
                    "clocks skipped this time when summer time began; if the logger keeps standard time all \
                     year, its summer rows are an hour off and it needs --tz {before}"
                )));
            }
        };
        self.check(local_ms.saturating_sub(i64::from(offset.seconds()) * 1000))
    }

    /// Whether a time in the repeated hour is from after the clocks went back.
    fn is_later(&mut self, local_ms: i64, when: &When) -> bool {
        self.in_repeated_hour += 1;
        let is_newest_first = self.trend < 0;
        let fresh = || Fold { last_local_ms: i64::MIN, is_second_time: false };
        let fold = self.folds.entry((when.series.0.into(), when.series.1.into())).or_insert_with(fresh);
        let step_ms = local_ms.saturating_sub(std::mem::replace(&mut fold.last_local_ms, local_ms));
        if step_ms.saturating_abs() > DAY_MS {
            fold.is_second_time = false;
        } else if (if is_newest_first { step_ms } else { -step_ms }) > JITTER_MS {
            fold.is_second_time ^= true;
        }
        // Hourly rows never step back: they show the same time twice.
        (fold.is_second_time || step_ms == 0) != is_newest_first
    }
}

fn offset_at(zone: &TimeZone, local_ms: i64) -> AmbiguousOffset {
    match zone.to_fixed_offset() {
        Ok(offset) => AmbiguousOffset::Unambiguous { offset },
        Err(_) => zone.to_ambiguous_timestamp(Offset::UTC.to_datetime(timestamp(local_ms))).offset(),
    }
}

fn local_ms(local: DateTime) -> Option<i64> {
    Offset::UTC.to_timestamp(local).ok().map(|instant| instant.as_millisecond())
}

fn serial(text: &str) -> Option<f64> {
    text.replace(',', ".").parse().ok().filter(|days: &f64| days.is_finite())
}

#[cold]
fn not_a_time(text: &str) -> Trouble {
    Trouble::NotATime(match serial(text) {
        _ if text.is_empty() => "the time is empty".into(),
        Some(10_000.0..100_000.0) => {
            format!("{text} is not a date; if it is a spreadsheet's serial number, pass --time-format excel")
        }
        _ => format!("\"{text:.40}\" is not a date and time; --time-format can describe an unusual one"),
    })
}

#[cold]
fn no_zone(named: &str, when: &When) -> Trouble {
    let time = [when.text, when.clock.unwrap_or_default()].join(" ");
    let problem = if named.is_empty() {
        "has no time zone".into()
    } else {
        format!("is in {named}, which names several zones")
    };
    Trouble::Ask(format!(
        "the time {:?} {problem}; pass --tz with a name such as Europe/Berlin if the clock follows summer \
         time, or with UTC or an offset such as -05:00 if it doesn't",
        time.trim_end()
    ))
}
