//! Judges stored values against the ledger.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Ledger;
use super::sender::{History, Place};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finding {
    /// Acknowledged, and not stored.
    Lost,
    /// Stored more than once.
    Doubled,
    /// Stored as it was before an acknowledged correction or deletion.
    Undone,
    /// Stored, and never sent.
    Invented,
    /// A document's statistics aren't those of its values.
    WrongStatistics,
    /// A document isn't laid out as documented.
    Malformed,
}

#[derive(Debug, Default)]
pub struct Report {
    pub documents: u64,
    /// Of those, the ones that continue an hour, and the ones that are packed.
    pub continuations: u64,
    pub packed: u64,
    pub values: u64,
    /// How many there are of each kind, and the first.
    pub findings: BTreeMap<Finding, (u64, String)>,
}

impl Report {
    pub fn count(&self, finding: Finding) -> u64 {
        self.findings.get(&finding).map_or(0, |(count, _)| *count)
    }

    /// Fails if anything is wrong, or if there was nothing to look at.
    pub fn clean(self) -> Result<Self> {
        ensure!(self.findings.is_empty() && self.values > 0, "the audit failed: {self:?}");
        Ok(self)
    }

    pub(super) fn note(&mut self, finding: Finding, example: impl FnOnce() -> String) {
        self.findings.entry(finding).or_insert_with(|| (0, example())).0 += 1;
    }
}

pub(super) struct Audit<'a> {
    ledger: &'a Ledger,
    /// By sender, sensor and slot: a bit for each field that has been met.
    seen: Vec<Vec<Vec<u8>>>,
    pub report: Report,
}

impl<'a> Audit<'a> {
    pub fn new(ledger: &'a Ledger) -> Self {
        let unseen = |sensors: &[Vec<History>]| sensors.iter().map(|slots| vec![0; slots.len()]).collect();
        let seen = ledger.senders.iter().map(|sender| unseen(&sender.histories)).collect();
        Self { ledger, seen, report: Report::default() }
    }

    /// Takes a row of `GET /v1/readings`.
    pub fn row(&mut self, row: &Value) -> Result<()> {
        let text = |key: &str| row[key].as_str().with_context(|| format!("no {key} in {row}"));
        let time = mongodb::bson::DateTime::parse_rfc3339_str(text("time")?)?;
        let value = row["value"].as_f64().map_or_else(|| row["value"].clone(), Value::from);
        self.value(text("sensor")?, time.timestamp_millis(), text("field")?, &value);
        Ok(())
    }

    pub fn value(&mut self, sensor: &str, time_ms: i64, field: &str, value: &Value) {
        self.report.values += 1;
        if let Some(finding) = self.judge(sensor, time_ms, field, value) {
            self.report.note(finding, || format!("{sensor} {field} at {time_ms} is {value}"));
        }
    }

    fn judge(&mut self, sensor: &str, time_ms: i64, field: &str, value: &Value) -> Option<Finding> {
        let shape = &self.ledger.shape;
        let known = shape.place(sensor, time_ms).and_then(|place| {
            let history = self.ledger.senders[place.sender].histories.get(place.sensor)?.get(place.slot)?;
            Some((place, history, shape.fields().iter().position(|&name| name == field)?))
        });
        let Some((place, history, field)) = known else { return Some(Finding::Invented) };
        let seen = &mut self.seen[place.sender][place.sensor][place.slot];
        if std::mem::replace(seen, *seen | 1 << field) & 1 << field != 0 {
            return Some(Finding::Doubled);
        }
        match (1..=history.sent).rfind(|&version| shape.value(place, field, version) == *value) {
            Some(version) => (version < history.acknowledged).then_some(Finding::Undone),
            None => Some(Finding::Invented),
        }
    }

    pub fn finish(mut self) -> Report {
        let shape = &self.ledger.shape;
        for (sender, seen) in self.seen.iter().enumerate() {
            for (sensor, histories) in self.ledger.senders[sender].histories.iter().enumerate() {
                for (slot, _) in histories.iter().enumerate().filter(|(_, it)| it.acknowledged > it.deleted) {
                    let time_ms = shape.time_ms(Place { sender, sensor, slot });
                    let fields = shape.fields().iter().enumerate();
                    for (_, name) in fields.filter(|(field, _)| seen[sensor][slot] & 1 << field == 0) {
                        self.report.note(Finding::Lost, || format!("s-{sensor} {name} at {time_ms}"));
                    }
                }
            }
        }
        self.report
    }
}
