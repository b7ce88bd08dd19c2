//! A bucket that is still taking readings, in any order and at constant cost each.
//!
//! Readings are appended to one list of words, so each touches one place in memory. They become columns
//! only when the bucket is closed.
//!
//! ```text
//! words = (base | run value+)*
//! run   = time_step:22 field:10 offset_ms:22 values:10   neighbouring fields at one instant, usually a whole reading
//! base  = number:53 is_field:1 zero:10                   for the next run: its write time, or what to add to `field`
//! value = a number's bits, or TEXT plus a text's index
//! ```
//!
//! `time_step` is from the write time of the run before. A `base` precedes a run only if a number doesn't fit.

use std::sync::Arc;

use smol_str::SmolStr;

use super::names::{FieldLists, Fields, Names, Text};
use super::{Bucket, Column, Hour, Location, Point, Projection};
use crate::reading::time::HOUR_MS;
use crate::reading::{Reading, Value, WriteTime};

const COUNT_BITS: u32 = 10;
const MAX_RUN: u64 = (1 << COUNT_BITS) - 1;
const FIELD_SHIFT: u32 = 32;
const FIELD_MASK: usize = (1 << 10) - 1;
const TIME_STEP_SHIFT: u32 = 42;
const TIME_STEP_LIMIT: i64 = 1 << 22;
const IS_FIELD_BASE: u64 = 1 << COUNT_BITS;
const BASE_SHIFT: u32 = COUNT_BITS + 1;
/// No finite number has all of these bits.
const TEXT: u64 = f64::INFINITY.to_bits();
/// Closing a bucket holds its values twice. Past this many, that is worth counting.
const LARGE_WORDS: usize = 1 << 16;
const MAX_MENDED: usize = 4;

/// The values of neighbouring fields at one instant.
struct Run<'a> {
    first_field: usize,
    offset_ms: u32,
    write_time: WriteTime,
    values: &'a [u64],
}

#[derive(Debug, Default)]
pub struct OpenBucket {
    location: Option<Location>,
    words: Vec<u64>,
    first_write_time: WriteTime,
    /// Of the last run.
    write_time: WriteTime,
    /// In order of first appearance, and shared with other buckets until one is added.
    fields: Option<Arc<Fields>>,
    texts: Option<Box<Names<Text>>>,
    /// Its share of `fields`.
    field_bytes: usize,
}

impl OpenBucket {
    /// Adds a reading of this bucket's sensor and hour.
    #[inline]
    pub fn apply(&mut self, reading: &Reading, lists: &mut FieldLists) {
        let offset_ms = reading.time_ms.rem_euclid(HOUR_MS) as u32;
        if self.fields.is_none() {
            let (fields, bytes) = lists.share(&reading.fields);
            (self.fields, self.field_bytes) = (Some(fields), bytes);
        }
        self.push(offset_ms, reading.write_time, &reading.fields, &reading.values);
        if let Some(location) = reading.location {
            self.locate(offset_ms, reading.write_time, location);
        }
    }

    /// Adds one reading's values. `values` runs beside `fields`.
    #[inline]
    pub fn push(&mut self, offset_ms: u32, write_time: WriteTime, fields: &[&str], values: &[Value]) {
        self.make_room(1 + values.len());
        let (mut run, mut expected) = (None::<usize>, 0);
        for (&field, &value) in fields.iter().zip(values) {
            // A sensor nearly always sends the same fields in the same order.
            let known = self.fields.as_ref().and_then(|known| known.all.get_index(expected));
            if known.is_none_or(|known| known != field) {
                (run, expected) = (None, self.find_or_add(field));
            }
            let at = *run.get_or_insert_with(|| self.start_run(expected, offset_ms, write_time));
            self.words[at] += 1;
            run.take_if(|_| self.words[at] & MAX_RUN == MAX_RUN);
            self.words.push(match value {
                Value::Number(number) => number.to_bits(),
                Value::Text(text) => TEXT + self.texts.get_or_insert_default().find_or_add(text) as u64,
            });
            expected += 1;
        }
    }

    /// Appends a run of no values yet, and returns its index.
    #[inline]
    fn start_run(&mut self, field: usize, offset_ms: u32, write_time: WriteTime) -> usize {
        if self.words.is_empty() {
            (self.first_write_time, self.write_time) = (write_time, write_time);
        }
        let mut time_step = write_time.0 - std::mem::replace(&mut self.write_time, write_time).0;
        if !(0..TIME_STEP_LIMIT).contains(&time_step) {
            self.words.push((write_time.0 as u64) << BASE_SHIFT);
            time_step = 0;
        }
        if field > FIELD_MASK {
            self.words.push(((field & !FIELD_MASK) as u64) << BASE_SHIFT | IS_FIELD_BASE);
        }
        let numbers = (time_step as u64) << TIME_STEP_SHIFT | ((field & FIELD_MASK) as u64) << FIELD_SHIFT;
        self.words.push(numbers | u64::from(offset_ms) << COUNT_BITS);
        self.words.len() - 1
    }

    /// Starts fetching the place of the next reading into the CPU's cache.
    #[inline]
    pub fn prefetch(&self) {
        let end = self.words.as_ptr_range().end;
        for word in [end, end.wrapping_add(3)] {
            branches::prefetch_read_data::<u64, 0>(word);
        }
    }

