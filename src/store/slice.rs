//! The part of an hour that a query has in memory: some fields in a range of offsets.

use std::ops::Range;

use itertools::Itertools;
use smol_str::SmolStr;

use crate::bucket::{Bucket, Column, Point};
use crate::reading::Value;

/// The `Arc` and the `String` of a text value.
const TEXT_OVERHEAD_BYTES: usize = 48;

#[derive(Debug, Default)]
pub struct Slice {
    pub bucket: Bucket,
    /// The offsets of the readings of all fields, those not in `bucket` included. Empty unless requested.
    pub offsets: Vec<u32>,
    /// Whether the hour has a reading of any field at any offset.
    pub hour_has_readings: bool,
}

impl Slice {
    pub fn new(bucket: Bucket, includes_offsets: bool) -> Self {
        let offsets = if includes_offsets { bucket.offsets() } else { Vec::new() };
        Self { hour_has_readings: !bucket.is_empty(), offsets, bucket }
    }

    /// Copies the values in `range` of the fields that `has_field` accepts.
    pub fn select(&self, range: &Range<u32>, has_field: impl Fn(&SmolStr) -> bool) -> Self {
        let columns = self.bucket.columns().iter().filter(|column| has_field(&column.field));
        let columns = columns.filter_map(|Column { field, points }| {
            let points = find_points(points, range);
            (!points.is_empty()).then(|| Column { field: field.clone(), points: points.to_vec() })
        });
        let mut bucket = Bucket::new(self.bucket.location.clone(), columns.collect());
        bucket.tombstones.clone_from(&self.bucket.tombstones);
        Self { bucket, offsets: self.find_offsets(range).to_vec(), hour_has_readings: self.hour_has_readings }
    }

    /// The size of what [`Slice::select`] would return.
    pub fn estimate_bytes(&self, range: &Range<u32>, has_field: impl Fn(&SmolStr) -> bool) -> usize {
        let estimate_text = |point: &Point| match point.value() {
            Value::Text(text) => TEXT_OVERHEAD_BYTES + text.len(),
            Value::Number(_) => 0,
        };
        let columns = self.bucket.columns().iter().filter(|column| has_field(&column.field));
        let column_bytes = columns.map(|Column { field, points }| match find_points(points, range) {
            [] => 0,
            points => {
                let text_bytes: usize = points.iter().map(estimate_text).sum();
                size_of::<Column>() + field.len() + size_of_val(points) + text_bytes
            }
        });
        size_of::<Self>() + size_of_val(self.find_offsets(range)) + column_bytes.sum::<usize>()
    }

    pub fn count_values(&self, range: &Range<u32>) -> usize {
        self.bucket.columns().iter().map(|column| find_points(&column.points, range).len()).sum()
    }

    pub fn merge_unflushed(&mut self, unflushed: &Self) {
        self.bucket.merge(&unflushed.bucket);
        self.merge_offsets(unflushed);
    }

    /// Adds another document of the same hour.
    pub(super) fn append_part(mut self, part: Self) -> Self {
        self.bucket.append_part(&part.bucket);
        self.merge_offsets(&part);
        self
    }

    fn merge_offsets(&mut self, other: &Self) {
        self.hour_has_readings |= other.hour_has_readings;
        self.offsets = self.offsets.iter().merge(&other.offsets).dedup().copied().collect();
    }

    pub fn find_offsets(&self, range: &Range<u32>) -> &[u32] {
        let find_index = |bound| self.offsets.partition_point(|&offset_ms| offset_ms < bound);
        &self.offsets[find_index(range.start)..find_index(range.end)]
    }
}

fn find_points<'a>(points: &'a [Point], range: &Range<u32>) -> &'a [Point] {
    let find_index = |bound| points.partition_point(|point| point.offset_ms() < bound);
    &points[find_index(range.start)..find_index(range.end)]
}

/// Halves `range`, keeping its start, until `fits` accepts it or it is one millisecond long.
pub fn shrink_range(mut range: Range<u32>, fits: impl Fn(&Range<u32>) -> bool) -> Range<u32> {
    while range.len() > 1 && !fits(&range) {
        range.end = range.start.midpoint(range.end);
    }
    range
}
