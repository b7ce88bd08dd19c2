use std::time::Duration;

use itertools::Itertools;

use super::*;
use crate::bucket::Point;
use crate::reading::Value;
use crate::reading::time::HOUR_MS;

const START_MS: i64 = 500_000 * HOUR_MS;
const POLICY: Policy =
    Policy { max_staleness: Duration::from_secs(600), pressure: Pressure::None, through: None };

fn at(ms: i64) -> Moment {
    Moment { ms: ms as u64, hour: Hour::of(START_MS + ms) }
}

/// Applies a reading measured `time_ms` after the start. Its pin is the time of its arrival.
fn apply(buffer: &mut Buffer, sensor: i64, time_ms: i64, now_ms: i64) {
    let (sensor, time_ms) = (&sensor.to_string(), START_MS + time_ms);
    let reading = Reading {
        sensor,
        time_ms,
        fields: vec!["v"],
        values: vec![Value::Number(1.0)],
        ..Reading::default()
    };
    buffer.apply(&reading, Position(now_ms as u64), at(now_ms));
}

fn flush(buffer: &mut Buffer, policy: &Policy, now_ms: i64) -> Vec<Taken> {
    let taken = buffer.take_due(policy, at(now_ms), usize::MAX);
    buffer.evict(&taken);
    taken
}

#[test]
fn a_live_fleet_costs_few_writes_and_never_lags_past_the_limit() {
    const SENSORS: i64 = 600;
    let (mut buffer, mut writes) = (Buffer::default(), BTreeMap::<Key, usize>::new());
    for now_ms in (0..2 * HOUR_MS + 180_000).step_by(2000) {
        for sensor in (now_ms / 2000 % 30..SENSORS).step_by(30) {
            apply(&mut buffer, sensor, now_ms, now_ms);
        }
        for taken in flush(&mut buffer, &POLICY, now_ms) {
            *writes.entry(taken.key).or_default() += 1;
        }
        assert!(buffer.oldest_ms().is_none_or(|oldest_ms| now_ms as u64 - oldest_ms < 600_000));
    }
    assert_eq!(writes.len() as i64, 2 * SENSORS);
    assert!(writes.values().all(|writes| (6..=7).contains(writes)), "{:?}", writes.values().max());
}

#[test]
fn a_slow_bulk_load_costs_one_write_for_each_bucket() {
    let (mut buffer, mut writes) = (Buffer::default(), 0);
    for minute in 0..180 {
        (0..100)
            .for_each(|sensor| apply(&mut buffer, sensor, minute * 60_000 - 1000 * HOUR_MS, minute * 1000));
        writes += flush(&mut buffer, &POLICY, minute * 1000).len();
    }
    assert_eq!(writes, 200);
    assert_eq!(flush(&mut buffer, &POLICY, 300_000).len(), 100, "the last hour is over and quiet");
    assert_eq!((buffer.memory_bytes(), buffer.buckets()), (0, 0));
}

#[test]
fn a_first_try_is_flushed_within_seconds() {
    let mut buffer = Buffer::default();
    apply(&mut buffer, 1, 0, 0);
    assert!(flush(&mut buffer, &POLICY, 1000).is_empty());
    assert_eq!(flush(&mut buffer, &POLICY, 2000).len(), 1);
    buffer.mark_chained(&"1".into());
    apply(&mut buffer, 1, 2000, 2000);
    assert!(flush(&mut buffer, &POLICY, 60_000).is_empty(), "a sensor with large hours gathers more first");
}

#[test]
fn a_flush_evicts_and_releases_only_what_it_took() {
    let (mut buffer, all) = (Buffer::default(), Policy { pressure: Pressure::Full, ..POLICY });
    let offsets =
        |buffer: &Buffer| buffer.snapshot("1", &(Hour(0)..Hour(i32::MAX)), &Projection::ALL)[0].1.offsets();
    apply(&mut buffer, 1, 10, 100);
    let taken = buffer.take_due(&all, at(100), usize::MAX);
    apply(&mut buffer, 1, 20, 200);
    assert!(buffer.take_due(&all, at(200), usize::MAX).is_empty(), "one flush at a time");
    assert_eq!((offsets(&buffer), buffer.flushed_through(Position(200))), (vec![10, 20], Some(Position(99))));
    buffer.evict(&taken);
    assert_eq!((offsets(&buffer), buffer.flushed_through(Position(200))), (vec![20], Some(Position(199))));
    flush(&mut buffer, &all, 300);
    assert_eq!(buffer.flushed_through(Position(200)), Some(Position(200)));
}

#[test]
fn a_large_buffer_lets_a_finished_hour_go_sooner_unless_it_has_had_stragglers() {
    let (mut buffer, brisk) = (Buffer::default(), Policy { pressure: Pressure::Brisk, ..POLICY });
    for (sensor, time_ms) in [(1, 0), (1, HOUR_MS), (2, HOUR_MS), (2, 0)] {
        apply(&mut buffer, sensor, time_ms, 0);
    }
    assert!(flush(&mut buffer, &POLICY, 500).is_empty());
    let taken = flush(&mut buffer, &brisk, 500);
    assert_eq!(taken.iter().map(|taken| taken.key.sensor.as_str()).collect::<Vec<_>>(), ["1"]);
}

