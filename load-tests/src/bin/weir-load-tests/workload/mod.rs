//! What the targets are put through.

pub mod bulk;
mod caption;
pub mod history;
pub mod import;
pub mod json;
pub mod late;
pub mod listings;
pub mod live;
mod meter;
pub mod million;
pub mod posts;
pub mod queries;
pub mod restart;
pub mod rivers;
mod swarm;
pub mod udp;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use weir_load_tests::{Fleet, Reading};

use crate::options::Options;
use crate::table::Figure;
use crate::target::{Kind, Target, WRITE_PATH, lines};

/// For work outside the timed part.
const THREADS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Workload {
    /// Hours of readings in large requests, as fast as they are taken
    Bulk,
    /// One reading per request, on many connections
    Posts,
    /// A fleet in real time for over an hour; weir only
    Live,
    /// Hourly statistics and raw exports of a month of readings
    Queries,
    /// The sensors, locations and latest values of a large fleet; weir only
    Listings,
    /// The bulk load as JSON, beside line protocol; weir only
    Json,
    /// A CSV file through `weir import` and VictoriaMetrics' CSV import
    Import,
    /// The highest rate of one-reading datagrams with under 0.01% loss
    Udp,
    /// A million sensors in real time across the top of an hour; weir only
    Million,
    /// What a year of 90 sensors takes in MongoDB; weir only
    Rivers,
    /// One new reading into each stored bucket, beside a `$push` upsert each
    Late,
    /// A start with ten million readings in the log; weir only
    Restart,
    /// The bulk load on history far larger than MongoDB's cache, and on none; weir only
    History,
}

impl Workload {
    pub fn suits(self, kind: Kind, options: &Options) -> bool {
        match kind {
            Kind::Weir => true,
            Kind::WeirPacked => self != Self::Live,
            Kind::VictoriaMetrics => {
                matches!(self, Self::Bulk | Self::Posts | Self::Queries | Self::Import | Self::Udp)
            }
            Kind::Influxdb => {
                matches!(self, Self::Bulk | Self::Queries) || self == Self::Posts && !options.tls
            }
            Kind::TimeSeries => self == Self::Queries || self == Self::Bulk && !options.gzip,
            Kind::PushUpserts => self == Self::Late,
            Kind::EmptyHandler => self == Self::Posts && !options.tls,
        }
    }

    /// Whether its runs share one loaded target.
    pub fn loads_once(self) -> bool {
        matches!(self, Self::Queries | Self::Listings | Self::History)
    }
}

/// Fails unless the target holds these of the fleet's readings, and nothing else.
fn verify(target: &dyn Target, fleet: &Fleet, readings: Range<usize>) -> Result<Figure> {
    let check = |index: usize| {
        let field = &fleet.fields()[index];
        let (sent, stored) = (fleet.total(index, readings.clone()), target.total(fleet, field)?);
        ensure!(sent.matches(&stored), "{field}: sent {sent:?}, but read back {stored:?}");
        Ok(())
    };
    in_parallel(THREADS, fleet.fields().len(), || true, check)?;
    Ok(Figure::new("readings verified", readings.len() as f64, 0))
}

/// The figures from a run for each of `subjects` but the first.
fn after_warm_up<'a>(
    subjects: &[Reading<'a>],
    mut measure: impl FnMut(Reading<'a>) -> Result<Vec<Figure>>,
) -> Result<Vec<Figure>> {
    let runs = subjects.iter().map(|&subject| measure(subject)).collect::<Result<Vec<_>>>()?;
    Ok(runs[1..].concat())
}

/// Sends line protocol, untimed, making each request when its turn comes.
fn load<'a>(
    target: &dyn Target,
    indexes: Range<usize>,
    options: &Options,
    reading: impl Fn(usize) -> Reading<'a> + Sync,
) -> Result<()> {
    in_batches(indexes, THREADS, options, |_, batch| {
        target.post(WRITE_PATH, &[], &lines(&mut batch.map(&reading)))
    })
}

/// Gives `job` each request's number, and its share of `indexes`.
fn in_batches(
    indexes: Range<usize>,
    threads: usize,
    options: &Options,
    job: impl Fn(usize, Range<usize>) -> Result<()> + Sync,
) -> Result<()> {
    let start = |number| indexes.end.min(indexes.start + number * options.batch);
    let job = |number| job(number, start(number)..start(number + 1));
    in_parallel(threads, indexes.len().div_ceil(options.batch), || true, job).map(drop)
}

/// Hands out `0..jobs` in order to `threads` threads, until a job fails or `more` says no. Returns
/// how many were done, which are always the first.
fn in_parallel(
    threads: usize,
    jobs: usize,
    more: impl Fn() -> bool + Sync,
    job: impl Fn(usize) -> Result<()> + Sync,
) -> Result<usize> {
    let (next, failed) = (AtomicUsize::new(0), AtomicBool::new(false));
    let work = || -> Result<()> {
        while more() && !failed.load(Relaxed) {
            let index = next.fetch_add(1, Relaxed);
            if index >= jobs {
                break;
            }
            job(index).inspect_err(|_| failed.store(true, Relaxed))?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("a sender panicked"))
    })?;
    Ok(next.into_inner().min(jobs))
}
