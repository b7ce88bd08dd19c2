//! The sheets of a workbook, as rows of a table.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use calamine::{
    CellErrorType, Data, DataRef, Dimensions, ExcelDateTime, ExcelDateTimeType, Reader, SheetType,
    SheetVisible, Sheets,
};
use itertools::Itertools;

use super::table::rows::{CellType, Row};
use super::table::stream::{RowSink, RowStream};
use super::{Options, names, table};
use crate::reading::time::{DAY_MS, timestamp};

/// `.xlsx`, `.xlsb` and `.ods` are ZIP archives, and `.xls` is a compound file.
pub const SIGNATURES: [&[u8]; 2] = [b"PK\x03\x04", b"\xd0\xcf\x11\xe0"];
/// Excel's limit.
const MAX_COLUMNS: usize = 16_384;
/// The serial number of 1970-01-01, in a workbook whose dates count from 1900 and from 1904.
const UNIX_EPOCH_SERIALS: [i64; 2] = [25_569, 24_107];

/// Stands for a formula that was saved without its result, as libraries write them.
const UNCOMPUTED_FORMULA: Data = Data::Error(CellErrorType::GettingData);

/// By contents, since standard input has no extension.
fn open_workbook(path: &Path) -> anyhow::Result<Sheets<BufReader<File>>> {
    let opened = calamine::open_workbook(path).map(Sheets::Xlsx).or_else(|xlsx_error| {
        let other = calamine::open_workbook(path).map(Sheets::Xls).ok();
        let other = other.or_else(|| calamine::open_workbook(path).map(Sheets::Xlsb).ok());
        other.or_else(|| calamine::open_workbook(path).map(Sheets::Ods).ok()).ok_or(xlsx_error)
    });
    opened.map_err(|error| {
        anyhow!("this is no workbook that can be read ({error}); unpack it if it is a ZIP archive, or save the sheet as CSV")
    })
}

/// Returns the names of the sheets that `--sheet` gives, or else of the only one that has readings.
pub fn select_sheets(path: &Path, options: &Options) -> anyhow::Result<Vec<String>> {
    let sheets = open_workbook(path)?.sheets_metadata().to_vec();
    let all_names = sheets.iter().map(|sheet| sheet.name.clone()).collect_vec();
    if !options.sheet.is_empty() {
        let find_sheet = |name: &String| {
            let index = names::find_column(&all_names, name)
                .with_context(|| format!("there is no sheet {name:?}, only {all_names:?}"))?;
            Ok(all_names[index].clone())
        };
        return options.sheet.iter().map(find_sheet).collect();
    }
    let mut with_readings = Vec::new();
    for sheet in sheets.iter().filter(|sheet| sheet.typ == SheetType::WorkSheet) {
        if table::has_table(stream_rows(path.into(), sheet.name.clone()).look_ahead()?, options) {
            with_readings.push(sheet);
        }
    }
    // Hidden sheets hold a report's lookup tables and intermediate results.
    if with_readings.iter().any(|sheet| sheet.visible == SheetVisible::Visible) {
        with_readings.retain(|sheet| sheet.visible == SheetVisible::Visible);
    }
    match with_readings.iter().map(|sheet| sheet.name.clone()).collect_vec() {
        names if names.is_empty() => bail!(table::NO_READINGS),
        names if names.len() > 1 => {
            bail!("several sheets have readings, {names:?}; pass --sheet NAME for each one to import")
        }
        names => Ok(names),
    }
}

pub fn stream_rows(path: PathBuf, sheet: String) -> RowStream {
    RowStream::spawn(move |sink| {
        let mut workbook = open_workbook(&path)?;
        let merged_ranges = match &mut workbook {
            Sheets::Xlsx(xlsx) => xlsx.merge_cells_by_sheet_name(&sheet)?,
            Sheets::Xls(xls) => xls.merge_cells_by_sheet_name(&sheet)?,
            _ => Vec::new(),
        };
        let mut assembler = RowAssembler::new(merged_ranges, sink);
        // Only this format can be read without holding the sheet in memory.
        if let Sheets::Xlsx(xlsx) = &mut workbook {
            let mut cells = xlsx.worksheet_cells_reader(&sheet)?;
            assembler.width = cells.dimensions().end.1 as usize + 1;
            while let Some(cell) = cells.next_cell_with_formula_metadata()? {
                let is_uncomputed = cell.formula.is_some() && cell.value == DataRef::Empty;
                if !assembler
                    .add_cell(cell.pos, if is_uncomputed { UNCOMPUTED_FORMULA } else { cell.value.into() })
                {
                    break;
                }
            }
        } else {
            let range = workbook.worksheet_range(&sheet)?;
            let (top, left) = range.start().unwrap_or_default();
            assembler.width = left as usize + range.width();
            _ = range.used_cells().all(|(row, column, value)| {
                assembler.add_cell((top + row as u32, left + column as u32), value.clone())
            });
        }
        assembler.finish_row();
        Ok(())
    })
}

