//! Enters the server's response to a chunk in its input's report.

use anyhow::Context;
use itertools::Itertools;

use crate::import::Report;
use crate::import::conflict::{ConflictPolicy, format_value};
use crate::import::protocol::{BatchResponse, Rejection, ValueStatus};
use crate::import::staging::chunk::Chunk;
use crate::import::staging::spool::SpoolWriter;
use crate::reading::Reading;
use crate::reading::time::timestamp;

const INVALID_RESPONSE: &str =
    "the server's response doesn't match the request; is it another version of weir?";

/// Reports the readings that were `rejected`, and calls `visit` with each of the others and its line.
fn visit_accepted(
    chunk: &Chunk,
    rejected: Vec<Rejection>,
    report: &mut Report,
    mut visit: impl FnMut(&Reading, u64, &mut Report) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (mut rejected, mut indexes) = (rejected.into_iter().peekable(), 0..);
    chunk.visit_readings(|reading, line| {
        let index = indexes.next();
        match rejected.next_if(|rejection| Some(rejection.index) == index) {
            Some(rejection) => report.add_server_rejection(line, rejection.cause),
            None => visit(reading, line, report)?,
        }
        Ok(())
    })
}

/// Returns the number of values that were accepted.
pub fn record_write(chunk: &Chunk, response: BatchResponse, report: &mut Report) -> anyhow::Result<u64> {
    let accepted_count = response.accepted + response.rejected.len() as u64;
    anyhow::ensure!(accepted_count == chunk.lines.len() as u64, INVALID_RESPONSE);
    if response.rejected.is_empty() {
        return Ok(chunk.value_count);
    }
    let mut value_count = 0;
    visit_accepted(chunk, response.rejected, report, |reading, _, _| {
        value_count += reading.values.len() as u64;
        Ok(())
    })?;
    Ok(value_count)
}

/// Counts the values by status, and adds those that `policy` writes to `to_write`.
pub fn record_comparison(
    chunk: &Chunk,
    response: BatchResponse,
    policy: ConflictPolicy,
    report: &mut Report,
    mut to_write: Option<&mut SpoolWriter>,
) -> anyhow::Result<()> {
    let statuses: Option<Vec<ValueStatus>> =
        response.statuses.bytes().map(ValueStatus::from_letter).collect();
    let (statuses, mut changes, mut start) =
        (statuses.context(INVALID_RESPONSE)?, response.changes.into_iter().peekable(), 0);
    visit_accepted(chunk, response.rejected, report, |reading, line, report| {
        let end = start + reading.values.len();
        for (index, stored) in changes.peeking_take_while(|(index, _)| (start..end).contains(index)) {
            let (field, value) = (reading.fields[index - start], format_value(reading.values[index - start]));
            let (sensor, time) = (reading.sensor, timestamp(reading.time_ms));
            report.add_change(line, format!("{field:?} of {sensor:?} at {time} is {value}, but {stored}"));
        }
        let own_statuses = statuses.get(std::mem::replace(&mut start, end)..end).context(INVALID_RESPONSE)?;
        for status in own_statuses {
            *match status {
                ValueStatus::New => &mut report.values.new,
                ValueStatus::Identical | ValueStatus::AddsLocation => &mut report.values.identical,
                ValueStatus::Changed | ValueStatus::Deleted => &mut report.values.changed,
            } += 1;
            report.values.deleted += u64::from(*status == ValueStatus::Deleted);
        }
        let is_written = |index: usize| match own_statuses[index] {
            ValueStatus::New | ValueStatus::AddsLocation => true,
            ValueStatus::Identical => false,
            ValueStatus::Changed | ValueStatus::Deleted => policy == ConflictPolicy::Replace,
        };
        to_write
            .as_mut()
            .map_or(Ok(()), |writer| writer.push_reading(chunk.input_index, reading, line, is_written))
    })
}
