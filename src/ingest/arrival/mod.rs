//! Times for readings that came without one.
//!
//! Such a reading gets the time of arrival or, if one of its fields has had that already, the next free
//! millisecond. A burst, or a step back of the system clock, therefore puts times ahead of that clock.
//! A reading that would be more than [`MAX_LEAD_MS`] ahead is rejected.

mod allocator;
mod clock;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use tokio::task::block_in_place;

use super::Ingest;
use crate::decode::Decoded;
use crate::reading::time;
use crate::wal::AppendError;
pub use allocator::TimestampAllocator;

const MAX_LEAD_MS: i64 = 60_000;

impl Ingest {
    /// Gives each untimed reading a time, or rejects it. Call this before [`Ingest::submit`].
    #[inline]
    pub fn assign_times(&self, decoded: &mut Decoded) {
        if decoded.batch.has_untimed() {
            let mut allocator = self.arrival.lock();
            allocator.set_time(time::now_ms());
            decoded.assign_times(|sensor, fields| allocator.allocate_time(sensor, fields));
        }
    }

    /// As [`Ingest::assign_times`], but fails if the log is known to have no room for the batch.
    /// Otherwise each retry of a request would use up more of its sensors' lead.
    #[inline]
    pub fn try_assign_times(&self, decoded: &mut Decoded) -> Result<(), AppendError> {
        if decoded.batch.has_untimed()
            && let Some(AppendError::Full(limit)) = self.wal.trouble()
            && self.wal.bytes() + decoded.batch.memory_bytes() as u64 > limit.as_u64()
        {
            return Err(AppendError::Full(limit));
        }
        self.assign_times(decoded);
        Ok(())
    }

    pub(super) async fn run_clock_sync(self: Arc<Self>) -> anyhow::Result<()> {
        loop {
            tokio::time::sleep(clock::SYNC_INTERVAL).await;
            let synced = block_in_place(|| {
                let file = self.arrival.lock().clock.take_unsynced_file();
                file.map_or(Ok(()), |file| file?.sync_data())
            });
            if let Err(error) = synced {
                tracing::warn!("can't sync {}: {error}", clock::FILE_NAME);
            }
        }
    }
}
