//! Looks buckets up by id, for an import's comparison with stored data.

use std::ops::Range;

use itertools::Itertools;
use mongodb::bson::doc;

use super::document::Stored;
use super::{Store, StoreError, cursor, key};
use crate::bucket::{Bucket, Hour, Key};

impl Store {
    /// Whether one of `sensors` has a document in `hours`, even one that a deletion emptied.
    pub async fn has_bucket(&self, sensors: &[String], hours: &Range<Hour>) -> Result<bool, StoreError> {
        let id_ranges = sensors.iter().map(|sensor| {
            doc! { "_id": { "$gte": key::id(sensor, hours.start, 0), "$lt": key::id(sensor, hours.end, 0) } }
        });
        let find =
            doc! { "filter": { "$or": id_ranges.collect_vec() }, "projection": { "_id": 1 }, "limit": 1 };
        let batch = self.find(find).await?.next_batch().await?;
        batch.map_or(Ok(false), |batch| Ok(!cursor::documents(&batch)?.is_empty()))
    }

    /// Calls `visit` with each of `keys` that is stored. Unlike [`Store::read_back`], it holds one bucket at a time.
    pub async fn visit_buckets(
        &self,
        keys: &[Key],
        mut visit: impl FnMut(Key, Bucket),
    ) -> Result<(), StoreError> {
        let ids = keys.iter().map(|it| key::id(&it.sensor, it.hour, 0)).collect_vec();
        let (mut found, mut continued_keys) =
            (self.find(doc! { "filter": { "_id": { "$in": ids } } }).await?, Vec::new());
        while let Some(batch) = found.next_batch().await? {
            for document in cursor::documents(&batch)? {
                let unreadable = |cause| StoreError::unreadable(document, cause);
                let (key, stored) =
                    (cursor::key_of(document)?.0, Stored::parse(document, 0).map_err(unreadable)?);
                if stored.envelope.continued {
                    continued_keys.push(key);
                } else {
                    visit(key, stored.bucket().map_err(unreadable)?);
                }
            }
        }
        for key in continued_keys {
            self.read_back(vec![key]).await?.into_iter().for_each(|(key, bucket)| visit(key, bucket));
        }
        Ok(())
    }
}
