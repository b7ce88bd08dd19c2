//! Damaged input for every parser, from fixed seeds. `fuzz/` does the same guided by coverage.

use fastrand::Rng;
use itertools::Itertools;

use super::devices::{as_query, as_senml, by_mapping};
use super::{Decode, as_json, as_lines, run, stamped};
use crate::reading::{self, Reader, Value};

const PARSERS: [(Decode, &str); 9] = [
    (
        &as_lines,
        "# c\nm,location=A\\ b,t=é v=1.5,w=-2i,s=\"a\\\"\n\",b=t 1700000000\r\nn\\,x value=nan,u=3u\n",
    ),
    (
        &as_json,
        "[{\"sensor\":\"a\",\"location\":\"É\",\"time\":1.7e9,\"values\":{\"v\":\"1.5\",\"w\":NaN}},\n7]",
    ),
    (
        &as_json,
        "{\"sensor\":7,\"time\":\"2027-01-02T13:05:00+01:00\",\"v\":true}\n{\"x\":[{\"\\u00e9\":null}]}\n",
    ),
    (
        &as_json,
        r#"{"rows":[{"device_id":"a","ts":1700000000,"field":"f","value":"1"},{"sensor":1,"value":2,}]}"#,
    ),
    (
        &as_senml,
        r#"[{"bn":"a:","bt":1.7e9,"bv":1,"n":"v","v":1,"s":2},{"u":"%","t":-5,"vs":"x"},{"vb":true}]"#,
    ),
    (&as_query, "id=a%20b&location=%C3%89&ts=1700000000&u=1&p=2&v=1.5?w=true"),
    (
        &|body, out| by_mapping("rtl_433", body, out),
        r#"{"time":"2027-01-02 13:05:00","model":"é","id":1,"v":[1,{"w":2}]}"#,
    ),
    (
        &|body, out| by_mapping("sensor-community", body, out),
        r#"{"esp8266id":"1","sensordatavalues":[{"value":"1","value_type":"a"},[2]]}"#,
    ),
    (
        &|body, out| by_mapping("rtl_433", body, out),
        r#"{"model":"m","node":1,"é":[{"type":"é","id":2,"v":[{"unit":"V","v":1}]},{"name":"é","v":2}]}"#,
    ),
];

const SPLINTERS: &[u8] = b"\"\\\n\r\0 ,=:{}[]#-+.e09in%&<>\xff\xc3";

fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let start = rng.usize(..=bytes.len());
    let end = rng.usize(start..=bytes.len().min(start + 12));
    let new = match rng.u8(..6) {
        0 => return bytes.truncate(start),
        1 => Vec::new(),
        2 => bytes[start..end].repeat(rng.usize(2..80)),
        3 => vec![rng.u8(..)],
        4 => bytes[rng.usize(..=start)..start].to_vec(),
        _ => return bytes.insert(start, SPLINTERS[rng.usize(..SPLINTERS.len())]),
    };
    bytes.splice(start..end, new);
}

fn mutant(rng: &mut Rng, sample: &[u8]) -> Vec<u8> {
    let mut bytes = sample.to_vec();
    (0..rng.usize(1..4)).for_each(|_| mutate(rng, &mut bytes));
    bytes
}

/// Whatever was accepted reads back whole and valid, and the refusals are in order.
fn assert_sound(decode: Decode, body: &[u8]) {
    let (decoded, shown) = (run(decode, body), body[..body.len().min(500)].escape_ascii());
    assert!(decoded.refusals.is_sorted_by(|a, b| a.index < b.index && a.line <= b.line), "{shown}");
    let (accepted, bytes, mut read) = (decoded.batch.readings(), stamped(decoded), 0);
    let mut reader = Reader::new(&bytes).unwrap();
    while let Some(found) = reader.next_reading().unwrap_or_else(|_| panic!("{shown}")) {
        let is_name = |name: &&str| !name.is_empty() && !name.contains('\0');
        assert!(
            is_name(&found.sensor) && !found.fields.is_empty() && found.fields.iter().all(is_name),
            "{shown}"
        );
        assert!(found.values.iter().all(|it| !matches!(it, Value::Number(it) if !it.is_finite())), "{shown}");
        assert!(found.time_ms >= reading::time::EARLIEST_MS, "{shown}");
        read += 1;
    }
    assert_eq!(read, accepted, "{shown}");
}

