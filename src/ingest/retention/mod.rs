//! Runs retention sweeps, and says which readings are too old to accept.

mod guard;
mod policy;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use metrics::gauge;
use tokio::task::block_in_place;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Ingest;
use crate::bucket::Hour;
use crate::reading::time;
use guard::{CutoffGuard, HoldReason, add_max_advance, format_hour};
pub use policy::{RetentionSettings, deserialize_cutoff};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// After an error, and while a sweep waits: another instance may have deleted the buckets since.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct RetentionSweeper {
    settings: RetentionSettings,
    guard: tokio::sync::Mutex<CutoffGuard>,
    /// Old readings are rejected only while the cutoff is before this, so a clock jump suspends that at once.
    approved_until_ms: AtomicI64,
    first_check_done: CancellationToken,
}

impl RetentionSweeper {
    pub fn new(settings: RetentionSettings, guard: CutoffGuard) -> Self {
        let saved_cutoff = guard.get_saved_cutoff(time::now_ms());
        let sweeper = Self {
            settings,
            guard: guard.into(),
            approved_until_ms: AtomicI64::default(),
            first_check_done: CancellationToken::new(),
        };
        sweeper.set_approved_cutoff(saved_cutoff);
        sweeper
    }

    fn set_approved_cutoff(&self, cutoff: Option<Hour>) {
        let until_ms = cutoff.map_or(i64::MIN, |cutoff| add_max_advance(cutoff).next().start_ms());
        self.approved_until_ms.store(until_ms, Ordering::Relaxed);
    }
}

impl Ingest {
    /// Earlier readings are rejected. `None` if retention is off, or its cutoff is not approved.
    #[inline]
    pub fn get_oldest_accepted_ms(&self, now_ms: i64) -> Option<i64> {
        let sweeper = self.retention.as_ref()?;
        let oldest_ms = sweeper.settings.get_oldest_kept_ms(now_ms);
        (oldest_ms < sweeper.approved_until_ms.load(Ordering::Relaxed)).then_some(oldest_ms)
    }

    /// Returns once it is known whether old readings are rejected. That needs MongoDB.
    pub async fn wait_for_retention_check(&self) {
        if let Some(sweeper) = &self.retention {
            sweeper.first_check_done.cancelled().await;
        }
    }

    /// Sweeps at the start, and whenever the cutoff moves to another hour.
    pub(super) async fn run_retention(self: Arc<Self>) -> anyhow::Result<()> {
        gauge!("weir_retention_sweep_waiting").set(0);
        let Some(sweeper) = &self.retention else { return Ok(()) };
        let mut guard = sweeper.guard.lock().await;
        let mut reported_cutoff = None;
        loop {
            let now_ms = time::now_ms();
            let cutoff = sweeper.settings.get_cutoff(now_ms);
            let attempt = async {
                let Some(reason) = self.check_sweep(sweeper, &guard, now_ms).await? else {
                    return self.run_sweep(&mut guard, cutoff, now_ms).await.map(|()| true);
                };
                if reported_cutoff != Some(cutoff) {
                    let sweep = sweeper.settings.describe_sweep(&self.store, now_ms).await?;
                    tracing::warn!(
                        "a retention sweep is waiting for confirmation, because {reason}: {sweep}. {}. \
                         Until then nothing is deleted, and no reading is rejected as too old",
                        sweeper.settings.describe_confirmation(now_ms)
                    );
                    reported_cutoff = Some(cutoff);
                }
                Ok(false)
            };
            let is_complete = attempt.await.unwrap_or_else(|error| {
                tracing::warn!(cause = ?error.to_string(), "the retention sweep failed, and will be retried");
                false
            });
            let finished_at = Instant::now();
            while sweeper.settings.get_cutoff(time::now_ms()) == cutoff
                && (is_complete || finished_at.elapsed() < RETRY_INTERVAL)
            {
                sleep(POLL_INTERVAL).await;
            }
        }
    }

    /// Asks the guard, and publishes its decision.
    async fn check_sweep(
        &self,
        sweeper: &RetentionSweeper,
        guard: &CutoffGuard,
        now_ms: i64,
    ) -> anyhow::Result<Option<HoldReason>> {
        self.store.prepare().await?;
        let cutoff = sweeper.settings.get_cutoff(now_ms);
        let reason = guard.check_sweep(cutoff, now_ms, |hour| self.has_buckets_before(hour)).await?;
        sweeper.set_approved_cutoff(reason.is_none().then_some(cutoff));
        gauge!("weir_retention_sweep_waiting").set(u8::from(reason.is_some()));
        sweeper.first_check_done.cancel();
        Ok(reason)
    }

    /// Unflushed buckets count too: the next sweep would delete them.
    async fn has_buckets_before(&self, cutoff: Hour) -> anyhow::Result<bool> {
        self.wait_until_applied().await?;
        let hours = Hour::of(time::EARLIEST_MS)..cutoff;
        // The buffer first, or a bucket could be flushed between the two reads.
        let is_buffered = !hours.is_empty() && !self.unflushed_sensors(&hours, &[]).is_empty();
        Ok(is_buffered || self.store.has_documents_before(cutoff).await?)
    }

    async fn run_sweep(&self, guard: &mut CutoffGuard, cutoff: Hour, now_ms: i64) -> anyhow::Result<()> {
        let cutoff_time = format_hour(cutoff);
        tracing::info!(cutoff = %cutoff_time, "retention sweep started");
        let deleted_documents = self.store.expire(cutoff).await?;
        let saved = block_in_place(|| guard.save_cutoff(cutoff, now_ms));
        tracing::info!(cutoff = %cutoff_time, deleted_documents, "retention sweep finished");
        saved.map_err(|error| anyhow::anyhow!("saving the cutoff in the data directory: {error}"))
    }
}
