//! How much fits in one document.

use std::iter::Peekable;

use foldhash::HashSet;
use smol_str::SmolStr;

use super::key;
use crate::bucket::{Bucket, OpenBucket, Point};
use crate::reading::Value;

/// A document takes new values up to this size.
pub const FULL_BYTES: usize = 1 << 20;
/// Corrections may grow it to this size.
pub const CORRECTED_BYTES: usize = FULL_BYTES + FULL_BYTES / 4;

/// An array element's type, and its index as text. A null takes just this.
const ELEMENT_BYTES: usize = 7;
/// A field's statistics and the frame of its array.
const COLUMN_BYTES: usize = 128;

/// What a document's size depends on. Every column is as long as `offset_ms`.
#[derive(Clone, Copy, Default)]
struct Shape {
    rows: usize,
    columns: usize,
    content_bytes: usize,
}

impl Shape {
    fn of(bucket: &Bucket, rows: usize) -> Self {
        let mut shape = Self { rows, ..Self::default() };
        for column in bucket.columns() {
            shape.add_column(&column.field);
            column.points.iter().for_each(|point| shape.add_point(point));
        }
        shape
    }

    fn add_column(&mut self, field: &str) {
        self.columns += 1;
        self.content_bytes += COLUMN_BYTES + 2 * key::field(field).len();
    }

    fn add_point(&mut self, point: &Point) {
        self.content_bytes += match point.value() {
            Value::Number(_) => 8,
            Value::Text(text) => 5 + text.len(),
        };
    }

    fn bytes(self) -> usize {
        self.content_bytes + self.rows * (4 + ELEMENT_BYTES * (1 + self.columns))
    }
}

/// Whether `bucket` makes a document of about `max_bytes` or less.
pub fn fits(bucket: &Bucket, max_bytes: usize) -> bool {
    // Nearly always it fits even if no two values share a row, and rows need no counting.
    let shape = Shape::of(bucket, bucket.values());
    shape.bytes() <= max_bytes || Shape { rows: bucket.offsets().len(), ..shape }.bytes() <= max_bytes
}

/// Moves values that `bucket` lacks into it, in time order, until it is full. An empty bucket takes at least one.
/// Returns whether it took any.
pub fn fill<'a>(
    bucket: &mut Bucket,
    cells: &mut Peekable<impl Iterator<Item = (&'a SmolStr, &'a Point)>>,
) -> bool {
    let offsets = bucket.offsets();
    let mut shape = Shape::of(bucket, offsets.len());
    let (mut added, mut new_fields, mut last_ms) = (OpenBucket::default(), HashSet::default(), None);
    while let Some(&(field, point)) = cells.peek() {
        let (offset_ms, mut grown) = (point.offset_ms(), shape);
        if last_ms != Some(offset_ms) && offsets.binary_search(&offset_ms).is_err() {
            grown.rows += 1;
        }
        if bucket.column(field).is_none() && new_fields.insert(field) {
            grown.add_column(field);
        }
        grown.add_point(point);
        if grown.bytes() > FULL_BYTES && shape.rows > 0 {
            break;
        }
        added.push(offset_ms, point.write_time(), &[field], &[point.value()]);
        (shape, last_ms) = (grown, Some(offset_ms));
        cells.next();
    }
    bucket.append_part(&added.close());
    last_ms.is_some()
}
