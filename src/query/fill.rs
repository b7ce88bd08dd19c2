//! Rows for the steps in which a field has no numbers.
//!
//! A field whose filled row fails `where` isn't visited again until its values can change, so the cost follows
//! the rows of data and of output, not the number of steps.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::ops::Range;

use itertools::Itertools;
use smol_str::SmolStr;

use super::QueryError;
use super::bins::{BinKey, Group};
use super::bucket_rows::BucketRows;
use super::context::YieldCounter;
use super::hold::{Segment, combine_holds};
use super::params::invalid;
use super::selection::Selection;
use super::step::Grid;
use super::summary::{Statistic, between};
use crate::reading::time;

/// Filling needs a field's next row and all the fields, so one sensor's rows are held at once.
const MAX_HELD_ROWS: usize = 500_000;
const MAX_BINS: i64 = 10_000_000;
/// A series, and the least capacity of its queues.
const SERIES_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fill {
    Null,
    Previous,
    Linear,
}

impl Fill {
    pub const NAMES: [(&str, Self); 3] =
        [("null", Self::Null), ("previous", Self::Previous), ("linear", Self::Linear)];
}

pub struct Row {
    pub time_ms: i64,
    pub location: Option<SmolStr>,
    /// Beside the query's statistics.
    pub values: Box<[Option<f64>]>,
}

/// One field's rows, on either side of the step being written.
#[derive(Default)]
struct Series {
    before: Option<Row>,
    ahead: VecDeque<Row>,
    segments: VecDeque<Segment>,
}

/// The rows of one sensor, or of one location.
#[derive(Default)]
pub struct Filler {
    series: BTreeMap<SmolStr, Series>,
    /// The steps and locations that have rows of data, in the order of output.
    bins: VecDeque<BinKey>,
    /// Each location, with the time from which it applies. The first also applies before that.
    locations: Vec<BinKey>,
    held_until_ms: Option<i64>,
    row_count: usize,
    pub bytes: usize,
}

impl Filler {
    pub fn add_row(&mut self, field: &SmolStr, row: Row) -> Result<(), QueryError> {
        self.row_count += 1;
        if self.row_count > MAX_HELD_ROWS {
            let limit = format!("it is limited to {MAX_HELD_ROWS} rows of data for each sensor or location");
            return Err(invalid("fill", limit + "; use a longer step or a shorter range"));
        }
        if self
            .bins
            .back()
            .is_none_or(|(time_ms, location)| (*time_ms, location) != (row.time_ms, &row.location))
        {
            self.bins.push_back((row.time_ms, row.location.clone()));
        }
        self.bytes += 2 * size_of::<Row>() + size_of::<BinKey>() + size_of_val(&*row.values);
        self.get_series(field).ahead.push_back(row);
        Ok(())
    }

    /// Takes what `group` has apart from its bins. Its holds end by `end_ms`.
    pub async fn add_group(&mut self, group: Group, end_ms: i64) {
        let mut yield_counter = YieldCounter::default();
        for (field, holds) in &group.holds {
            let segments = combine_holds(holds, end_ms, &mut yield_counter).await;
            if let Some(last) = segments.last() {
                self.held_until_ms = self.held_until_ms.max(Some(last.times.end));
                self.bytes += size_of_val(segments.as_slice());
                self.get_series(field).segments.extend(segments);
            }
        }
        group.required_fields.iter().for_each(|field| _ = self.get_series(field));
        self.locations.extend(group.locations);
    }

    fn get_series(&mut self, field: &SmolStr) -> &mut Series {
        self.series.entry(field.clone()).or_insert_with(|| {
            self.bytes += SERIES_BYTES;
            Series::default()
        })
    }

    /// The times to fill: those of `selection`, with the rows' for an open end.
    fn find_times(&self, selection: &Selection) -> Option<Range<i64>> {
        let start_ms = selection.from_ms.or(self.bins.front().map(|&(time_ms, _)| time_ms))?;
        let rows_end_ms = self.bins.back().map(|(time_ms, _)| time_ms + 1);
        let end_ms = selection.to_ms.or(rows_end_ms.max(selection.from_ms.and(self.held_until_ms)));
        Some(start_ms..end_ms.unwrap_or_else(|| time::now_ms() + 1))
    }

