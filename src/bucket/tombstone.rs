//! The record of a deletion in a bucket, which keeps earlier writes from restoring the values.

use std::ops::Range;

use itertools::Itertools;
use smol_str::SmolStr;

use super::{Hour, Point};
use crate::reading::time::HOUR_MS;
use crate::reading::{Deletion, WriteTime};

/// Past this size, a bucket drops its oldest tombstones. It holds about 4,000 without field names.
const MAX_TOTAL_BYTES: usize = 256 << 10;
const TOMBSTONE_BYTES: usize = 64;
const FIELD_OVERHEAD_BYTES: usize = 12;

#[derive(Clone, Debug, PartialEq)]
pub struct Tombstone {
    pub offsets_ms: Range<u32>,
    /// Ascending. Empty means all fields.
    pub fields: Vec<SmolStr>,
    pub write_time: WriteTime,
}

impl Tombstone {
    /// The part of `deletion` that lies in `hour`.
    pub fn new(deletion: &Deletion, hour: Hour, write_time: WriteTime) -> Self {
        let to_offset = |time_ms: i64| (time_ms - hour.start_ms()).clamp(0, HOUR_MS) as u32;
        Self {
            offsets_ms: to_offset(deletion.times_ms.start)..to_offset(deletion.times_ms.end),
            fields: deletion.fields.iter().cloned().sorted_unstable().dedup().collect(),
            write_time,
        }
    }

    pub fn has_field(&self, field: &str) -> bool {
        self.fields.is_empty() || self.fields.binary_search_by(|own| own.as_str().cmp(field)).is_ok()
    }

    pub fn covers(&self, field: &str, offset_ms: u32) -> bool {
        self.offsets_ms.contains(&offset_ms) && self.has_field(field)
    }

    /// Returns true if this tombstone deletes every write that `other` deletes.
    fn supersedes(&self, other: &Self) -> bool {
        self.write_time >= other.write_time
            && self.offsets_ms.start <= other.offsets_ms.start
            && self.offsets_ms.end >= other.offsets_ms.end
            && (self.fields.is_empty()
                || !other.fields.is_empty() && other.fields.iter().all(|field| self.has_field(field)))
    }

    fn estimate_bytes(&self) -> usize {
        TOMBSTONE_BYTES + self.fields.iter().map(|field| FIELD_OVERHEAD_BYTES + field.len()).sum::<usize>()
    }
}

/// Adds `added` to `tombstones`, which ascend by write time. Returns false if it is redundant.
pub fn insert(tombstones: &mut Vec<Tombstone>, added: &Tombstone) -> bool {
    if tombstones.iter().any(|known| known.supersedes(added)) {
        return false;
    }
    tombstones.retain(|known| !added.supersedes(known));
    let index = tombstones.partition_point(|known| known.write_time <= added.write_time);
    tombstones.insert(index, added.clone());
    let mut total_bytes = 0;
    let last_dropped = tombstones.iter().rposition(|tombstone| {
        let is_full = total_bytes > MAX_TOTAL_BYTES;
        total_bytes += tombstone.estimate_bytes();
        is_full
    });
    tombstones.drain(..last_dropped.map_or(0, |index| index + 1));
    true
}

/// Tombstones on one side of a merge, as they apply to the writes on the other side.
#[derive(Clone, Copy)]
pub struct Filter<'a> {
    pub tombstones: &'a [Tombstone],
    /// The incoming side of a merge wins a tie.
    pub is_incoming: bool,
}

impl<'a> Filter<'a> {
    /// The tombstones that cover `offset_ms` and win against a write at `write_time`.
    pub fn find_later(self, offset_ms: u32, write_time: WriteTime) -> impl Iterator<Item = &'a Tombstone> {
        self.tombstones.iter().filter(move |tombstone| {
            tombstone.offsets_ms.contains(&offset_ms) && self.wins(tombstone, write_time)
        })
    }

    pub fn deletes(self, field: &str, point: &Point) -> bool {
        self.find_later(point.offset_ms(), point.write_time()).any(|tombstone| tombstone.has_field(field))
    }

    pub fn wins(self, tombstone: &Tombstone, write_time: WriteTime) -> bool {
        tombstone.write_time > write_time || self.is_incoming && tombstone.write_time == write_time
    }
}
