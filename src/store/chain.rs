//! Writes an hour that is too large for one document.
//!
//! Only the last document takes new values. A full one is sealed, and the next is created only once
//! that seal is confirmed. A sealed document never gains a value, so finding a value absent from it
//! stays true, and racing writers can meet only at the last one, where `rev` settles it. That keeps
//! each value in exactly one document without a transaction.
//!
//! The last document has all of the hour's tombstones, since every new value has to pass it.

use std::borrow::Cow;

use mongodb::bson::doc;

use super::clock::ServerClock;
use super::command::{Command, Outcome, Verb};
use super::document::{Envelope, Stored};
use super::split::FieldQueue;
use super::write::{Flush, MAX_CONFLICTS, unreadable};
use super::{Store, StoreError, cursor, key, size};
use crate::bucket::{Bucket, Key, Location};

#[derive(Default)]
struct Part {
    envelope: Envelope,
    bucket: Bucket,
}

enum Stop {
    Outcome(Outcome),
    Error(StoreError),
}

impl From<StoreError> for Stop {
    fn from(error: StoreError) -> Self {
        Self::Error(error)
    }
}

impl Store {
    pub(super) async fn write_chain(
        &self,
        flush: &mut Flush,
        clock: &mut ServerClock<'_>,
    ) -> Result<Outcome, StoreError> {
        flush.is_chained = true;
        match self.extend_chain(flush, clock).await {
            Ok(()) => Ok(Outcome::Stored),
            Err(Stop::Outcome(outcome)) => Ok(outcome),
            Err(Stop::Error(error)) => Err(error),
        }
    }

    async fn extend_chain(&self, flush: &mut Flush, clock: &mut ServerClock<'_>) -> Result<(), Stop> {
        let key = &flush.key;
        let mut last = self.last_part(key, clock).await?;
        let incoming = &*clock.cap_write_times(&flush.bucket);
        // The reading that named the location may have values in any part, so the last alone can't tell it is deleted.
        let mut location_source = Cow::Borrowed(incoming);
        if self.keeps_location_reading(key, &last, incoming, clock).await? {
            location_source.to_mut().tombstones.clear();
        }
        let merge_location = |last: &Part| last.bucket.merge_location(&location_source);
        let location = merge_location(&last);
        let name = location.as_ref().map(|location| &location.name);
        // Every part carries the hour's location, and the last is changed last. A retry must visit
        // them all too, because it may find the last one's location right and the others' not.
        flush.fence |= name != last.bucket.location_name();
        let visits_all = flush.fence || !incoming.tombstones.is_empty();

        // Readings in time order lie beyond `prior_ms`, so they cost the same however long the chain is.
        let mut rest = incoming.clone();
        let in_last = rest.take_held_by(&last.bucket);
        let (mut later, earliest_ms) = (last.envelope.clone(), find_earliest_offset(&rest));
        while visits_all && later.part > 0 || !rest.is_empty() && later.has_earlier_part_from(earliest_ms) {
            let Some(mut part) = self.part_before(key, later.part, clock).await? else { break };
            // Another weir's move may have come this far, and not yet to the last part.
            let moved = last.bucket.merge_location(&part.bucket);
            let moved = moved.filter(|moved| Some(&moved.name) != last.bucket.location_name());
            if part.bucket.remove_deleted_by(incoming) | correct(&mut part.bucket, &mut rest) | flush.fence {
                part.bucket.location = Location::merge(moved.as_ref(), location.as_ref());
                self.put(key, &part).await?;
            }
            later = part.envelope;
        }
        rest.append_part(&in_last);

        // If a lost race always meant visiting the earlier parts again, a weir that only appends would win every one.
        let number = last.envelope.part;
        for _ in 0..if later.part < number { MAX_CONFLICTS } else { 0 } {
            let lost = match self.extend_last(flush, merge_location(&last), last, rest.clone()).await {
                Err(lost @ Stop::Outcome(Outcome::Conflict(_))) => lost,
                outcome => return outcome,
            };
            last = self.last_part(key, clock).await?;
            if last.envelope.part != number || merge_location(&last).map(|it| it.name).as_ref() != name {
                return Err(lost);
            }
        }
        self.extend_last(flush, merge_location(&last), last, rest).await
    }

    /// Returns true if a tombstone of `incoming` covers the location's offset, and an earlier part keeps a value there.
    async fn keeps_location_reading(
        &self,
        key: &Key,
        last: &Part,
        incoming: &Bucket,
        clock: &mut ServerClock<'_>,
    ) -> Result<bool, Stop> {
        let Some(Location { offset_ms, .. }) = last.bucket.location else { return Ok(false) };
        let is_covered =
            incoming.tombstones.iter().any(|tombstone| tombstone.offsets_ms.contains(&offset_ms));
        let mut later = last.envelope.clone();
        while is_covered && later.has_earlier_part_from(offset_ms) {
            let Some(part) = self.part_before(key, later.part, clock).await? else { break };
            if part.bucket.keeps_row(offset_ms, incoming) {
                return Ok(true);
            }
            later = part.envelope;
        }
        Ok(false)
    }

