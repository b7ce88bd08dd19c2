//! Finds the values of an import that share a sensor, field and time, and keeps one of each.

use std::hash::BuildHasher;

use anyhow::Context;
use foldhash::HashMap;

use super::sort::ExternalSorter;
use super::spool::{Spool, SpoolWriter};
use super::time_ranges::TimeRanges;
use crate::import::conflict::{Conflict, ConflictPolicy, SourceValue, format_value};
use crate::import::report::Report;
use crate::reading::{MAX_FIELDS, Value};

/// The value repeats the sensor, field and time of an earlier one.
const REPEATED: u64 = 1;
/// It also differs from that one.
const CONFLICTING: u64 = 2;
const DROPPED: u64 = 4;

/// A value's chunk index in the upper half and its index in that chunk in the lower, so in input order.
type Position = u64;

fn to_first_position(chunk_index: usize) -> Position {
    (chunk_index as u64) << 32
}

/// Returns the spool without duplicates, and the conflict that may stop the import: under
/// [`ConflictPolicy::Stop`] the first, and otherwise one in a text field that differs in a third of all rows.
pub fn remove_duplicates(
    mut spool: Spool,
    ranges: &mut TimeRanges,
    policy: ConflictPolicy,
    reports: &mut [Report],
) -> anyhow::Result<(Spool, Option<Conflict>)> {
    let duplicates = find_duplicates(&mut spool, ranges, policy)?;
    if duplicates.is_empty() {
        return Ok((spool, None));
    }
    let (mut duplicates, mut writer) = (duplicates.finish()?, SpoolWriter::new(1));
    let (mut first_conflict, mut text_conflicts) = (None, HashMap::<String, (u64, [Position; 2])>::default());
    let mut value_flags = Vec::new();
    for chunk_index in 0..spool.count_chunks() {
        let (chunk, mut start) = (spool.read_chunk(chunk_index)?, to_first_position(chunk_index));
        let report = &mut reports[chunk.input_index];
        chunk.visit_readings(|reading, line| {
            let end = start + reading.values.len() as u64;
            value_flags.clear();
            value_flags.resize(reading.values.len(), 0);
            while let Some([position, flags, earlier]) = duplicates.pop_if(|record| record[0] < end)? {
                let index = (position - start) as usize;
                value_flags[index] |= flags;
                if flags & CONFLICTING != 0 {
                    first_conflict.get_or_insert([earlier, position]);
                    if matches!(reading.values[index], Value::Text(_)) && text_conflicts.len() < MAX_FIELDS {
                        text_conflicts
                            .entry(reading.fields[index].into())
                            .or_insert((0, [earlier, position]))
                            .0 += 1;
                    }
                }
            }
            start = end;
            for (flag, lines) in [(REPEATED, &mut report.repeated), (CONFLICTING, &mut report.conflicting)] {
                if value_flags.iter().any(|flags| flags & flag != 0) {
                    lines.add(line);
                }
            }
            if policy == ConflictPolicy::Stop && first_conflict.is_some() {
                return Ok(());
            }
            writer.push_reading(chunk.input_index, reading, line, |index| value_flags[index] & DROPPED == 0)
        })?;
    }
    let row_count: u64 = reports.iter().map(|report| report.sent).sum();
    let positions = match policy {
        ConflictPolicy::Stop => first_conflict,
        _ => text_conflicts
            .into_values()
            .max()
            .filter(|(count, _)| 3 * count >= row_count)
            .map(|(_, pair)| pair),
    };
    let conflicting_row_count = reports.iter().map(|report| report.conflicting.count).sum();
    let mut read_conflict = |[earlier, later]: [Position; 2]| {
        anyhow::Ok(Conflict {
            earlier: read_value(&mut spool, earlier)?,
            later: read_value(&mut spool, later)?,
            conflicting_row_count,
        })
    };
    Ok((writer.finish()?, positions.map(&mut read_conflict).transpose()?))
}

/// Returns records of a position, its flags, and the position of the value that it repeats.
fn find_duplicates(
    spool: &mut Spool,
    ranges: &mut TimeRanges,
    policy: ConflictPolicy,
) -> anyhow::Result<ExternalSorter<3>> {
    let (mut candidates, text_hasher) =
        (ExternalSorter::default(), foldhash::quality::RandomState::default());
    for chunk_index in 0..spool.count_chunks() {
        let mut position = to_first_position(chunk_index);
        spool.read_chunk(chunk_index)?.visit_readings(|reading, _| {
            for (series_id, value) in ranges.hash_series(reading).zip(&reading.values) {
                if ranges.may_be_duplicate(series_id, reading.time_ms) {
                    let value_id = match value {
                        // The sum turns -0 into 0.
                        Value::Number(number) => (number + 0.0).to_bits(),
                        Value::Text(text) => text_hasher.hash_one(text),
                    };
                    candidates.push([series_id, reading.time_ms as u64, position, value_id])?;
                }
                position += 1;
            }
            Ok(())
        })?;
    }

    let (mut candidates, mut duplicates) = (candidates.finish()?, ExternalSorter::default());
    while let Some([series_id, time, mut kept_position, mut kept_value_id]) = candidates.pop_if(|_| true)? {
        while let Some([.., position, value_id]) = candidates.pop_if(|next| next[..2] == [series_id, time])? {
            let flags = REPEATED | if value_id == kept_value_id { 0 } else { CONFLICTING };
            if policy == ConflictPolicy::Replace && value_id != kept_value_id {
                duplicates.push([position, flags, kept_position])?;
                duplicates.push([kept_position, DROPPED, position])?;
                (kept_position, kept_value_id) = (position, value_id);
            } else {
                duplicates.push([position, flags | DROPPED, kept_position])?;
            }
        }
    }
    Ok(duplicates)
}

fn read_value(spool: &mut Spool, position: Position) -> anyhow::Result<SourceValue> {
    let chunk_index = (position >> 32) as usize;
    let (chunk, mut start, mut found) =
        (spool.read_chunk(chunk_index)?, to_first_position(chunk_index), None);
    chunk.visit_readings(|reading, line| {
        if let Some(index) = (start..).take(reading.values.len()).position(|it| it == position) {
            found = Some(SourceValue {
                input_index: chunk.input_index,
                line,
                sensor: reading.sensor.into(),
                field: reading.fields[index].into(),
                time_ms: reading.time_ms,
                value: format_value(reading.values[index]),
            });
        }
        start += reading.values.len() as u64;
        Ok(())
    })?;
    found.context("the temporary file changed while it was read")
}
