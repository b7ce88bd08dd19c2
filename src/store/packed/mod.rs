//! `offset_ms` and a field's values as compact, lossless binary. docs/packed.md gives the format.

pub mod integers;

use crate::bucket::Point;
use crate::reading::Value;
use crate::reading::time::HOUR_MS;
use integers::{Input, put_length};

/// Every row has a number, so no kinds follow.
const DENSE: u8 = 0x80;
/// Some numbers are a little off their decimals, as 23.400000000000002 is, and what to add to their bits follows.
const NUDGED: u8 = 0x40;
const MAX_NUDGE: u64 = 4;
/// In place of a count of decimals: the integers are the doubles' own bits.
const BITS: u8 = 0x3f;
/// Each is exact as a double, so dividing by it rounds just as parsing the decimal does.
const POWERS: [f64; 16] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15];
/// Adding and subtracting this rounds a smaller number to a whole one, without a library call.
const ROUNDER: f64 = (3u64 << 51) as f64;
const MAX_SCALED: f64 = (1u64 << 50) as f64;
const ABSENT: i64 = 0;
const NUMBER: i64 = 1;
const TEXT: i64 = 2;

pub fn put_offsets(out: &mut Vec<u8>, offsets: &[u32], scratch: &mut Vec<i64>) {
    scratch.clear();
    scratch.extend(offsets.iter().map(|&offset_ms| i64::from(offset_ms)));
    put_length(out, offsets.len());
    integers::put(out, scratch);
}

pub fn offsets(bytes: &[u8]) -> Option<Vec<u32>> {
    let mut input = Input(bytes);
    let count = input.length().filter(|&count| count as i64 <= HOUR_MS)?;
    let offsets = input.integers(count).filter(|_| input.0.is_empty())?;
    offsets
        .into_iter()
        .map(|offset_ms| (0..HOUR_MS).contains(&offset_ms).then_some(offset_ms as u32))
        .collect()
}

pub fn put_points(out: &mut Vec<u8>, offsets: &[u32], points: &[Point], scratch: &mut Vec<i64>) {
    let (decimals, nudges) = to_integers(points, scratch);
    let is_dense = scratch.len() == offsets.len();
    out.push(decimals | if is_dense { DENSE } else { 0 } | if nudges.is_empty() { 0 } else { NUDGED });
    if !is_dense {
        let kind = |row: Option<&Point>| match row {
            None => ABSENT,
            Some(Point::Number(..)) => NUMBER,
            Some(Point::Text(..)) => TEXT,
        };
        integers::put(out, &super::document::rows(offsets, points).map(kind).collect::<Vec<_>>());
    }
    integers::put(out, scratch);
    integers::put(out, &nudges);
    for point in points {
        if let Point::Text(_, text, _) = point {
            put_length(out, text.len());
            out.extend_from_slice(text.as_bytes());
        }
    }
}

pub fn points(offsets: &[u32], bytes: &[u8]) -> Option<Vec<Point>> {
    let mut input = Input(bytes);
    let head = input.bytes(1)?[0];
    let kinds = if head & DENSE == 0 { Some(input.integers(offsets.len())?) } else { None };
    let count =
        kinds.as_ref().map_or(offsets.len(), |kinds| kinds.iter().filter(|&&kind| kind == NUMBER).count());
    let power = if head & BITS == BITS { None } else { Some(*POWERS.get(usize::from(head & BITS))?) };
    let integers = input.integers(count)?;
    let mut nudges = input.integers(if head & NUDGED == 0 { 0 } else { count })?.into_iter();
    let mut numbers = integers.into_iter().map(|integer| {
        let bits = power.map_or(integer as u64, |power| (integer as f64 / power).to_bits());
        f64::from_bits(bits.wrapping_add_signed(nudges.next().unwrap_or(0)))
    });

    let mut points = Vec::with_capacity(count);
    for (row, &offset_ms) in offsets.iter().enumerate() {
        let value = match kinds.as_ref().map_or(NUMBER, |kinds| kinds[row]) {
            ABSENT => continue,
            NUMBER => Value::Number(numbers.next().filter(|number| number.is_finite())?),
            TEXT => {
                let length = input.length()?;
                Value::Text(str::from_utf8(input.bytes(length)?).ok()?)
            }
            _ => return None,
        };
        points.push(Point::new(offset_ms, value));
    }
    input.0.is_empty().then_some(points)
}

/// Puts the numbers in `out` as integers. Returns the fewest decimals that fit them all, or else [`BITS`],
/// and their nudges if any isn't zero.
fn to_integers(points: &[Point], out: &mut Vec<i64>) -> (u8, Vec<i64>) {
    let numbers = || points.iter().filter_map(Point::number);
    let mut decimals = 0;
    loop {
        let (power, mut is_nudged) = (POWERS[decimals], false);
        out.clear();
        let misfit = numbers().find(|&number| {
            let Some((integer, nudge)) = scale(number, power) else { return true };
            out.push(integer);
            is_nudged |= nudge != 0;
            false
        });
        let Some(misfit) = misfit else {
            let nudges = numbers().filter_map(|number| Some(scale(number, power)?.1));
            return (decimals as u8, if is_nudged { nudges.collect() } else { Vec::new() });
        };
        match (decimals + 1..POWERS.len()).find(|&more| scale(misfit, POWERS[more]).is_some()) {
            Some(more) => decimals = more,
            None => break,
        }
    }
    out.clear();
    out.extend(numbers().map(|number| number.to_bits() as i64));
    (BITS, Vec::new())
}

/// The nearest multiple of `1 / power` and its nudge, if that is small or only the sign of a zero.
#[inline]
fn scale(number: f64, power: f64) -> Option<(i64, i64)> {
    let scaled = (number * power + ROUNDER) - ROUNDER;
    let nudge = number.to_bits().wrapping_sub((scaled / power).to_bits()) as i64;
    let is_near = nudge.unsigned_abs() <= MAX_NUDGE || number == 0.0;
    (is_near && scaled.abs() < MAX_SCALED).then_some((scaled as i64, nudge))
}

#[cfg(test)]
mod tests;
