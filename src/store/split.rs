//! Divides the fields of a large hour among its documents.
//!
//! Each array has an element for every row of its document, so fields that are sent at different times
//! pad each other with nulls. A group is a set of fields that can share documents with little padding.

use std::collections::VecDeque;

use foldhash::HashSet;

use crate::bucket::{Bucket, Column, Point};

/// Array elements for each value. With fewer, the documents' own overhead would cost more than the nulls save.
const MAX_ELEMENTS_PER_VALUE: usize = 10;
/// The limit doubles after each this many documents, so that padding grows before an hour runs out of ids.
const PARTS_PER_DOUBLING: u32 = 1000;

/// The values that have yet to join a group.
pub struct FieldQueue {
    columns: VecDeque<Column>,
    /// All of them fit one group.
    is_dense: bool,
}

impl FieldQueue {
    /// `open` is the content of document number `part`, which the first group will join.
    pub fn new(values: Bucket, open: &Bucket, part: u32) -> Self {
        let mut density = Density::new(open);
        values.columns().iter().for_each(|column| density.add_column(open, column));
        let mut columns = values.into_columns();
        // Stable, so fields that share their rows stay in order of name and next to each other.
        columns.sort_by_cached_key(|column| {
            (open.column(&column.field).is_none(), column.points[0].offset_ms())
        });
        Self { columns: columns.into(), is_dense: density.is_acceptable(part) }
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    /// The next fields that can join `open`, the content of document number `part`. An empty one takes at least one.
    pub fn take_group(&mut self, open: &Bucket, part: u32) -> Bucket {
        let mut density = Density::new(open);
        let is_acceptable = |column: &&Column| {
            density.add_column(open, column);
            density.is_acceptable(part)
        };
        let column_count = if self.is_dense {
            self.columns.len()
        } else {
            self.columns.iter().take_while(is_acceptable).count()
        };
        Bucket::new(None, self.columns.drain(..column_count).collect())
    }
}

struct Density {
    offsets: HashSet<u32>,
    column_count: usize,
    value_count: usize,
}

impl Density {
    fn new(open: &Bucket) -> Self {
        let offsets = open.offsets().into_iter().collect();
        Self { offsets, column_count: open.columns().len(), value_count: open.values() }
    }

    fn add_column(&mut self, open: &Bucket, Column { field, points }: &Column) {
        self.offsets.extend(points.iter().map(Point::offset_ms));
        self.column_count += usize::from(open.column(field).is_none());
        self.value_count += points.len();
    }

    fn is_acceptable(&self, part: u32) -> bool {
        let limit = MAX_ELEMENTS_PER_VALUE << (part / PARTS_PER_DOUBLING);
        self.offsets.len() * self.column_count <= limit * self.value_count
    }
}
