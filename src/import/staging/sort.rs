//! An external merge sort of fixed-size records.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use anyhow::Context;
use tempfile::SpooledTempFile;

use super::spool::{create_temporary_file, describe_temporary_file_error};

/// For the run that is being collected, and later for the read buffers of all runs together.
const MEMORY_BYTES: usize = 16 << 20;

pub struct ExternalSorter<const N: usize> {
    records: Vec<[u64; N]>,
    max_run_records: usize,
    file: SpooledTempFile,
    /// Byte ranges of `file`.
    runs: Vec<Range<u64>>,
}

impl<const N: usize> Default for ExternalSorter<N> {
    fn default() -> Self {
        let max_run_records = MEMORY_BYTES / size_of::<[u64; N]>();
        Self { records: Vec::new(), max_run_records, file: create_temporary_file(), runs: Vec::new() }
    }
}

impl<const N: usize> ExternalSorter<N> {
    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.runs.is_empty()
    }

    #[inline]
    pub fn push(&mut self, record: [u64; N]) -> anyhow::Result<()> {
        self.records.push(record);
        if self.records.len() == self.max_run_records {
            self.write_run().with_context(describe_temporary_file_error)?;
        }
        Ok(())
    }

    fn write_run(&mut self) -> std::io::Result<()> {
        self.records.sort_unstable();
        let (start, mut writer) =
            (self.file.stream_position()?, BufWriter::with_capacity(256 << 10, &mut self.file));
        self.records.drain(..).flatten().try_for_each(|word| writer.write_all(&word.to_le_bytes()))?;
        self.runs.push(start..writer.stream_position()?);
        Ok(())
    }

    pub fn finish(mut self) -> anyhow::Result<SortedRecords<N>> {
        self.write_run().with_context(describe_temporary_file_error)?;
        let buffer_bytes = (self.max_run_records / self.runs.len()).clamp(1, 4096) * size_of::<[u64; N]>();
        let runs =
            self.runs.into_iter().map(|unread| Run { unread, buffer: Vec::new(), offset: 0 }).collect();
        let mut sorted = SortedRecords { file: self.file, runs, buffer_bytes, heap: BinaryHeap::new() };
        (0..sorted.runs.len()).try_for_each(|run_index| sorted.advance_run(run_index))?;
        Ok(sorted)
    }
}

struct Run {
    unread: Range<u64>,
    buffer: Vec<u8>,
    offset: usize,
}

pub struct SortedRecords<const N: usize> {
    file: SpooledTempFile,
    runs: Vec<Run>,
    buffer_bytes: usize,
    /// The first record of each run, with the run's index.
    heap: BinaryHeap<Reverse<([u64; N], usize)>>,
}

impl<const N: usize> SortedRecords<N> {
    /// Removes and returns the smallest record, if there is one and `predicate` holds for it.
    pub fn pop_if(&mut self, predicate: impl FnOnce(&[u64; N]) -> bool) -> anyhow::Result<Option<[u64; N]>> {
        let Some(&Reverse((record, run_index))) =
            self.heap.peek().filter(|Reverse((record, _))| predicate(record))
        else {
            return Ok(None);
        };
        self.heap.pop();
        self.advance_run(run_index)?;
        Ok(Some(record))
    }

    fn advance_run(&mut self, run_index: usize) -> std::io::Result<()> {
        let Run { unread, buffer, offset } = &mut self.runs[run_index];
        if *offset == buffer.len() {
            if unread.is_empty() {
                return Ok(());
            }
            buffer.resize((unread.end - unread.start).min(self.buffer_bytes as u64) as usize, 0);
            self.file.seek(SeekFrom::Start(unread.start))?;
            self.file.read_exact(buffer)?;
            (unread.start, *offset) = (unread.start + buffer.len() as u64, 0);
        }
        let (words, _) = buffer[*offset..].as_chunks();
        self.heap.push(Reverse((std::array::from_fn(|index| u64::from_le_bytes(words[index])), run_index)));
        *offset += size_of::<[u64; N]>();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_back_sorted_from_any_number_of_runs() -> anyhow::Result<()> {
        let mut random = fastrand::Rng::with_seed(1);
        for record_count in [0, 1, 63, 64, 65, 5000] {
            let mut expected: Vec<[u64; 2]> =
                (0..record_count).map(|_| [random.u64(..50), random.u64(..)]).collect();
            let mut sorter = ExternalSorter { max_run_records: 64, ..ExternalSorter::default() };
            expected.iter().try_for_each(|record| sorter.push(*record))?;
            let mut sorted = sorter.finish()?;
            let actual: anyhow::Result<Vec<_>> =
                std::iter::from_fn(|| sorted.pop_if(|_| true).transpose()).collect();
            expected.sort_unstable();
            assert_eq!(actual?, expected);
        }
        Ok(())
    }
}
