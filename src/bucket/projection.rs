//! The part of a bucket that a reader needs, so that a snapshot of a large hour stays small.

use std::ops::Range;

use smol_str::SmolStr;

use super::{Bucket, Column, Hour, Point};

/// A projected bucket also keeps its last row and the row that names its location, with all of their fields.
/// So it is empty only if the whole bucket is, and its location merges in the same way.
#[derive(Clone)]
pub struct Projection<'a> {
    pub times_ms: Range<i64>,
    pub has_field: &'a (dyn Fn(&SmolStr) -> bool + Sync),
}

impl Projection<'_> {
    pub const ALL: Projection<'static> = Projection { times_ms: i64::MIN..i64::MAX, has_field: &|_| true };
    /// Only the rows that every projection keeps.
    pub const MINIMAL: Projection<'static> = Projection { times_ms: 0..0, has_field: &|_| false };

    pub(super) fn has_offset(&self, hour: Hour, offset_ms: u32) -> bool {
        self.times_ms.contains(&(hour.start_ms() + i64::from(offset_ms)))
    }
}

impl Bucket {
    /// A copy of the part of this bucket, which is of `hour`, that `projection` selects.
    pub fn project(&self, hour: Hour, projection: &Projection) -> Self {
        let last_ms =
            self.columns.iter().filter_map(|column| column.points.last()).map(Point::offset_ms).max();
        let kept_rows = [last_ms, self.location.as_ref().map(|location| location.offset_ms)];
        let project_column = |Column { field, points }: &Column| {
            let has_field = (projection.has_field)(field);
            let is_kept = |offset_ms| {
                has_field && projection.has_offset(hour, offset_ms) || kept_rows.contains(&Some(offset_ms))
            };
            let points = points.iter().filter(|point| is_kept(point.offset_ms())).cloned().collect();
            Column { field: field.clone(), points }
        };
        let projected = Self::new(self.location.clone(), self.columns.iter().map(project_column).collect());
        Self { tombstones: self.tombstones.clone(), ..projected }
    }
}
