//! Reads a bucket document as its documentation describes it, with none of weir's code.

use anyhow::{Context, Result, bail, ensure};
use mongodb::bson::{Bson, Document};

use super::audit::{Audit, Finding};
use super::packed;
use crate::HOUR_MS;

pub(super) fn read(document: &Document, audit: &mut Audit) {
    audit.report.documents += 1;
    let id = document.get_str("_id").unwrap_or_default();
    audit.report.continuations += u64::from(id.contains('#'));
    if let Err(error) = read_columns(id, document, audit) {
        audit.report.note(Finding::Malformed, || format!("{id}: {error:#}"));
    }
}

fn read_columns(id: &str, document: &Document, audit: &mut Audit) -> Result<()> {
    let (sensor, hour) = (document.get_str("sensor")?, document.get_datetime("hour")?);
    let first_id = format!("{sensor}@{:.13}", hour.try_to_rfc3339_string()?);
    ensure!(id.split('#').next() == Some(&first_id), "its sensor and hour are those of {first_id}");
    let offsets = match document.get_binary_generic("offset_ms") {
        Ok(bytes) => packed::offsets(bytes).inspect(|_| audit.report.packed += 1)?,
        Err(_) => document.get_array("offset_ms")?.clone(),
    };
    let offsets = offsets.iter().map(|offset| Some(number(offset)? as i64));
    let offsets: Vec<_> = offsets.collect::<Option<_>>().context("an offset isn't a number")?;
    ensure!(offsets.is_sorted_by(|a, b| a < b), "its offsets don't ascend");
    ensure!(offsets.iter().all(|offset| (0..HOUR_MS).contains(offset)), "an offset is outside the hour");

    let mut is_right = document.get("count").and_then(number) == Some(offsets.len() as f64);
    let mut stats = document.get_document("stats")?.clone();
    for (field, column) in document.get_document("values")? {
        let column = match column {
            Bson::Binary(binary) => &packed::values(&binary.bytes, offsets.len())?,
            Bson::Array(column) if column.len() == offsets.len() => column,
            _ => bail!("{field} doesn't match the offsets"),
        };
        for (offset_ms, value) in offsets.iter().zip(column) {
            let value = match value {
                Bson::Null => continue,
                Bson::String(text) => text.as_str().into(),
                Bson::Double(number) => (*number).into(),
                other => bail!("{field} holds {other}"),
            };
            audit.value(sensor, hour.timestamp_millis() + offset_ms, field, &value);
        }
        let numbers: Vec<_> = column.iter().filter_map(Bson::as_f64).collect();
        is_right &= describes(stats.remove(field).as_ref().and_then(Bson::as_document), &numbers);
    }
    if !is_right || !stats.is_empty() {
        audit.report.note(Finding::WrongStatistics, || id.to_owned());
    }
    Ok(())
}

fn describes(stats: Option<&Document>, numbers: &[f64]) -> bool {
    let (Some(stats), Some(&first), Some(&last)) = (stats, numbers.first(), numbers.last()) else {
        return stats.is_none() && numbers.is_empty();
    };
    let (count, sum) = (numbers.len() as f64, numbers.iter().sum::<f64>());
    let extreme = |pick: fn(f64, f64) -> f64| numbers.iter().copied().fold(first, pick);
    let expected = [
        ("count", count),
        ("min", extreme(f64::min)),
        ("max", extreme(f64::max)),
        ("mean", sum / count),
        ("sum", sum),
        ("first", first),
        ("last", last),
    ];
    // A sum depends a little on the order of addition.
    let is_near = |stored: f64, expected: f64| (stored - expected).abs() <= 1e-12 * expected.abs();
    expected
        .iter()
        .all(|&(name, value)| stats.get(name).and_then(number).is_some_and(|it| is_near(it, value)))
}

fn number(value: &Bson) -> Option<f64> {
    value.as_f64().or(value.as_i32().map(f64::from)).or(value.as_i64().map(|number| number as f64))
}
