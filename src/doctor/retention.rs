//! Previews the next retention sweep.

use std::path::Path;

use super::{Check, Finding, skipped};
use crate::ingest::RetentionSettings;
use crate::reading::time;
use crate::store::Store;

/// `destination` identifies the store, as the data directory records it.
pub async fn preview_sweep(
    store: &Store,
    settings: &RetentionSettings,
    data_directory: &Path,
    destination: &str,
) -> Finding {
    let (guard, now_ms) = (settings.load_guard(data_directory, destination), time::now_ms());
    let preview = async {
        Ok((
            settings.check_store(&guard, store, now_ms).await?,
            settings.describe_sweep(store, now_ms).await?,
        ))
    };
    match preview.await {
        Ok((None, sweep)) => Finding::ok(Check::Retention, sweep),
        Ok((Some(reason), sweep)) => Finding::warning(
            Check::Retention,
            format!("{sweep}. The sweep waits for confirmation, because {reason}"),
            format!("{}.", settings.describe_confirmation(now_ms)),
        ),
        Err(error) => skipped(Check::Retention, "the next sweep couldn't be previewed", &error),
    }
}
