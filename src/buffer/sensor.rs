//! One sensor's buffered hours.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use smol_str::SmolStr;

use super::policy::Age;
use crate::bucket::{Bucket, Hour, OpenBucket, Projection};

pub struct Pending {
    pub bucket: OpenBucket,
    pub age: Age,
    /// What this counts for against the memory limit.
    pub bytes: usize,
}

/// One sensor-hour. Readings that arrive during a flush start a new [`Pending`] on top of it.
#[derive(Default)]
pub struct Slot {
    pub flushing: Option<Arc<Bucket>>,
    pub pending: Option<Pending>,
}

impl Slot {
    pub fn is_empty(&self) -> bool {
        self.flushing.is_none() && self.pending.is_none()
    }

    /// The age of its pending readings, if they are free to start a flush.
    pub fn waiting(&self) -> Option<&Age> {
        self.pending.as_ref().filter(|_| self.flushing.is_none()).map(|pending| &pending.age)
    }

    pub fn locations(&self) -> impl Iterator<Item = &SmolStr> {
        let flushing = self.flushing.as_ref().and_then(|bucket| bucket.location_name());
        flushing.into_iter().chain(self.pending.as_ref().and_then(|p| p.bucket.location_name()))
    }

    pub fn snapshot(&self, hour: Hour, projection: &Projection) -> Bucket {
        let pending = self.pending.as_ref().map(|pending| pending.bucket.project(hour, projection));
        let Some(flushing) = &self.flushing else {
            return pending.unwrap_or_default();
        };
        let mut bucket = flushing.project(hour, projection);
        bucket.merge(&pending.unwrap_or_default());
        bucket
    }
}

/// Nearly every reading is for the newest hour, so that one is held inline.
pub struct Sensor {
    pub newest_hour: Hour,
    pub heard_ms: Option<u64>,
    newest: Slot,
    older: BTreeMap<Hour, Box<Slot>>,
}

impl Sensor {
    pub fn new(hour: Hour) -> Self {
        Self { newest_hour: hour, heard_ms: None, newest: Slot::default(), older: BTreeMap::new() }
    }

    #[inline]
    pub fn slot(&mut self, hour: Hour) -> &mut Slot {
        if hour < self.newest_hour {
            return self.older.entry(hour).or_default();
        }
        if hour > self.newest_hour {
            let left = std::mem::replace(&mut self.newest_hour, hour);
            if !self.newest.is_empty() {
                self.older.insert(left, Box::new(std::mem::take(&mut self.newest)));
            }
        }
        &mut self.newest
    }

    #[inline]
    pub fn newest_bucket(&self) -> Option<&OpenBucket> {
        self.newest.pending.as_ref().map(|pending| &pending.bucket)
    }

    /// Ends the flush of `hour`. Returns whether that left the slot empty.
    pub fn evict(&mut self, hour: Hour) -> bool {
        let slot = self.slot(hour);
        slot.flushing = None;
        let is_empty = slot.is_empty();
        if is_empty && self.older.remove(&hour).is_some() && self.older.is_empty() {
            // An emptied map keeps its root node.
            self.older = BTreeMap::new();
        }
        is_empty
    }

    pub fn is_empty(&self) -> bool {
        self.newest.is_empty() && self.older.is_empty()
    }

    /// Oldest first.
    pub fn slots(&self, hours: &Range<Hour>) -> impl Iterator<Item = (Hour, &Slot)> {
        let older = self.older.range(hours.clone()).map(|(&hour, slot)| (hour, &**slot));
        let has_newest = hours.contains(&self.newest_hour) && !self.newest.is_empty();
        older.chain(has_newest.then_some((self.newest_hour, &self.newest)))
    }

    /// Oldest first.
    pub fn all_slots(&self) -> impl Iterator<Item = (Hour, &Slot)> {
        self.older.iter().map(|(&hour, slot)| (hour, &**slot)).chain([(self.newest_hour, &self.newest)])
    }

    /// Oldest first.
    pub fn slots_mut(&mut self) -> impl Iterator<Item = (Hour, &mut Slot)> {
        let older = self.older.iter_mut().map(|(&hour, slot)| (hour, &mut **slot));
        older.chain([(self.newest_hour, &mut self.newest)])
    }
}
