//! Finds values of one request that would overwrite each other because their times differ only below the
//! millisecond. The first is kept and the others are rejected. An exactly repeated time is a correction.
//!
//! The work has three levels:
//! 1. While all times have the same sub-millisecond remainder, none can collide, and nothing is indexed.
//! 2. At the first other remainder, decoding restarts with an index. Each reading then costs
//!    one hash table entry, for its sensor and millisecond.
//! 3. Only where two readings share that entry does each of their values get one.

use std::collections::hash_map::Entry;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use crate::reading::{Batch, Draft, Fault};

/// Bounds the table's initial size, which is estimated from a single reading.
const MAX_INITIAL_ENTRIES: usize = 1 << 14;

#[derive(Default)]
pub struct CollisionDetector {
    /// The remainder of the first timed reading.
    first_remainder_ns: Option<u32>,
    index: Option<Box<TimeIndex>>,
}

impl CollisionDetector {
    /// Forgets all readings, and indexes those that follow.
    pub fn start_indexing(&mut self, expected_reading_count: usize) {
        let index = self.index.get_or_insert_default();
        index.readings.clear();
        index.readings.reserve(expected_reading_count.min(MAX_INITIAL_ENTRIES));
        index.values.clear();
        index.field_lists.bytes.clear();
        index.field_lists.offsets.clear();
    }

    /// Returns true if `draft` could collide with a reading that was not indexed.
    #[inline(always)]
    pub fn needs_index(&mut self, draft: &Draft) -> bool {
        draft.time_ms.is_some()
            && *self.first_remainder_ns.get_or_insert(draft.remainder_ns) != draft.remainder_ns
            && self.index.is_none()
    }

    /// Adds `draft` to `batch` without its colliding values. If there are any, it returns
    /// [`Fault::TimeCollision`] after adding the others.
    #[inline(always)]
    pub fn push_reading(&mut self, batch: &mut Batch, draft: &Draft) -> Result<(), Fault> {
        match (&mut self.index, draft.time_ms) {
            (Some(index), Some(time_ms)) => index.push_reading(batch, draft, time_ms),
            _ => batch.push(draft),
        }
    }

    #[inline]
    pub fn get_memory_bytes(&self) -> usize {
        self.index.as_ref().map_or(0, |index| {
            (index.readings.len() + index.values.len()) * size_of::<(u64, u64)>()
                + index.field_lists.bytes.len()
                + size_of_val(index.field_lists.offsets.as_slice())
        })
    }
}

/// The readings of one sensor and millisecond.
#[derive(Clone, Copy)]
struct ReadingEntry {
    /// Of the first reading, as is `field_list_id`.
    remainder_ns: u32,
    /// [`VALUES_INDEXED`] once the fields are in [`TimeIndex::values`].
    field_list_id: u32,
}

const VALUES_INDEXED: u32 = u32::MAX;

/// Lists of encoded field names. Consecutive readings with the same fields share one.
#[derive(Default)]
struct FieldLists {
    bytes: Vec<u8>,
    offsets: Vec<usize>,
}

impl FieldLists {
    #[inline]
    fn add_list(&mut self, encoded_fields: &[u8]) -> u32 {
        if self.offsets.last().is_none_or(|&offset| self.bytes[offset..] != *encoded_fields) {
            self.offsets.push(self.bytes.len());
            self.bytes.extend_from_slice(encoded_fields);
        }
        self.offsets.len() as u32 - 1
    }

    fn get_list(&self, id: u32) -> &[u8] {
        let end = self.offsets.get(id as usize + 1).copied().unwrap_or(self.bytes.len());
        &self.bytes[self.offsets[id as usize]..end]
    }
}

/// Keys are randomly seeded 64-bit hashes, so that no name is copied.
#[derive(Default)]
struct TimeIndex {
    hasher: RandomState,
    /// By sensor and millisecond.
    readings: HashMap<u64, ReadingEntry>,
    /// The remainder of the stored value, by the key in `readings` and the field name.
    values: HashMap<u64, u32>,
    field_lists: FieldLists,
}

impl TimeIndex {
    /// Indexes a reading only once `batch` has accepted it.
    #[inline(never)]
    fn push_reading(&mut self, batch: &mut Batch, draft: &Draft, time_ms: i64) -> Result<(), Fault> {
        let key = self.hasher.hash_one((draft.sensor.as_slice(), time_ms));
        let (remainder_ns, encoded_fields) = (draft.remainder_ns, draft.get_encoded_fields());
        let first = match self.readings.entry(key) {
            Entry::Vacant(entry) => {
                batch.push(draft)?;
                entry.insert(ReadingEntry {
                    remainder_ns,
                    field_list_id: self.field_lists.add_list(encoded_fields),
                });
                return Ok(());
            }
            Entry::Occupied(entry) => entry.into_mut(),
        };
        let hash_field = |field: &[u8]| self.hasher.hash_one((key, field));
        let field_list_id = std::mem::replace(&mut first.field_list_id, VALUES_INDEXED);
        if field_list_id != VALUES_INDEXED {
            let fields = Draft::split_field_names(self.field_lists.get_list(field_list_id));
            self.values.extend(fields.map(|field| (hash_field(field), first.remainder_ns)));
        }

        let fields = Draft::split_field_names(encoded_fields);
        let is_colliding =
            |field: &[u8]| self.values.get(&hash_field(field)).is_some_and(|&ns| ns != remainder_ns);
        let mut colliding_fields = fields.clone().filter(|field| is_colliding(field));
        let mut outcome = Ok(());
        if let Some(field) = colliding_fields.next() {
            let (rejected_count, value_count) =
                (1 + colliding_fields.count() as u16, fields.clone().count() as u16);
            if rejected_count < value_count {
                batch.push(&draft.filter_fields(|field| !is_colliding(field)))?;
            }
            let field = String::from_utf8_lossy(field).into();
            outcome = Err(Fault::TimeCollision { field, time_ms, rejected_count, value_count });
        } else {
            batch.push(draft)?;
        }
        for field in fields {
            self.values.entry(hash_field(field)).or_insert(remainder_ns);
        }
        outcome
    }
}
