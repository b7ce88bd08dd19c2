//! Finds and deletes the buckets that are past retention.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use itertools::Itertools;
use mongodb::bson::{Bson, DateTime, Document, doc};

use super::{Store, StoreError, cursor, schema};
use crate::bucket::Hour;

const EXPIRED_PER_COMMAND: usize = 500;
/// A sweep pauses this many times as long as each `delete` took.
const PAUSE_FACTOR: u32 = 9;
const MIN_PAUSE: Duration = Duration::from_millis(20);

/// The documents that a sweep would delete.
pub struct ExpiryPreview {
    pub document_count: u64,
    /// `None` if there are no documents.
    pub hours: Option<RangeInclusive<Hour>>,
}

impl Store {
    /// Whether any document is of an hour before `cutoff`. Writes nothing, not even the index.
    pub async fn has_documents_before(&self, cutoff: Hour) -> Result<bool, StoreError> {
        let mut arguments = build_find_arguments(cutoff, doc! { "_id": 0, "hour": 1 });
        arguments.insert("limit", 1);
        let mut found = self.find_with_optional_hint(arguments).await?;
        while let Some(batch) = found.next_batch().await? {
            if !cursor::documents(&batch)?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Counts what [`Store::expire`] would delete, from the index alone. Writes nothing.
    pub async fn preview_expiry(&self, cutoff: Hour) -> Result<ExpiryPreview, StoreError> {
        // In batches, because a single `count` of a large collection would exceed `store.timeout`.
        let arguments = build_find_arguments(cutoff, doc! { "_id": 0, "hour": 1 });
        let mut found = self.find_with_optional_hint(arguments).await?;
        let mut preview = ExpiryPreview { document_count: 0, hours: None };
        while let Some(batch) = found.next_batch().await? {
            for time in cursor::documents(&batch)?.iter().filter_map(|it| it.get_datetime("hour").ok()) {
                let hour = Hour::of(time.timestamp_millis());
                let (first, last) = preview.hours.map_or((hour, hour), RangeInclusive::into_inner);
                preview.hours = Some(first.min(hour)..=last.max(hour));
                preview.document_count += 1;
            }
        }
        Ok(preview)
    }

    /// Deletes the documents of hours before `cutoff`, with pauses. Returns how many it deleted.
    pub async fn expire(&self, cutoff: Hour) -> Result<u64, StoreError> {
        let mut found = self.find_with_optional_hint(build_find_arguments(cutoff, doc! { "_id": 1 })).await?;
        let collection = self.database().await?.collection::<Document>(&self.collection);
        let mut deleted_count = 0;
        while let Some(batch) = found.next_batch().await? {
            for documents in cursor::documents(&batch)?.chunks(EXPIRED_PER_COMMAND) {
                let ids = documents.iter().filter_map(|found| found.get_str("_id").ok()).collect_vec();
                let (filter, collection, started) =
                    (doc! { "_id": { "$in": ids } }, collection.clone(), Instant::now());
                let deleted = self.timed(async move { collection.delete_many(filter).await }).await?;
                metrics::counter!("weir_buckets_expired_total").increment(deleted.deleted_count);
                deleted_count += deleted.deleted_count;
                tokio::time::sleep(MIN_PAUSE.max(PAUSE_FACTOR * started.elapsed())).await;
            }
        }
        Ok(deleted_count)
    }

    /// `weir doctor` may examine a collection that lacks the index, and MongoDB then rejects the hint.
    async fn find_with_optional_hint(&self, arguments: Document) -> Result<cursor::Cursor, StoreError> {
        let mut hinted = arguments.clone();
        hinted.insert("hint", schema::index_keys());
        match self.find(hinted).await {
            Err(StoreError::Driver(error)) if schema::code(&error) == Some(schema::BAD_VALUE) => {
                self.find(arguments).await
            }
            found => found,
        }
    }
}

fn build_find_arguments(cutoff: Hour, projection: Document) -> Document {
    // With a bound on each key, the secondary index skips from one sensor's oldest hours to the next's.
    let before = DateTime::from_millis(cutoff.start_ms());
    doc! { "filter": { "location": { "$gte": Bson::MinKey }, "hour": { "$lt": before } }, "projection": projection }
}
