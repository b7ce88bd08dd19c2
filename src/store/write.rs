//! Merges buckets into MongoDB: read, merge, and write back if nobody else has in between.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use itertools::Itertools;
use mongodb::bson::{RawDocument, doc};

use super::clock::ServerClock;
use super::command::{Command, Outcome, Verb};
use super::document::{Envelope, Stored, Unreadable};
use super::{Store, StoreError, cursor, key, size};
use crate::bucket::{Bucket, Key};

/// A lost race is tried again this often. One that never ends is something else, such as a unique index.
pub(super) const MAX_CONFLICTS: u32 = 12;
/// A refusal can pass too, as when a chunk moves between shards.
const MAX_REFUSALS: u32 = 2;

/// In a hash map's order, so at random.
const SAMPLED_IDS: usize = 64;

pub struct Flush {
    pub key: Key,
    pub bucket: Arc<Bucket>,
    /// When its sensor was last heard, if that is known.
    pub heard_ms: Option<i64>,
    /// An earlier write of these readings may yet land. Then the bucket is written even if nothing
    /// differs, because only advancing `rev` keeps that write from undoing a correction.
    pub fence: bool,
    /// False leaves a document as it is if only its write times would change.
    pub renews_write_times: bool,
    /// Set by [`Store::write`] if the hour has several documents.
    pub is_chained: bool,
}

impl Flush {
    pub fn new(key: Key, bucket: Arc<Bucket>) -> Self {
        Self { key, bucket, heard_ms: None, fence: false, renews_write_times: true, is_chained: false }
    }
}

