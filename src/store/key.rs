//! Document ids and field keys.
//!
//! An id is `sensor@YYYY-MM-DDTHH`, followed by `#0001` and so on for an hour's further documents.

use std::borrow::Cow;
use std::fmt::Write;

use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::bucket::{Hour, Key};
use crate::reading::time;

/// Ids sort as their parts do only while part numbers have four digits.
pub const MAX_PART: u32 = 9999;

fn escape<'a>(name: &'a str, reserved: &[u8]) -> Cow<'a, str> {
    if !name.bytes().any(|byte| reserved.contains(&byte)) {
        return Cow::Borrowed(name);
    }
    let mut escaped = String::with_capacity(name.len() + 4);
    for character in name.chars() {
        match u8::try_from(character) {
            Ok(byte) if reserved.contains(&byte) => _ = write!(escaped, "%{byte:02X}"),
            _ => escaped.push(character),
        }
    }
    Cow::Owned(escaped)
}

pub fn unescape(name: &str) -> Cow<'_, str> {
    percent_encoding::percent_decode_str(name).decode_utf8_lossy()
}

/// A field's name as a key under `stats` and `values`.
pub fn field(name: &str) -> Cow<'_, str> {
    escape(name, b".$%")
}

/// What all of a sensor's ids start with, and no other sensor's.
pub fn prefix(sensor: &str) -> String {
    let mut prefix = String::with_capacity(sensor.len() + "@2027-01-02T13#0001".len());
    prefix.push_str(&escape(sensor, b"@%"));
    prefix.push('@');
    prefix
}

/// The id of one of an hour's documents. The first is part 0.
pub fn id(sensor: &str, hour: Hour, part: u32) -> String {
    let mut id = prefix(sensor);
    let at = Offset::UTC.to_datetime(time::timestamp(hour.start_ms()));
    _ = write!(id, "{}T{:02}", at.date(), at.hour());
    if part > 0 {
        _ = write!(id, "#{part:04}");
    }
    id
}

/// The bucket and part that an id names.
pub fn parse(id: &str) -> Option<(Key, u32)> {
    let (sensor, rest) = id.split_once('@')?;
    let (hour, part) = rest.split_once('#').unwrap_or((rest, "0"));
    let start = Offset::UTC.to_timestamp(hour.parse::<DateTime>().ok()?).ok()?;
    let key = Key { sensor: unescape(sensor).into(), hour: Hour::of(start.as_millisecond()) };
    Some((key, part.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_as_documented_and_read_back() {
        let hour = Hour::of(1_798_895_100_000);
        for (sensor, part, expected) in
            [("pawnee-07", 0, "pawnee-07@2027-01-02T13"), ("a@b%40#ü", 12, "a%40b%2540#ü@2027-01-02T13#0012")]
        {
            assert_eq!(id(sensor, hour, part), expected);
            assert_eq!(parse(expected), Some((Key { sensor: sensor.into(), hour }, part)));
        }
        assert_eq!(id("s", Hour::of(-631_152_000_001), 0), "s@1949-12-31T23");
    }

    #[test]
    fn field_keys_hold_nothing_that_mongodb_would_interpret() {
        assert_eq!(field("$pm2.5 %"), "%24pm2%2E5 %25");
        assert_eq!(unescape("%24pm2%2E5 %25"), "$pm2.5 %");
    }
}