    /// Notes that the reading at `offset_ms` named a location.
    #[inline]
    pub fn locate(&mut self, offset_ms: u32, write_time: WriteTime, name: &str) {
        match &mut self.location {
            Some(known) if (known.offset_ms, known.write_time) > (offset_ms, write_time) => {}
            Some(known) if known.name == name => {
                (known.offset_ms, known.write_time) = (offset_ms, write_time)
            }
            known => *known = Some(Location { name: name.into(), offset_ms, write_time, is_deleted: false }),
        }
    }

    pub fn location_name(&self) -> Option<&SmolStr> {
        self.location.as_ref().map(|location| &location.name)
    }

    /// The memory that this bucket owns beyond its own size and, if it is large, that closing it will take.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        let texts = self.texts.as_ref().map_or(0, |texts| texts.bytes());
        let location = self.location_name().map_or(0, SmolStr::len);
        let closing = self.words.len().saturating_sub(LARGE_WORDS) * size_of::<Point>();
        self.field_bytes + texts + location + closing + self.words.capacity() * size_of::<u64>()
    }

    pub fn close(&self) -> Bucket {
        let field_count = self.fields.as_ref().map_or(0, |fields| fields.all.len());
        self.collect_points(self.words.len() / (1 + field_count), |_, _| true)
    }

    /// As [`OpenBucket::close`] and then [`Bucket::project`], without holding the other values.
    pub fn project(&self, hour: Hour, projection: &Projection) -> Bucket {
        let last_ms = self.iterate_runs().map(|run| run.offset_ms).max();
        let kept_rows = [last_ms, self.location.as_ref().map(|location| location.offset_ms)];
        let has_fields: Vec<_> =
            self.fields.iter().flat_map(|fields| &fields.all).map(projection.has_field).collect();
        self.collect_points(0, |field, offset_ms| {
            has_fields[field] && projection.has_offset(hour, offset_ms)
                || kept_rows.contains(&Some(offset_ms))
        })
    }

    /// `is_kept` takes a field's index and an offset.
    #[inline]
    fn collect_points(&self, expected_rows: usize, is_kept: impl Fn(usize, u32) -> bool) -> Bucket {
        let fields = self.fields.iter().flat_map(|fields| &fields.all);
        let mut columns: Vec<_> = fields
            .map(|field| Column { field: field.clone(), points: Vec::with_capacity(expected_rows) })
            .collect();
        for Run { first_field, offset_ms, write_time, values } in self.iterate_runs() {
            for ((field, Column { points, .. }), &value) in
                (first_field..).zip(&mut columns[first_field..]).zip(values)
            {
                if !is_kept(field, offset_ms) {
                    continue;
                }
                points.push(match (value & TEXT, &self.texts) {
                    (TEXT, Some(texts)) => {
                        Point::Text(offset_ms, texts.all[(value - TEXT) as usize].0.clone(), write_time)
                    }
                    _ => Point::Number(offset_ms, f64::from_bits(value), write_time),
                });
                mend(points, offset_ms);
            }
        }
        Bucket::new(self.location.clone(), columns)
    }

    #[inline]
    fn iterate_runs(&self) -> impl Iterator<Item = Run<'_>> {
        let (mut rest, mut write_time) = (self.words.as_slice(), self.first_write_time);
        std::iter::from_fn(move || {
            let mut field_base = 0;
            loop {
                let word = *rest.split_off_first()?;
                if word & MAX_RUN > 0 {
                    write_time.0 += (word >> TIME_STEP_SHIFT) as i64;
                    let first_field = field_base + ((word >> FIELD_SHIFT) as usize & FIELD_MASK);
                    let values = rest.split_off(..(word & MAX_RUN) as usize)?;
                    return Some(Run {
                        first_field,
                        offset_ms: word as u32 >> COUNT_BITS,
                        write_time,
                        values,
                    });
                }
                match word & IS_FIELD_BASE {
                    0 => write_time = WriteTime((word >> BASE_SHIFT) as i64),
                    _ => field_base = (word >> BASE_SHIFT) as usize,
                }
            }
        })
    }

    #[inline]
    fn make_room(&mut self, row: usize) {
        let held = self.words.len();
        if self.words.capacity() - held < row {
            // 4, 16, 64 rows: an hour of minutes takes three allocations. Beyond that, doubling wastes less.
            self.words.reserve_exact(if held < 64 * row { (3 * held).max(4 * row) } else { held });
        }
    }

    fn find_or_add(&mut self, field: &str) -> usize {
        let known = self.fields.get_or_insert_default();
        known.all.get_index_of(field).unwrap_or_else(|| {
            let own = Arc::make_mut(known);
            let index = own.find_or_add(field);
            self.field_bytes = own.bytes();
            index
        })
    }
}

/// Requests overtake each other by a little. Moving the last point back now saves a sort later.
#[inline]
fn mend(points: &mut [Point], offset_ms: u32) {
    for at in (1..points.len()).rev().take(MAX_MENDED) {
        if points[at - 1].offset_ms() <= offset_ms {
            break;
        }
        points.swap(at - 1, at);
    }
}
