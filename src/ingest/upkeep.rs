//! What is done by the clock: releasing the log, writing back, retrying, and the gauges.

use std::sync::Arc;
use std::time::Duration;

use metrics::gauge;
use tokio::task::block_in_place;
use tokio::time::sleep;

use super::{Incomplete, Ingest};
use crate::bucket::Key;
use crate::reading::WriteTime;
use crate::wal::AppendError;

const TICK: Duration = Duration::from_millis(250);
#[cfg(target_os = "linux")]
const LARGE_FLEET: usize = 200_000;
const PREPARE_INTERVAL: Duration = Duration::from_secs(2);
/// Set-aside buckets are retried this often, and a little less often for each one there is.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
const RETRY_INTERVAL_PER_BUCKET: Duration = Duration::from_millis(5);

impl Ingest {
    pub(super) async fn run_upkeep(self: Arc<Self>) -> anyhow::Result<()> {
        let mut was_failing = false;
        loop {
            let released = block_in_place(|| self.release_log());
            if let (Err(error), false) = (&released, was_failing) {
                tracing::error!("a flushed segment of the log can't be removed: {error}");
            }
            was_failing = released.is_err();
            // A load balancer sends nothing while `/ready` fails, so recovery can't wait for a sender.
            if let Some(AppendError::Io(_)) = self.wal.trouble() {
                _ = self.wal.append(Vec::new()).await;
            }
            sleep(TICK).await;
        }
    }

    /// A large fleet has MongoDB write tens of megabytes a second. The kernel would save those up, and then
    /// hold up the log's syncs for as long as they all take. If the two share a disk, this keeps the portions small.
    #[cfg(target_os = "linux")]
    pub(super) async fn run_write_back(self: Arc<Self>) -> anyhow::Result<()> {
        while self.store.is_local() {
            if self.buffer.lock().sensors() > LARGE_FLEET {
                // Only latency depends on it.
                _ = block_in_place(|| std::fs::File::open(self.wal.dir()).map(nix::unistd::syncfs));
            }
            sleep(TICK).await;
        }
        Ok(())
    }

    pub(super) async fn run_retries(self: Arc<Self>) -> anyhow::Result<()> {
        loop {
            // It fails only during an outage, which the flush reports.
            _ = self.retry_set_aside().await;
            sleep(RETRY_INTERVAL + RETRY_INTERVAL_PER_BUCKET * self.aside.len() as u32).await;
        }
    }

    /// Creates the collection as soon as MongoDB is there, without waiting for a first flush.
    pub(super) async fn prepare_store(self: Arc<Self>) -> anyhow::Result<()> {
        while let Err(error) = self.store.prepare().await {
            self.note_store(Some(&error.into()));
            sleep(PREPARE_INTERVAL).await;
        }
        self.note_store(None);
        Ok(())
    }

    pub(super) fn release_log(&self) -> std::io::Result<()> {
        let mut commit_time_file = self.commit_time_file.lock();
        let Some(through) = self.flushed_through() else { return Ok(()) };
        if through != self.wal.end() || self.wal.bytes() == 0 {
            return self.wal.release(through);
        }
        // A full disk must not prevent the release that frees it.
        _ = commit_time_file.save(&self.wal);
        self.wal.release(through)?;
        // After a clock that was far ahead, every record would count as written at its flush. No stored time is later
        // than MongoDB's clock, so times can start again from there once nothing is left to flush.
        let last_commit_time = WriteTime(self.wal.get_last_commit_time());
        if let Some(server_time) = self.store.get_last_server_time()
            && last_commit_time > server_time.get_max_plausible()
            && self.aside.is_empty()
        {
            self.wal.reset_commit_time(through, server_time.0);
            _ = commit_time_file.save(&self.wal);
        }
        Ok(())
    }

    /// Sends the set-aside buckets through the buffer, which keeps each to one flush at a time. One
    /// batch at a time, or they would crowd new readings out of memory and out of the flush's lanes.
    pub(super) async fn retry_set_aside(&self) -> Result<(), Incomplete> {
        let (mut last, mut evicted) = (None, self.evicted.subscribe());
        loop {
            let mut batch = self.aside.keys_after(last.as_ref(), self.batch_bytes());
            while !self.begin_retry(&batch) {
                _ = self.progress(evicted.changed()).await?;
            }
            let Some((key, _)) = batch.pop() else { return Ok(()) };
            last = Some(key);
            self.wake_flusher.notify_one();
        }
    }

    /// False while an earlier batch is still in the buffer, or a deletion is changing this one.
    fn begin_retry(&self, batch: &[(Key, usize)]) -> bool {
        let pin = *self.applied.borrow();
        let (mut buffer, now) = (self.buffer.lock(), self.now());
        let deferred = self.deferred.lock();
        let is_free = !buffer.has_urgent() && batch.iter().all(|(key, _)| !deferred.has_sensor(&key.sensor));
        if is_free {
            batch.iter().for_each(|(key, bytes)| buffer.touch(key, *bytes, pin, now));
        }
        is_free
    }

    pub fn update_gauges(&self) {
        gauge!("weir_log_bytes").set(self.wal.bytes() as f64);
        gauge!("weir_log_unapplied_bytes").set(self.unapplied_bytes() as f64);
        gauge!("weir_set_aside_buckets").set(self.aside.len() as f64);
        let buffer = self.buffer.lock();
        let waited_ms = buffer.oldest_ms().map_or(0, |oldest_ms| self.now().ms - oldest_ms);
        gauge!("weir_oldest_unflushed_seconds").set(waited_ms as f64 / 1000.0);
        gauge!("weir_buffer_bytes").set(buffer.memory_bytes() as f64);
        gauge!("weir_buffer_buckets").set(buffer.buckets() as f64);
        gauge!("weir_buffer_sensors").set(buffer.sensors() as f64);
    }
}
