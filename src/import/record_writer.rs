//! Adds records, from JSON or Parquet, to a pass as readings.

use std::borrow::Cow;

use super::names::normalize_spaces;
use super::outbox::Head;
use super::record::{Interpreter, Record, Scalar};
use super::{Naming, Pass, Purpose, Trouble, number};
use crate::spelling;

pub struct RecordWriter {
    interpreter: Interpreter,
}

impl RecordWriter {
    pub fn new(pass: &Pass) -> Self {
        let naming = Naming { sensor: pass.sensor.map(String::from), ..pass.options.naming.clone() };
        Self { interpreter: Interpreter::new(naming) }
    }

    pub fn add_record(&mut self, record: &Record, pass: &mut Pass, line: u64) -> Result<(), Trouble> {
        let (head, values) = self.interpreter.read(record, pass.times, line)?;
        let normalize_name = |name| if record.is_export { Cow::from(name) } else { normalize_spaces(name) };
        pass.out.start_row(line);
        for (name, value) in values {
            match value {
                Scalar::Number(literal) => pass.out.number(&normalize_name(name), literal)?,
                Scalar::Text(text) => {
                    if (record.is_export || record.is_exported_row()) && spelling::is_decimal(text) {
                        pass.out.report.note(number::QUOTED_IN_EXPORT, line);
                    }
                    pass.out.text(&normalize_name(name), text)?;
                }
            }
        }
        let (sensor, location) = (normalize_name(head.sensor), normalize_name(head.location));
        pass.out.finish_row(Head { sensor: &sensor, location: &location, ..head })?;
        if pass.is_inspected(line) {
            pass.record_source_row(line, 0, self.interpreter.list_source_cells(record));
        }
        Ok(())
    }

    pub fn finish(mut self, pass: &mut Pass) -> anyhow::Result<()> {
        if pass.purpose == Purpose::Survey {
            return self.interpreter.check_distinct("lines");
        }
        self.interpreter
            .describe()
            .into_iter()
            .for_each(|(label, text)| pass.out.report.describe(label, text));
        Ok(())
    }
}