    /// Puts `rest`, which no earlier part holds, in `last` and in as many new parts as that takes.
    async fn extend_last(
        &self,
        flush: &Flush,
        location: Option<Location>,
        mut last: Part,
        mut rest: Bucket,
    ) -> Result<(), Stop> {
        let mut changed = last.bucket.location != location || flush.fence;
        rest.remove_superseded_by(&last.bucket);
        changed |= last.bucket.merge(&Bucket::from_tombstones(std::mem::take(&mut rest.tombstones)));
        changed |= correct(&mut last.bucket, &mut rest);
        last.bucket.location = location;

        let mut queue = FieldQueue::new(rest, &last.bucket, last.envelope.part);
        while !queue.is_empty() {
            let group = queue.take_group(&last.bucket, last.envelope.part);
            let mut cells = group.cells().peekable();
            loop {
                if !last.envelope.continued && cells.peek().is_some() {
                    changed |= size::fill(&mut last.bucket, &mut cells);
                }
                if cells.peek().is_none() && queue.is_empty() {
                    break;
                }
                (last, changed) = (self.seal(flush, last, changed).await?, true);
                if cells.peek().is_none() {
                    break;
                }
            }
        }
        // A seal gets a successor even if that is empty, or its writer could add one under an old location.
        if last.envelope.continued && last.envelope.part < key::MAX_PART {
            (last, changed) = (self.seal(flush, last, changed).await?, true);
        }
        self.put_if(changed, flush, &mut last).await
    }

    /// Writes `full` as sealed, and returns its successor, which is empty and has yet to be written.
    async fn seal(&self, flush: &Flush, mut full: Part, changed: bool) -> Result<Part, Stop> {
        if full.envelope.part == key::MAX_PART {
            self.put_if(changed, flush, &mut full).await?;
            let cause = format!("the hour has reached its limit of {} documents", key::MAX_PART + 1);
            return Err(Stop::Outcome(Outcome::Overflow(cause)));
        }
        let was_sealed = std::mem::replace(&mut full.envelope.continued, true);
        self.put_if(changed || !was_sealed, flush, &mut full).await?;
        let mut next = Part::default();
        next.envelope.part = full.envelope.part + 1;
        next.envelope.prior_ms = Some(full.envelope.prior_ms.max(full.bucket.offsets().pop()).unwrap_or(0));
        (next.bucket.location, next.bucket.tombstones) = (full.bucket.location, full.bucket.tombstones);
        Ok(next)
    }

    async fn last_part(&self, key: &Key, clock: &mut ServerClock<'_>) -> Result<Part, Stop> {
        Ok(self.part_before(key, key::MAX_PART + 1, clock).await?.unwrap_or_default())
    }

    /// The hour's last document with a part number below `part`.
    async fn part_before(
        &self,
        key: &Key,
        part: u32,
        clock: &mut ServerClock<'_>,
    ) -> Result<Option<Part>, Stop> {
        let id = |part| key::id(&key.sensor, key.hour, part);
        let filter = doc! { "_id": { "$gte": id(0), "$lte": id(part - 1) } };
        let mut found = self.find(doc! { "filter": filter, "sort": { "_id": -1 }, "limit": 1 }).await?;
        let Some(batch) = found.next_batch().await? else { return Ok(None) };
        let Some(document) = cursor::documents(&batch)?.pop() else { return Ok(None) };
        let read = Stored::parse(document, cursor::key_of(document)?.1)
            .and_then(|stored| Ok(Part { bucket: stored.bucket()?, envelope: stored.envelope }));
        let id = document.get_str("_id").unwrap_or_default();
        let mut part = read.map_err(|cause| Stop::Outcome(unreadable(id, &cause)))?;
        clock.reset_future_times(&mut part.bucket).await?;
        Ok(Some(part))
    }

    async fn put_if(&self, changed: bool, flush: &Flush, part: &mut Part) -> Result<(), Stop> {
        part.envelope.heard_ms = part.envelope.heard_ms.max(flush.heard_ms);
        if changed { self.put(&flush.key, part).await } else { Ok(()) }
    }

    async fn put(&self, key: &Key, Part { envelope, bucket }: &Part) -> Result<(), Stop> {
        let verb = if envelope.rev == 0 { Verb::Insert } else { Verb::Replace };
        let (mut command, mut outcome) = (Command::new(self, verb), [Outcome::Stored]);
        command.push(0, &key::id(&key.sensor, key.hour, envelope.part), key, envelope, bucket);
        command.send(&mut outcome).await?;
        match outcome {
            [Outcome::Stored] => Ok(()),
            [outcome] => Err(Stop::Outcome(outcome)),
        }
    }
}

/// Moves the values that `part` holds a version of out of `rest` and into it. Returns whether it changed.
fn correct(part: &mut Bucket, rest: &mut Bucket) -> bool {
    let mut corrections = rest.take_held_by(part);
    corrections.remove_superseded_by(part);
    let changed = part.merge(&corrections);
    if changed && !size::fits(part, size::CORRECTED_BYTES) {
        // Long text has replaced short values. They leave this part first and join the last one after,
        // and the log keeps them until both writes are confirmed.
        rest.append_part(&part.take_held_by(&corrections));
    }
    changed
}

fn find_earliest_offset(bucket: &Bucket) -> u32 {
    bucket.columns().iter().map(|column| column.points[0].offset_ms()).min().unwrap_or(u32::MAX)
}
