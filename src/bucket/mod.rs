//! One sensor-hour in columns: the merge and the statistics. Pure.
//!
//! A value's identity is its field and its millisecond. Every path by which two versions of an hour
//! meet (buffer, flush, query) goes through [`Bucket::merge`] or [`OpenBucket::close`], and in both
//! the later [`WriteTime`] wins.

mod merge;
mod names;
mod open;
mod projection;
mod stats;
mod tombstone;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use smol_str::SmolStr;

use crate::reading::time::{HOUR_MS, timestamp};
use crate::reading::{Value, WriteTime};
pub use names::FieldLists;
pub use open::OpenBucket;
pub use projection::Projection;
pub use stats::Stats;
pub use tombstone::Tombstone;

/// Whole hours since 1970, in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hour(pub i32);

impl Hour {
    #[inline]
    pub fn of(time_ms: i64) -> Self {
        Self(time_ms.div_euclid(HOUR_MS) as i32)
    }

    #[inline]
    pub fn start_ms(self) -> i64 {
        i64::from(self.0) * HOUR_MS
    }

    /// The hours that overlap `times_ms`.
    pub fn spanning(times_ms: &Range<i64>) -> Range<Self> {
        Self::of(times_ms.start)..Self::of(times_ms.end - 1).next()
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// Names a bucket.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub sensor: SmolStr,
    pub hour: Hour,
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}@{}", self.sensor, timestamp(self.hour.start_ms()).strftime("%Y-%m-%dT%H"))
    }
}

/// A value with its offset in the hour and its write time. Both variants hold those, which saves padding.
#[derive(Clone, Debug)]
pub enum Point {
    Number(u32, f64, WriteTime),
    Text(u32, Arc<String>, WriteTime),
}

impl Point {
    /// The write time is [`WriteTime::UNKNOWN`].
    pub fn new(offset_ms: u32, value: Value) -> Self {
        match value {
            Value::Number(number) => Self::Number(offset_ms, number, WriteTime::UNKNOWN),
            Value::Text(text) => Self::Text(offset_ms, Arc::new(text.to_owned()), WriteTime::UNKNOWN),
        }
    }

    #[inline]
    pub fn offset_ms(&self) -> u32 {
        let (Self::Number(offset_ms, ..) | Self::Text(offset_ms, ..)) = self;
        *offset_ms
    }

    #[inline]
    pub fn write_time(&self) -> WriteTime {
        let (Self::Number(.., write_time) | Self::Text(.., write_time)) = self;
        *write_time
    }

    #[inline]
    pub fn set_write_time(&mut self, time: WriteTime) {
        let (Self::Number(.., write_time) | Self::Text(.., write_time)) = self;
        *write_time = time;
    }

    #[inline]
    pub fn number(&self) -> Option<f64> {
        if let Self::Number(_, number, _) = self { Some(*number) } else { None }
    }

    #[inline]
    pub fn value(&self) -> Value<'_> {
        match self {
            Self::Number(_, number, _) => Value::Number(*number),
            Self::Text(_, text, _) => Value::Text(text),
        }
    }

    pub fn has_same_value(&self, other: &Self) -> bool {
        match (self.value(), other.value()) {
            // By bits, so that correcting 0 to -0 counts as a change.
            (Value::Number(a), Value::Number(b)) => a.to_bits() == b.to_bits(),
            (a, b) => a == b,
        }
    }
}

impl PartialEq for Point {
    fn eq(&self, other: &Self) -> bool {
        self.offset_ms() == other.offset_ms()
            && self.write_time() == other.write_time()
            && self.has_same_value(other)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub field: SmolStr,
    pub points: Vec<Point>,
}

impl Column {
    pub fn find_point(&self, offset_ms: u32) -> Option<&Point> {
        self.points.binary_search_by_key(&offset_ms, Point::offset_ms).ok().map(|index| &self.points[index])
    }
}

/// A bucket's location, with the offset and write time of the latest reading that named one.
#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    pub name: SmolStr,
    pub offset_ms: u32,
    pub write_time: WriteTime,
    /// That reading has been deleted. The name stays until a later write names another, at any offset.
    pub is_deleted: bool,
}

/// Columns ascend by field and none is empty; their points strictly ascend by offset.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bucket {
    pub location: Option<Location>,
    columns: Vec<Column>,
    /// They apply only to the other side of a merge: the values here have survived them.
    pub tombstones: Vec<Tombstone>,
}

