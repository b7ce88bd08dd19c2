//! Chunks in a temporary file, so that an input is parsed once and memory doesn't grow with it.

use std::hash::BuildHasher;
use std::io::{Read, Seek, SeekFrom, Write};

use anyhow::Context;
use itertools::Itertools;
use tempfile::SpooledTempFile;

use super::chunk::{Chunk, ChunkBuilder};
use crate::import::source::find_temporary_directory;
use crate::reading::Reading;

/// Smaller imports need no writable directory.
const MAX_MEMORY_BYTES: usize = 4 << 20;
/// Each takes up to a chunk of memory.
const MAX_PARTITIONS: usize = 32;

pub fn create_temporary_file() -> SpooledTempFile {
    SpooledTempFile::new_in(MAX_MEMORY_BYTES, find_temporary_directory())
}

pub fn describe_temporary_file_error() -> String {
    format!(
        "can't use a temporary file in {}; TMPDIR names another directory",
        find_temporary_directory().display()
    )
}

struct ChunkEntry {
    input_index: usize,
    offset: u64,
    reading_count: usize,
    value_count: u64,
    batch_bytes: usize,
}

pub struct Spool {
    file: SpooledTempFile,
    entries: Vec<ChunkEntry>,
}

impl Default for Spool {
    fn default() -> Self {
        Self { file: create_temporary_file(), entries: Vec::new() }
    }
}

impl Spool {
    pub fn count_chunks(&self) -> usize {
        self.entries.len()
    }

    pub fn append_chunk(&mut self, chunk: &Chunk) -> anyhow::Result<()> {
        let Chunk { input_index, value_count, ref lines, ref batch } = *chunk;
        let line_bytes = lines.iter().map(|line| line.to_le_bytes()).collect_vec();
        let offset = self.file.seek(SeekFrom::End(0))?;
        let written =
            self.file.write_all(line_bytes.as_flattened()).and_then(|()| self.file.write_all(batch));
        written.with_context(describe_temporary_file_error)?;
        self.entries.push(ChunkEntry {
            input_index,
            offset,
            reading_count: lines.len(),
            value_count,
            batch_bytes: batch.len(),
        });
        Ok(())
    }

    pub fn read_chunk(&mut self, index: usize) -> anyhow::Result<Chunk> {
        let ChunkEntry { input_index, offset, reading_count, value_count, batch_bytes } = self.entries[index];
        let (mut line_bytes, mut batch) = (vec![[0; 8]; reading_count], vec![0; batch_bytes]);
        self.file.seek(SeekFrom::Start(offset))?;
        self.file.read_exact(line_bytes.as_flattened_mut())?;
        self.file.read_exact(&mut batch)?;
        Ok(Chunk {
            input_index,
            lines: line_bytes.into_iter().map(u64::from_le_bytes).collect(),
            value_count,
            batch,
        })
    }

    /// Regroups the readings so that a chunk has fewer sensors, and more of each one's hours. The server
    /// reads a whole bucket for each chunk that has a value in it.
    pub fn partition_by_sensor(mut self) -> anyhow::Result<Self> {
        let chunk_counts = self.entries.iter().counts_by(|entry| entry.input_index);
        let partition_count = chunk_counts.into_values().max().unwrap_or(0).min(MAX_PARTITIONS);
        if partition_count <= 1 {
            return Ok(self);
        }
        let mut writer = SpoolWriter::new(partition_count);
        for index in 0..self.count_chunks() {
            let chunk = self.read_chunk(index)?;
            chunk.visit_readings(|reading, line| {
                writer.push_reading(chunk.input_index, reading, line, |_| true)
            })?;
        }
        writer.finish()
    }
}

/// Packs readings into the chunks of a new spool. Each sensor's readings keep their order.
pub struct SpoolWriter {
    spool: Spool,
    partitions: Vec<ChunkBuilder>,
}

impl SpoolWriter {
    pub fn new(partition_count: usize) -> Self {
        Self {
            spool: Spool::default(),
            partitions: (0..partition_count).map(|_| ChunkBuilder::new(0)).collect(),
        }
    }

    /// As [`ChunkBuilder::push_reading`].
    pub fn push_reading(
        &mut self,
        input_index: usize,
        reading: &Reading,
        line: u64,
        is_kept: impl Fn(usize) -> bool,
    ) -> anyhow::Result<()> {
        if self.partitions[0].input_index != input_index {
            self.flush_partitions()?;
            self.partitions.iter_mut().for_each(|builder| builder.input_index = input_index);
        }
        let index = foldhash::quality::FixedState::default().hash_one(reading.sensor) as usize
            % self.partitions.len();
        self.partitions[index].push_reading(reading, line, is_kept)?;
        self.partitions[index].take_if_full().map_or(Ok(()), |chunk| self.spool.append_chunk(&chunk))
    }

    fn flush_partitions(&mut self) -> anyhow::Result<()> {
        self.partitions
            .iter_mut()
            .filter_map(ChunkBuilder::take)
            .try_for_each(|chunk| self.spool.append_chunk(&chunk))
    }

    pub fn finish(mut self) -> anyhow::Result<Spool> {
        self.flush_partitions()?;
        Ok(self.spool)
    }
}