#[test]
fn batches_are_runs_of_names_and_forced_ones_take_turns() {
    let (mut buffer, all) = (Buffer::default(), Policy { pressure: Pressure::Full, ..POLICY });
    let hurry = Policy { pressure: Pressure::Hurry, ..POLICY };
    let mut order = String::new();
    for now_ms in 0..8 {
        [3, 1, 4, 2].into_iter().for_each(|sensor| apply(&mut buffer, sensor, now_ms, now_ms));
        assert!(buffer.take_due(&hurry, at(now_ms), 1).is_empty());
        let taken = buffer.take_due(&all, at(now_ms), 1);
        order.extend(taken.iter().map(|taken| taken.key.sensor.as_str()));
        buffer.evict(&taken);
    }
    assert_eq!(order, "12341234");
}

#[test]
fn a_backfill_takes_turns_with_the_fleet_and_a_hastened_sensor_goes_first() {
    let (mut buffer, all) = (Buffer::default(), Policy { through: Some(Position(0)), ..POLICY });
    (0..6).for_each(|hour| apply(&mut buffer, 0, hour * HOUR_MS, 0));
    (1000..4000).for_each(|sensor| apply(&mut buffer, sensor, 0, 0));
    let next = |buffer: &mut Buffer| buffer.take_due(&all, at(0), 1).pop().map(|taken| taken.key.sensor);
    let mut order = vec![next(&mut buffer).unwrap()];
    buffer.hasten("3999");
    order.extend(std::iter::from_fn(|| next(&mut buffer)));
    let turns = |name| order.iter().positions(|sensor| sensor == name).collect_vec();
    assert_eq!((turns("0"), turns("3999"), order.len()), (vec![0, 1026, 2051, 3003], vec![1], 3004));
}

#[test]
fn a_large_fleet_leaves_its_hour_in_few_rounds_and_a_backfill_does_not_wait_for_them() {
    const SENSORS: i64 = 16_000;
    let (mut buffer, hurry) = (Buffer::default(), Policy { pressure: Pressure::Hurry, ..POLICY });
    (0..SENSORS).for_each(|sensor| apply(&mut buffer, sensor, 0, 0));
    // A tenth of the fleet moves on at each step, and the fleet rests for ten steps.
    let mut sizes = Vec::new();
    for step in 1..=20 {
        let now_ms = 100 * step;
        (SENSORS / 10 * (step - 1)..SENSORS.min(SENSORS / 10 * step))
            .for_each(|sensor| apply(&mut buffer, sensor, HOUR_MS, now_ms));
        if step == 3 {
            apply(&mut buffer, 0, -HOUR_MS, now_ms);
        }
        sizes.push(flush(&mut buffer, &hurry, now_ms).len());
    }
    let rounds = sizes.into_iter().enumerate().filter(|&(_, size)| size > 0).collect_vec();
    assert_eq!(rounds, [(0, 1600), (3, 1), (8, 12_800), (18, 1600)]);
}

#[test]
fn two_endless_backfills_keep_nobody_waiting() {
    let (mut buffer, all) = (Buffer::default(), Policy { through: Some(Position(0)), ..POLICY });
    (0..200).for_each(|step| apply(&mut buffer, step % 2, step / 2 * HOUR_MS, 0));
    let next = |buffer: &mut Buffer| buffer.take_due(&all, at(0), 1).remove(0).key.sensor;
    assert_eq!(next(&mut buffer), "0");
    apply(&mut buffer, 2, 0, 0);
    assert_eq!([(); 4].map(|()| next(&mut buffer)), ["1", "0", "1", "2"]);
}

#[test]
fn a_sensor_hastened_during_its_flush_goes_first_after_it() {
    let (mut buffer, all) = (Buffer::default(), Policy { through: Some(Position(0)), ..POLICY });
    (1..6).for_each(|sensor| apply(&mut buffer, sensor, 0, 0));
    let flushing = buffer.take_due(&all, at(0), 1);
    apply(&mut buffer, 1, 1, 0);
    buffer.hasten("1");
    assert_eq!(buffer.take_due(&all, at(0), 1)[0].key.sensor, "2");
    buffer.evict(&flushing);
    buffer.hasten("1");
    assert_eq!(buffer.take_due(&all, at(0), 1)[0].key.sensor, "1");
}

#[test]
fn the_memory_limit_counts_unshared_names_and_the_closing_of_a_large_bucket() {
    let names = (0..100).map(|index| format!("{index:040}")).collect_vec();
    let (fields, values) = (names.iter().map(String::as_str).collect(), vec![Value::Number(1.0); 100]);
    let (mut buffer, mut reading) =
        (Buffer::default(), Reading { sensor: "s", fields, values, ..Reading::default() });
    buffer.apply(&reading, Position(0), at(0));
    let first_bytes = buffer.memory_bytes();
    flush(&mut buffer, &Policy { pressure: Pressure::Full, ..POLICY }, 0);
    buffer.apply(&reading, Position(0), at(0));
    assert!(first_bytes > 100 * (40 + 32) && buffer.memory_bytes() == first_bytes, "{first_bytes}");
    for time_ms in 1..10_000 {
        reading.time_ms = time_ms;
        buffer.apply(&reading, Position(0), at(0));
    }
    assert!(buffer.memory_bytes() > 1_000_000 * (8 + size_of::<Point>()) - (1 << 20));
}
