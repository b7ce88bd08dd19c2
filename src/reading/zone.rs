//! Time zones as files and people name them.

use jiff::tz::{Offset, TimeZone};

/// Minutes east of Greenwich. CST, IST, BST and AST are left out: each names several zones.
#[rustfmt::skip]
const ABBREVIATIONS: &[(&str, i32)] = &[
    ("EST", -300), ("EDT", -240), ("CDT", -300), ("MST", -420), ("MDT", -360), ("PST", -480), ("PDT", -420),
    ("AKST", -540), ("AKDT", -480), ("HST", -600), ("ADT", -180), ("NST", -210), ("NDT", -150),
    ("WET", 0), ("WEST", 60), ("CET", 60), ("CEST", 120), ("MEZ", 60), ("MESZ", 120), ("EET", 120),
    ("EEST", 180), ("SAST", 120), ("HKT", 480), ("SGT", 480), ("JST", 540), ("KST", 540), ("AWST", 480),
    ("ACST", 570), ("ACDT", 630), ("AEST", 600), ("AEDT", 660), ("NZST", 720), ("NZDT", 780),
];
const AMBIGUOUS: [&str; 4] = ["CST", "IST", "BST", "AST"];

/// An IANA name, an offset such as `-05:00` or `UTC+1`, or an abbreviation that has one meaning.
pub fn parse(text: &str) -> Option<TimeZone> {
    let text = text.trim().trim_start_matches(['(', '[']).trim_end_matches([')', ']']);
    if text.contains('/') && text.starts_with(char::is_alphabetic) {
        return TimeZone::get(text).ok();
    }
    let upper = text.to_ascii_uppercase().replace('\u{2212}', "-");
    let minutes = match ABBREVIATIONS.iter().find(|(name, _)| *name == upper) {
        Some(&(_, minutes)) => minutes,
        None => match ["UTC", "GMT", "Z"].iter().find_map(|name| upper.strip_prefix(name)) {
            Some("") => 0,
            rest => offset_minutes(rest.unwrap_or(&upper).trim_start())?,
        },
    };
    Some(Offset::from_seconds(minutes * 60).ok()?.to_time_zone())
}

/// Whether `text` abbreviates a zone without saying which.
pub fn is_ambiguous(text: &str) -> bool {
    AMBIGUOUS.contains(&text.trim())
}

pub fn is_known(text: &str) -> bool {
    is_ambiguous(text) || parse(text).is_some()
}

/// The USGS's `tz_cd` column means the American zones.
pub fn usgs(code: &str) -> &str {
    match code {
        "CST" => "-06:00",
        "AST" => "-04:00",
        other => other,
    }
}

/// An offset, which a name may follow: `+0100 (CET)`.
fn offset_minutes(text: &str) -> Option<i32> {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text).trim_start();
    let digits = digits.split([' ', '[', ')']).next()?;
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if let Some((hours, fraction)) = digits.split_once(['.', ',']) => match fraction {
            "0" | "00" => (hours, "0"),
            "5" | "50" => (hours, "30"),
            "75" => (hours, "45"),
            _ => return None,
        },
        None if digits.len() == 4 => digits.split_at_checked(2)?,
        None => (digits, "0"),
    };
    let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?);
    (hours <= 14 && minutes < 60).then(|| sign * (i32::from(hours) * 60 + i32::from(minutes)))
}

/// The one zone that a heading names, as in `Date Time, GMT-05:00` or `time_utc`, and its text.
pub fn in_heading(heading: &str) -> Option<(TimeZone, String)> {
    let words = heading.split([' ', ',', '(', ')', '[', ']']);
    let mut named = words.filter(|word| word.contains('/')).filter_map(|word| Some((parse(word)?, word)));
    if let Some((zone, name)) = named.next() {
        return Some((zone, name.into()));
    }
    let upper = heading.to_ascii_uppercase();
    if let Some(at) = upper.find("UTC").or_else(|| upper.find("GMT")) {
        let rest = upper[at + 3..].trim_start();
        let has_offset = rest.starts_with(['+', '-', '\u{2212}']);
        let text = if has_offset { upper[at..].trim_end_matches([')', ']']) } else { "UTC" };
        // `GMT/BST` is a zone with summer time, and `UTC_5` an offset that has lost its sign.
        let is_unclear = !has_offset && rest.contains(|c: char| c == '/' || c.is_ascii_digit());
        return parse(text).filter(|_| !is_unclear).map(|zone| (zone, text.into()));
    }
    if let Some((_, bracketed)) = heading.split_once(['(', '['])
        && bracketed.starts_with(['+', '-'])
    {
        return Some((parse(bracketed)?, bracketed.trim_end_matches([')', ']']).into()));
    }
    let is_zone = |word: &&str| is_ambiguous(word) || ABBREVIATIONS.iter().any(|(name, _)| name == word);
    let mut abbreviations = heading.split(|c: char| !c.is_alphabetic()).filter(is_zone);
    let only = abbreviations.next().filter(|_| abbreviations.next().is_none())?;
    Some((parse(only)?, only.into()))
}
