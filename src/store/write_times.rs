//! The `write_times` field of a document. docs/packed.md gives the format.
//!
//! Each row has one time. A field is listed separately only if one of its values differs from its row.

use itertools::{Itertools, MinMaxResult};

use super::packed::integers::{self, Input, put_length, put_signed};
use crate::bucket::{Bucket, Column, Location, Point};
use crate::reading::WriteTime;

const ABSOLUTE: u8 = 0;
/// Each time is stored less its offset, which leaves only the delay of a live reading.
const RELATIVE: u8 = 1;
const UNSET: i64 = -1;

/// `offsets` are the rows of `bucket`.
pub fn encode(out: &mut Vec<u8>, offsets: &[u32], bucket: &Bucket, scratch: &mut Vec<i64>) {
    scratch.clear();
    scratch.resize(offsets.len(), UNSET);
    let mut listed_columns = Vec::new();
    for column in bucket.columns() {
        let mut matches_rows = true;
        for (row, point) in find_rows(offsets, column.points.iter().map(Point::offset_ms)).zip(&column.points)
        {
            if scratch[row] == UNSET {
                scratch[row] = point.write_time().0;
            }
            matches_rows &= scratch[row] == point.write_time().0;
        }
        listed_columns.extend((!matches_rows).then_some(column));
    }
    out.extend_from_slice(&compute_checksum(offsets));
    let last_row_time = scratch.last().copied().unwrap_or(0);
    encode_series(out, offsets.iter().copied(), scratch);
    let encode_location = |it: &Location| (it.write_time.0 - last_row_time) << 1 | i64::from(it.is_deleted);
    put_signed(out, bucket.location.as_ref().map_or(0, encode_location));
    for Column { field, points } in listed_columns {
        put_length(out, field.len());
        out.extend_from_slice(field.as_bytes());
        put_length(out, points.len());
        scratch.clear();
        scratch.extend(points.iter().map(|point| point.write_time().0));
        encode_series(out, points.iter().map(Point::offset_ms), scratch);
    }
}

/// Sets the write times of `columns`, which ascend by field, and of `location`.
///
/// Returns `None` if `bytes` describe other rows, as after a write by version 0.1.0. The times then stay unknown.
pub fn decode(
    bytes: &[u8],
    offsets: &[u32],
    columns: &mut [Column],
    location: Option<&mut Location>,
) -> Option<()> {
    let mut input = Input(bytes.strip_prefix(&compute_checksum(offsets))?);
    let row_times = decode_series(&mut input, offsets.len(), offsets.iter().copied())?;
    let encoded_location = input.signed()?;
    let max_plausible = WriteTime::now().get_max_plausible();
    let validate =
        |time| Some(WriteTime(time)).filter(|&it| time > 0 && it <= max_plausible).unwrap_or_default();
    if let Some(location) = location {
        location.write_time = validate(row_times.last().unwrap_or(&0).wrapping_add(encoded_location >> 1));
        location.is_deleted = encoded_location & 1 == 1;
    }
    for Column { points, .. } in columns.iter_mut() {
        let mut row = 0;
        for point in points {
            while offsets[row] < point.offset_ms() {
                row += 1;
            }
            point.set_write_time(validate(row_times[row]));
        }
    }
    while !input.0.is_empty() {
        let field_bytes = input.length()?;
        let field = input.bytes(field_bytes)?;
        let value_count = input.length().filter(|&count| count <= offsets.len())?;
        // A projection may have left the field out.
        let index = columns.binary_search_by(|column| column.field.as_bytes().cmp(field));
        let points = index.map_or(&mut [][..], |index| &mut columns[index].points);
        let times = decode_series(&mut input, value_count, points.iter().map(Point::offset_ms))?;
        let is_aligned = points.len() == value_count;
        for (point, time) in points.iter_mut().zip(times.into_iter().chain(std::iter::repeat(0))) {
            point.set_write_time(validate(if is_aligned { time } else { 0 }));
        }
    }
    Some(())
}

/// The index in `offsets` of each of `subset`. Both ascend.
fn find_rows(offsets: &[u32], subset: impl Iterator<Item = u32>) -> impl Iterator<Item = usize> {
    let mut row = 0;
    subset.map(move |offset_ms| {
        while offsets[row] < offset_ms {
            row += 1;
        }
        row
    })
}

/// 32-bit FNV-1a, with each offset in place of a byte.
fn compute_checksum(offsets: &[u32]) -> [u8; 4] {
    offsets
        .iter()
        .fold(0x811c_9dc5u32, |hash, offset_ms| (hash ^ offset_ms).wrapping_mul(0x0100_0193))
        .to_le_bytes()
}

