//! Latest values in Prometheus' text format, each with its age.

use std::io::Write;

use super::Cell;
use super::text::CHUNK_BYTES;
use crate::reading::time;

const VALUE: &str = "weir_value";
const AGE: &str = "weir_value_age_seconds";

/// Holds the ages until the end, because the format wants each metric's lines together.
pub struct Encoder {
    values: Vec<u8>,
    ages: Vec<u8>,
    now_ms: i64,
}

impl Encoder {
    pub fn new() -> Self {
        let head = |name, help| format!("# HELP {name} {help}\n# TYPE {name} gauge\n").into_bytes();
        Self {
            values: head(VALUE, "A field's newest number, by measurement time."),
            ages: head(AGE, "How long ago a field's newest value was measured."),
            now_ms: time::now_ms(),
        }
    }

    pub fn push(&mut self, cells: &[Cell]) {
        let [sensor, location, Cell::Time(time_ms), field, value] = cells else {
            unreachable!("only /v1/latest has this format")
        };
        let [sensor, location, field] = [sensor, location, field].map(|cell| match cell {
            Cell::Name(name) => name.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n"),
            _ => String::new(),
        });
        let labels = format!(r#"{{sensor="{sensor}",location="{location}",field="{field}"}}"#);
        if let Cell::Number(number) = value {
            _ = writeln!(self.values, "{VALUE}{labels} {number:?}");
        }
        _ = writeln!(self.ages, "{AGE}{labels} {}", (self.now_ms - time_ms) as f64 / 1000.0);
    }

    pub fn estimate_bytes(&self) -> usize {
        self.ages.len()
    }

    pub fn is_full(&self) -> bool {
        self.values.len() >= CHUNK_BYTES
    }

    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.values)
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.ages.splice(..0, self.values);
        self.ages
    }
}
