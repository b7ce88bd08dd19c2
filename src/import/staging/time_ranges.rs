//! The time range of each series (a sensor and a field), in bounded memory.
//!
//! A value outside its series' range so far repeats no earlier one. Most files have only such values, oldest
//! or newest first, and need no search for duplicates.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;
use indexmap::{IndexMap, IndexSet};

use super::chunk::Chunk;
use crate::reading::Reading;

/// About 30 MB. Every value of a further series counts as a possible duplicate.
const MAX_SERIES: usize = 450_000;
const MAX_SENSOR_LIST_BYTES: usize = 8 << 20;

/// Inclusive.
#[derive(Clone, Copy)]
pub struct TimeRange {
    pub first_ms: i64,
    pub last_ms: i64,
}

impl Default for TimeRange {
    fn default() -> Self {
        Self { first_ms: i64::MAX, last_ms: i64::MIN }
    }
}

impl TimeRange {
    #[inline]
    fn contains(self, time_ms: i64) -> bool {
        (self.first_ms..=self.last_ms).contains(&time_ms)
    }

    #[inline]
    fn extend(&mut self, time_ms: i64) {
        *self = Self { first_ms: self.first_ms.min(time_ms), last_ms: self.last_ms.max(time_ms) };
    }
}

#[derive(Default)]
struct SeriesRanges {
    all: TimeRange,
    /// Of the values that came inside `all`.
    out_of_order: TimeRange,
}

#[derive(Default)]
pub struct TimeRanges {
    hasher: RandomState,
    series: IndexMap<u64, SeriesRanges, foldhash::fast::RandomState>,
    /// Series mostly come in the same order at each time, and reading on spares a cache miss.
    next_index: usize,
    pub may_have_duplicates: bool,
    pub overall: TimeRange,
    sensors: IndexSet<Box<str>>,
    sensor_list_bytes: usize,
}

impl TimeRanges {
    /// Returns the id of each value's series.
    #[inline]
    pub fn hash_series<'a>(&self, reading: &'a Reading) -> impl Iterator<Item = u64> + use<'a> {
        let (hasher, sensor_hash) = (self.hasher.clone(), self.hasher.hash_one(reading.sensor));
        reading.fields.iter().map(move |field| hasher.hash_one((sensor_hash, field)))
    }

    pub fn add_chunk(&mut self, chunk: &Chunk) -> anyhow::Result<()> {
        chunk.visit_readings(|reading, _| {
            self.overall.extend(reading.time_ms);
            for series_id in self.hash_series(reading) {
                let index =
                    self.find_index(series_id).or_else(|| self.insert_series(series_id, reading.sensor));
                let Some(ranges) = index.map(|index| &mut self.series[index]) else {
                    self.may_have_duplicates = true;
                    continue;
                };
                if ranges.all.contains(reading.time_ms) {
                    ranges.out_of_order.extend(reading.time_ms);
                    self.may_have_duplicates = true;
                }
                ranges.all.extend(reading.time_ms);
            }
            Ok(())
        })
    }

    /// False only if the series has no second value at `time_ms`.
    #[inline]
    pub fn may_be_duplicate(&mut self, series_id: u64, time_ms: i64) -> bool {
        self.find_index(series_id).is_none_or(|index| self.series[index].out_of_order.contains(time_ms))
    }

    /// Returns every sensor, or `None` if there were too many to keep.
    pub fn list_sensors(&self) -> Option<Vec<&str>> {
        (self.sensor_list_bytes <= MAX_SENSOR_LIST_BYTES)
            .then(|| self.sensors.iter().map(|name| &**name).collect())
    }

    #[inline]
    fn find_index(&mut self, series_id: u64) -> Option<usize> {
        let is_next = self.series.get_index(self.next_index).is_some_and(|(id, _)| *id == series_id);
        let index = if is_next { self.next_index } else { self.series.get_index_of(&series_id)? };
        self.next_index = index + 1;
        Some(index)
    }

    fn insert_series(&mut self, series_id: u64, sensor: &str) -> Option<usize> {
        if self.sensor_list_bytes <= MAX_SENSOR_LIST_BYTES && !self.sensors.contains(sensor) {
            self.sensor_list_bytes += sensor.len() + 2 * size_of::<Box<str>>();
            self.sensors.insert(sensor.into());
        }
        (self.series.len() < MAX_SERIES)
            .then(|| self.series.insert_full(series_id, SeriesRanges::default()).0)
    }
}