    /// Writes the rows of data and the filled ones.
    pub async fn write_rows(
        mut self,
        fill: Fill,
        selection: &Selection,
        grid: &Grid,
        out: &mut BucketRows<'_>,
    ) -> Result<(), QueryError> {
        let Some(times) = self.find_times(selection).filter(|it| !it.is_empty() && !self.series.is_empty())
        else {
            return Ok(());
        };
        if grid.count(&times) > MAX_BINS {
            return Err(invalid(
                "fill",
                format!("it is limited to {MAX_BINS} steps; use a longer step or a shorter range"),
            ));
        }
        let mut all = std::mem::take(&mut self.series).into_iter().collect_vec();
        let (mut step, mut locations) = (grid.bin(times.start), Vec::new());
        // The indexes of the series to visit in this step, and the others by the time of their next visit.
        let (mut due, mut deferred) = ((0..all.len()).collect_vec(), BinaryHeap::new());
        let mut is_active = vec![false; all.len()];
        while step.start < times.end {
            let start_location = self.find_location(step.start.max(times.start), out);
            let optional_count = self.list_locations(step.start, &start_location, &mut locations);
            for (location_index, location) in locations.iter().enumerate() {
                for &index in &due {
                    let (field, series) = &mut all[index];
                    let is_row = series.take_row(step.start, location, out);
                    let is_held =
                        !is_row && series.fill_row(step.start, fill, *location == start_location, out);
                    if is_row || is_held || location_index >= optional_count {
                        is_active[index] |=
                            out.write_row(location.as_ref(), step.start, field).await? || is_row;
                    }
                }
            }
            due.retain(|&index| {
                let is_due = std::mem::take(&mut is_active[index]);
                let next_ms =
                    (!is_due).then(|| all[index].1.find_next_change(step.start, fill, out)).flatten();
                deferred.extend(next_ms.map(|next_ms| Reverse((next_ms, index))));
                is_due
            });
            let next_ms = match deferred.peek() {
                _ if !due.is_empty() => step.end,
                Some(&Reverse((next_ms, _))) => next_ms.max(step.end),
                None => break,
            };
            step = grid.bin(next_ms);
            if step.start < next_ms {
                step = grid.bin(step.end);
            }
            let due_count = due.len();
            while let Some(&Reverse((_, index))) = deferred.peek().filter(|next| next.0.0 <= step.start) {
                due.push(index);
                deferred.pop();
            }
            if due.len() > due_count {
                due.sort();
            }
        }
        Ok(())
    }

    fn find_location(&self, time_ms: i64, out: &BucketRows) -> Option<SmolStr> {
        let index = self.locations.partition_point(|&(start_ms, _)| start_ms <= time_ms).saturating_sub(1);
        self.locations.get(index).map_or(&out.group_location, |(_, location)| location).clone()
    }

    /// Lists the locations of the step at `time_ms`. Returns how many of the first get rows only for held values:
    /// the sensor was there when the step began, and its numbers are all from elsewhere.
    fn list_locations(
        &mut self,
        time_ms: i64,
        start_location: &Option<SmolStr>,
        locations: &mut Vec<Option<SmolStr>>,
    ) -> usize {
        locations.clear();
        while let Some((_, location)) = self.bins.pop_front_if(|(start_ms, _)| *start_ms == time_ms) {
            locations.push(location);
        }
        if locations.contains(start_location) {
            return 0;
        }
        locations.insert(0, start_location.clone());
        usize::from(locations.len() > 1)
    }
}

impl Series {
    /// Puts the row of data at `time_ms` and `location` in `out.values`. Returns false if there is none.
    fn take_row(&mut self, time_ms: i64, location: &Option<SmolStr>, out: &mut BucketRows) -> bool {
        let Some(row) = self.ahead.pop_front_if(|row| row.time_ms == time_ms && row.location == *location)
        else {
            return false;
        };
        out.values.clear();
        out.values.extend_from_slice(&self.before.insert(row).values);
        true
    }

    /// Puts the filled row of the step at `time_ms` in `out.values`. Returns true if a value holds in it.
    fn fill_row(&mut self, time_ms: i64, fill: Fill, is_start_location: bool, out: &mut BucketRows) -> bool {
        while self.segments.pop_front_if(|segment| segment.times.end <= time_ms).is_some() {}
        let segment =
            self.segments.front().filter(|segment| is_start_location && segment.times.start <= time_ms);
        let get_value = |(index, &statistic): (usize, &Statistic)| match fill {
            _ if statistic == Statistic::Count => Some(0.0),
            _ if statistic.is_total() => None,
            Fill::Null => None,
            Fill::Previous => statistic.get_held(&segment?.stats),
            Fill::Linear => self.interpolate(index, time_ms),
        };
        out.values.clear();
        out.values.extend(out.statistics.iter().enumerate().map(get_value));
        segment.is_some()
    }

    fn interpolate(&self, index: usize, time_ms: i64) -> Option<f64> {
        let (before, after) = (self.before.as_ref()?, self.ahead.front()?);
        // The field has a row in this step, at another location.
        if before.time_ms == time_ms || after.time_ms == time_ms {
            return None;
        }
        let share = (time_ms - before.time_ms) as f64 / (after.time_ms - before.time_ms) as f64;
        Some(between(before.values[index]?, after.values[index]?, share))
    }

    /// The earliest time after `time_ms` at which a row could pass `where`, given that none at `time_ms` did.
    fn find_next_change(&self, time_ms: i64, fill: Fill, out: &BucketRows) -> Option<i64> {
        let next_row_ms = self.ahead.front().map(|row| row.time_ms);
        if let (Fill::Linear, Some(mut high_ms)) = (fill, next_row_ms) {
            // Interpolation is monotonic, so a binary search finds where a comparison first changes.
            let compare = |time_ms| {
                out.list_thresholds().map(move |(index, it)| it.compare(self.interpolate(index, time_ms)))
            };
            let mut low_ms = time_ms;
            while high_ms - low_ms > 1 {
                let middle_ms = low_ms.midpoint(high_ms);
                *if compare(middle_ms).eq(compare(time_ms)) { &mut low_ms } else { &mut high_ms } = middle_ms;
            }
            return Some(high_ms);
        }
        let bounds = self.segments.iter().flat_map(|segment| [segment.times.start, segment.times.end]);
        bounds.filter(|&bound_ms| bound_ms > time_ms).take(1).chain(next_row_ms).min()
    }
}
