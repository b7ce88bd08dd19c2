//! Statistics and raw exports of a month of readings, loaded once.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use weir_load_tests::{Fleet, HOUR_MS, MINUTE_MS, Process, Reading, Total};

use super::meter::Meter;
use super::{Workload::Queries, after_warm_up, in_batches, verify};
use crate::options::Options;
use crate::table::Figure;
use crate::target::answer::{Rollup, Scope, Timed};
use crate::target::export::{self, Totals};
use crate::target::{SAMPLE_EVERY, Target};

/// An idle server uses less than this share of a core.
const IDLE_CPU: f64 = 0.1;
const MAX_SETTLING: Duration = Duration::from_secs(900);

pub fn run(target: &mut dyn Target, options: &Options) -> Result<Vec<Figure>> {
    let fleet = options.fleet(Queries);
    let sent = Sent { fleet: &fleet, sensors: options.sensors(Queries) };
    let readings = 0..fleet.readings().len();
    in_batches(readings.clone(), options.connections(Queries), options, |_, batch| {
        target.write(&target.encode(&mut fleet.slice(batch))?)
    })?;
    target.flush()?;
    let verified = verify(target, &fleet, readings)?;
    target.prepare_for_queries()?;
    settle(target, Duration::from_secs(options.idle_seconds))?;

    let subjects = sent.subjects(1 + options.runs(Queries));
    let mut figures = after_warm_up(&subjects, |subject| statistics(target, &sent, subject))?;
    figures.extend(after_warm_up(&subjects, |subject| exports(target, &sent, subject))?);
    figures.push(verified);
    Ok(figures)
}

/// Waits until background work has stopped for `idle`.
fn settle(target: &dyn Target, idle: Duration) -> Result<()> {
    let start = Instant::now();
    let mut busy_at = start;
    while busy_at.elapsed() < idle {
        ensure!(start.elapsed() < MAX_SETTLING + idle, "still busy {MAX_SETTLING:?} after loading");
        let meter = Meter::start(target)?;
        thread::sleep(Duration::from_secs(1));
        if meter.read()?.cpu_seconds() > IDLE_CPU {
            busy_at = Instant::now();
        }
    }
    Ok(())
}

fn statistics(target: &dyn Target, sent: &Sent, subject: Reading) -> Result<Vec<Figure>> {
    let location = Scope::Location(subject);
    let mut figures = Vec::new();
    for (heading, scope) in [
        ("hourly statistics, one sensor, ms", Scope::Sensor(subject)),
        ("hourly statistics, each sensor of a location, ms", location),
    ] {
        let timed = target.hourly(sent.fleet, scope)?;
        timed.answer.verify(&sent.hourly(scope)).context(heading)?;
        figures.push(Figure::new(heading, timed.ms(), 1).time_beside_weir());
    }
    if let Some(timed) = target.daily(sent.fleet, location)? {
        let heading = "daily statistics of a location as a whole, ms";
        timed.answer.verify(&sent.daily(location)).context(heading)?;
        figures.push(Figure::new(heading, timed.ms(), 1));
    }
    Ok(figures)
}

fn exports(target: &mut dyn Target, sent: &Sent, subject: Reading) -> Result<Vec<Figure>> {
    let location = Scope::Location(subject);
    let totals = sent.totals(location);
    let mut figures = Vec::new();
    for export in target.exports(sent.fleet, location) {
        // A server that has been at work would reuse memory that it has kept.
        let is_fresh = target.restart()?;
        let (timed, extra_bytes) =
            with_extra_memory(target.process(), || Timed::get(target.http()?, &export.path))?;
        let name = format!("export as {}", export.format);
        export.shape.verify(&timed.answer.body, &totals).context(name.clone())?;
        let rate = timed.per_second(export::values(&totals) as usize);
        figures.push(Figure::new(format!("{name}, values/s"), rate, 0).compared());
        if is_fresh {
            figures.push(Figure::new(format!("{name}, extra memory, MB"), extra_bytes as f64 / 1e6, 0));
        }
    }
    Ok(figures)
}

