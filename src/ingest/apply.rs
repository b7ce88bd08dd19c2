//! The thread that follows the log into the buffer.
//!
//! The log is the only queue. New readings, a backlog left by an outage and a replay after a crash all
//! take this one path, in log order, and acknowledgements never wait for it.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use nix::time::ClockId;
use parking_lot::MutexGuard;
use smol_str::SmolStr;
use tokio::sync::mpsc;

use super::Ingest;
use super::checkpoints::DeletionCheckpoints;
use super::deferred::DeferredOperations;
use crate::buffer::Buffer;
use crate::reading::{Deletion, Reader, WriteTime};
use crate::wal::{Position, Record};

/// Between checks of the memory limit. Also how long queries and flushes wait for the buffer's lock.
pub(super) const VALUES_PER_LOCK: usize = 2048;
/// Operations that wait for a deletion may take `buffer.max_memory` divided by this.
const DEFERRED_MEMORY_DIVISOR: usize = 8;
/// Small records gather for this long, unless a query is waiting.
const GATHER: Duration = Duration::from_millis(10);
/// When the cores are all busy, acknowledging comes first.
#[cfg(target_os = "linux")]
const NICENESS: i32 = 10;
/// After each this much log, the flush looks for due buckets: a bulk load makes many between its ticks.
const STRIDE_BYTES: u64 = 8 << 20;
/// MongoDB has no such priority. So a burst that keeps the cores busy waits in the log, with a pause
/// after each stride. One that lasts longer is a load, and the flush has to keep up with it.
const MAX_BURST: Duration = Duration::from_secs(2);
const BURST_PAUSE: Duration = Duration::from_millis(100);
const IDLE: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

impl Ingest {
    /// Sends each sensor to `deleting` when it gets a queue of deferred operations.
    pub(super) fn follow_log(&self, deleting: &mpsc::UnboundedSender<SmolStr>) -> anyhow::Result<()> {
        _ = self.applier.set(thread::current());
        // SAFETY: it takes no pointer. On Linux it applies to this thread alone.
        #[cfg(target_os = "linux")]
        unsafe {
            libc::nice(NICENESS)
        };
        let (mut log, checkpoints) = (self.wal.reader(), self.checkpoints.lock().clone());
        let cores = thread::available_parallelism().map_or(1, usize::from) as u32;
        let mut burst = None::<Instant>;
        while !self.stop.is_cancelled() {
            match log.next_record() {
                Ok(Some(record @ Record { payload, end, commit_time })) => {
                    let at = || format!("the log record that ends at position {}", end.0);
                    match Deletion::from_record(payload).with_context(at)? {
                        Some(deletion) if checkpoints.covers(&deletion.sensor, end) => {}
                        Some(deletion) => {
                            self.defer_deletion(deletion, WriteTime(commit_time), end, deleting)
                        }
                        None => self.apply(&record, &checkpoints).with_context(at)?,
                    }
                    if self.stop.is_cancelled() {
                        break;
                    }
                    if self.note_applied(end).0 / STRIDE_BYTES < end.0 / STRIDE_BYTES {
                        self.wake_flusher.notify_one();
                        burst = burst
                            .filter(|began| began.elapsed() < MAX_BURST && self.give_way(BURST_PAUSE, cores));
                    }
                }
                Ok(None) => {
                    self.note_applied(log.position());
                    log.wait(IDLE);
                    burst = self.give_way(GATHER, cores).then(Instant::now);
                }
                Err(error) => {
                    tracing::error!("the log can't be read: {error}; trying again");
                    thread::sleep(RETRY_PAUSE);
                }
            }
        }
        Ok(())
    }

    /// Returns how far the log was applied before.
    fn note_applied(&self, position: Position) -> Position {
        let mut before = position;
        // Waking nobody takes as long as applying a reading. Whoever subscribes later finds the new value.
        self.applied.send_if_modified(|applied| {
            before = std::mem::replace(applied, position);
            before != position && self.is_awaited()
        });
        before
    }

    /// Pauses, unless someone waits or the log could fill. True if weir kept a third of the cores busy meanwhile.
    fn give_way(&self, pause: Duration, cores: u32) -> bool {
        if self.is_awaited() || self.unapplied_bytes() > self.wal.max_bytes() / 8 {
            return false;
        }
        let cpu = || ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from);
        let before = cpu();
        thread::park_timeout(pause);
        cpu() > before + pause * cores / 3
    }

    fn defer_deletion(
        &self,
        deletion: Deletion,
        write_time: WriteTime,
        end: Position,
        deleting: &mpsc::UnboundedSender<SmolStr>,
    ) {
        let sensor = deletion.sensor.clone();
        if self.wait_for_room().is_some() && self.deferred.lock().push_deletion(end, deletion, write_time) {
            // The receiver ends only at shutdown, and the deletion is still in the log then.
            _ = deleting.send(sensor);
        }
    }

    fn apply(
        &self,
        &Record { payload, end, commit_time }: &Record,
        checkpoints: &DeletionCheckpoints,
    ) -> anyhow::Result<()> {
        // An empty record only tested whether the log can be written.
        if payload.is_empty() {
            return Ok(());
        }
        let mut reader = Reader::new(payload)?.with_acknowledgement_time(WriteTime(commit_time));
        let is_replay = end <= self.replay_end;
        while !reader.is_done()
            && let Some(mut buffer) = self.wait_for_room()
        {
            let (mut deferred, now, mut values) = (self.deferred.lock(), self.now(), 0);
            while values < VALUES_PER_LOCK
                && self.has_room_in(&buffer, &deferred)
                && let Some(reading) = reader.next_reading()?
            {
                values += reading.values.len();
                if is_replay && checkpoints.covers(reading.sensor, end) {
                    continue;
                }
                match deferred.has_sensor(reading.sensor) {
                    true => deferred.push_reading(end, reading),
                    false => buffer.apply(reading, end, now),
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn has_room_in(&self, buffer: &Buffer, deferred: &DeferredOperations) -> bool {
        buffer.memory_bytes() < self.max_memory
            && deferred.get_memory_bytes() < self.max_memory / DEFERRED_MEMORY_DIVISOR
    }

    /// Returns `None` at shutdown.
    fn wait_for_room(&self) -> Option<MutexGuard<'_, Buffer>> {
        let mut buffer = self.buffer.lock();
        while !self.has_room_in(&buffer, &self.deferred.lock()) {
            self.wake_flusher.notify_one();
            self.has_room.wait_for(&mut buffer, IDLE);
            if self.stop.is_cancelled() {
                return None;
            }
        }
        Some(buffer)
    }
}
