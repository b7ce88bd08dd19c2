//! One new reading into each of many stored buckets.

use anyhow::{Context, Result, ensure};

use super::meter::Meter;
use super::{Workload::Late, bulk, load, verify};
use crate::options::Options;
use crate::table::Figure;
use crate::target::Target;

const LATE_MINUTE: usize = 30;

pub fn run(target: &dyn Target, options: &Options) -> Result<Vec<Figure>> {
    let buckets = target.buckets().context("only weir has buckets")?;
    let sensors = options.sensors(Late);
    let fleet = options
        .fleet_lasting(Late, 1)
        .rearranged(|order| order[LATE_MINUTE * sensors..].rotate_left(sensors));
    let (on_time, all) = (59 * sensors, 60 * sensors);
    load(target, 0..on_time, options, |index| fleet.reading(index))?;
    target.flush()?;
    target.prepare_for_queries()?;
    let requests = bulk::requests(&fleet, on_time..all, options, |readings| target.encode(readings))?;

    let meter = Meter::start(target)?;
    let stored = bulk::store(target, &requests, Late, options)?;
    let cost = meter.read()?;

    let documents = buckets.count()?;
    ensure!(documents == sensors as u64, "{sensors} buckets have become {documents}");
    let mut figures = vec![
        Figure::new("late readings/s stored", stored.per_second(sensors), 0).compared(),
        verify(target, &fleet, 0..all)?,
    ];
    figures.extend(cost.cpu());
    Ok(figures)
}
