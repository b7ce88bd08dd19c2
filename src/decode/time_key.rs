//! Which key of a record holds its time. JSON, query strings, mappings and the import all decide here.
//!
//! A time key is `[qualifier] noun [format]`, in any case and with any punctuation: `Time`, `createdAt`,
//! `sample_date_utc`. Other keys, such as `uptime` or `calibration_date`, are values.

use jiff::Timestamp;

use crate::reading::time::{self, YEAR_2001_MS};
use crate::reading::{self, Fault};

const MAX_KEY_BYTES: usize = 40;
const YEAR_2100_MS: i64 = 4_102_444_800_000;
/// Two keys whose times differ by less than this are one time at two precisions.
const TOLERANCE_MS: u64 = 1000;

const NOUNS: [&str; 9] = ["timestamp", "datetime", "time", "date", "epoch", "ts", "at", "on", ""];
#[rustfmt::skip]
const FORMATS: [&str; 14] = [
    "", "utc", "gmt", "local", "iso", "iso8601", "unix", "epoch", "s", "sec", "ms", "millis", "us", "ns",
];
const SUBSECOND_FORMATS: [&str; 4] = ["ms", "millis", "us", "ns"];

/// Among the time keys of one record, the lowest priority value wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    /// These three keys, spelled exactly so.
    Time,
    Timestamp,
    Ts,
    /// `Time`, `datetime`, `time_utc`.
    Unqualified,
    /// `measuredAt`, `sample_time`.
    Measured,
    /// `date`, `t`, `epoch`: often only a part of the time, or another quantity.
    Short,
    /// A key inside a nested object.
    Nested,
    /// `createdAt`.
    Created,
    /// `received_at`, `updatedAt`.
    Transferred,
}

/// A key that may hold its record's time.
#[derive(Clone, Copy, Debug)]
pub struct TimeKey {
    priority: Priority,
    /// If false, the key holds the time only when its value has the form of one.
    is_unconditional: bool,
    /// The key names a unit below the second, so a number of Unix seconds is a duration.
    has_subsecond_unit: bool,
}

impl TimeKey {
    /// Returns `None` if `key` is not a time key.
    pub fn parse(key: &str) -> Option<Self> {
        let create_exact = |priority| Self { priority, is_unconditional: true, has_subsecond_unit: false };
        match key {
            "time" => return Some(create_exact(Priority::Time)),
            "timestamp" => return Some(create_exact(Priority::Timestamp)),
            "ts" => return Some(create_exact(Priority::Ts)),
            _ => {}
        }
        let mut buffer = [0; MAX_KEY_BYTES];
        let name = normalize_key(key, &mut buffer)?;
        FORMATS.iter().find_map(|format| {
            let stem = strip_suffix(name, format)?;
            let (priority, is_unconditional) =
                NOUNS.iter().find_map(|noun| classify_words(strip_suffix(stem, noun)?, noun))?;
            // With a format, a stem of one letter, as in `tus`, is more likely another quantity.
            (format.is_empty() || stem.len() > 1).then(|| Self {
                priority,
                is_unconditional: is_unconditional && format.is_empty(),
                has_subsecond_unit: SUBSECOND_FORMATS.contains(format),
            })
        })
    }

    /// As [`TimeKey::parse`], with a fast path for what most members of flat JSON are: a short number, which
    /// is a time only under an unconditional key.
    #[inline]
    pub fn parse_for_number(key: &str, literal: &str) -> Option<Self> {
        let has_suffix = |suffix: &&str| {
            let name = key.trim_end_matches(|c: char| !c.is_alphanumeric()).as_bytes();
            name.len()
                .checked_sub(suffix.len())
                .is_some_and(|at| name[at..].eq_ignore_ascii_case(suffix.as_bytes()))
        };
        let is_short = literal.len() < "yyyymmdd".len() && !literal.contains(['e', 'E']);
        (!is_short || ["time", "stamp", "at", "ts"].iter().any(has_suffix)).then(|| Self::parse(key))?
    }

