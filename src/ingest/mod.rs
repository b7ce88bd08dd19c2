//! Log, then buffer, then flush; replay; backpressure.
//!
//! [`Ingest::submit`] only appends to the log. `apply` follows the log into the buffer while there is
//! room, `flush` has `deliver` empty the buffer into MongoDB (or `aside`), and `upkeep` releases the log
//! behind them. So an outage fills the buffer, then the log, and only then reaches senders.

mod apply;
mod arrival;
mod aside;
mod checkpoints;
mod commit_time;
mod data_dir;
mod deferred;
mod delete;
mod deliver;
mod flush;
mod retention;
mod thrift;
mod upkeep;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{io, thread};

use bytesize::ByteSize;
use parking_lot::{Condvar, Mutex};
use serde::Deserialize;
use smol_str::SmolStr;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::task::{JoinSet, block_in_place};
use tokio_util::sync::CancellationToken;

use crate::bucket::{Bucket, Hour, Key, Projection};
use crate::buffer::{Buffer, Moment};
use crate::reading::{Batch, time};
use crate::store::Store;
use crate::wal::{AppendError, Position, Wal};
use arrival::TimestampAllocator;
use aside::Aside;
use checkpoints::DeletionCheckpoints;
use commit_time::CommitTimeFile;
pub use data_dir::{DataDir, DestinationConfirmations};
use deferred::DeferredOperations;
pub use delete::Deleted;
use retention::RetentionSweeper;
pub use retention::{RetentionSettings, deserialize_cutoff};

