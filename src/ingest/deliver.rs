//! Gets one batch of buckets into MongoDB, however long that takes, or sets aside those that it refuses.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use metrics::{counter, histogram};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep};

use super::Ingest;
use crate::buffer::Taken;
use crate::store::{Flush, Outcome};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(2);

impl Ingest {
    /// Returns only when every bucket is in MongoDB or set aside.
    pub(super) async fn deliver(self: Arc<Self>, taken: Vec<Taken>) -> Vec<Taken> {
        let mut pause = None;
        loop {
            let started = Instant::now();
            let outcome = self.try_deliver(&taken, pause.is_some()).await;
            self.note_store(outcome.as_ref().err());
            if outcome.is_ok() {
                histogram!("weir_flush_seconds").record(started.elapsed());
                return taken;
            }
            counter!("weir_flush_failures_total").increment(1);
            sleep(*pause.insert(pause.map_or(FIRST_RETRY, |pause| LAST_RETRY.min(2 * pause)))).await;
        }
    }

    /// In parts, because a few new readings can each bring a large set-aside bucket into memory.
    async fn try_deliver(&self, mut taken: &[Taken], is_retry: bool) -> anyhow::Result<()> {
        while !taken.is_empty() {
            let count = self.aside.count_fitting(taken.iter().map(|taken| &taken.key), self.batch_bytes());
            self.write(&taken[..count], is_retry).await?;
            taken = &taken[count..];
        }
        Ok(())
    }

    async fn write(&self, taken: &[Taken], is_retry: bool) -> anyhow::Result<()> {
        let mut flushes = Vec::with_capacity(taken.len());
        let to_unix_ms = self.to_unix_ms();
        for Taken { key, bucket, pin, heard_ms, .. } in taken {
            // A write by an earlier process, or an earlier attempt, may still be on its way.
            let fence = is_retry || *pin <= self.replay_end;
            let heard_ms = heard_ms.map(&to_unix_ms);
            flushes.push(Flush { heard_ms, fence, ..Flush::new(key.clone(), bucket.clone()) });
        }
        if !self.aside.is_empty() {
            block_in_place(|| self.add_set_aside(&mut flushes))?;
        }
        let outcomes = self.store.write(&mut flushes).await?;
        for flush in flushes.iter().filter(|flush| flush.is_chained) {
            self.buffer.lock().mark_chained(&flush.key.sensor);
        }
        let stored = outcomes.iter().filter(|&outcome| *outcome == Outcome::Stored).count();
        if stored < flushes.len() || !self.aside.is_empty() {
            block_in_place(|| self.settle(taken, &flushes, &outcomes)).context("setting buckets aside")?;
        }
        counter!("weir_buckets_flushed_total").increment(stored as u64);
        Ok(())
    }

    fn add_set_aside(&self, flushes: &mut [Flush]) -> std::io::Result<()> {
        for flush in flushes {
            if let Some(whole) = self.aside.salvage_under(&flush.key, &flush.bucket)? {
                flush.bucket = Arc::new(whole);
                // An overflow leaves no write of unknown outcome, and a fence would rewrite all of its documents.
                flush.fence |= self.aside.is_retryable(&flush.key);
            }
        }
        Ok(())
    }

    fn settle(&self, taken: &[Taken], flushes: &[Flush], outcomes: &[Outcome]) -> std::io::Result<()> {
        let (mut first, mut set_aside, mut recovered) = (None, 0, 0);
        for (taken, Flush { key, bucket, .. }, outcome) in itertools::izip!(taken, flushes, outcomes) {
            let is_retryable = !matches!(outcome, Outcome::Overflow(_));
            match outcome.get_rejection().filter(|_| !bucket.is_empty()) {
                None => recovered += usize::from(self.aside.remove(key)?),
                Some(cause) if taken.bucket.is_empty() => self.aside.explain(key, cause, is_retryable),
                Some(cause) => {
                    first.get_or_insert((key, cause, self.aside.put(key, bucket, cause, is_retryable)?));
                    set_aside += 1;
                }
            }
        }
        if let Some((key, cause, file)) = first {
            tracing::error!(
                buckets = set_aside, first = ?key.to_string(), ?cause, file = %file.display(),
                "MongoDB can't store some buckets; they are set aside on disk"
            );
        }
        if recovered > 0 {
            tracing::info!(buckets = recovered, "buckets that were set aside are settled");
        }
        Ok(())
    }

    /// Logs when trouble with MongoDB starts and ends, and keeps it for error messages.
    pub(super) fn note_store(&self, error: Option<&anyhow::Error>) {
        let mut trouble = self.store_trouble.lock();
        let message = error.map(|error| format!("{error:#}"));
        match (&*trouble, &message) {
            (None, Some(cause)) => {
                tracing::warn!(?cause, "can't flush; readings wait in memory and in the log")
            }
            (Some(_), None) => tracing::info!("flushing again"),
            _ => {}
        }
        metrics::gauge!("weir_mongodb_up").set(u8::from(message.is_none()));
        *trouble = message;
    }
}