impl Store {
    /// Returns the outcome of each flush. Those that are stored are confirmed by a majority and
    /// journaled. After an error nothing is known, and they must all be written again with `fence`.
    pub async fn write(&self, flushes: &mut [Flush]) -> Result<Vec<Outcome>, StoreError> {
        self.prepare().await?;
        let mut clock = ServerClock::read(self).await?;
        let mut outcomes = vec![Outcome::Stored; flushes.len()];
        let mut left: Vec<usize> = (0..flushes.len()).collect();
        for attempt in 1.. {
            for index in
                self.write_single_documents(flushes, &left, attempt == 1, &mut clock, &mut outcomes).await?
            {
                outcomes[index] = self.write_chain(&mut flushes[index], &mut clock).await?;
            }
            left.retain(|&index| match outcomes[index] {
                Outcome::Stored | Outcome::Overflow(_) => false,
                Outcome::Conflict(_) => {
                    metrics::counter!("weir_mongodb_conflicts_total").increment(1);
                    attempt < MAX_CONFLICTS
                }
                Outcome::Refused(_) => {
                    flushes[index].fence = true;
                    attempt < MAX_REFUSALS
                }
            });
            if left.is_empty() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..2 << attempt.min(7)))).await;
        }
        Ok(outcomes)
    }

    /// Writes the hours that fit one document, in bulk. Returns the indexes of the others.
    async fn write_single_documents(
        &self,
        flushes: &[Flush],
        indexes: &[usize],
        is_first_try: bool,
        clock: &mut ServerClock<'_>,
        outcomes: &mut [Outcome],
    ) -> Result<Vec<usize>, StoreError> {
        let id = |&index: &usize| (key::id(&flushes[index].key.sensor, flushes[index].key.hour, 0), index);
        let mut unseen: HashMap<String, usize> = indexes.iter().map(id).collect();
        // Looking for an id that isn't there costs MongoDB far less than an insert that fails. But in a
        // bulk load none is there, and a sample shows that. One that it misses is a conflict, and is retried.
        let may_guess = is_first_try
            && indexes.len() >= 4 * SAMPLED_IDS
            && flushes.iter().all(|flush| !flush.fence && !flush.bucket.is_empty());
        let are_new = may_guess && !self.has_any(unseen.keys().take(SAMPLED_IDS)).await?;
        let mut chains = match are_new {
            true => Vec::new(),
            false => self.replace_stored(flushes, &mut unseen, clock, outcomes).await?,
        };

        // In id order, so that neighbours share pages in the indexes and in the collection.
        let mut inserts = Command::new(self, Verb::Insert);
        for (id, index) in unseen.into_iter().sorted_unstable() {
            let flush @ Flush { key, bucket, .. } = &flushes[index];
            if bucket.is_empty() && bucket.tombstones.is_empty() {
                outcomes[index] = Outcome::Stored;
            } else if size::fits(bucket, size::FULL_BYTES) {
                inserts.push(
                    index,
                    &id,
                    key,
                    &Envelope::default().heard(flush.heard_ms),
                    &clock.cap_write_times(bucket),
                );
            } else {
                chains.push(index);
            }
            if inserts.is_full() {
                inserts.send(outcomes).await?;
            }
        }
        inserts.send(outcomes).await?;
        Ok(chains)
    }

    /// Merges into those of `unseen` that MongoDB has, and takes them out. Returns the indexes of the chains.
    async fn replace_stored(
        &self,
        flushes: &[Flush],
        unseen: &mut HashMap<String, usize>,
        clock: &mut ServerClock<'_>,
        outcomes: &mut [Outcome],
    ) -> Result<Vec<usize>, StoreError> {
        let ids = unseen.keys().collect_vec();
        let mut found = self.find(doc! { "filter": { "_id": { "$in": ids } }, "hint": { "_id": 1 } }).await?;
        let (mut replaces, mut chains) = (Command::new(self, Verb::Replace), Vec::new());
        while let Some(batch) = found.next_batch().await? {
            for document in cursor::documents(&batch)? {
                let stored_id = document.get_str("_id").unwrap_or_default();
                let Some((id, index)) = unseen.remove_entry(stored_id) else { continue };
                let flush = &flushes[index];
                outcomes[index] = Outcome::Stored;
                match read_single_document(document) {
                    Ok(None) => chains.push(index),
                    Ok(Some((_, bucket)))
                        if !flush.renews_write_times && bucket.has_content_of(&flush.bucket) => {}
                    Ok(Some((envelope, mut bucket))) => {
                        clock.reset_future_times(&mut bucket).await?;
                        let changed = bucket.merge(&clock.cap_write_times(&flush.bucket));
                        bucket.location = bucket.location.take().filter(|_| !bucket.is_empty());
                        match changed || flush.fence {
                            false => {}
                            true if !size::fits(&bucket, size::FULL_BYTES) => chains.push(index),
                            true => replaces.push(
                                index,
                                &id,
                                &flush.key,
                                &envelope.heard(flush.heard_ms),
                                &bucket,
                            ),
                        }
                    }
                    Err(cause) => outcomes[index] = unreadable(&id, &cause),
                }
                if replaces.is_full() {
                    replaces.send(outcomes).await?;
                }
            }
        }
        replaces.send(outcomes).await?;
        Ok(chains)
    }

    async fn has_any(&self, ids: impl Iterator<Item = &String>) -> Result<bool, StoreError> {
        let filter = doc! { "_id": { "$in": ids.collect_vec() } };
        let mut found = self.find(doc! { "filter": filter, "projection": { "_id": 1 }, "limit": 1 }).await?;
        Ok(match found.next_batch().await? {
            Some(batch) => !cursor::documents(&batch)?.is_empty(),
            None => false,
        })
    }
}

/// Returns `None` if the hour continues in further documents.
fn read_single_document(document: &RawDocument) -> Result<Option<(Envelope, Bucket)>, Unreadable> {
    let stored = Stored::parse(document, 0)?;
    if stored.envelope.continued {
        return Ok(None);
    }
    let bucket = stored.bucket()?;
    Ok(Some((stored.envelope, bucket)))
}

pub(super) fn unreadable(id: &str, cause: &Unreadable) -> Outcome {
    Outcome::Refused(format!("document {id:?} is left as it is, because {cause}"))
}
