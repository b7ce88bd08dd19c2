//! As many of one input's readings as go in one request, with the lines that they came from.

use crate::decode::batch::MAX_BATCH_READINGS;
use crate::import::outbox::Head;
use crate::reading::{Batch, Draft, Fault, Reader, Reading};

/// Below the 1 MiB at which proxies reject a body by default.
const CHUNK_BYTES: usize = 900 << 10;

pub struct Chunk {
    pub input_index: usize,
    /// One for each reading.
    pub lines: Vec<u64>,
    pub value_count: u64,
    /// The bytes of a [`Batch`].
    pub batch: Vec<u8>,
}

impl Chunk {
    /// Calls `visit` with each reading and its line.
    #[inline]
    pub fn visit_readings(
        &self,
        mut visit: impl FnMut(&Reading, u64) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (mut reader, mut lines) = (Reader::new(&self.batch)?, self.lines.iter());
        while let Some((reading, &line)) = reader.next_reading()?.zip(lines.next()) {
            visit(reading, line)?;
        }
        Ok(())
    }
}

pub struct ChunkBuilder {
    pub input_index: usize,
    /// The values of the reading that [`ChunkBuilder::push_draft`] adds.
    pub draft: Draft,
    batch: Batch,
    lines: Vec<u64>,
    value_count: u64,
}

impl ChunkBuilder {
    pub fn new(input_index: usize) -> Self {
        Self {
            input_index,
            draft: Draft::default(),
            batch: Batch::with_capacity(0),
            lines: Vec::new(),
            value_count: 0,
        }
    }

    #[inline]
    pub fn push_draft(&mut self, head: Head, line: u64) -> Result<(), Fault> {
        self.draft.sensor.extend_from_slice(head.sensor.as_bytes());
        self.draft.set_location(head.location);
        self.draft.time_ms = Some(head.time_ms);
        self.batch.push(&self.draft)?;
        self.lines.push(line);
        self.value_count += self.draft.count_values() as u64;
        Ok(())
    }

    /// Adds those of the reading's values for whose index `is_kept` is true, if there are any.
    pub fn push_reading(
        &mut self,
        reading: &Reading,
        line: u64,
        is_kept: impl Fn(usize) -> bool,
    ) -> Result<(), Fault> {
        self.draft.clear();
        for index in (0..reading.values.len()).filter(|&index| is_kept(index)) {
            self.draft.push(reading.fields[index].as_bytes(), reading.values[index])?;
        }
        let location = reading.location.unwrap_or_default();
        match self.draft.count_values() {
            0 => Ok(()),
            _ => self.push_draft(Head { sensor: reading.sensor, location, time_ms: reading.time_ms }, line),
        }
    }

    #[inline]
    pub fn take_if_full(&mut self) -> Option<Chunk> {
        let is_full = self.batch.memory_bytes() >= CHUNK_BYTES || self.lines.len() >= MAX_BATCH_READINGS;
        if is_full { self.take() } else { None }
    }

    /// Returns `None` if there are no readings.
    pub fn take(&mut self) -> Option<Chunk> {
        self.lines.first()?;
        let (next_batch, next_lines) =
            (Batch::with_capacity(self.batch.memory_bytes() + 4096), Vec::with_capacity(self.lines.len()));
        Some(Chunk {
            input_index: self.input_index,
            lines: std::mem::replace(&mut self.lines, next_lines),
            value_count: std::mem::take(&mut self.value_count),
            batch: std::mem::replace(&mut self.batch, next_batch).into_bytes(),
        })
    }
}
