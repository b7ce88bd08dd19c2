//! Packs an input's rows into chunks, and keeps its report.

use super::Trouble;
use super::markers::MarkerDetector;
use super::report::Report;
use super::staging::chunk::{Chunk, ChunkBuilder};
use crate::decode::{self, Decoded};
use crate::reading::time::Clock;
use crate::reading::{Fault, Reader, Value};

/// The "now" with which an import decodes: 9000-01-01. A time that depends on it is easy to tell.
pub const PLACEHOLDER_NOW_MS: i64 = 221_845_392_000_000;

pub type ChunkSink<'a> = &'a mut dyn FnMut(Chunk) -> anyhow::Result<()>;

#[derive(Clone, Copy)]
pub struct Head<'a> {
    pub sensor: &'a str,
    pub location: &'a str,
    pub time_ms: i64,
}

pub struct Outbox<'a> {
    pub report: Report,
    builder: ChunkBuilder,
    markers: MarkerDetector,
    /// Of the row that is being added.
    line: u64,
    sink: ChunkSink<'a>,
}

impl<'a> Outbox<'a> {
    pub fn new(input_index: usize, sink: ChunkSink<'a>) -> Self {
        let (report, markers) = Default::default();
        Self { report, builder: ChunkBuilder::new(input_index), markers, line: 0, sink }
    }

    #[inline]
    pub fn start_row(&mut self, line: u64) {
        self.builder.draft.clear();
        self.line = line;
    }

    /// `literal` is a decimal number, or anything else for no value.
    #[inline]
    pub fn number(&mut self, field: &str, literal: &str) -> Result<(), Fault> {
        let value = decode::exact(literal).unwrap_or(Value::Number(f64::NAN));
        if let Value::Number(number) = value
            && number.is_finite()
        {
            self.markers.observe(field, number, literal, self.line);
        }
        self.builder.draft.push(field.as_bytes(), value)
    }

    pub fn text(&mut self, field: &str, text: &str) -> Result<(), Fault> {
        self.builder.draft.push(field.as_bytes(), Value::Text(text))
    }

    /// Adds the row whose values were just given.
    #[inline]
    pub fn finish_row(&mut self, head: Head) -> Result<(), Trouble> {
        if self.builder.draft.count_values() == 0 {
            self.report.note("skipped for having no values", self.line);
            return Ok(());
        }
        self.builder.push_draft(head, self.line)?;
        self.report.sent += 1;
        Ok(())
    }

    /// Adds what one of the server's decoders made of the text at `line`. `clock` has the real time.
    pub fn add_decoded(&mut self, mut decoded: Decoded, clock: &Clock, line: u64) -> anyhow::Result<()> {
        self.report.ignored_count += decoded.ignored;
        decoded.refusals.into_iter().for_each(|rejection| self.report.refusals.add(line, rejection.cause));
        decoded.batch.stamp(|_, _| PLACEHOLDER_NOW_MS);
        let bytes = decoded.batch.into_bytes();
        let mut reader = Reader::new(&bytes)?;
        while let Some(reading) = reader.next_reading()? {
            let outcome = match clock.check(reading.time_ms) {
                Ok(_) => self.builder.push_reading(reading, line, |_| true).map_err(Trouble::from),
                Err(_) if reading.time_ms > PLACEHOLDER_NOW_MS / 2 => Err(Trouble::untimed()),
                Err(fault) => Err(fault.into()),
            };
            match outcome {
                Ok(()) => self.report.sent += 1,
                Err(trouble) => self.report.refusals.add(line, trouble.to_string()),
            }
            self.send_if_full()?;
        }
        Ok(())
    }

    #[inline]
    pub fn send_if_full(&mut self) -> anyhow::Result<()> {
        self.builder.take_if_full().map_or(Ok(()), &mut self.sink)
    }

    pub fn close(mut self) -> anyhow::Result<Report> {
        self.builder.take().map_or(Ok(()), &mut self.sink)?;
        self.markers.add_notes(&mut self.report);
        Ok(self.report)
    }
}