    /// Returns the key as found in a nested object, where it may describe something other than the record.
    pub fn into_nested(self) -> Self {
        Self { priority: self.priority.max(Priority::Nested), is_unconditional: false, ..self }
    }

    /// Returns the key for a value whose type is already known to be a time.
    pub fn into_unconditional(self) -> Self {
        Self { is_unconditional: true, ..self }
    }

    /// Returns true if `value` under this key is meant as a time, valid or not.
    fn matches_value(self, value: &str) -> bool {
        if self.is_unconditional {
            return !value.is_empty() || self.priority <= Priority::Ts;
        }
        let digit_count = value.bytes().filter(u8::is_ascii_digit).count();
        if let Some(time_ms) = time::unix_ms(value) {
            let is_compact_date = matches!(value.len(), 8 | 12 | 14)
                && value.get(..8).is_some_and(|date| date.parse::<jiff::civil::Date>().is_ok())
                && matches!(value.get(..2), Some("19" | "20"));
            return (YEAR_2001_MS..YEAR_2100_MS).contains(&time_ms)
                && (!self.has_subsecond_unit || digit_count >= 12)
                || is_compact_date && !self.has_subsecond_unit;
        }
        if value.contains(':') && value.bytes().all(|byte| matches!(byte, b'0'..=b':' | b'.')) {
            // A time of day. Under a key such as `sample_time` it is a duration.
            return self.priority == Priority::Unqualified;
        }
        let group_count = value.split(|c: char| !c.is_ascii_digit()).filter(|it| !it.is_empty()).count();
        group_count >= 2 && digit_count >= 5 && value.trim().parse::<f64>().is_err()
    }
}

/// Writes `key` to `buffer` in lower case, without ASCII punctuation. Returns `None` if it doesn't fit.
fn normalize_key<'a>(key: &str, buffer: &'a mut [u8; MAX_KEY_BYTES]) -> Option<&'a str> {
    let mut length = 0;
    for byte in key.bytes().filter(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii()) {
        *buffer.get_mut(length)? = byte.to_ascii_lowercase();
        length += 1;
    }
    reading::to_str(&buffer[..length])
}

/// As [`str::strip_suffix`], with a check of the last byte first: this runs for every key of flat JSON.
#[inline(always)]
fn strip_suffix<'a>(name: &'a str, suffix: &str) -> Option<&'a str> {
    match suffix.as_bytes().last() {
        None => Some(name),
        last if last == name.as_bytes().last() => name.strip_suffix(suffix),
        _ => None,
    }
}

