//! The bytes of a [`Batch`](crate::reading::Batch), as `weir import` sends them. They are checked as any
//! other body is.

use super::{Decoded, Interruption, MAX_LISTED_REFUSALS, Oversized, Rules};
use crate::reading::time::Clock;
use crate::reading::{Draft, Fault, Reader, Reading};

/// So that every rejection is listed.
pub const MAX_BATCH_READINGS: usize = MAX_LISTED_REFUSALS;
/// Bounds the memory of a comparison with stored data.
const MAX_BATCH_VALUES: usize = 250_000;

pub fn decode(body: &[u8], clock: Clock, out: &mut Decoded) -> Result<(), Oversized> {
    // A rule may give a reading its location, but never the time of the import.
    let rules = out.rules.take().map(|(rules, ..)| rules);
    // `decode_body` would trim the zero bytes of a last value.
    out.decode_body(b"", |_, out| decode_readings(body, &clock, rules.as_deref(), out))
}

fn decode_readings(
    body: &[u8],
    clock: &Clock,
    rules: Option<&Rules>,
    out: &mut Decoded,
) -> Result<(), Interruption> {
    let Ok(mut reader) = Reader::new(body) else { return reject_rest(out, "unknown kind of batch") };
    let (mut reading_count, mut value_count, mut matched_rules) = (0, 0, Vec::new());
    loop {
        let reading = match reader.next_reading() {
            Ok(Some(reading)) => reading,
            Ok(None) => return Ok(()),
            Err(_) => return reject_rest(out, "a reading is truncated or corrupt"),
        };
        (reading_count, value_count) = (reading_count + 1, value_count + reading.values.len());
        if reading_count > MAX_BATCH_READINGS || value_count > MAX_BATCH_VALUES {
            return reject_rest(
                out,
                &format!("more than {MAX_BATCH_READINGS} readings or {MAX_BATCH_VALUES} values"),
            );
        }
        let outcome = fill_draft(&mut out.draft, reading, clock);
        if let Some(rules) = rules {
            out.admission.iter().for_each(|admission| admission.locate(&mut out.draft));
            out.by_rules.locations +=
                rules.apply(&mut out.draft, reading.time_ms, &mut matched_rules).locations;
            out.draft.time_ms = Some(reading.time_ms);
        }
        // The sensor's name stands in for the excerpt of a text body.
        out.finish(reading.sensor.as_bytes(), (0, reading.sensor.len()), outcome)?;
    }
}

#[inline]
fn fill_draft(draft: &mut Draft, reading: &Reading, clock: &Clock) -> Result<(), Fault> {
    draft.clear();
    draft.sensor.extend_from_slice(reading.sensor.as_bytes());
    draft.set_location(reading.location.unwrap_or_default());
    draft.time_ms = Some(clock.check(reading.time_ms)?);
    reading
        .fields
        .iter()
        .zip(&reading.values)
        .try_for_each(|(field, value)| draft.push(field.as_bytes(), *value))
}

fn reject_rest(out: &mut Decoded, cause: &str) -> Result<(), Interruption> {
    out.finish(
        b"",
        (0, 0),
        Err(Fault::syntax(format!("invalid batch: {cause}; nothing from here on was read"))),
    )
}
