//! The thread that writes and syncs queued records, a group at a time.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::{counter, histogram};

use super::{AppendError, Position, Queued, Shared, segment};
use crate::disk;

/// A sync costs as much CPU as a dozen small requests. With this many senders waiting on each,
/// syncs are spaced out so that groups grow. Fewer senders never wait.
const CROWD: usize = 8;
const CROWDED_SYNC_INTERVAL: Duration = Duration::from_micros(500);
/// Bounds the wait for the next tick if the clock is stopped.
const MAX_TICK_WAIT: Duration = Duration::from_millis(1);
const WRITE_BUFFER_BYTES: usize = 64 << 10;
/// A sync that needn't record a longer file takes half as long. So once a segment has this much, small
/// records find it filled this far ahead.
static ZEROS: [u8; 256 << 10] = [0; _];

/// The segment that takes writes.
pub struct Active {
    pub start: Position,
    file: File,
    /// How far the file has been filled with zeros.
    zeroed: u64,
}

pub fn run(shared: &Shared, segment_bytes: u64) {
    let sync_seconds = histogram!("weir_log_sync_seconds");
    let failures = counter!("weir_log_write_failures_total");
    let mut group = Vec::new();
    while take_group(shared, &mut group) {
        let started = Instant::now();
        let now = (shared.clock)();
        let outcome = commit(shared, &group, now, segment_bytes);
        sync_seconds.record(started.elapsed());
        failures.increment(outcome.is_err().into());

        // A sync nearly always takes longer than a tick.
        while (shared.clock)() == now && started.elapsed() < MAX_TICK_WAIT {
            std::thread::yield_now();
        }
        let is_crowded = group.len() >= CROWD;
        for queued in group.drain(..) {
            // The sender may have hung up. Its record is stored all the same.
            let _ = queued.done.send((outcome.clone(), queued.record));
        }
        if is_crowded {
            std::thread::sleep(CROWDED_SYNC_INTERVAL.saturating_sub(started.elapsed()));
        }
    }
}

/// False once the log is closed and drained.
fn take_group(shared: &Shared, group: &mut Vec<Queued>) -> bool {
    let mut queue = shared.queue.lock();
    shared.queued.wait_while(&mut queue, |queue| queue.records.is_empty() && !queue.closed);
    std::mem::swap(group, &mut queue.records);
    !group.is_empty()
}

fn commit(shared: &Shared, group: &[Queued], now: i64, segment_bytes: u64) -> Result<(), AppendError> {
    let bytes: u64 = group.iter().map(|queued| queued.header.frame_bytes()).sum();
    let mut active = shared.active.lock();
    let files = shared.files.lock();
    let (from, commit_time) = (files.end, files.last_commit_time.max(now));
    drop(files);
    let reusable = active.take().filter(|active| from.0 - active.start.0 < segment_bytes);
    let written = reusable.map_or_else(|| create(shared, from), Ok).and_then(|mut segment| {
        let end = from.0 - segment.start.0 + bytes;
        if bytes <= WRITE_BUFFER_BYTES as u64 && end > segment.zeroed.max(ZEROS.len() as u64) {
            let ahead = &ZEROS[..ZEROS.len().min(segment_bytes.saturating_sub(end) as usize)];
            // Without room for these, the records may still fit.
            segment.zeroed = end + segment.file.write_at(ahead, end).unwrap_or(0) as u64;
        }
        if let Err(error) = write(&segment.file, from, commit_time, group) {
            // Best effort: if refused records stay, the next segment's start cuts them off.
            let _ = segment.file.set_len(from.0 - segment.start.0);
            return Err(error);
        }
        Ok(active.insert(segment).start)
    });

    let mut files = shared.files.lock();
    let mut queue = shared.queue.lock();
    queue.bytes -= bytes;
    let was_failing = matches!(queue.trouble, Some(AppendError::Io(_)));
    let outcome = written.map_err(|error| AppendError::Io(Arc::new(error))).map(|start| {
        if start == from {
            files.starts.push_back(start);
        }
        files.end.0 += bytes;
        files.last_commit_time = files.last_commit_time.max(commit_time);
        queue.file_bytes = files.bytes();
    });
    if was_failing || outcome.is_err() {
        queue.trouble = outcome.clone().err();
    }
    drop((queue, files));
    shared.grown.notify_one();
    match &outcome {
        Err(error) if !was_failing => tracing::error!("{error}; refusing readings until it can"),
        Ok(()) if was_failing => tracing::info!("the log can be written again"),
        _ => {}
    }
    outcome
}

/// A file of this name can exist only if nothing in it was ever synced.
fn create(shared: &Shared, start: Position) -> io::Result<Active> {
    let file = File::create(segment::path(&shared.dir, start))?;
    disk::sync_dir(&shared.dir)?;
    Ok(Active { start, file, zeroed: 0 })
}

fn write(file: &File, mut position: Position, commit_time: i64, group: &[Queued]) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(WRITE_BUFFER_BYTES, file);
    for queued in group {
        out.write_all(&queued.header.encode(position, commit_time))?;
        out.write_all(&queued.record)?;
        position.0 += queued.header.frame_bytes();
    }
    out.flush()?;
    file.sync_data()
}