/// Returns the priority of the key `qualifier` + `noun`, and whether it is a time whatever its value.
#[rustfmt::skip]
fn classify_words(qualifier: &str, noun: &str) -> Option<(Priority, bool)> {
    let is_preposition = matches!(noun, "at" | "on" | "");
    let is_timestamp = matches!(noun, "timestamp" | "datetime");
    let (priority, is_participle) = match qualifier {
        "" => return match noun {
            "timestamp" | "datetime" | "time" => Some((Priority::Unqualified, true)),
            "ts" => Some((Priority::Unqualified, false)),
            "date" | "epoch" | "at" => Some((Priority::Short, false)),
            _ => None,
        },
        "t" | "dt" | "when" | "utc" | "unix" | "datum" | "fecha" | "日期" | "дата" | "Дата" if noun.is_empty() => {
            return Some((Priority::Short, false));
        }
        "tstamp" | "tmstamp" | "zeit" | "uhrzeit" | "zeitstempel" | "zeitpunkt" | "datumzeit" | "datumuhrzeit"
        | "heure" | "dateheure" | "horodatage" | "horodate" | "hora" | "fechahora" | "tijd" | "时间" | "日時"
        | "время" | "Время" if noun.is_empty() => return Some((Priority::Unqualified, false)),
        // Alone, these name counters of bytes or samples. So does `read_time`, of a disk.
        "sent" | "received" | "published" | "inserted" | "generated" | "captured" | "collected" | "logged"
            if noun.is_empty() => return None,
        "read" if noun == "at" => (Priority::Measured, true),
        "unix" | "epoch" | "utc" | "gmt" | "iso" | "local" => (Priority::Unqualified, false),
        "measured" | "recorded" | "observed" | "sampled" | "captured" | "collected" | "acquired" | "taken"
        | "logged" | "occurred" => (Priority::Measured, true),
        "measurement" | "measure" | "record" | "recording" | "observation" | "obs" | "sample" | "sampling"
        | "capture" | "collection" | "acquisition" | "reading" | "event" | "log" | "sensor" | "device" | "data"
        | "phenomenon" => (Priority::Measured, false),
        "created" | "generated" => (Priority::Created, true),
        "creation" | "create" => (Priority::Created, false),
        "reported" | "sent" | "published" | "received" | "inserted" | "updated" | "lastupdated" => {
            (Priority::Transferred, true)
        }
        "report" | "publish" | "receive" | "update" | "message" | "msg" => (Priority::Transferred, false),
        _ => return None,
    };
    (is_participle || !is_preposition).then_some((priority, is_timestamp || noun == "at"))
}

/// Two keys of equal priority whose values are not the same time.
#[derive(Debug, PartialEq)]
pub struct AmbiguousTime(pub usize, pub usize);

impl AmbiguousTime {
    pub fn into_fault<'a>(self, get_key: impl Fn(usize) -> &'a str) -> Fault {
        let (first, second) = (get_key(self.0), get_key(self.1));
        Fault::Time(format!(
            "the time is ambiguous: \"{first:.60}\" and \"{second:.60}\" differ; send it as \"time\""
        ))
    }
}

#[derive(Clone, Copy)]
struct Candidate {
    index: usize,
    priority: Priority,
    /// Set if the value is a Unix number or has a zone.
    time_ms: Option<i64>,
}

/// Selects the time key of one record.
#[derive(Default)]
pub struct TimeSelector {
    best: Option<Candidate>,
    conflicting_index: Option<usize>,
}

impl TimeSelector {
    /// Considers the entry that the caller numbers `index`. Returns false if `value` is not meant as a time.
    pub fn add_candidate(&mut self, index: usize, key: TimeKey, value: &str) -> bool {
        if !key.matches_value(value) {
            return false;
        }
        let parse_time =
            || time::unix_ms(value).or_else(|| value.parse::<Timestamp>().ok().map(time::floor_ms));
        let time_ms = (key.priority > Priority::Ts).then(parse_time).flatten();
        let candidate = Candidate { index, priority: key.priority, time_ms };
        let get_order = |it: Candidate| (it.priority, it.time_ms.is_none());
        match self.best {
            Some(best) if get_order(best) < get_order(candidate) => {}
            Some(best) if get_order(best) == get_order(candidate) => {
                let is_same = best.time_ms.zip(time_ms).is_some_and(|(a, b)| a.abs_diff(b) < TOLERANCE_MS);
                if !is_same && key.priority > Priority::Ts {
                    self.conflicting_index.get_or_insert(index);
                } else if time_ms > best.time_ms {
                    // The other value is this one truncated to seconds.
                    self.best = Some(candidate);
                }
            }
            _ => *self = Self { best: Some(candidate), conflicting_index: None },
        }
        true
    }

    /// Returns the index of the entry that holds the time, if there is one.
    pub fn into_index(self) -> Result<Option<usize>, AmbiguousTime> {
        match (self.best, self.conflicting_index) {
            (Some(best), Some(other)) => Err(AmbiguousTime(best.index, other)),
            (best, _) => Ok(best.map(|best| best.index)),
        }
    }
}
