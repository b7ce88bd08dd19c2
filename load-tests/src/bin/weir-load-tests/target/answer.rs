//! What the targets are asked, and one form for what they answer.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mongodb::bson::DateTime;
use serde_json::Value;
use weir_load_tests::{Http, MEASUREMENT, Reading, Response};

pub const STATISTICS: [&str; 5] = ["count", "min", "max", "mean", "sum"];

/// The sensor that made a reading, or all those at its location.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    Sensor(Reading<'a>),
    Location(Reading<'a>),
}

impl<'a> Scope<'a> {
    /// As line protocol has it: a key and a value.
    pub fn tag(self) -> (&'static str, &'a str) {
        self.tag_of(match self {
            Self::Sensor(reading) | Self::Location(reading) => reading,
        })
    }

    pub fn covers(self, reading: Reading<'a>) -> bool {
        self.tag_of(reading) == self.tag()
    }

    fn tag_of(self, reading: Reading<'a>) -> (&'static str, &'a str) {
        match self {
            Self::Sensor(_) => ("sensor", reading.sensor()),
            Self::Location(_) => ("location", reading.location()),
        }
    }
}

/// An answer, and how long its last byte took to come. Decoding it is left out.
pub struct Timed<T> {
    pub answer: T,
    elapsed: Duration,
}

impl<T> Timed<T> {
    pub fn of(ask: impl FnOnce() -> Result<T>) -> Result<Self> {
        let start = Instant::now();
        Ok(Self { answer: ask()?, elapsed: start.elapsed() })
    }

    pub fn decode<U>(self, decode: impl FnOnce(T) -> Result<U>) -> Result<Timed<U>> {
        Ok(Timed { answer: decode(self.answer)?, elapsed: self.elapsed })
    }

    pub fn per_second(&self, count: usize) -> f64 {
        count as f64 / self.elapsed.as_secs_f64()
    }

    pub fn ms(&self) -> f64 {
        self.elapsed.as_secs_f64() * 1e3
    }
}

impl Timed<Response> {
    pub fn get(http: &Http, path: &str) -> Result<Self> {
        Self::of(|| http.get(path)?.success()).with_context(|| format!("GET {path}"))
    }
}

/// Statistics by sensor or location, field, and the start of a step of time.
#[derive(Default)]
pub struct Rollup(BTreeMap<(String, String, i64), [f64; STATISTICS.len()]>);

impl Rollup {
    /// Adds the statistics of one step's `values`.
    pub fn summarize(&mut self, group: &str, field: &str, time_ms: i64, values: &[f64]) {
        let (count, sum) = (values.len() as f64, values.iter().sum());
        let extreme = |pick: fn(f64, f64) -> f64| values.iter().copied().fold(f64::NAN, pick);
        let row = [count, extreme(f64::min), extreme(f64::max), sum / count, sum];
        self.0.insert((group.to_owned(), field.to_owned(), time_ms), row);
    }

    /// Adds one of the [`STATISTICS`] from a target's answer.
    pub fn set(&mut self, group: &str, field: &str, time_ms: i64, statistic: &str, value: f64) -> Result<()> {
        let column = STATISTICS.iter().position(|&known| known == statistic);
        let column = column.with_context(|| format!("{statistic} wasn't asked for"))?;
        let row = self.0.entry((group.to_owned(), field.to_owned(), time_ms));
        let cell = &mut row.or_insert([f64::NAN; STATISTICS.len()])[column];
        ensure!(cell.is_nan(), "two answers for the {statistic} of {group}, {field} at {time_ms}");
        *cell = value;
        Ok(())
    }

    pub fn verify(&self, sent: &Self) -> Result<()> {
        for (key, expected) in &sent.0 {
            let row = self.0.get(key).with_context(|| format!("the answer lacks {key:?}"))?;
            let agree = row.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 1e-10 * b.abs());
            ensure!(agree, "{STATISTICS:?} of {key:?}: sent {expected:?}, but the answer has {row:?}");
        }
        ensure!(self.0.len() == sent.0.len(), "{} rows, not {}", self.0.len(), sent.0.len());
        Ok(())
    }
}

/// Every field with every statistic.
pub fn columns(fields: &[String]) -> impl Iterator<Item = (&str, &'static str)> {
    fields.iter().flat_map(|field| STATISTICS.map(|statistic| (field.as_str(), statistic)))
}

/// What stores other than InfluxDB call a statistic.
pub fn mean_as_avg(statistic: &str) -> &str {
    if statistic == "mean" { "avg" } else { statistic }
}

/// A field's name without the measurement that weir and VictoriaMetrics put before it.
pub fn bare_field(name: &str) -> &str {
    name.strip_prefix(MEASUREMENT).and_then(|rest| rest.strip_prefix([':', '_'])).unwrap_or(name)
}

pub fn list(value: &Value) -> Result<&[Value]> {
    value.as_array().map(Vec::as_slice).with_context(|| format!("{value} is not a list"))
}

pub fn text(value: &Value) -> Result<&str> {
    value.as_str().with_context(|| format!("{value} is not text"))
}

pub fn number(value: &Value) -> Result<f64> {
    value.as_f64().with_context(|| format!("{value} is not a number"))
}

pub fn rfc3339_ms(value: &Value) -> Result<i64> {
    Ok(DateTime::parse_rfc3339_str(text(value)?)?.timestamp_millis())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_missing_or_extra_statistic_fails() {
        let mut sent = Rollup::default();
        sent.summarize("s", "f", 0, &[1.0, 3.0]);
        let passes = |rows: &[&[f64]]| {
            let mut answer = Rollup::default();
            for (time_ms, row) in (0..).zip(rows) {
                for (statistic, &value) in STATISTICS.iter().zip(*row) {
                    answer.set("s", "f", time_ms, statistic, value).unwrap();
                }
            }
            answer.verify(&sent).is_ok()
        };
        let right = [2.0, 1.0, 3.0, 2.0, 4.0];
        assert!(passes(&[&right]));
        assert!(!passes(&[&[2.0, 1.0, 3.0, 2.0, 4.01]]));
        assert!(!passes(&[&right[..4]]));
        assert!(!passes(&[]));
        assert!(!passes(&[&right, &right]));
    }
}