/// Gathers cells, which come by row, into rows of equal width.
struct RowAssembler<'a> {
    row_index: u32,
    cells: Vec<Data>,
    width: usize,
    /// The ranges of several rows that have yet to start, last first.
    pending_merges: Vec<Dimensions>,
    /// The column, last row and value of each range that has started.
    open_merges: Vec<(usize, u32, Data)>,
    row: Row,
    sink: &'a mut RowSink,
}

impl<'a> RowAssembler<'a> {
    fn new(mut merged_ranges: Vec<Dimensions>, sink: &'a mut RowSink) -> Self {
        merged_ranges.retain(|range| range.end.0 > range.start.0);
        merged_ranges.sort_by_key(|range| std::cmp::Reverse(range.start.0));
        let (cells, open_merges, row) = Default::default();
        Self { row_index: 0, cells, width: 0, pending_merges: merged_ranges, open_merges, row, sink }
    }

    /// Returns false once no more rows are needed.
    fn add_cell(&mut self, (row_index, column): (u32, u32), value: Data) -> bool {
        let (is_needed, column) = (row_index == self.row_index || self.finish_row(), column as usize);
        self.row_index = row_index;
        if value != Data::Empty && column < MAX_COLUMNS {
            self.cells.resize(self.cells.len().max(column + 1), Data::Empty);
            self.cells[column] = value;
        }
        is_needed
    }

    fn finish_row(&mut self) -> bool {
        if self.cells.is_empty() {
            return true;
        }
        self.width = self.width.max(self.cells.len()).min(MAX_COLUMNS);
        self.cells.resize(self.width, Data::Empty);
        self.fill_merged_cells();
        self.row.reset(u64::from(self.row_index) + 1);
        self.cells.drain(..).for_each(|value| push_cell(&mut self.row, value));
        self.row.filled().next().is_none() || self.sink.push(&self.row)
    }

    /// A name or a date that spans rows applies to each. A number, such as a day's total, is one value.
    fn fill_merged_cells(&mut self) {
        while let Some(range) = self.pending_merges.pop_if(|range| range.start.0 <= self.row_index) {
            let column = range.start.1 as usize;
            if let Some(value @ (Data::String(_) | Data::DateTime(_) | Data::DateTimeIso(_))) =
                self.cells.get(column)
            {
                self.open_merges.push((column, range.end.0, value.clone()));
            }
        }
        self.open_merges.retain(|&(_, last_row, _)| last_row >= self.row_index);
        self.open_merges.iter().for_each(|(column, _, value)| self.cells[*column] = value.clone());
    }
}

fn push_cell(row: &mut Row, value: Data) {
    match value {
        Data::Empty => row.push("", CellType::Bare),
        Data::Int(number) => row.push(itoa::Buffer::new().format(number), CellType::Number),
        Data::Float(number) => row.push(&format_number(number), CellType::Number),
        Data::Bool(truth) => row.push(if truth { "true" } else { "false" }, CellType::Bare),
        Data::DateTime(time) => row.push(&format_time(time), CellType::Bare),
        Data::String(text) | Data::DateTimeIso(text) => row.push(&text, CellType::Bare),
        Data::DurationIso(text) => match text.parse::<jiff::SignedDuration>() {
            Ok(duration) => row.push(&format_clock(duration.as_millis() as i64), CellType::Bare),
            Err(_) => row.push(&text, CellType::Bare),
        },
        Data::Error(CellErrorType::GettingData) => row.push("", CellType::UncomputedFormula),
        Data::Error(_) => row.push("#N/A", CellType::Bare),
    }
}

/// Without an exponent up to Unix nanoseconds, since the number may be a time or a sensor's name.
fn format_number(number: f64) -> String {
    match number.abs() {
        ..1e15 => number.to_string(),
        ..1e19 => format!("{number:.0}"),
        _ => format!("{number:e}"),
    }
}

fn format_time(time: ExcelDateTime) -> String {
    let serial_ms = (time.as_f64() * DAY_MS as f64).round() as i64;
    // A bare time of day is a fraction of day 0, and 24:00 is 1.
    if time.is_duration() || (0..=DAY_MS).contains(&serial_ms) {
        return format_clock(serial_ms);
    }
    let is_1904 = time == ExcelDateTime::new(time.as_f64(), ExcelDateTimeType::DateTime, true);
    let local = timestamp(serial_ms.saturating_sub(UNIX_EPOCH_SERIALS[usize::from(is_1904)] * DAY_MS));
    local.strftime("%F %T%.f").to_string()
}

fn format_clock(total_ms: i64) -> String {
    let (sign, seconds, ms) =
        (if total_ms < 0 { "-" } else { "" }, total_ms.unsigned_abs() / 1000, total_ms.unsigned_abs() % 1000);
    let fraction = if ms > 0 { format!(".{ms:03}") } else { String::new() };
    format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}
