//! What every part of a running query uses, and its only access to the unflushed readings.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use smol_str::SmolStr;
use tokio::sync::Mutex;

use super::QueryError;
use crate::bucket::{Bucket, Hour, Projection};
use crate::ingest::Ingest;
use crate::memory_budget::{Account, MemoryBudget};
use crate::wal::Position;

/// About a millisecond of work.
const VALUES_PER_YIELD: usize = 16_384;

/// A snapshot's size is unknown until it is made. So only one exists at a time.
static SNAPSHOT_LOCK: Mutex<()> = Mutex::const_new(());

#[derive(Clone)]
pub struct Context {
    pub ingest: Arc<Ingest>,
    pub memory: Account,
    /// The log up to here has everything that was acknowledged before the query.
    applied: Position,
}

impl Context {
    /// Waits until the buffer has everything that was acknowledged before the query.
    pub async fn open(ingest: &Arc<Ingest>, budget: &Arc<MemoryBudget>) -> Result<Self, QueryError> {
        let applied = ingest.wait_until_applied().await?;
        Ok(Self { ingest: ingest.clone(), memory: budget.open_account(), applied })
    }

    /// Call this before reading the values of `sensor`, so that no query sees half of an earlier deletion.
    pub async fn wait_for_deletions(&self, sensor: &str) -> Result<(), QueryError> {
        Ok(self.ingest.wait_for_deletions(sensor, self.applied).await?)
    }

    /// As [`Ingest::unflushed_sensors`].
    pub async fn list_unflushed_sensors(
        &self,
        hours: &Range<Hour>,
        locations: &[SmolStr],
    ) -> Result<Vec<SmolStr>, QueryError> {
        let sensors = self.ingest.unflushed_sensors(hours, locations);
        self.memory.charge(size_of_val(sensors.as_slice())).await?;
        Ok(sensors)
    }

    /// Calls `extract` on the result of [`Ingest::unflushed`]. The caller charges what it keeps to the budget.
    pub async fn read_unflushed<T>(
        &self,
        sensor: &SmolStr,
        hours: &Range<Hour>,
        projection: &Projection<'_>,
        extract: impl FnOnce(BTreeMap<Hour, Bucket>) -> T,
    ) -> Result<T, QueryError> {
        tokio::task::coop::consume_budget().await;
        let _guard = SNAPSHOT_LOCK.lock().await;
        Ok(extract(self.ingest.unflushed(sensor, hours, projection)?))
    }
}

/// Makes a loop yield to the runtime regularly, so that other tasks run and dropping the query cancels it.
#[derive(Default)]
pub struct YieldCounter(usize);

impl YieldCounter {
    /// `value_count` measures the work since the last call.
    #[inline]
    pub async fn add_work(&mut self, value_count: usize) {
        self.0 += value_count;
        if self.0 >= VALUES_PER_YIELD {
            self.0 = 0;
            tokio::task::yield_now().await;
        }
    }
}
