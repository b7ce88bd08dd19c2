//! The bulk load on top of history that is far larger than MongoDB's cache, beside the same on none.

use anyhow::{Context, Result};

use super::{Workload::History, bulk, load, verify};
use crate::options::Options;
use crate::table::Figure;
use crate::target::{HISTORY_CACHE_GIB, Target};

/// Less than any bucket takes, so that the fleet never runs out of hours.
const MIN_BUCKET_BYTES: usize = 200;

pub fn run(
    target: &dyn Target,
    options: &Options,
    fresh: impl Fn() -> Result<Box<dyn Target>>,
) -> Result<Vec<Figure>> {
    let buckets = target.buckets().context("only weir has buckets")?;
    let (sensors, hours, runs) = (options.sensors(History), options.hours(History), options.runs(History));
    let wanted_bytes = options.times_cache * HISTORY_CACHE_GIB * f64::from(1 << 30);
    let history_hours = (wanted_bytes as usize).div_ceil(MIN_BUCKET_BYTES * sensors);
    let fleet = options.fleet_lasting(History, history_hours + (1 + runs) * hours);
    let (mut sent, step) = (0, hours * 60 * sensors);
    while buckets.sizes()?.data < wanted_bytes {
        load(target, sent..sent + step, options, |index| fleet.reading(index))?;
        target.flush()?;
        sent += step;
    }
    let mut figures = vec![Figure::new("history, uncompressed, MB", buckets.sizes()?.data / 1e6, 0)];

    for _ in 0..runs {
        // Or its checkpoint could fall in the other's time.
        target.prepare_for_queries()?;
        let readings = sent..sent + step;
        let requests = bulk::requests(&fleet, readings.clone(), options, |readings| target.encode(readings))?;
        let empty = fresh()?;
        let on_none = bulk::store(&*empty, &requests, History, options)?.per_second(step);
        verify(&*empty, &fleet, readings)?;
        drop(empty);
        let on_history = bulk::store(target, &requests, History, options)?.per_second(step);
        figures.extend([
            Figure::new("readings/s stored, empty database", on_none, 0),
            Figure::new("readings/s stored, with history", on_history, 0),
            Figure::new("with history ÷ empty", on_history / on_none, 2),
        ]);
        sent += step;
    }
    figures.push(verify(target, &fleet, 0..sent)?);
    Ok(figures)
}