impl Bucket {
    /// Takes columns of distinct fields, whose points are in log order.
    pub fn new(location: Option<Location>, mut columns: Vec<Column>) -> Self {
        columns.retain(|column| !column.points.is_empty());
        columns.sort_unstable_by(|a, b| a.field.cmp(&b.field));
        for Column { points, .. } in &mut columns {
            if !points.is_sorted_by(|a, b| a.offset_ms() < b.offset_ms()) {
                // Stable, so that log order breaks a tie between write times.
                points.sort_by_key(Point::offset_ms);
                points.dedup_by(|later, kept| {
                    let is_same = later.offset_ms() == kept.offset_ms();
                    if is_same && later.write_time() >= kept.write_time() {
                        std::mem::swap(later, kept);
                    }
                    is_same
                });
            }
        }
        Self { location, columns, tombstones: Vec::new() }
    }

    /// A bucket that applies `tombstones` when it is merged into another.
    pub fn from_tombstones(tombstones: Vec<Tombstone>) -> Self {
        Self { tombstones, ..Self::default() }
    }

    pub fn into_columns(self) -> Vec<Column> {
        self.columns
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub fn column(&self, field: &str) -> Option<&Column> {
        let found = self.columns.binary_search_by(|column| column.field.as_str().cmp(field));
        found.ok().map(|index| &self.columns[index])
    }

    pub fn values(&self) -> usize {
        self.columns.iter().map(|column| column.points.len()).sum()
    }

    /// Returns true if it has no values. It may still have tombstones.
    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    pub fn location_name(&self) -> Option<&SmolStr> {
        self.location.as_ref().map(|location| &location.name)
    }

    /// Returns true if a recorded deletion covers `field` at `offset_ms`. A later write may have restored it.
    pub fn is_deleted(&self, field: &str, offset_ms: u32) -> bool {
        self.tombstones.iter().any(|tombstone| tombstone.covers(field, offset_ms))
    }

    pub fn find_max_write_time(&self) -> WriteTime {
        let points = self.columns.iter().flat_map(|column| &column.points).map(Point::write_time);
        let tombstones = self.tombstones.iter().map(|tombstone| tombstone.write_time);
        let location = self.location.iter().map(|location| location.write_time);
        points.chain(tombstones).chain(location).max().unwrap_or_default()
    }

    /// Sets each write time that is later than `limit` to `replacement`.
    pub fn replace_write_times_after(&mut self, limit: WriteTime, replacement: WriteTime) {
        let points = self.columns.iter_mut().flat_map(|column| &mut column.points);
        let points = points.map(|(Point::Number(.., time) | Point::Text(.., time))| time);
        let tombstones = self.tombstones.iter_mut().map(|tombstone| &mut tombstone.write_time);
        let location = self.location.iter_mut().map(|location| &mut location.write_time);
        points
            .chain(tombstones)
            .chain(location)
            .filter(|time| **time > limit)
            .for_each(|time| *time = replacement);
    }

    /// Moves out the values for whose field and offset `other` has a value too.
    pub fn take_held_by(&mut self, other: &Self) -> Self {
        let (mut taken, mut has_emptied_column) = (Vec::new(), false);
        // The cost follows `other`, which is one document of what may be a much larger hour.
        for held in &other.columns {
            let Ok(index) = self.columns.binary_search_by(|own| own.field.cmp(&held.field)) else { continue };
            let points = &mut self.columns[index].points;
            let (first_ms, last_ms) =
                (held.points[0].offset_ms(), held.points[held.points.len() - 1].offset_ms());
            let overlap = points.partition_point(|point| point.offset_ms() < first_ms)
                ..points.partition_point(|point| point.offset_ms() <= last_ms);
            let moved = points.extract_if(overlap, |point| held.find_point(point.offset_ms()).is_some());
            taken.push(Column { field: held.field.clone(), points: moved.collect() });
            has_emptied_column |= points.is_empty();
        }
        if has_emptied_column {
            self.columns.retain(|column| !column.points.is_empty());
        }
        Self::new(None, taken)
    }

    /// Every offset at which some field has a value, ascending.
    pub fn offsets(&self) -> Vec<u32> {
        fn offsets(column: &Column) -> impl Iterator<Item = u32> {
            column.points.iter().map(Point::offset_ms)
        }
        let mut all: Vec<u32> = self.columns.first().map_or(Vec::new(), |c| offsets(c).collect());
        let first = all.len();
        for column in self.columns.iter().skip(1) {
            if !offsets(column).eq(all[..first].iter().copied()) {
                all.extend(offsets(column));
            }
        }
        if all.len() > first {
            all.sort_unstable();
            all.dedup();
        }
        all
    }

    /// Every value with its field, by time and then field.
    pub fn cells(&self) -> impl Iterator<Item = (&SmolStr, &Point)> {
        let columns = self.columns.iter().enumerate();
        columns
            .map(|(index, column)| column.points.iter().map(move |point| (index, point)))
            .kmerge_by(|a, b| (a.1.offset_ms(), a.0) < (b.1.offset_ms(), b.0))
            .map(|(index, point)| (&self.columns[index].field, point))
    }
}

#[cfg(test)]
mod tests;
