//! What the decoders' tests share. A case is a body and what comes of it, each on one line:
//! `sensor@location time field=value`, and `#index line N: cause` for a refusal.

mod collisions;
mod devices;
mod fuzz;
mod json;
mod line_protocol;
mod mappings;
mod reference;
mod time_keys;

use std::fmt::Write;

use super::{Decoded, Oversized, SensorTags};
use crate::reading::time::Clock;
use crate::reading::{Reader, Value};

/// 2027-01-02T13:05:00Z.
const NOW_MS: i64 = 1_798_895_100_000;
const CLOCK: Clock = Clock { now_ms: NOW_MS, precision: None };
const ARRIVAL: i64 = i64::MAX;

type Decode<'a> = &'a dyn Fn(&[u8], &mut Decoded) -> Result<(), Oversized>;

fn as_json(body: &[u8], out: &mut Decoded) -> Result<(), Oversized> {
    super::json::decode(body, CLOCK, out)
}

fn as_lines(body: &[u8], out: &mut Decoded) -> Result<(), Oversized> {
    let sensor_tags = &SensorTags::default();
    let options = super::line_protocol::Options { clock: CLOCK, database: None, sensor_tags };
    super::line_protocol::decode(body, options, out)
}

fn run(decode: Decode, body: impl AsRef<[u8]>) -> Decoded {
    let mut out = Decoded::new(0, usize::MAX);
    decode(body.as_ref(), &mut out).unwrap();
    out
}

fn stamped(mut decoded: Decoded) -> Vec<u8> {
    decoded.batch.stamp(|_, _| ARRIVAL);
    decoded.batch.into_bytes()
}

/// The readings as the log would give them back, and then the refusals.
fn show(decoded: Decoded) -> Vec<String> {
    let refusals = decoded.refusals.clone();
    let (bytes, mut lines) = (stamped(decoded), Vec::new());
    let mut reader = Reader::new(&bytes).unwrap();
    while let Some(reading) = reader.next_reading().unwrap() {
        let mut line = reading.sensor.to_owned();
        line.extend(reading.location.map(|location| format!("@{location}")));
        line.extend((reading.time_ms != ARRIVAL).then(|| format!(" {}", reading.time_ms)));
        for (field, value) in reading.fields.iter().zip(&reading.values) {
            _ = match value {
                Value::Number(number) => write!(line, " {field}={number}"),
                Value::Text(text) => write!(line, " {field}='{text}'"),
            };
        }
        lines.push(line);
    }
    lines.extend(refusals.iter().map(|it| format!("#{} line {}: {}", it.index, it.line, it.cause)));
    lines
}

/// Lines of `expected` are separated by ` | `. In a refusal, `…` stands for any text.
#[track_caller]
fn check(decode: Decode, body: impl AsRef<[u8]>, expected: &str) {
    let found = show(run(decode, body));
    let expected: Vec<_> = expected.split(" | ").filter(|line| !line.is_empty()).collect();
    let fits = |(found, expected): (&String, &&str)| match expected.split_once('…') {
        Some((start, part)) => found.starts_with(start) && found.contains(part),
        None => found == expected,
    };
    assert!(
        found.len() == expected.len() && found.iter().zip(&expected).all(fits),
        "\n   found {found:?}\nexpected {expected:?}"
    );
}
