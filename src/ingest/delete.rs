//! Executes a deletion at its position in the log, holding up only its own sensor.
//!
//! The applier defers the sensor's later records. A task flushes its earlier readings, writes the tombstones,
//! records a checkpoint, and then applies what was deferred.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use smol_str::SmolStr;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinSet, block_in_place, yield_now};

use super::deferred::Operation;
use super::{Incomplete, Ingest};
use crate::bucket::{Bucket, Hour, Key, Tombstone};
use crate::reading::{Deletion, WriteTime};
use crate::wal::{AppendError, Position};

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Each holds a reply of up to 16 MiB and one of MongoDB's connections.
const MAX_CONCURRENT_DELETIONS: usize = 4;

pub enum Deleted {
    Done,
    /// It is in the log, and will be done when MongoDB allows.
    Pending,
    /// Some documents are left as they were, for this reason.
    Refused(String),
}

impl Ingest {
    /// Logs the deletion, and waits while it makes progress.
    pub async fn delete(&self, deletion: &Deletion) -> Result<Deleted, AppendError> {
        let (report, outcome) = oneshot::channel();
        self.deleters.lock().insert(deletion.id, report);
        let _forget = scopeguard::guard((), |()| _ = self.deleters.lock().remove(&deletion.id));
        self.wal.append(deletion.to_record()).await?;
        let finished = async {
            let applied = self.wait_until_applied().await?;
            self.wait_for_deletions(&deletion.sensor, applied).await
        };
        Ok(tokio::select! {
            biased;
            Ok(refusal) = outcome => refusal.map_or(Deleted::Done, Deleted::Refused),
            Err(_) = finished => Deleted::Pending,
            else => Deleted::Pending,
        })
    }

    /// Waits until `sensor` has no deferred operation from the log up to `through`.
    pub async fn wait_for_deletions(&self, sensor: &str, through: Position) -> Result<(), Incomplete> {
        let is_waiting = || self.deferred.lock().peek_front(sensor).is_some_and(|&(end, _)| end <= through);
        if is_waiting() {
            let mut evicted = self.evicted.subscribe();
            while is_waiting() {
                _ = self.progress(evicted.changed()).await?;
            }
        }
        Ok(())
    }

    /// Receives each sensor that has just got a queue of deferred operations, and empties that queue.
    pub(super) async fn run_deletions(
        self: Arc<Self>,
        mut sensors: mpsc::UnboundedReceiver<SmolStr>,
    ) -> anyhow::Result<()> {
        let mut tasks = JoinSet::new();
        loop {
            tokio::select! {
                Some(sensor) = sensors.recv(), if tasks.len() < MAX_CONCURRENT_DELETIONS => {
                    tasks.spawn(self.clone().drain_deferred(sensor));
                }
                Some(ended) = tasks.join_next() => ended.context("a deletion failed")?,
                else => return Ok(()),
            }
        }
    }

    async fn drain_deferred(self: Arc<Self>, sensor: SmolStr) {
        let mut has_more = true;
        while has_more {
            let deletion = match self.deferred.lock().peek_front(&sensor) {
                Some((end, Operation::Delete(deletion, write_time))) => {
                    Some((*end, deletion.clone(), *write_time))
                }
                _ => None,
            };
            if let Some((end, deletion, write_time)) = deletion {
                self.execute_deletion(&deletion, write_time, end).await;
            }
            has_more = self.advance_deferred(&sensor);
            self.has_room.notify_one();
            self.evicted.send_replace(());
            yield_now().await;
        }
        self.wake_flusher.notify_one();
    }

    /// Removes the front of the queue, which is a reading or a finished deletion, and applies a bounded number of
    /// readings. Returns false once the queue is gone.
    fn advance_deferred(&self, sensor: &str) -> bool {
        let (mut buffer, mut deferred, now) = (self.buffer.lock(), self.deferred.lock(), self.now());
        let mut value_count = 0;
        while let Some((end, operation)) = deferred.peek_front(sensor) {
            match operation {
                _ if value_count >= super::apply::VALUES_PER_LOCK => return true,
                Operation::Delete(..) if value_count > 0 => return true,
                Operation::Delete(..) => value_count += 1,
                Operation::Write(owned) => {
                    let reading = owned.as_reading(sensor);
                    buffer.apply(&reading, *end, now);
                    value_count += reading.values.len();
                }
            }
            deferred.pop_front(sensor);
        }
        false
    }

    async fn execute_deletion(&self, deletion: &Deletion, write_time: WriteTime, end: Position) {
        let mut evicted = self.evicted.subscribe();
        while self.buffer.lock().hasten(&deletion.sensor) {
            self.wake_flusher.notify_one();
            _ = evicted.changed().await;
        }
        let refusal = loop {
            let outcome = self.try_deletion(deletion, write_time, end).await;
            self.note_store(outcome.as_ref().err());
            match outcome {
                Ok(refusal) => break refusal,
                Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
            }
        };
        let Deletion { sensor, times_ms, fields, .. } = deletion;
        match &refusal {
            None => tracing::info!(?sensor, ?times_ms, ?fields, "deleted values"),
            Some(cause) => tracing::error!(?sensor, ?times_ms, ?fields, ?cause, "a deletion is incomplete"),
        }
        if let Some(report) = self.deleters.lock().remove(&deletion.id) {
            _ = report.send(refusal);
        }
    }

    async fn try_deletion(
        &self,
        deletion: &Deletion,
        write_time: WriteTime,
        end: Position,
    ) -> anyhow::Result<Option<String>> {
        // A set-aside hour may have no document, and a timed-out insert of it may still be on its way. Its tombstone
        // makes that insert a duplicate. If MongoDB rejects the tombstone of an existing document, `erase` reports it.
        let hours = self.aside.hours_of(&deletion.sensor, &Hour::spanning(&deletion.times_ms));
        if !hours.is_empty() {
            self.store.write_tombstones(deletion, write_time, &hours).await?;
            block_in_place(|| {
                hours.into_iter().try_for_each(|hour| self.erase_set_aside(deletion, write_time, hour))
            })?;
        }
        let refusal = self.store.erase(deletion, write_time, || self.evicted.send_replace(())).await?;
        block_in_place(|| self.checkpoints.lock().record_deletion(&deletion.sensor, end, &self.wal))?;
        Ok(refusal)
    }

    fn erase_set_aside(&self, deletion: &Deletion, write_time: WriteTime, hour: Hour) -> io::Result<()> {
        let key = Key { sensor: deletion.sensor.clone(), hour };
        let tombstone = Bucket::from_tombstones(vec![Tombstone::new(deletion, hour, write_time)]);
        match self.aside.salvage_under(&key, &tombstone)?.filter(|bucket| !bucket.is_empty()) {
            Some(bucket) => {
                self.aside.put(&key, &bucket, "it has yet to be retried since a deletion", true).map(drop)
            }
            None => self.aside.remove(&key).map(drop),
        }
    }
}
