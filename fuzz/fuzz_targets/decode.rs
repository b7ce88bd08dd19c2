//! Any bytes through every parser: no panic, and what was accepted reads back.
#![no_main]

use std::collections::BTreeMap;
use std::sync::LazyLock;

use weir::decode::json::mapping::{self, Mapping, Sent, Zone};
use weir::decode::{Decoded, Oversized, SensorTags, json, line_protocol, query_string, syslog};
use weir::reading::Reader;
use weir::reading::time::Clock;

const CLOCK: Clock = Clock { now_ms: 1_798_895_100_000, precision: None };
static MAPPINGS: LazyLock<BTreeMap<String, Mapping>> = LazyLock::new(|| {
    let defaults: toml::Table = include_str!("../../config/weir.toml").parse().unwrap();
    defaults["mappings"].clone().try_into().unwrap()
});

fn check(decode: impl FnOnce(&mut Decoded) -> Result<(), Oversized>) {
    let mut out = Decoded::new(0, usize::MAX);
    decode(&mut out).unwrap();
    out.batch.stamp(|_, _| CLOCK.now_ms);
    let (accepted, bytes) = (out.batch.readings(), out.batch.into_bytes());
    let mut reader = Reader::new(&bytes).unwrap();
    assert_eq!(std::iter::from_fn(|| reader.next_reading().unwrap().map(drop)).count() as u64, accepted);
}

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let options =
        line_protocol::Options { clock: CLOCK, database: None, sensor_tags: &SensorTags::default() };
    check(|out| line_protocol::decode(body, options, out));
    for decode in [json::decode, json::senml::decode, query_string::decode] {
        check(|out| decode(body, CLOCK, out));
    }
    let message = syslog::parse(body).map_or(body, |header| header.message);
    let options = mapping::Options { clock: CLOCK, zone: &Zone::default(), sent: Sent::Now };
    MAPPINGS.values().for_each(|mapping| check(|out| mapping.decode(message, options, out)));
});