#[derive(Clone, Debug)]
pub struct Settings {
    pub wal: WalSettings,
    pub buffer: BufferSettings,
    pub flush: FlushSettings,
    pub retention: Option<RetentionSettings>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WalSettings {
    pub max_size: ByteSize,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BufferSettings {
    pub max_memory: ByteSize,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FlushSettings {
    #[serde(deserialize_with = "crate::reading::time_syntax::deserialize_duration")]
    pub max_staleness: Duration,
}

/// Why a flush or a query can't be completed now. No reading is lost.
#[derive(Debug, thiserror::Error)]
pub enum Incomplete {
    #[error("acknowledged readings are safe in the log, but can't reach MongoDB: {0}")]
    Stalled(String),
    #[error("{count} buckets are set aside on disk because MongoDB refuses them; {first}: {cause}")]
    SetAside { count: usize, first: Key, cause: String },
    #[error("the data directory: {0}")]
    Io(#[from] io::Error),
}

pub struct Ingest {
    wal: Wal,
    buffer: Mutex<Buffer>,
    aside: Aside,
    store: Store,
    arrival: Mutex<TimestampAllocator>,
    retention: Option<RetentionSweeper>,
    max_memory: usize,
    max_staleness: Duration,
    started: Instant,
    /// Where the log ended when this process opened it.
    replay_end: Position,

    /// The buffer has had every record up to here.
    applied: watch::Sender<Position>,
    evicted: watch::Sender<()>,
    applier: OnceLock<thread::Thread>,
    has_room: Condvar,
    wake_flusher: Notify,
    flush_requests: AtomicUsize,
    flush_through: Mutex<Option<Position>>,
    store_trouble: Mutex<Option<String>>,
    /// Held while the log is released.
    commit_time_file: Mutex<CommitTimeFile>,
    checkpoints: Mutex<DeletionCheckpoints>,
    /// Lock `buffer` first.
    deferred: Mutex<DeferredOperations>,
    deleters: Mutex<HashMap<u64, oneshot::Sender<Option<String>>>>,
    stop: CancellationToken,
    _lock: File,
}

impl Ingest {
    /// Takes readings at once. They go no further than the log until [`Ingest::run`] is called.
    pub fn new(dir: DataDir, store: Store, settings: &Settings) -> Arc<Self> {
        metrics::gauge!("weir_log_limit_bytes").set(settings.wal.max_size.as_u64() as f64);
        metrics::gauge!("weir_buffer_limit_bytes").set(settings.buffer.max_memory.as_u64() as f64);
        Arc::new(Self {
            replay_end: dir.wal.end(),
            applied: watch::Sender::new(dir.wal.reader().position()),
            wal: dir.wal,
            buffer: Mutex::default(),
            aside: dir.aside,
            store,
            arrival: Mutex::new(dir.arrival),
            retention: dir.retention,
            max_memory: settings.buffer.max_memory.as_u64() as usize,
            max_staleness: settings.flush.max_staleness,
            started: Instant::now(),
            evicted: watch::Sender::new(()),
            applier: OnceLock::new(),
            has_room: Condvar::new(),
            wake_flusher: Notify::new(),
            flush_requests: AtomicUsize::new(0),
            flush_through: Mutex::default(),
            store_trouble: Mutex::default(),
            commit_time_file: Mutex::new(dir.commit_time_file),
            checkpoints: Mutex::new(dir.checkpoints),
            deferred: Mutex::default(),
            deleters: Mutex::default(),
            stop: CancellationToken::new(),
            _lock: dir.lock,
        })
    }

    /// Moves readings from the log to MongoDB until [`Ingest::shut_down`], or until that can't go on.
    pub async fn run(self: Arc<Self>) -> anyhow::Result<()> {
        if self.wal.bytes() > 0 {
            tracing::info!(bytes = self.wal.bytes(), "replaying the log");
        }
        let _stop_applier = self.stop.drop_guard_ref();
        let (mut tasks, applier) = (JoinSet::new(), self.clone());
        let (deleting, sensors) = mpsc::unbounded_channel();
        tasks.spawn_blocking(move || applier.follow_log(&deleting));
        tasks.spawn(self.clone().run_deletions(sensors));
        tasks.spawn(self.clone().prepare_store());
        tasks.spawn(self.clone().run_flushes());
        tasks.spawn(self.clone().run_upkeep());
        #[cfg(target_os = "linux")]
        tasks.spawn(self.clone().run_write_back());
        tasks.spawn(self.clone().run_retries());
        tasks.spawn(self.clone().run_retention());
        tasks.spawn(self.clone().run_clock_sync());
        while let Some(Some(ended)) = self.stop.run_until_cancelled(tasks.join_next()).await {
            ended??;
        }
        Ok(())
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Queues the batch at once, and resolves when it is on disk: it may then be acknowledged.
    pub fn submit(&self, batch: Batch) -> impl Future<Output = Result<(), AppendError>> + use<> {
        let stamped = if batch.has_assigned_times() { self.arrival.lock().save() } else { Ok(()) };
        let synced = stamped.map(|()| (batch.readings() > 0).then(|| self.wal.append(batch.into_bytes())));
        async {
            match synced.map_err(|error| AppendError::Io(Arc::new(error)))? {
                Some(synced) => synced.await,
                None => Ok(()),
            }
        }
    }

    /// Why readings would be refused now.
    pub fn trouble(&self) -> Option<AppendError> {
        self.wal.trouble()
    }

    /// Waits until the buffer has had everything acknowledged so far. Returns a position at or beyond that.
    /// A sensor with an unfinished deletion also needs [`Ingest::wait_for_deletions`].
    pub async fn wait_until_applied(&self) -> Result<Position, Incomplete> {
        let (target, mut applied) = (self.wal.end(), self.applied.subscribe());
        let mut evicted = self.evicted.subscribe();
        if let Some(applier) = self.applier.get() {
            applier.unpark();
        }
        loop {
            let reached = *applied.borrow_and_update();
            if reached >= target {
                return Ok(reached);
            }
            // One large record can take many flushes to apply.
            self.progress(async {
                tokio::select! { _ = applied.changed() => {} _ = evicted.changed() => {} }
            })
            .await?;
        }
    }

    /// Returns once everything acknowledged so far is in MongoDB.
    pub async fn flush(&self) -> Result<(), Incomplete> {
        self.flush_requests.fetch_add(1, Ordering::Relaxed);
        let _request = scopeguard::guard((), |()| _ = self.flush_requests.fetch_sub(1, Ordering::Relaxed));
        self.wake_flusher.notify_one();
        let target = self.wait_until_applied().await?;
        let mut evicted = self.evicted.subscribe();
        let raise = |through: &mut Option<Position>| *through = Some(target).max(*through);
        raise(&mut self.flush_through.lock());
        self.wake_flusher.notify_one();
        while self.flushed_through() < Some(target) {
            _ = self.progress(evicted.changed()).await?;
        }
        self.retry_set_aside().await?;
        block_in_place(|| self.release_log())?;
        match self.aside.example() {
            Some((first, cause)) => Err(Incomplete::SetAside { count: self.aside.len(), first, cause }),
            None => Ok(()),
        }
    }

    /// Takes no more readings, flushes, and ends [`Ingest::run`].
    pub async fn shut_down(&self) -> Result<(), Incomplete> {
        // Waits for the records that are queued ahead of it.
        _ = self.wal.append(Vec::new()).await;
        self.wal.close();
        let flushed = self.flush().await;
        self.stop.cancel();
        flushed
    }

    /// The sensors that may have unflushed readings in `hours` at `locations` (ascending), in any order and with repeats.
    pub fn unflushed_sensors(&self, hours: &Range<Hour>, locations: &[SmolStr]) -> Vec<SmolStr> {
        let is_selected = |time_ms, location: Option<&SmolStr>| {
            hours.contains(&Hour::of(time_ms))
                && (locations.is_empty() || location.is_some_and(|it| locations.binary_search(it).is_ok()))
        };
        // In the order in which readings move, so that none is missed.
        let mut sensors: Vec<_> = self.deferred.lock().find_sensors(is_selected).cloned().collect();
        sensors.extend(self.buffer.lock().sensors_in(hours, locations));
        sensors.extend(self.aside.sensors_in(hours, locations));
        sensors
    }

    /// A sensor's readings that MongoDB may lack. Take this before reading the store, and lay it on top.
    pub fn unflushed(
        &self,
        sensor: &SmolStr,
        hours: &Range<Hour>,
        projection: &Projection,
    ) -> io::Result<BTreeMap<Hour, Bucket>> {
        // In the order in which readings move, so that none is missed.
        let deferred = self.deferred.lock().take_snapshot(sensor, hours);
        let buffered = self.buffer.lock().snapshot(sensor, hours, projection);
        let mut buckets = BTreeMap::from_iter(buffered);
        for hour in self.aside.hours_of(sensor, hours) {
            let bucket = buckets.entry(hour).or_default();
            if let Some(whole) = self.aside.under(&Key { sensor: sensor.clone(), hour }, bucket)? {
                *bucket = whole.project(hour, projection);
            }
        }
        deferred.into_iter().for_each(|(hour, open)| {
            _ = buckets.entry(hour).or_default().merge(&open.project(hour, projection))
        });
        buckets.retain(|_, bucket| !bucket.is_empty());
        Ok(buckets)
    }

    /// When a reading of `sensor` last arrived, if it has unflushed ones.
    pub fn heard_ms(&self, sensor: &str) -> Option<i64> {
        self.buffer.lock().heard_ms(sensor).map(self.to_unix_ms())
    }

    /// As [`Ingest::heard_ms`], for every sensor.
    pub fn each_heard(&self, visit: impl Fn(&str, i64)) {
        let to_unix_ms = self.to_unix_ms();
        self.buffer.lock().heard().for_each(|(sensor, heard_ms)| visit(sensor, to_unix_ms(heard_ms)));
    }

    /// From the buffer's clock.
    fn to_unix_ms(&self) -> impl Fn(u64) -> i64 + use<> {
        let origin_ms = time::now_ms() - self.now().ms as i64;
        move |ms| origin_ms + ms as i64
    }

    /// Waits for `change`, but no longer than for a write to MongoDB.
    async fn progress<T>(&self, change: impl Future<Output = T>) -> Result<T, Incomplete> {
        let patience = self.store.timeout();
        tokio::time::timeout(patience, change).await.map_err(|_| {
            let trouble = self.store_trouble.lock().clone();
            Incomplete::Stalled(trouble.unwrap_or_else(|| format!("no flush has finished in {patience:?}")))
        })
    }

    fn flushed_through(&self) -> Option<Position> {
        // In this order, or a record could be applied between the two and count as flushed.
        let applied = *self.applied.borrow();
        let (buffer, deferred) = (self.buffer.lock(), self.deferred.lock());
        let before_deferred = deferred.find_oldest().map_or(applied, |end| Position(end.0 - 1));
        buffer.flushed_through(applied.min(before_deferred))
    }

    fn unapplied_bytes(&self) -> u64 {
        let applied = *self.applied.borrow();
        self.wal.end().0 - applied.0
    }

    fn is_flush_asked(&self) -> bool {
        self.flush_requests.load(Ordering::Relaxed) > 0
    }

    fn is_awaited(&self) -> bool {
        self.applied.receiver_count() > 0
    }

    fn now(&self) -> Moment {
        Moment { ms: self.started.elapsed().as_millis() as u64, hour: Hour::of(time::now_ms()) }
    }
}