#[test]
fn damaged_bodies_never_panic_and_their_batches_read_back() {
    let mut rng = Rng::with_seed(1);
    for (decode, sample) in PARSERS {
        assert!(run(decode, sample).batch.readings() > 0, "{sample}");
        (0..10_000).for_each(|_| assert_sound(decode, &mutant(&mut rng, sample.as_bytes())));
    }
}

#[test]
fn a_damaged_batch_is_malformed_or_ends() {
    let (mut rng, sample) = (Rng::with_seed(2), stamped(run(PARSERS[0].0, PARSERS[0].1)));
    for _ in 0..10_000 {
        let bytes = mutant(&mut rng, &sample);
        let Ok(mut reader) = Reader::new(&bytes) else { continue };
        let readings = std::iter::from_fn(|| reader.next_reading().ok()?.map(drop));
        assert!(readings.take(bytes.len()).count() < bytes.len());
    }
}

/// These invite a parser to scan to the end from every line. At this size one that did would take
/// some 10¹⁰ steps for each, so the test would never seem to finish.
#[test]
fn work_is_linear_in_the_input() {
    const BYTES: usize = 400_000;
    let lines =
        ["m v=\"\n", "m v=\"\\\"\n", "m v=\"a\n\",", ",a=b", "\\", "m v=1 x", " v=1 x\r", "\n", "v=1,"];
    let json = ["[", "{\"a\":\n", "[{\"a\":\"\n", "{x},", "[]", "[a\n", "\"\n", "{\"a\":[\n1,", "{} ", "\n"];
    for (decode, start, units) in [
        (PARSERS[0].0, "m", &lines[..]),
        (&as_json, "", &json),
        (&as_json, "[", &json),
        (&as_senml, "[", &json[..4]),
        (PARSERS[6].0, "{\"v\":[", &json[..4]),
        (&as_query, "id=a", &["&u=1", "?"]),
    ] {
        for unit in units {
            assert_sound(decode, (start.to_owned() + &unit.repeat(BYTES / unit.len())).as_bytes());
        }
    }
}

#[test]
fn a_space_after_the_brace_changes_nothing() {
    let sample =
        r#""sensor":"é","location":"B ","time":1700000000123,"values":{"v":-0.25,"w":9007199254740993}}"#;
    let quoted_time = r#""sensor":"a","time":"2027-01-02T13:05:00Z","values":{"v":10,"w":0.1}}"#;
    let mut rng = Rng::with_seed(7);
    for sample in [sample, quoted_time].iter().cycle().take(20_000) {
        let rest = mutant(&mut rng, sample.as_bytes());
        let read = |brace: &[u8]| super::show(run(&as_json, [brace, &rest].concat()));
        assert_eq!(read(b"{"), read(b"{ "), "{}", rest.escape_ascii());
    }
}

#[test]
fn a_line_reads_the_same_whatever_came_before_it() {
    let samples = [
        "m,location=A,sensor=s1 v=1.5,w=-2i 1700000000",
        "m,z=a:b,sensor=é,b=2 value=t,w=3e2",
        "m,sensor=1 v=nan,w=1 1700000000000\r",
        "m  v=1,s=\"\"\t1700000000",
    ];
    // Without the positions of refusals.
    let read = |body: &[u8]| {
        let shown = super::show(run(&as_lines, body)).into_iter();
        shown.map(|line| {
            line.split_once(": ").filter(|_| line.starts_with('#')).map_or(&*line, |it| it.1).to_owned()
        })
    };
    let mut rng = Rng::with_seed(3);
    for sample in samples.iter().cycle().take(20_000) {
        let mut line = |damage| {
            [
                if damage { mutant(&mut rng, sample.as_bytes()) } else { sample.as_bytes().into() },
                b"\n".into(),
            ]
            .concat()
        };
        let lines = [line(false), line(true), line(false), line(true), line(true)];
        // An open string takes in the lines after it.
        if lines.iter().all(|line| {
            !line.contains(&b'"') || line.starts_with(sample.as_bytes()) && line.len() == sample.len() + 1
        }) {
            let alone = lines.iter().flat_map(|line| read(line)).sorted().collect_vec();
            assert_eq!(
                read(&lines.concat()).sorted().collect_vec(),
                alone,
                "{}",
                lines.concat().escape_ascii()
            );
        }
    }
}
