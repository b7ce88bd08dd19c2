//! A fleet in real time: how often weir writes a bucket, and how far MongoDB lags meanwhile.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{iter, thread};

use anyhow::{Context, Result};
use weir_load_tests::{HOUR_MS, now_ms};

use super::meter::Meter;
use super::{Workload::Live, in_parallel, verify};
use crate::options::Options;
use crate::table::Figure;
use crate::target::{Buckets, Target};

/// The lag is low by at most this. Each look scans the collection, at some cost to `mongod`.
const LOOK_EVERY: Duration = Duration::from_secs(2);

/// When each of a sensor's readings was acknowledged.
type Ledger = Mutex<HashMap<String, Vec<Instant>>>;

pub fn run(target: &dyn Target, options: &Options) -> Result<Vec<Figure>> {
    let buckets = target.buckets().context("only weir has buckets")?;
    // Times run ahead of the clock by a constant, so that a bucket's hour starts with the run.
    let hour_ms = (now_ms() / HOUR_MS + 1) * HOUR_MS;
    let fleet = options.fleet_lasting(Live, options.minutes(Live).div_ceil(60)).starting_at(hour_ms);
    let readings = options.sensors(Live) * options.minutes(Live);

    let ledger = Ledger::default();
    let meter = Meter::start(target)?;
    let start = Instant::now();
    let send = |index| {
        let reading = fleet.reading(index);
        let due = Duration::from_millis((reading.time_ms() - hour_ms).try_into()?);
        thread::sleep(due.saturating_sub(start.elapsed()));
        target.write(&target.encode(&mut iter::once(reading))?)?;
        let mut ledger = ledger.lock().unwrap();
        ledger.entry(Buckets::sensor_name(&reading)).or_default().push(Instant::now());
        Ok(())
    };
    let watching = AtomicBool::new(true);
    let greatest_lag = thread::scope(|scope| {
        let watcher = scope.spawn(|| -> Result<Duration> {
            let mut greatest = Duration::ZERO;
            while watching.load(Relaxed) {
                greatest = greatest.max(lag(buckets, &ledger)?);
                thread::sleep(LOOK_EVERY);
            }
            Ok(greatest)
        });
        let watched = || !watcher.is_finished();
        let outcome =
            in_parallel(options.connections(Live), readings, watched, send).and_then(|_| target.flush());
        watching.store(false, Relaxed);
        outcome.and(watcher.join().expect("the watcher panicked"))
    })?;
    let cost = meter.read()?;

    // `mongod` doesn't count by hour, so later hours' writes are taken off by their `rev`.
    let all = buckets.revisions_from(hour_ms)?;
    let later = buckets.revisions_from(hour_ms + HOUR_MS)?;
    let per_bucket = |writes: f64| (writes - later.sum) / (all.count - later.count) as f64;
    let mut figures = vec![
        Figure::new("MongoDB writes per bucket, first hour", per_bucket(cost.mongodb_writes), 2),
        Figure::new("mean `rev`, first hour", per_bucket(all.sum), 2),
        Figure::new("greatest lag of MongoDB, s", greatest_lag.as_secs_f64(), 0),
        verify(target, &fleet, 0..readings)?,
    ];
    figures.extend(cost.memory());
    Ok(figures)
}

/// How long ago the oldest reading that MongoDB lacks was acknowledged.
fn lag(buckets: &Buckets, ledger: &Ledger) -> Result<Duration> {
    let asked = Instant::now();
    let stored = buckets.readings_by_sensor()?;
    let ledger = ledger.lock().unwrap();
    let first_missing = ledger
        .iter()
        .filter_map(|(sensor, acknowledged)| acknowledged.get(stored.get(sensor).copied().unwrap_or(0)));
    Ok(first_missing.min().map_or(Duration::ZERO, |&at| asked.saturating_duration_since(at)))
}
