//! Parquet as `GET /v1/readings` writes it, long or wide.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use indicatif::ProgressBar;
use itertools::Itertools;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as PhysicalType};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::ColumnDescPtr;

use super::record::{Kind, Record};
use super::record_writer::RecordWriter;
use super::{Pass, names};

/// With the first byte of a Thrift structure, since a CSV file may start with a column `PAR1`.
pub const SIGNATURE: &[u8] = b"PAR1\x15";
/// `sensor`, `location` and `time`.
const KEY_COLUMN_COUNT: usize = 3;

pub fn read(path: &Path, progress: &ProgressBar, pass: &mut Pass) -> anyhow::Result<()> {
    let reader =
        SerializedFileReader::new(File::open(path)?).context("the Parquet file is truncated or corrupt")?;
    let metadata = reader.metadata().file_metadata();
    let keys = list_record_keys(metadata.schema_descr().columns())?;
    progress.set_length(metadata.num_rows().unsigned_abs());
    pass.out.report.describe("format", "Parquet, as weir exports it; a line is a row");

    let (mut writer, mut record) = (RecordWriter::new(pass), Record::default());
    record.is_export = true;
    for (row, line) in reader.get_row_iter(None)?.zip(1..) {
        if !pass.goes_on()? {
            return Ok(());
        }
        let row = row?;
        let mut cells = row.get_column_iter().map(|(_, cell)| cell);
        record.clear();
        for (key, column_count) in &keys {
            match cells.by_ref().take(*column_count).filter(|cell| **cell != Field::Null).last() {
                None => record.push(key, Kind::Null, ""),
                Some(Field::Str(text)) => record.push(key, Kind::Text, text),
                Some(Field::Double(number)) => record.push(key, Kind::Number, &format!("{number:?}")),
                Some(Field::TimestampMillis(time_ms)) => {
                    record.push(key, Kind::Instant, itoa::Buffer::new().format(*time_ms))
                }
                Some(other) => bail!("row {line}: column {key:?} holds {other}, which weir doesn't export"),
            }
        }
        writer.add_record(&record, pass, line).or_else(|trouble| pass.refuse(line, trouble))?;
        progress.set_position(line);
    }
    writer.finish(pass)
}

/// Returns each key, and how many columns hold it: a value has one for numbers and one for text.
fn list_record_keys(columns: &[ColumnDescPtr]) -> anyhow::Result<Vec<(String, usize)>> {
    ensure!(
        !names::are_statistics(&columns.iter().map(|column| names::key(column.name())).collect_vec()),
        names::STATISTICS
    );
    let is_text = |column: &ColumnDescPtr| column.converted_type() == ConvertedType::UTF8;
    let is_number = |column: &ColumnDescPtr| column.physical_type() == PhysicalType::DOUBLE;
    let is_export =
        columns.iter().map(|column| column.name()).take(KEY_COLUMN_COUNT).eq(["sensor", "location", "time"])
            && columns[2].logical_type_ref() == Some(&LogicalType::timestamp(true, TimeUnit::MILLIS))
            && columns[KEY_COLUMN_COUNT..].iter().all(|column| is_text(column) || is_number(column))
            && columns.iter().all(|column| column.path().parts().len() == 1);
    ensure!(is_export, "only Parquet from weir's /v1/readings can be imported; save this file as CSV");
    let is_text_half = |numbers: &ColumnDescPtr, text: &ColumnDescPtr| {
        let suffix = text.name().strip_prefix(numbers.name());
        is_number(numbers)
            && is_text(text)
            && suffix.is_some_and(|suffix| suffix.trim_end_matches('_') == "_text")
    };
    Ok(columns.chunk_by(is_text_half).map(|group| (group[0].name().into(), group.len())).collect())
}
