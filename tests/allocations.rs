//! A reading in a batch costs no allocation, on its way to the log or into the buffer.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;

use weir::bucket::Hour;
use weir::buffer::{Buffer, Moment};
use weir::decode::json::mapping::{self, Mapping, Sent, Zone};
use weir::decode::{Decoded, Oversized, Rules, SensorTags, json, line_protocol};
use weir::reading::Reader;
use weir::reading::time::Clock;
use weir::wal::Position;

const SENSORS: usize = 100;
const READINGS: usize = 60 * SENSORS;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });
thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: it only passes calls on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LARGEST.set(LARGEST.get().max(layout.size()));
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations(work: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}

fn body(line: impl Fn(usize, usize) -> String) -> String {
    (0..READINGS).map(|index| line(index % SENSORS, 1_699_999_200 + 60 * (index / SENSORS)) + "\n").collect()
}

#[test]
fn allocations_grow_with_buckets_and_not_with_readings() {
    let lines = body(|sensor, time| {
        format!("river,sensor=s-{sensor},location=North\\ Fork a=1.5,b=2i,c=\"ok\" {time}")
    });
    let objects = body(|sensor, time| {
        format!(r#"{{"sensor":"s-{sensor}","time":{time},"values":{{"a":1.5,"b":"2"}}}}"#)
    });
    let (clock, sensor_tags) = (Clock::new(None), &SensorTags::default());
    let mut decoded = Decoded::new(0, usize::MAX);
    let decoding = allocations(|| {
        let options = line_protocol::Options { clock, database: None, sensor_tags };
        line_protocol::decode(lines.as_bytes(), options, &mut decoded).unwrap();
        json::decode(objects.as_bytes(), clock, &mut decoded).unwrap();
    });
    assert_eq!(decoded.batch.readings() as usize, 2 * READINGS);
    assert!(decoding < 100, "{decoding}");

    let (record, mut buffer) = (decoded.batch.into_bytes(), Buffer::default());
    let applying = allocations(|| {
        let mut reader = Reader::new(&record).unwrap();
        while let Some(reading) = reader.next_reading().unwrap() {
            buffer.apply(reading, Position(1), Moment { ms: 0, hour: Hour(0) });
        }
    });
    assert_eq!(buffer.buckets(), 2 * SENSORS);
    assert!(applying < 12 * buffer.buckets(), "{applying}");
}

/// In `reading`, `#` stands for its number.
#[track_caller]
fn check(reading: &str, decode: impl Fn(&[u8], &mut Decoded) -> Result<(), Oversized>) {
    let rules: toml::Value =
        "[{ match = 's[0-9]*', location = 'É', replace_bad_time = true }]".parse().unwrap();
    let rules: Arc<Rules> = Arc::new(rules.try_into().unwrap());
    let body = String::from_iter((0..READINGS).map(|index| reading.replace('#', &index.to_string()) + "\n"));
    let mut out = Decoded::new(0, usize::MAX);
    out.follow(&rules, weir::reading::time::now_ms());
    let allocations = allocations(|| decode(body.as_bytes(), &mut out).unwrap());
    assert_eq!(out.batch.readings() as usize, READINGS, "{:?}", out.refusals.first());
    assert!((1..READINGS / 20).contains(&allocations), "{allocations} allocations");
}

#[test]
fn no_format_allocates_for_each_reading() {
    let clock = Clock::new(None);
    let options =
        line_protocol::Options { clock, database: Some("farm"), sensor_tags: &SensorTags::default() };
    let lines = |body: &[u8], out: &mut _| line_protocol::decode(body, options, out);
    check(r#"m,sensor=s\ #,location=Zürich v=1.5,n=9007199254740993i,t="a\"b" 1700000000"#, lines);

    let native = |body: &[u8], out: &mut _| json::decode(body, clock, out);
    check(
        r#"{"sensor":"s#","time":"2023-11-14T22:13:20.5+01:00","values":{"v":"1.5","t":"\u00e9"}}"#,
        native,
    );
    check(r#"{"device_id":"s#","ts":#,"field":"v","value":1}"#, native);
    check(r#"{"bn":"s#","n":"v","t":1.7e9,"v":1}"#, |body, out| json::senml::decode(body, clock, out));

    let mapping: Mapping =
        toml::from_str("sensor = ['a', 'b.c']\ntime = 't'\ntime_zone = 'UTC'\nvalues = ''").unwrap();
    let options = mapping::Options { clock, zone: &Zone::default(), sent: Sent::Unknown };
    check(r#"{"a":"s#","b":{"c":1,"d":[2]},"t":"2023-11-14 22:13:20"}"#, |body, out| {
        mapping.decode(body, options, out)
    });
}

#[test]
fn a_line_of_endless_missing_values_takes_bounded_memory() {
    let (line, mut out) = (format!("m {}v=1", "a=nan,".repeat(200_000)), Decoded::new(0, usize::MAX));
    let options = line_protocol::Options {
        clock: Clock::new(None),
        database: None,
        sensor_tags: &SensorTags::default(),
    };
    LARGEST.set(0);
    line_protocol::decode(line.as_bytes(), options, &mut out).unwrap();
    assert_eq!((out.batch.readings(), out.batch.missing_values()), (1, 200_000));
    assert!(LARGEST.get() < 1 << 19, "{} bytes", LARGEST.get());
}
