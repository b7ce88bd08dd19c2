//! Line protocol against InfluxData's own parser, and its names against their promise.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use influxdb_line_protocol::{FieldValue, ParsedLine, parse_lines};

use super::{ARRIVAL, NOW_MS, as_lines, run, stamped};
use crate::reading::{Reader, Value};

fn pieces(rng: &mut Rng, from: &[&str], count: std::ops::RangeInclusive<usize>) -> String {
    (0..rng.usize(count)).map(|_| from[rng.usize(..from.len())]).collect()
}

/// InfluxData's parser refuses a name that ends in a backslash, so each ends in a letter. It also
/// reads `\\` as one backslash, unlike InfluxDB 1 and 2, so no name has that.
fn name(rng: &mut Rng) -> String {
    let parts = ["a", "B", "7", "é", ":", ".", "'", r"\ ", r"\,", r"\=", r"\x"];
    pieces(rng, &parts, 0..=3) + &pieces(rng, &["a", "b", "value", "sensor"], 1..=1)
}

fn value(rng: &mut Rng) -> String {
    match rng.u8(..7) {
        0 => format!("{}i", rng.i64(..) >> rng.u8(..64)),
        1 => format!("{}u", rng.u64(..) >> rng.u8(..64)),
        2 => format!("{:e}", (rng.f64() - 0.5) * 10f64.powi(rng.i32(-300..300))),
        3 => pieces(rng, &["t", "T", "true", "True", "TRUE", "f", "F", "false", "False", "FALSE"], 1..=1),
        4 => format!(
            "\"{}\"",
            pieces(rng, &["a", "1", " ", ",", "=", "\n", "é", r#"\""#, r"\\", r"\n"], 0..=6)
        ),
        _ => format!("{:.*}", rng.usize(..20), (rng.f64() - 0.5) * 1e4),
    }
}

fn line(rng: &mut Rng) -> String {
    let tags: BTreeMap<_, _> = (0..rng.usize(..4)).map(|_| (name(rng), name(rng))).collect();
    let mut tags: Vec<_> = tags.iter().map(|(key, value)| format!(",{key}={value}")).collect();
    rng.shuffle(&mut tags);
    let fields: Vec<_> = (0..rng.usize(1..4)).map(|_| format!("{}={}", name(rng), value(rng))).collect();
    let time = format!(" {}", rng.i64(NOW_MS * 600_000..NOW_MS * 1_000_000));
    let (blanks, time) = (pieces(rng, &[" "], 1..=2), if rng.bool() { &time } else { "" });
    format!("{}{}{blanks}{}{time}\n", name(rng), tags.concat(), fields.join(","))
}

fn escape(part: &str, separators: &str) -> String {
    separators.chars().fold(part.replace('\\', r"\\"), |part, it| part.replace(it, &format!("\\{it}")))
}

/// The documented naming, worked out from the other parser's result.
fn sensor(line: &ParsedLine) -> String {
    let tags = line.series.tag_set.iter().flatten();
    let tags: BTreeMap<_, _> = tags.map(|(key, value)| (key.as_str(), escape(value, ",="))).collect();
    match Vec::from_iter(tags).as_slice() {
        [] => escape(&line.series.measurement, ",="),
        [("sensor", value)] => value.clone(),
        tags => {
            Vec::from_iter(tags.iter().map(|(key, value)| format!("{}={value}", escape(key, ",=")))).join(",")
        }
    }
}

fn is_same(ours: Value, theirs: &FieldValue) -> bool {
    let integer = |integer: i128| match integer as f64 {
        number if number as i128 == integer => ours == Value::Number(number),
        _ => ours == Value::Text(&integer.to_string()),
    };
    match theirs {
        FieldValue::I64(number) => integer((*number).into()),
        FieldValue::U64(number) => integer((*number).into()),
        FieldValue::F64(number) => ours == Value::Number(*number),
        FieldValue::Boolean(truth) => ours == Value::Number(f64::from(*truth)),
        FieldValue::String(text) => ours == Value::Text(text),
    }
}

#[test]
fn random_lines_read_as_influxdata_reads_them() {
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let body: String = (0..4).map(|_| line(&mut rng)).collect();
        let decoded = run(&as_lines, &body);
        assert_eq!(decoded.batch.readings(), 4, "{body}{:?}", decoded.refusals);
        let bytes = stamped(decoded);
        let mut reader = Reader::new(&bytes).unwrap();
        for theirs in parse_lines(&body) {
            let (theirs, ours) = (theirs.expect(&body), reader.next_reading().unwrap().expect(&body));
            assert_eq!(ours.sensor, sensor(&theirs), "{body}");
            assert_eq!(ours.time_ms, theirs.timestamp.map_or(ARRIVAL, |ns| ns / 1_000_000), "{body}");
            assert_eq!(ours.fields.len(), theirs.field_set.len(), "{body}");
            for (index, (key, value)) in theirs.field_set.iter().enumerate() {
                let mut field = escape(&theirs.series.measurement, ":");
                field.extend((key.as_str() != "value").then(|| format!(":{}", escape(key, ":"))));
                assert_eq!(ours.fields[index], field, "{body}");
                assert!(is_same(ours.values[index], value), "{body}");
            }
        }
        assert!(reader.is_done(), "{body}");
    }
}

#[test]
fn distinct_series_get_distinct_names() {
    // Few pieces, and mostly separators, so that a missing escape would soon make two names meet.
    let part = |rng: &mut Rng| pieces(rng, &["a", "a", "sensor", "value", ",", "=", ":", "\\"], 1..=3);
    let (mut rng, mut sensors, mut fields) = (Rng::with_seed(1), HashMap::new(), HashMap::new());
    for _ in 0..40_000 {
        let (measurement, field) = (part(&mut rng), part(&mut rng));
        let mut tags: BTreeMap<_, _> =
            (0..rng.usize(..3)).map(|_| (part(&mut rng), part(&mut rng))).collect();
        // Line protocol can't express a name that ends in a backslash.
        if [&measurement, &field]
            .into_iter()
            .chain(tags.keys())
            .chain(tags.values())
            .any(|it| it.ends_with('\\'))
        {
            continue;
        }
        let encode = |part: &str| part.replace(',', r"\,").replace('=', r"\=");
        let written = tags.iter().map(|(key, value)| format!(",{}={}", encode(key), encode(value)));
        let line =
            format!("{}{} {}=1", measurement.replace(',', r"\,"), String::from_iter(written), encode(&field));
        let bytes = stamped(run(&as_lines, &line));
        let mut reader = Reader::new(&bytes).unwrap();
        let reading = reader.next_reading().unwrap().expect(&line);
        if tags.is_empty() {
            // The documented exception: `m` is `m,sensor=m`.
            tags.insert("sensor".into(), measurement.clone());
        }
        assert_eq!(*sensors.entry(reading.sensor.to_owned()).or_insert(tags.clone()), tags, "{line}");
        let series = (measurement, field);
        assert_eq!(*fields.entry(reading.fields[0].to_owned()).or_insert(series.clone()), series, "{line}");
    }
}
