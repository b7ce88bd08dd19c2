//! The readings that MongoDB doesn't hold yet, and which of them are due. No I/O, and no clock of its own.
//!
//! A bucket is in at most one flush at a time, so its writes reach MongoDB in log order. It stays
//! visible to queries until that flush is confirmed, and a flush evicts only what it took.

mod policy;
mod round;
mod sensor;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use smol_str::SmolStr;

use crate::bucket::{Bucket, FieldLists, Hour, Key, OpenBucket, Projection};
use crate::reading::Reading;
use crate::wal::Position;
use policy::{Age, HANDFUL};
pub use policy::{Moment, Policy, Pressure};
use round::Rounds;
use sensor::{Pending, Sensor, Slot};

/// A sensor's entry, its hash, its share of the map's table, and its place in a round.
const SENSOR_BYTES: usize = size_of::<(SmolStr, Sensor)>() + 24 + size_of::<SmolStr>();
/// A boxed slot, its share of a tree node, and the allocator's rounding.
const SLOT_BYTES: usize = size_of::<Slot>() + 96;
/// Far enough ahead for memory to answer in time.
const PREFETCH_SENSORS: usize = 6;

/// A bucket that is being flushed. Give it back to [`Buffer::evict`].
pub struct Taken {
    pub key: Key,
    pub bucket: Arc<Bucket>,
    /// The end of the log record that holds its first reading.
    pub pin: Position,
    pub bytes: usize,
    /// When a reading of its sensor was last applied.
    pub heard_ms: Option<u64>,
    is_urgent: bool,
}

/// The buckets, pending or flushing, whose first reading came from one log record.
struct Pin {
    buckets: usize,
    opened_ms: u64,
}

#[derive(Default)]
pub struct Buffer {
    /// A fleet sends in much the same order each minute, so insertion order is kind to the CPU's cache.
    sensors: IndexMap<SmolStr, Sensor, RandomState>,
    field_lists: FieldLists,
    pins: BTreeMap<Position, Pin>,
    buckets: usize,
    bytes: usize,
    /// The buckets, pending or flushing, that [`Buffer::touch`] made due.
    urgent: usize,
    rounds: Rounds,
    /// The sensor last updated. The next is usually the one after it, and then needs no hashing.
    last: usize,
    /// The sensors that most recently had an hour of several documents, oldest first.
    chained_sensors: VecDeque<SmolStr>,
}

impl Buffer {
    /// Applies a reading from the log record that ends at `pin`.
    #[inline]
    pub fn apply(&mut self, reading: &Reading, pin: Position, now: Moment) {
        let (hour, expected) = (Hour::of(reading.time_ms), self.last + 1);
        let sensor = self.update(reading.sensor, hour, pin, now, |Pending { bucket, .. }, field_lists| {
            let before = bucket.heap_bytes();
            bucket.apply(reading, field_lists);
            bucket.heap_bytes().saturating_sub(before)
        });
        sensor.heard_ms = Some(now.ms);
        // Waiting for memory would take half of the time, and a fleet that keeps its order shows what is next.
        if self.last == expected {
            let ahead = self.sensors.get_index(self.last + PREFETCH_SENSORS);
            ahead.and_then(|(_, sensor)| sensor.newest_bucket()).inspect(|bucket| bucket.prefetch());
        }
    }

    /// Makes `key` due at once, even with no new readings. That flush will need `bytes` more.
    pub fn touch(&mut self, key: &Key, bytes: usize, pin: Position, now: Moment) {
        let mut was_urgent = false;
        self.update(&key.sensor, key.hour, pin, now, |pending, _| {
            was_urgent = std::mem::replace(&mut pending.age.is_urgent, true);
            if was_urgent { 0 } else { bytes }
        });
        self.urgent += usize::from(!was_urgent);
    }

    /// Exempts `sensor` from the early flush of a nearly empty buffer.
    pub fn mark_chained(&mut self, sensor: &SmolStr) {
        self.chained_sensors.retain(|chained| chained != sensor);
        if self.chained_sensors.len() == HANDFUL {
            self.chained_sensors.pop_front();
        }
        self.chained_sensors.push_back(sensor.clone());
    }

    /// Whether a bucket that was touched has yet to be evicted.
    pub fn has_urgent(&self) -> bool {
        self.urgent > 0
    }

