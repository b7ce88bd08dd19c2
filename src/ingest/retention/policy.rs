//! `store.retention` with its guard, as `weir serve`, `weir doctor` and `weir migrate` all apply it.

use std::path::Path;
use std::time::Duration;

use indicatif::HumanCount;
use serde::{Deserialize, Deserializer};

use super::guard::{CutoffGuard, HoldReason, format_hour};
use crate::bucket::Hour;
use crate::reading::time;
use crate::store::{Store, StoreError};

const FILE_NAME: &str = "retention.json";

#[derive(Clone, Copy, Debug)]
pub struct RetentionSettings {
    pub period: Duration,
    /// The setting `confirm_retention`.
    pub confirmed_cutoff: Option<Hour>,
}

impl RetentionSettings {
    /// The time of the oldest reading that is kept.
    #[inline]
    pub fn get_oldest_kept_ms(&self, now_ms: i64) -> i64 {
        now_ms - self.period.as_millis() as i64
    }

    /// The first hour that is kept.
    pub fn get_cutoff(&self, now_ms: i64) -> Hour {
        Hour::of(self.get_oldest_kept_ms(now_ms))
    }

    pub fn load_guard(&self, data_directory: &Path, destination: &str) -> CutoffGuard {
        CutoffGuard::load(data_directory, FILE_NAME, destination, self.confirmed_cutoff)
    }

    /// Returns why a sweep of `store` would wait, if it would. For callers that have no buffer.
    pub async fn check_store(
        &self,
        guard: &CutoffGuard,
        store: &Store,
        now_ms: i64,
    ) -> Result<Option<HoldReason>, StoreError> {
        guard.check_sweep(self.get_cutoff(now_ms), now_ms, |hour| store.has_documents_before(hour)).await
    }

    /// Counts what a sweep would delete, and says so.
    pub async fn describe_sweep(&self, store: &Store, now_ms: i64) -> Result<String, StoreError> {
        let cutoff = self.get_cutoff(now_ms);
        let preview = store.preview_expiry(cutoff).await?;
        let documents = preview.hours.map_or("no stored document".into(), |hours| {
            let [first, last] = [*hours.start(), *hours.end()].map(format_hour);
            let plural = if preview.document_count == 1 { "" } else { "s" };
            format!("{} document{plural}, of the hours {first} to {last}", HumanCount(preview.document_count))
        });
        Ok(format!(
            "store.retention = \"{}\" and the current time {} give the cutoff {}, which would delete {documents}",
            format_period(self.period),
            time::timestamp(now_ms / 1000 * 1000),
            format_hour(cutoff),
        ))
    }

    /// How to confirm the sweep at `now_ms`.
    pub fn describe_confirmation(&self, now_ms: i64) -> String {
        let cutoff = format_hour(self.get_cutoff(now_ms));
        format!(
            "If the setting and the clock are correct, restart weir with --confirm-retention {cutoff} \
             (or the setting confirm_retention)"
        )
    }
}

/// In days or hours where that is exact: humantime would show 90 days as months, days and hours.
fn format_period(period: Duration) -> String {
    match period.as_secs() {
        seconds if seconds % 86_400 == 0 => format!("{}d", seconds / 86_400),
        seconds if seconds % 3600 == 0 => format!("{}h", seconds / 3600),
        _ => humantime::format_duration(period).to_string(),
    }
}

/// Reads a confirmed cutoff in RFC 3339, or an empty string for none.
pub fn deserialize_cutoff<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Hour>, D::Error> {
    let text = String::deserialize(from)?;
    let parse_cutoff = || {
        text.parse().map(|cutoff| Hour::of(time::floor_ms(cutoff))).map_err(|_| {
            serde::de::Error::custom(format!(
                "{text:?} is not a cutoff such as \"2027-01-02T13:00:00Z\"; `weir doctor` prints the current one"
            ))
        })
    };
    (!text.is_empty()).then(parse_cutoff).transpose()
}
