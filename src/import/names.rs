//! What the name of a column or key says about its contents. In each list, earlier names win.

use std::borrow::Cow;

use itertools::Itertools;

use crate::decode::time_key::TimeKey;
use crate::reading::zone;

#[rustfmt::skip]
pub const SENSOR: &[&str] = &[
    "sensor", "sensorid", "sensorname", "deviceid", "device", "devicename", "deveui", "loggerid", "logger",
    "nodeid", "node", "entityid", "stationid", "station", "stationno", "stationnumber", "stationcode", "stationsid",
    "siteno", "siteid", "sitenumber", "sitecode", "monitoringlocationid", "serialnumber", "serial", "meterid",
    "probeid", "gaugeid", "capteur", "gerät", "messstelle", "stationname", "site",
];
#[rustfmt::skip]
pub const LOCATION: &[&str] = &[
    "location", "locationname", "locationid", "sitename", "site", "stationname", "place", "river", "standort",
    "ort", "lieu", "emplacement", "ubicación",
];
#[rustfmt::skip]
pub const FIELD: &[&str] = &[
    "field", "parameter", "variable", "metric", "measurement", "quantity", "fieldname", "parametername",
    "variablename", "metricname", "parametercode", "characteristicname", "param", "measure", "messgröße",
    "paramètre", "grandeur",
];
/// Beside a value, the first two name its field, and the others may.
pub const WEAK_FIELD: &[&str] = &["type", "sensortype", "name", "channel", "key", "tag", "kind"];
pub const VALUE: &[&str] = &["value", "reading", "result", "val", "wert", "messwert", "valeur", "valor"];
pub const ZONE: &[&str] = &["tz", "tzcd", "timezone", "utcoffset", "tzoffset", "zeitzone", "fuseauhoraire"];
/// Among a table's columns of times, these win. A record's time key is chosen by [`TimeKey`].
pub const TIME: &[&str] = &["time", "timestamp", "datetime", "ts", "measuredat", "recordedat", "date"];
#[rustfmt::skip]
pub const ROW_NUMBER: &[&str] = &[
    "", "no", "nr", "n", "nº", "num", "number", "row", "rowid", "rownumber", "record", "recno", "index", "idx",
    "id", "line", "entryid", "unnamed0", "scan", "lfdnr", "recnbr",
];
/// Those of them that loggers put after the time.
pub const RECORD_NUMBER: &[&str] = &["record", "recnbr", "entryid"];
#[rustfmt::skip]
const TIME_WORDS: &[&str] = &[
    "time", "date", "timestamp", "datetime", "datum", "zeit", "uhrzeit", "zeitstempel", "zeitpunkt", "heure",
    "horodatage", "horodate", "fecha", "hora", "tijd", "tid", "epoch", "unixtime", "utc", "created", "at",
    "createdat", "measuredat", "recordedat", "timestamps", "tmstamp", "yyyymmdd", "时间", "日期", "日時",
    "дата", "время",
];
#[rustfmt::skip]
const OTHER_TIME: &[&str] = &[
    "elapsed", "duration", "run", "running", "up", "on", "total", "since", "response", "max", "maximum", "min",
    "minimum", "peak", "high", "low", "gust", "sunrise", "sunset",
];
/// These also stand in rows of units, or mean something else.
const WEAK_TIME: &[&str] =
    &["ts", "t", "dt", "day", "when", "data", "ora", "year", "doy", "jday", "yy", "yyyy", "jahr"];

/// A name without its case, punctuation and spaces.
pub fn key(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// `name` with an ordinary space for a tab or any other kind of space, and without zero-width ones.
#[inline]
pub fn normalize_spaces(name: &str) -> Cow<'_, str> {
    let is_zero_width = |c: char| matches!(c, '\u{200b}' | '\u{2060}' | '\u{feff}');
    let is_plain = name.bytes().fold(true, |is_plain, byte| is_plain & matches!(byte, b' '..=b'~'));
    if is_plain || !name.contains(|c: char| c != ' ' && c.is_whitespace() || is_zero_width(c)) {
        return name.into();
    }
    name.chars().filter(|&c| !is_zero_width(c)).map(|c| if c.is_whitespace() { ' ' } else { c }).collect()
}

/// As [`normalize_spaces`], with one space for each run of them.
pub fn normalize_heading(heading: &str) -> String {
    normalize_spaces(heading).split_whitespace().join(" ")
}

/// Whether a flag's `given` name is `name`, whatever its case and kind of space.
pub fn is_same_name(given: &str, name: &str) -> bool {
    normalize_spaces(given).eq_ignore_ascii_case(&normalize_spaces(name))
}

/// The index of the column that a flag gives by name, or by number from 1.
pub fn find_column(names: &[String], given: &str) -> Option<usize> {
    let heading = normalize_heading(given);
    (names.iter().position(|name| name == given))
        .or_else(|| names.iter().position(|name| is_same_name(&heading, name)))
        .or_else(|| given.parse::<usize>().ok()?.checked_sub(1).filter(|&index| index < names.len()))
}

/// Which of `keys` comes first in `known`, among those that `fits`.
pub fn best(keys: &[String], known: &[&str], fits: impl Fn(usize) -> bool) -> Option<usize> {
    known.iter().find_map(|name| (0..keys.len()).find(|&index| keys[index] == *name && fits(index)))
}

/// `name` in lower case, with a space at each boundary of camel case.
fn separate_words(name: &str) -> String {
    let mut words = String::new();
    for (index, letter) in name.char_indices() {
        if letter.is_uppercase() && name[..index].ends_with(char::is_lowercase) {
            words.push(' ');
        }
        words.extend(letter.to_lowercase());
    }
    words
}

fn has_word(name: &str, known: &[&str]) -> bool {
    separate_words(name).split(|c: char| !c.is_alphabetic()).any(|word| known.contains(&word))
}

pub fn ends_with_word(name: &str, known: &[&str]) -> bool {
    let words = separate_words(name);
    words
        .rsplit(|c: char| !c.is_alphabetic())
        .find(|word| !word.is_empty())
        .is_some_and(|word| known.contains(&word))
}

/// Whether `name` has a word for a date or time in it, and isn't that of a zone.
pub fn says_time(name: &str) -> bool {
    let is_zone = ZONE.contains(&key(name).as_str()) || zone::parse(name).is_some();
    !is_zone && has_word(name, TIME_WORDS)
}

/// Whether `name` is that of a duration, or of when something happened that the row only reports.
pub fn says_other_time(name: &str) -> bool {
    // `Time (hr:min)` only gives its format.
    has_word(name.split(['(', '[', ':']).next().unwrap_or(name), OTHER_TIME)
}

pub fn may_say_time(name: &str) -> bool {
    says_time(name) || TimeKey::parse(name).is_some() || WEAK_TIME.contains(&key(name).as_str())
}

/// The columns of `GET /v1/buckets`.
pub fn are_statistics(keys: &[String]) -> bool {
    keys.windows(4).any(|keys| keys == ["time", "field", "count", "min"])
}

pub const STATISTICS: &str = "these are statistics, not readings; export readings from /v1/readings";
