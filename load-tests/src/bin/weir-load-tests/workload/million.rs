//! A large fleet in real time across the top of an hour, when every bucket is flushed within a minute.

use std::time::{Duration, Instant};

use anyhow::Result;
use weir_load_tests::{HOUR_MS, MINUTE_MS, now_ms};

use super::meter::Meter;
use super::swarm::{Swarm, percentile_ms};
use super::{Workload::Million, load, verify};
use crate::options::Options;
use crate::table::Figure;
use crate::target::{Access, Target};

/// Leaves the buffer the hour's last ten minutes, which is the default `flush.max_staleness`.
pub const STORED_MINUTES: usize = 50;
pub const FIRST_LIVE_MINUTE: usize = 59;
const WINDOW_S: usize = 10;

pub fn run(target: &mut dyn Target, options: &Options) -> Result<Vec<Figure>> {
    let (sensors, minutes) = (options.sensors(Million), options.minutes(Million));
    // Ahead of the clock, so that weir doesn't take the hour to be over before its sensors do.
    let hour_ms = (now_ms() / HOUR_MS + 1) * HOUR_MS;
    let fleet =
        options.fleet_lasting(Million, (FIRST_LIVE_MINUTE + minutes).div_ceil(60)).starting_at(hour_ms);
    let [stored, buffered, all] =
        [STORED_MINUTES, FIRST_LIVE_MINUTE, FIRST_LIVE_MINUTE + minutes].map(|minutes| minutes * sensors);

    // A sensor at a time, which costs one write for each bucket however few fit in the buffer.
    let by_sensor = |index| fleet.reading(index % STORED_MINUTES * sensors + index / STORED_MINUTES);
    load(target, 0..stored, options, by_sensor)?;
    target.flush()?;
    target.restart()?;
    load(target, stored..buffered, options, |index| fleet.reading(index))?;
    target.prepare_for_queries()?;
    let http = target.http()?;
    weir_load_tests::eventually(
        "the log is applied",
        || Ok(http.metric("weir_log_unapplied_bytes")? == 0.0),
    )?;
    let buckets_before = http.metric("weir_buffer_buckets")?;

    let swarm = Swarm::connect(http.address(), options.connections(Million), &Access::default(), false)?;
    let mut by_second = vec![Vec::new(); minutes * 60];
    let meter = Meter::start(target)?;
    let (start, start_ms) = (Instant::now(), hour_ms + FIRST_LIVE_MINUTE as i64 * MINUTE_MS);
    let due = |time_ms: i64| start + Duration::from_millis(time_ms.abs_diff(start_ms));
    let readings = fleet.slice(buffered..all).map(|reading| (reading, Some(due(reading.time_ms()))));
    swarm.post(readings, |due, latency| by_second[(due - start).as_secs() as usize].push(latency))?;
    let (cost, peak_bytes) = (meter.read()?, target.process().usage()?.peak_resident_bytes);
    let buckets_after = http.metric("weir_buffer_buckets")?;
    target.flush()?;

    let windows = by_second.windows(WINDOW_S).map(<[_]>::concat).enumerate();
    let windows = windows.filter(|(_, latencies)| !latencies.is_empty());
    let p99s = windows.map(|(second, mut latencies)| (second, percentile_ms(&mut latencies, 99)));
    let (worst_second, worst_p99) = p99s.max_by(|a, b| a.1.total_cmp(&b.1)).expect("readings were sent");
    let mut latencies = by_second.concat();
    let mut figures = vec![
        Figure::new("peak memory of weir alone, MB", peak_bytes as f64 / 1e6, 0),
        Figure::new("p50 latency, ms", percentile_ms(&mut latencies, 50), 1),
        Figure::new("p99 latency, ms", percentile_ms(&mut latencies, 99), 1),
        Figure::new(format!("p99 latency in the worst {WINDOW_S} s, ms"), worst_p99, 1),
        Figure::new("those begin at second (the hour turns at 60)", worst_second as f64, 0),
        Figure::new("greatest latency, ms", percentile_ms(&mut latencies, 100), 1),
        Figure::new("buckets in the buffer at the start", buckets_before, 0),
        Figure::new("buckets in the buffer at the end", buckets_after, 0),
        Figure::new("MongoDB writes meanwhile", cost.mongodb_writes, 0),
        verify(target, &fleet, 0..all)?,
    ];
    figures.extend(cost.cpu());
    Ok(figures)
}