fn to_ticks(offset_ms: u32) -> i64 {
    i64::from(offset_ms) * WriteTime::TICKS_PER_MS
}

fn encode_series(out: &mut Vec<u8>, offsets: impl Iterator<Item = u32> + Clone, times: &mut [i64]) {
    let delays = times.iter().zip(offsets.clone()).map(|(time, offset_ms)| time - to_ticks(offset_ms));
    let is_relative = measure_step_range(delays) < measure_step_range(times.iter().copied());
    if is_relative {
        times.iter_mut().zip(offsets).for_each(|(time, offset_ms)| *time -= to_ticks(offset_ms));
    }
    out.push(if is_relative { RELATIVE } else { ABSOLUTE });
    integers::put(out, times);
}

fn decode_series(input: &mut Input, count: usize, offsets: impl Iterator<Item = u32>) -> Option<Vec<i64>> {
    let mode = input.bytes(1)?[0];
    let mut times = input.integers(count)?;
    if mode == RELATIVE {
        times
            .iter_mut()
            .zip(offsets)
            .for_each(|(time, offset_ms)| *time = time.wrapping_add(to_ticks(offset_ms)));
    }
    (mode <= RELATIVE).then_some(times)
}

/// The range of the differences between neighbours, which decides the width of a run.
fn measure_step_range(integers: impl Iterator<Item = i64>) -> i64 {
    match integers.tuple_windows().map(|(earlier, later)| later - earlier).minmax() {
        MinMaxResult::MinMax(min, max) => max - min,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bucket::OpenBucket;
    use crate::reading::Value;

    const START: i64 = 17_000_000_000_000;

    fn encode_bucket(bucket: &Bucket) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode(&mut bytes, &bucket.offsets(), bucket, &mut Vec::new());
        bytes
    }

    /// Decodes `bytes` for those fields of `bucket` that `is_projected` keeps.
    fn decode_onto(bytes: &[u8], bucket: &Bucket, is_projected: impl Fn(&str) -> bool) -> Bucket {
        let mut untimed = bucket.clone();
        untimed.replace_write_times_after(WriteTime::UNKNOWN, WriteTime::UNKNOWN);
        let mut location = untimed.location.take();
        let mut columns = untimed.into_columns();
        columns.retain(|column| is_projected(&column.field));
        decode(bytes, &bucket.offsets(), &mut columns, location.as_mut());
        Bucket::new(location, columns)
    }

    #[test]
    fn random_times_round_trip_with_any_projection() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut open = OpenBucket::default();
            for _ in 0..random.usize(1..40) {
                let offset_ms = random.u32(..20) * 60_000;
                let time =
                    [0, START + random.i64(0..1 << 30), START + to_ticks(offset_ms)][random.usize(..3)];
                let fields = &["a", "b", "c"][random.usize(..3)..];
                open.push(offset_ms, WriteTime(time), fields, &[Value::Number(1.0); 3][..fields.len()]);
                open.locate(offset_ms, WriteTime(time), "north");
            }
            let bucket = open.close();
            let bytes = encode_bucket(&bucket);
            assert_eq!(decode_onto(&bytes, &bucket, |_| true), bucket);
            assert_eq!(decode_onto(&bytes, &bucket, |field| field == "c").column("c"), bucket.column("c"));
            (0..bytes.len()).for_each(|length| _ = decode_onto(&bytes[..length], &bucket, |_| true));
        }
    }

    #[test]
    fn a_deleted_location_round_trips_without_rows() {
        let location =
            Location { name: "north".into(), offset_ms: 5, write_time: WriteTime(START), is_deleted: true };
        let bytes = encode_bucket(&Bucket::new(Some(location.clone()), Vec::new()));
        let mut decoded = Location { write_time: WriteTime::UNKNOWN, is_deleted: false, ..location.clone() };
        decode(&bytes, &[], &mut [], Some(&mut decoded));
        assert_eq!(decoded, location);
    }

    #[test]
    fn live_times_take_a_byte_a_row_and_are_ignored_once_the_rows_change() {
        let (mut open, mut random) = (OpenBucket::default(), fastrand::Rng::with_seed(1));
        for minute in 0..60 {
            let offset_ms = minute * 60_000 + random.u32(..5000);
            let time = WriteTime(START + to_ticks(offset_ms) + random.i64(0..100));
            open.push(offset_ms, time, &["a", "b"], &[Value::Number(1.0); 2]);
        }
        let bytes = encode_bucket(&open.close());
        assert!(bytes.len() <= 60 + 20, "{}", bytes.len());
        open.push(3_599_999, WriteTime(START), &["a"], &[Value::Number(1.0)]);
        assert_eq!(decode_onto(&bytes, &open.close(), |_| true).find_max_write_time(), WriteTime::UNKNOWN);
    }
}
