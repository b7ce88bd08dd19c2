//! Decides when due buckets leave the buffer, and how many batches of them are under way.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::Ingest;
use super::thrift::Thrift;
use crate::buffer::{Policy, Pressure, Taken};
use crate::wal::Position;

/// Enough that MongoDB has work while weir encodes the next batch and waits for the last one's journal.
const MAX_LANES: usize = 3;
/// With this much log beyond what the latest batch had seen, readings are outpacing one lane.
const BEHIND_BYTES: u64 = 16 << 20;
/// A lane holds a reply of up to 16 MiB, copies of it and a command, none of which the buffer counts.
/// So there is one, and another for each this much of the memory limit.
const MEMORY_PER_LANE: usize = 128 << 20;
const MAX_BATCH_BYTES: usize = 4 << 20;
/// Past this, finished hours leave the buffer sooner.
const AMPLE_BYTES: usize = 32 << 20;
/// How often the buffer is searched for due buckets while there is no queue of them.
const TICK: Duration = Duration::from_millis(250);
const HURRIED_TICK: Duration = Duration::from_millis(25);
/// Or searching a large fleet in a hurry would take a good part of a core.
const REST_PER_SEARCH: u32 = 30;

impl Ingest {
    pub(super) async fn run_flushes(self: Arc<Self>) -> anyhow::Result<()> {
        let batch_bytes = self.batch_bytes();
        let max_lanes = MAX_LANES.min(1 + self.max_memory / MEMORY_PER_LANE);
        let (mut lanes, mut flying_bytes) = (JoinSet::new(), 0);
        let (mut thrift, mut last_start) = (Thrift::new(self.max_memory), *self.applied.borrow());
        loop {
            let memory_bytes = self.buffer.lock().memory_bytes();
            let is_short = memory_bytes > self.max_memory / 2;
            thrift.update(is_short);
            let policy = self.policy(memory_bytes, is_short);
            let (mut has_more, searched) = (true, Instant::now());
            let allowed_lanes = if self.is_behind(last_start) { max_lanes } else { 1 };
            while has_more && lanes.len() < allowed_lanes {
                let mut buffer = self.buffer.lock();
                let mut taken = buffer.take_due(&policy, self.now(), batch_bytes);
                // Cutting hours short costs extra writes, so it is the last way to make room.
                if taken.is_empty() && buffer.memory_bytes() - flying_bytes > self.max_memory / 8 * 7 {
                    let policy = Policy { pressure: Pressure::Full, ..policy };
                    taken = buffer.take_due(&policy, self.now(), batch_bytes);
                    has_more = !taken.is_empty();
                } else {
                    has_more = taken.iter().map(|taken| taken.bytes).sum::<usize>() >= batch_bytes;
                }
                if !taken.is_empty() {
                    flying_bytes += taken.iter().map(|taken| taken.bytes).sum::<usize>();
                    lanes.spawn(self.clone().deliver(taken));
                    last_start = *self.applied.borrow();
                }
            }
            let is_hurried = is_short || self.is_flush_asked();
            let rest = (REST_PER_SEARCH * searched.elapsed()).clamp(HURRIED_TICK, TICK);
            let mut tick = std::pin::pin!(sleep(if is_hurried { rest } else { TICK }));
            loop {
                tokio::select! {
                    Some(delivered) = lanes.join_next() => {
                        flying_bytes -= self.evict(delivered.context("a flush failed")?);
                        if has_more || is_hurried {
                            break;
                        }
                    }
                    () = self.wake_flusher.notified() => break,
                    () = &mut tick => break,
                }
            }
        }
    }

    /// Until then one lane will do. A fleet's hour ends all at once, and MongoDB at full tilt would take
    /// the cores and the disk that acknowledgements need. `last_start` is how far the log was applied
    /// when the latest batch left.
    fn is_behind(&self, last_start: Position) -> bool {
        self.wal.end().0 - last_start.0 > BEHIND_BYTES
            || self.is_flush_asked()
            || self.is_awaited()
            || self.wal.wanted_release().is_some()
    }

    pub(super) fn batch_bytes(&self) -> usize {
        (self.max_memory / 16).clamp(1, MAX_BATCH_BYTES)
    }

    fn policy(&self, memory_bytes: usize, is_short: bool) -> Policy {
        let pressure = if is_short {
            Pressure::Hurry
        } else if memory_bytes > AMPLE_BYTES || self.is_flush_asked() {
            Pressure::Brisk
        } else {
            Pressure::None
        };
        // Only once it is all applied, or the buckets that it is still filling would go in pieces.
        let applied = *self.applied.borrow();
        let wanted = [Some(self.replay_end), self.wal.wanted_release()];
        let wanted = wanted.into_iter().flatten().filter(|&through| through <= applied).max();
        Policy {
            max_staleness: self.max_staleness,
            pressure,
            through: wanted.max(*self.flush_through.lock()),
        }
    }

    /// Returns the bytes that this frees.
    fn evict(&self, delivered: Vec<Taken>) -> usize {
        self.buffer.lock().evict(&delivered);
        self.has_room.notify_one();
        self.evicted.send_replace(());
        delivered.iter().map(|taken| taken.bytes).sum()
    }
}
