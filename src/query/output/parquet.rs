//! Parquet, a row group at a time. A column of numbers and text becomes two: `name` and `name_text`.

use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashSet;
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::data_type::{ByteArray, ByteArrayType, DoubleType, Int64Type};
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;

use super::{Cell, Column, Kind};
use crate::query::context::YieldCounter;

/// The memory for one row group before it is encoded. A wide table gets more, because each group adds metadata.
const GROUP_BYTES: usize = 16 << 20;
const GROUP_BYTES_PER_LEAF: usize = 4 << 10;
/// What the writer keeps for each column of each row group until the end of the file.
const CHUNK_METADATA_BYTES: usize = 1 << 10;
/// The work for one column of a row group apart from its rows, counted in values.
const COLUMN_WORK: usize = 256;

enum Values {
    Strings(Vec<ByteArray>),
    Integers(Vec<i64>),
    Doubles(Vec<f64>),
}

struct Leaf {
    values: Values,
    /// The rows that have a value. Nulls take no memory, since a wide table may have little else.
    runs: Vec<Range<u32>>,
}

pub struct Encoder {
    writer: SerializedFileWriter<Vec<u8>>,
    leaves: Vec<Leaf>,
    /// For each cell of a row, the indexes of its one or two leaves.
    leaves_by_cell: Vec<Range<usize>>,
    row_count: u32,
    bytes: usize,
    max_group_bytes: usize,
}

impl Encoder {
    pub fn new(columns: &[Column], max_group_bytes: usize) -> Result<Self> {
        let (mut fields, mut leaves, mut leaves_by_cell) = (Vec::new(), Vec::new(), Vec::new());
        let mut names: HashSet<_> = columns.iter().map(|column| column.name.to_string()).collect();
        for Column { name, kind } in columns {
            let text = (*kind == Kind::Mixed).then(|| (text_name(name, &mut names), Kind::Name));
            leaves_by_cell.push(leaves.len()..leaves.len() + 1 + usize::from(text.is_some()));
            for (name, kind) in [(name.to_string(), *kind)].into_iter().chain(text) {
                let (physical, logical, values) = match kind {
                    Kind::Name => {
                        (Physical::BYTE_ARRAY, Some(LogicalType::String), Values::Strings(Vec::new()))
                    }
                    Kind::Time => (
                        Physical::INT64,
                        Some(LogicalType::timestamp(true, TimeUnit::MILLIS)),
                        Values::Integers(Vec::new()),
                    ),
                    Kind::Count => (Physical::INT64, None, Values::Integers(Vec::new())),
                    Kind::Number | Kind::Mixed => (Physical::DOUBLE, None, Values::Doubles(Vec::new())),
                };
                let field = Type::primitive_type_builder(&name, physical).with_logical_type(logical);
                fields.push(Arc::new(field.with_repetition(Repetition::OPTIONAL).build()?));
                leaves.push(Leaf { values, runs: Vec::new() });
            }
        }
        let schema = Type::group_type_builder("schema").with_fields(fields).build()?;
        // Statistics for each page would be held in memory until the end of the file.
        let properties = WriterProperties::builder().set_statistics_enabled(EnabledStatistics::Chunk);
        let properties =
            properties.set_compression(Compression::SNAPPY).set_offset_index_disabled(true).build();
        Ok(Self {
            writer: SerializedFileWriter::new(Vec::new(), schema.into(), properties.into())?,
            max_group_bytes: max_group_bytes.min(GROUP_BYTES.max(leaves.len() * GROUP_BYTES_PER_LEAF)),
            leaves,
            leaves_by_cell,
            row_count: 0,
            bytes: 0,
        })
    }

    /// All of `cells` are null except those at `indexes`.
    pub fn push(&mut self, cells: &[Cell], indexes: impl Iterator<Item = usize>) {
        let row = self.row_count;
        self.row_count += 1;
        for index in indexes {
            for Leaf { values, runs } in &mut self.leaves[self.leaves_by_cell[index].clone()] {
                self.bytes += match (values, &cells[index]) {
                    (Values::Strings(all), Cell::Name(name)) => push_string(all, name),
                    (Values::Strings(all), Cell::Text(text)) => push_string(all, text),
                    (Values::Integers(all), Cell::Time(time_ms)) => size_of_val(all.push_mut(*time_ms)),
                    (Values::Integers(all), Cell::Count(count)) => size_of_val(all.push_mut(*count as i64)),
                    (Values::Doubles(all), Cell::Number(number)) => size_of_val(all.push_mut(*number)),
                    _ => continue,
                };
                match runs.last_mut() {
                    Some(run) if run.end == row => run.end += 1,
                    _ => self.bytes += size_of_val(runs.push_mut(row..row + 1)),
                }
            }
        }
    }

    /// The values count one and a half times, for their vectors' spare capacity.
    pub fn estimate_bytes(&self) -> usize {
        let chunk_count = self.leaves.len() * (self.writer.flushed_row_groups().len() + 1);
        self.bytes + self.bytes / 2 + chunk_count * CHUNK_METADATA_BYTES
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= self.max_group_bytes
    }

    pub async fn take(&mut self) -> Result<Vec<u8>> {
        self.write_group().await?;
        // The writer counts its own position, so what it has written can be taken away.
        Ok(take(self.writer.inner_mut()))
    }

    pub async fn finish(mut self) -> Result<Vec<u8>> {
        if self.row_count > 0 {
            self.write_group().await?;
        }
        self.writer.into_inner()
    }

    async fn write_group(&mut self) -> Result<()> {
        let (mut group, mut yield_counter) = (self.writer.next_row_group()?, YieldCounter::default());
        // For each row, 1 if it has a value and 0 for null.
        let mut levels = vec![0; self.row_count as usize];
        for Leaf { values, runs } in &mut self.leaves {
            levels.fill(0);
            take(runs).iter().for_each(|run| levels[run.start as usize..run.end as usize].fill(1));
            values.write_column(
                group.next_column()?.expect("the schema has a column for each leaf"),
                &levels,
            )?;
            yield_counter.add_work(levels.len() + COLUMN_WORK).await;
        }
        (self.row_count, self.bytes) = (0, 0);
        group.close().map(drop)
    }
}

impl Values {
    /// Frees the values, because the next row group may have its values in other columns.
    fn write_column(&mut self, mut column: SerializedColumnWriter, levels: &[i16]) -> Result<()> {
        match self {
            Self::Strings(all) => column.typed::<ByteArrayType>().write_batch(&take(all), Some(levels), None),
            Self::Integers(all) => column.typed::<Int64Type>().write_batch(&take(all), Some(levels), None),
            Self::Doubles(all) => column.typed::<DoubleType>().write_batch(&take(all), Some(levels), None),
        }?;
        column.close()
    }
}

/// Adds the name that it returns to `names`.
fn text_name(name: &str, names: &mut HashSet<String>) -> String {
    let mut name = format!("{name}_text");
    while !names.insert(name.clone()) {
        name.push('_');
    }
    name
}

/// Returns the memory that it takes. A sensor's name, or one of a few fields', is shared with a recent row.
fn push_string(all: &mut Vec<ByteArray>, text: &str) -> usize {
    let recent = all.iter().rev().take(8).find(|recent| recent.data() == text.as_bytes()).cloned();
    let copied = if recent.is_some() { 0 } else { text.len() };
    copied + size_of_val(all.push_mut(recent.unwrap_or_else(|| text.into())))
}