/// Also returns the most by which the process's resident memory grew during `work`.
fn with_extra_memory<T>(process: &Process, work: impl FnOnce() -> Result<T>) -> Result<(T, u64)> {
    let before = process.usage()?.resident_bytes;
    let working = AtomicBool::new(true);
    thread::scope(|scope| {
        let sampler = scope.spawn(|| -> Result<u64> {
            let mut most = before;
            while working.load(Relaxed) {
                thread::sleep(SAMPLE_EVERY);
                most = most.max(process.usage()?.resident_bytes);
            }
            Ok(most - before)
        });
        let outcome = work();
        working.store(false, Relaxed);
        Ok((outcome?, sampler.join().expect("the sampler panicked")?))
    })
}

/// The right answers, worked out from the fleet.
pub struct Sent<'a> {
    pub fleet: &'a Fleet,
    pub sensors: usize,
}

impl<'a> Sent<'a> {
    /// A reading from each of `count` sensors, going round the locations.
    fn subjects(&self, count: usize) -> Vec<Reading<'a>> {
        let mut sensors: Vec<_> = self.fleet.readings().take(self.sensors).collect();
        sensors.sort_by_key(Reading::location);
        let mut locations: Vec<_> = sensors.chunk_by(|a, b| a.location() == b.location()).collect();
        // The last location may be short of sensors, and so quicker.
        let full = locations.iter().map(|sensors| sensors.len()).max();
        locations.retain(|sensors| Some(sensors.len()) == full);
        let subject = |turn: usize| {
            let sensors = locations[turn % locations.len()];
            sensors[turn / locations.len() % sensors.len()]
        };
        (0..count).map(subject).collect()
    }

    /// Each sensor's position in the fleet's order.
    fn members(&self, scope: Scope) -> Vec<usize> {
        (0..self.sensors).filter(|&sensor| scope.covers(self.fleet.reading(sensor))).collect()
    }

    /// Calls `take` with each field, each step's start, and the values of `members` in that step.
    fn each_step(&self, members: &[usize], step_ms: i64, mut take: impl FnMut(&str, i64, &[f64])) {
        let Self { fleet, sensors } = *self;
        let minute = |time_ms: i64| ((time_ms.min(fleet.end_ms()) - fleet.start_ms()) / MINUTE_MS) as usize;
        for time_ms in (fleet.start_ms()..fleet.end_ms()).step_by(step_ms as usize) {
            let mut columns = vec![Vec::new(); fleet.fields().len()];
            for minute in minute(time_ms)..minute(time_ms + step_ms) {
                for member in members {
                    let values = fleet.reading(minute * sensors + member).values();
                    columns.iter_mut().zip(values).for_each(|(column, (_, value))| column.push(value));
                }
            }
            fleet.fields().iter().zip(columns).for_each(|(field, values)| take(field, time_ms, &values));
        }
    }

    pub fn hourly(&self, scope: Scope) -> Rollup {
        let mut rollup = Rollup::default();
        for member in self.members(scope) {
            let sensor = self.fleet.reading(member).sensor();
            self.each_step(&[member], HOUR_MS, |field, time_ms, values| {
                rollup.summarize(sensor, field, time_ms, values);
            });
        }
        rollup
    }

    fn daily(&self, scope: Scope) -> Rollup {
        let mut rollup = Rollup::default();
        self.each_step(&self.members(scope), 24 * HOUR_MS, |field, time_ms, values| {
            rollup.summarize(scope.tag().1, field, time_ms, values);
        });
        rollup
    }

    pub fn totals(&self, scope: Scope) -> Totals {
        let mut totals = Totals::new();
        self.each_step(&self.members(scope), HOUR_MS, |field, _, values| {
            let Total { count, sum } = totals.entry(field.to_owned()).or_default();
            *count += values.len() as u64;
            *sum += values.iter().sum::<f64>();
        });
        totals
    }
}
