//! Bucket documents one by one, each with both its values and what it claims about them.

use mongodb::bson::{Bson, RawDocument, doc};
use smol_str::SmolStr;

use super::Collection;
use crate::bucket::{Bucket, Stats};
use crate::store::document::{Stored, Unreadable};
use crate::store::{StoreError, cursor, key};

pub struct StoredBucket {
    pub bucket: Bucket,
    pub stats: Vec<(SmolStr, Stats)>,
    pub count: Option<u64>,
}

impl StoredBucket {
    pub(super) fn read(document: &RawDocument) -> Result<Self, Unreadable> {
        let id = document.get_str("_id").ok().and_then(key::parse);
        let stored = Stored::parse(document, id.ok_or_else(|| Unreadable::Field("_id".into()))?.1)?;
        Ok(Self { bucket: stored.bucket()?, stats: stored.stats()?, count: stored.rows() })
    }

    pub fn readings(&self) -> u64 {
        self.bucket.offsets().len() as u64
    }

    pub fn values(&self) -> u64 {
        self.bucket.values() as u64
    }
}

impl Collection {
    /// Calls `visit` with every document's id, and the document or why weir can't read it.
    pub async fn each_bucket(
        &self,
        mut visit: impl FnMut(&str, Result<StoredBucket, String>),
    ) -> Result<(), StoreError> {
        let mut found = self.store.find(doc! {}).await?;
        while let Some(batch) = found.next_batch().await? {
            for document in cursor::documents(&batch)? {
                let id = document.get("_id").ok().flatten().and_then(|id| Bson::try_from(id).ok());
                let id = match id.unwrap_or(Bson::Null) {
                    Bson::String(id) => id,
                    other => other.to_string(),
                };
                visit(&id, StoredBucket::read(document).map_err(|cause| cause.to_string()));
            }
        }
        Ok(())
    }
}