    /// `change` returns the bytes that it added.
    #[inline]
    fn update(
        &mut self,
        name: &str,
        hour: Hour,
        pin: Position,
        now: Moment,
        change: impl FnOnce(&mut Pending, &mut FieldLists) -> usize,
    ) -> &mut Sensor {
        let is_at = |&index: &usize| self.sensors.get_index(index).is_some_and(|(known, _)| known == name);
        let index = Some(self.last + 1).filter(is_at).or_else(|| self.sensors.get_index_of(name));
        let index = index.unwrap_or_else(|| self.sensors.insert_full(name.into(), Sensor::new(hour)).0);
        self.last = index;
        let sensor = &mut self.sensors[index];
        let is_straggler = hour < sensor.newest_hour;
        let slot = sensor.slot(hour);
        self.buckets += usize::from(slot.is_empty());
        let pending = slot.pending.get_or_insert_with(|| {
            self.pins.entry(pin).or_insert(Pin { buckets: 0, opened_ms: now.ms }).buckets += 1;
            let bytes = SLOT_BYTES + name.len();
            self.bytes += bytes;
            let is_chained = self.chained_sensors.iter().any(|chained| chained == name);
            let age = Age {
                opened_ms: now.ms,
                touched_ms: now.ms,
                pin,
                is_urgent: false,
                has_stragglers: false,
                is_chained,
            };
            Pending { bucket: OpenBucket::default(), age, bytes }
        });
        let added = change(pending, &mut self.field_lists);
        pending.age.touched_ms = now.ms;
        pending.age.has_stragglers |= is_straggler;
        pending.bytes += added;
        self.bytes += added;
        sensor
    }

    /// Forgets buckets that are now safe elsewhere.
    pub fn evict(&mut self, flushed: &[Taken]) {
        for taken in flushed {
            let (index, _, sensor) = self.sensors.get_full_mut(&taken.key.sensor).expect("it was taken");
            self.buckets -= usize::from(sensor.evict(taken.key.hour));
            if sensor.is_empty() {
                self.sensors.swap_remove_index(index);
            }
            self.bytes -= taken.bytes;
            self.urgent -= usize::from(taken.is_urgent);
            let pin = self.pins.get_mut(&taken.pin).expect("it was pinned");
            pin.buckets -= 1;
            if pin.buckets == 0 {
                self.pins.remove(&taken.pin);
            }
        }
        if self.sensors.capacity() > 4 * self.sensors.len() {
            self.sensors.shrink_to(2 * self.sensors.len());
        }
    }

    /// How far the log is no longer needed, given that it is applied up to `applied`.
    pub fn flushed_through(&self, applied: Position) -> Option<Position> {
        match self.pins.first_key_value() {
            Some((pin, _)) => Some(applied.min(Position(pin.0.checked_sub(1)?))),
            None => Some(applied),
        }
    }

    /// When the oldest unflushed reading was applied.
    pub fn oldest_ms(&self) -> Option<u64> {
        self.pins.first_key_value().map(|(_, pin)| pin.opened_ms)
    }

    /// When a reading of `sensor` was last applied, if it has any here.
    pub fn heard_ms(&self, sensor: &str) -> Option<u64> {
        self.sensors.get(sensor)?.heard_ms
    }

    pub fn heard(&self) -> impl Iterator<Item = (&str, u64)> {
        self.sensors.iter().filter_map(|(name, sensor)| Some((name.as_str(), sensor.heard_ms?)))
    }

    pub fn buckets(&self) -> usize {
        self.buckets
    }

    pub fn sensors(&self) -> usize {
        self.sensors.len()
    }

    pub fn memory_bytes(&self) -> usize {
        // Sensors count twice for the map's spare capacity, and pins for their tree's.
        let pins = 2 * self.pins.len() * size_of::<(Position, Pin)>();
        // Each sensor's entry has room for one of the slots that `bytes` counts.
        self.bytes + self.sensors.len() * (2 * SENSOR_BYTES - SLOT_BYTES) + pins
    }

    /// The sensors with readings in `hours` that name one of `locations`, which ascend, or any if that is empty.
    pub fn sensors_in(&self, hours: &Range<Hour>, locations: &[SmolStr]) -> Vec<SmolStr> {
        let matches = |(_, slot): (Hour, &Slot)| {
            locations.is_empty() || slot.locations().any(|name| locations.binary_search(name).is_ok())
        };
        let sensors = self.sensors.iter().filter(|(_, sensor)| sensor.slots(hours).any(matches));
        sensors.map(|(name, _)| name.clone()).collect()
    }

    /// A copy of a sensor's readings in `hours`, oldest hour first.
    pub fn snapshot(
        &self,
        sensor: &str,
        hours: &Range<Hour>,
        projection: &Projection,
    ) -> Vec<(Hour, Bucket)> {
        let slots = self.sensors.get(sensor).into_iter().flat_map(|sensor| sensor.slots(hours));
        slots.map(|(hour, slot)| (hour, slot.snapshot(hour, projection))).collect()
    }
}

#[cfg(test)]
mod tests;
