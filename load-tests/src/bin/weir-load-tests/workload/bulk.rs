//! Hours of readings in large requests, as fast as the target takes them.

use std::io::Write;
use std::ops::Range;
use std::sync::OnceLock;
use std::time::Instant;

use anyhow::Result;
use fastrand::Rng;
use flate2::Compression;
use flate2::write::GzEncoder;
use weir_load_tests::{Fleet, Reading};

use super::meter::Meter;
use super::{THREADS, Workload, Workload::Bulk, in_batches, in_parallel, verify};
use crate::options::Options;
use crate::table::Figure;
use crate::target::answer::Timed;
use crate::target::{Target, WRITE_PATH};

pub fn run(target: &dyn Target, options: &Options) -> Result<Vec<Figure>> {
    let mut fleet =
        options.fleet(Bulk).with_full_precision(options.full_precision).with_long_tags(options.long_tags);
    if options.shuffled {
        fleet = fleet.rearranged(|order| Rng::with_seed(options.seed).shuffle(order));
    }
    let requests = requests(&fleet, 0..fleet.readings().len(), options, |readings| {
        let request = target.encode(readings)?;
        if options.gzip { gzip(&request) } else { Ok(request) }
    })?;

    let meter = Meter::start(target)?;
    let start = Instant::now();
    let in_time = || target.time_limit().is_none_or(|limit| start.elapsed() < limit);
    let send = |index: usize| match options.gzip {
        true => target.post(WRITE_PATH, &[("Content-Encoding", "gzip")], &requests[index]),
        false => target.write(&requests[index]),
    };
    let sent = in_parallel(options.connections(Bulk), requests.len(), in_time, send)?;
    let acknowledged = start.elapsed();
    target.flush()?;
    let stored = start.elapsed();
    let cost = meter.read()?;

    let readings = fleet.readings().len().min(sent * options.batch);
    let rate = |heading, seconds| Figure::new(heading, readings as f64 / seconds, 0).compared();
    let mut figures = vec![
        rate("readings/s acknowledged", acknowledged.as_secs_f64()),
        rate("readings/s stored", stored.as_secs_f64()),
        verify(target, &fleet, 0..readings)?,
    ];
    figures.extend(cost.cpu());
    figures.extend(cost.memory());
    if let Some(buckets) = target.buckets() {
        let revisions = buckets.revisions_from(fleet.start_ms())?;
        let count = revisions.count as f64;
        figures.push(Figure::new("MongoDB writes per bucket", cost.mongodb_writes / count, 2));
        figures.push(Figure::new("mean `rev`", revisions.sum / count, 2));
    }
    Ok(figures)
}

fn gzip(request: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(request)?;
    Ok(encoder.finish()?)
}

/// Readings encoded before the clock starts.
pub fn requests<'a>(
    fleet: &'a Fleet,
    indexes: Range<usize>,
    options: &Options,
    encode: impl Fn(&mut dyn Iterator<Item = Reading<'a>>) -> Result<Vec<u8>> + Sync,
) -> Result<Vec<Vec<u8>>> {
    let requests = vec![OnceLock::new(); indexes.len().div_ceil(options.batch)];
    in_batches(indexes, THREADS, options, |number, batch| {
        encode(&mut fleet.slice(batch)).map(|request| _ = requests[number].set(request))
    })?;
    Ok(requests.into_iter().filter_map(OnceLock::into_inner).collect())
}

/// Times `requests` until they are stored.
pub fn store(
    target: &dyn Target,
    requests: &[Vec<u8>],
    workload: Workload,
    options: &Options,
) -> Result<Timed<()>> {
    Timed::of(|| {
        let send = |index: usize| target.write(&requests[index]);
        in_parallel(options.connections(workload), requests.len(), || true, send)?;
        target.flush()
    })
}
