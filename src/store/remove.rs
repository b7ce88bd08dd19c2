//! Deletes values by merging a tombstone into each stored hour of the range.

use std::sync::Arc;

use itertools::Itertools;
use mongodb::bson::doc;

use super::{Flush, Outcome, Span, Store, StoreError, cursor};
use crate::bucket::{Bucket, Hour, Key, Tombstone};
use crate::reading::{Deletion, WriteTime};

/// Each hour's documents are read whole, so this bounds a deletion's memory and the time between progress reports.
const HOURS_PER_WRITE: usize = 256;

impl Store {
    /// Returns why some document was left as it is, if one was. `report_progress` is called after each write.
    ///
    /// An emptied document stays. It holds the tombstone, and its `rev` never counts from 1 again.
    pub async fn erase(
        &self,
        deletion: &Deletion,
        write_time: WriteTime,
        report_progress: impl Fn(),
    ) -> Result<Option<String>, StoreError> {
        let span = Span { sensor: deletion.sensor.clone(), hours: Hour::spanning(&deletion.times_ms) };
        let find = doc! { "filter": span.filter(), "projection": { "_id": 1 }, "sort": { "_id": 1 } };
        let (mut found, mut hours, mut rejection) = (self.find(find).await?, Vec::new(), None);
        while let Some(batch) = found.next_batch().await? {
            for document in cursor::documents(&batch)? {
                match cursor::key_of(document) {
                    Ok((key, _)) if hours.last() != Some(&key.hour) => hours.push(key.hour),
                    Ok(_) => {}
                    Err(error) => _ = rejection.get_or_insert(error.to_string()),
                }
            }
        }
        for hours in hours.chunks(HOURS_PER_WRITE) {
            let outcomes = self.write_tombstones(deletion, write_time, hours).await?;
            rejection = rejection.or(outcomes.iter().find_map(Outcome::get_rejection).map(String::from));
            report_progress();
        }
        Ok(rejection)
    }

    /// Creates a document for each of `hours` that has none.
    pub async fn write_tombstones(
        &self,
        deletion: &Deletion,
        write_time: WriteTime,
        hours: &[Hour],
    ) -> Result<Vec<Outcome>, StoreError> {
        let create_flush = |&hour| {
            let bucket = Bucket::from_tombstones(vec![Tombstone::new(deletion, hour, write_time)]);
            Flush::new(Key { sensor: deletion.sensor.clone(), hour }, Arc::new(bucket))
        };
        self.write(&mut hours.iter().map(create_flush).collect_vec()).await
    }
}
