//! Decides what each column of a table is, from its name and a sample of its cells.

use anyhow::ensure;
use itertools::Itertools;

use super::aligned::Layout;
use super::footer;
use super::header::{self, Start};
use super::roles::Roles;
use super::rows::Row;
use super::sample::{Kind, Sample};
use super::time_columns::TimeColumns;
use super::time_layout::{self, CLOCK_COLUMN_FIELD};
use crate::import::conflict::{SourceCell, SourceRole};
use crate::import::missing::Missing;
use crate::import::overlap::{Content, Overlaps};
use crate::import::report::Report;
use crate::import::source::NOT_UTF8;
use crate::import::{Pass, names};
use crate::reading::{Fault, MAX_FIELD_BYTES};
use crate::spelling;

/// Campbell loggers write these for a value beyond the range of their two-byte floats.
const TOA5_OUT_OF_RANGE: [&str; 2] = ["7999", "-7999"];

pub struct Field {
    pub column: usize,
    pub kind: Kind,
    /// Its index in [`number::Numbers`].
    pub evidence: usize,
}

pub struct Columns {
    pub header: Row,
    pub names: Vec<String>,
    pub time: TimeColumns,
    pub sensor: Vec<usize>,
    pub location: Option<usize>,
    /// In a long table, the column that names the one field.
    pub field_name: Option<usize>,
    pub fields: Vec<Field>,
    /// The columns that are headed by a time of day, each with that time.
    pub clock_fields: Vec<(Field, String)>,
    /// A row with fewer cells was cut short.
    pub min_width: usize,
    /// Written by weir, so that every cell is taken exactly as it is.
    pub is_export: bool,
    pub missing: Missing,
    /// Where spaces separate the cells and the columns line up.
    pub layout: Option<Layout>,
    row_numbers: Vec<usize>,
}

impl Columns {
    pub fn find(rows: &[Row], start: &Start, pass: &mut Pass) -> anyhow::Result<Self> {
        let (naming, is_aligned) = (&pass.options.naming, !rows[start.data].spans.is_empty());
        let is_data = |row: &&Row| {
            let is_text_line = is_aligned && !row.cell(start.time_column).contains(char::is_numeric);
            !row.is_comment() && row.filled().count() > 1 && !footer::is_labelled(row) && !is_text_line
        };
        let mut sampled = header::list_table_rows(rows, start).iter().filter(is_data).collect_vec();
        let header = header::row(rows, start, &sampled, pass.options)?;
        ensure!(header.is_utf8, "line {}: {NOT_UTF8}", header.line);
        let layout = is_aligned.then(|| Layout::find(&sampled, header.width())).flatten();
        sampled.retain(|row| !is_aligned || row.width() >= header.width());
        let (preamble, units) = rows[..start.data].split_at(start.header.unwrap_or(start.data));
        let is_toa5 = preamble.last().is_some_and(|row| row.cell(0) == "TOA5");

        let is_directed = naming.names_a_column() || pass.options.decimal.is_some();
        let is_export = !is_directed && is_export(&header, &rows[start.data..]);
        let mut names = match is_export {
            true => (0..header.width()).map(|column| unescape(header.raw(column)).into()).collect(),
            false => header::names(&header, preamble.last()),
        };
        let keys = names.iter().map(|name| names::key(name)).collect_vec();
        ensure!(!names::are_statistics(&keys), names::STATISTICS);
        if is_export {
            header::make_distinct(&mut names[3..]);
        } else {
            header::make_distinct(&mut names);
        }
        let mut missing = Missing::new(&naming.missing);
        missing.resolve_columns(&names);
        TOA5_OUT_OF_RANGE.into_iter().filter(|_| is_toa5).for_each(|marker| missing.add_marker(marker));
        let mut sample = Sample { names, keys, ignored: Vec::new(), rows: sampled, missing: &missing };
        sample.ignored = naming.ignore.iter().filter_map(|name| sample.position(name)).collect();

        let time = match is_export {
            true => TimeColumns::alone(2),
            false => TimeColumns::find(&sample, units.get(1..).unwrap_or_default(), preamble, naming)?,
        };
        let roles = if is_export {
            Roles::of_export(&sample, is_long_export(&header))
        } else {
            Roles::find(&sample, &time, pass)?
        };
        let fields = roles.fields.iter().map(|&column| {
            let name = &sample.names[column];
            Fault::check_length("field name", name.len(), MAX_FIELD_BYTES)?;
            let kind = if roles.field_name.is_some() {
                Kind::Number { unit: String::new() }
            } else {
                sample.kind(column)
            };
            Ok(Field { column, kind, evidence: pass.numbers.column(name) })
        });
        let mut fields: Vec<Field> = fields.collect::<anyhow::Result<_>>()?;
        ensure!(!fields.is_empty(), "no column is left for values, among {:?}", sample.names);

        let min_width = if is_aligned || is_export { header.width() } else { least_width(&sample, &fields) };
        let mut clock_fields = Vec::new();
        if !is_export && roles.field_name.is_none() {
            time_layout::check_single_time(&fields, &time, &sample)?;
            clock_fields = time_layout::extract_clock_fields(&mut fields, &header, &time, &sample)?;
        }

        let Roles { sensor, location, field_name, .. } = roles;
        let (names, missing) = (sample.names.clone(), missing.clone());
        let row_numbers =
            (0..names.len()).filter(|at| !sensor.contains(at) && sample.is_row_number(*at)).collect();
        let columns = Self {
            header,
            names,
            time,
            sensor,
            location,
            field_name,
            fields,
            clock_fields,
            min_width,
            is_export,
            missing,
            layout,
            row_numbers,
        };
        if !is_export || pass.sensor.is_some() {
            columns.check_distinct(&sample, pass)?;
        }
        columns.describe(&sample, pass.sensor, naming.location.as_deref(), &mut pass.out.report);
        if is_toa5 {
            pass.out
                .report
                .describe("missing", "7999 and -7999, which a TOA5 logger writes when out of range");
        }
        pass.times.begin(&columns.time.heading);
        Ok(columns)
    }

    /// Stops where rows that a column tells apart would overwrite each other.
    fn check_distinct(&self, sample: &Sample, pass: &Pass) -> anyhow::Result<()> {
        let sensor = self.sensor.iter().copied().filter(|_| pass.sensor.is_none());
        let identity = self.time.columns().chain(sensor).chain(self.field_name).collect_vec();
        let columns = 0..self.names.len();
        let rows = sample.rows.iter().map(|row| (row.line, columns.clone().map(|at| row.cell(at)).collect()));
        let overlaps = Overlaps::new("lines", rows.collect(), &identity);
        for column in columns.filter(|&at| {
            !sample.ignored.contains(&at) && !self.row_numbers.contains(&at) && !self.is_only_field(at)
        }) {
            let is_value =
                |field: &Field| field.column == column && matches!(field.kind, Kind::Number { .. });
            let content = if self.sensor.contains(&column) || self.location == Some(column) {
                Content::Series
            } else if self.list_fields().any(is_value) && sample.keys[column] != "id" {
                Content::Number
            } else {
                Content::Label
            };
            overlaps.check(column, &self.names[column], content)?;
        }
        Ok(())
    }

    /// Whether `--missing` names `cell`, for its column or for the field that a long table's row names.
    #[inline]
    pub fn is_missing(&self, column: usize, field_name: &str, cell: &str) -> bool {
        !self.missing.is_empty()
            && (self.missing.holds(field_name, cell)
                || self.field_name.is_some() && self.missing.holds(&self.names[column], cell))
    }

    fn list_fields(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter().chain(self.clock_fields.iter().map(|(field, _)| field))
    }

    fn is_only_field(&self, column: usize) -> bool {
        self.clock_fields.is_empty() && matches!(self.fields.as_slice(), [only] if only.column == column)
    }

    /// The cells of `row` that could explain a conflict with another row.
    pub fn list_source_cells(&self, row: &Row, has_sensor_flag: bool) -> Vec<SourceCell> {
        let describe_cell = |column: usize| {
            let is_field = self.list_fields().any(|field| field.column == column);
            let role = match is_field {
                _ if self.time.columns().contains(&column) => SourceRole::Time,
                _ if self.sensor.contains(&column) && !has_sensor_flag => SourceRole::Sensor,
                true if self.is_only_field(column) || spelling::is_number(row.cell(column)) => {
                    SourceRole::Value
                }
                _ => SourceRole::Label,
            };
            SourceCell { name: self.names[column].clone(), text: row.cell(column).into(), role }
        };
        (0..self.names.len()).filter(|column| !self.row_numbers.contains(column)).map(describe_cell).collect()
    }

    fn describe(&self, sample: &Sample, sensor: Option<&str>, location: Option<&str>, report: &mut Report) {
        let quoted = |column: usize| format!("{:?}", self.names[column]);
        if self.header.line > 0 {
            report.describe("header", format!("line {}", self.header.line));
        }
        report.describe("time", format!("column {}", self.time.columns().map(quoted).join(" + ")));
        let mut used = self.time.columns().chain(self.field_name).collect_vec();
        for (label, given, columns) in
            [("sensor", sensor, self.sensor.as_slice()), ("location", location, self.location.as_slice())]
        {
            match given {
                Some(name) => report.describe(label, format!("{name:?}")),
                None if columns.is_empty() => {}
                None => report
                    .describe(label, format!("column {}", columns.iter().copied().map(quoted).join(" + "))),
            }
            used.extend(columns.iter().filter(|_| given.is_none()));
            for &column in columns.iter().filter(|&&at| given.is_some() && !sample.cells(at).all_equal()) {
                report
                    .describe("note", format!("--{label} replaces the several in column {}", quoted(column)));
            }
        }
        let has_cells = |column: usize| sample.rows.iter().any(|row| !row.cell(column).is_empty());
        let shown = self
            .fields
            .iter()
            .filter(|field| has_cells(field.column) || !sample.keys[field.column].is_empty());
        let fields = shown.map(|field| match field.kind {
            Kind::Number { .. } => quoted(field.column),
            _ => format!("{} (text)", quoted(field.column)),
        });
        let clock_field = (!self.clock_fields.is_empty()).then(|| {
            format!(
                "{CLOCK_COLUMN_FIELD:?}, at the time of day that heads each of {} columns",
                self.clock_fields.len()
            )
        });
        let mut fields = fields.chain(clock_field);
        let named_by =
            self.field_name.map(|column| format!("named by column {}, with values in ", quoted(column)));
        report.describe("fields", named_by.unwrap_or_default() + &fields.join(", "));
        used.extend(self.list_fields().map(|field| field.column));
        let left_out =
            (0..self.names.len()).filter(|&at| !used.contains(&at) && has_cells(at)).map(quoted).join(", ");
        if !left_out.is_empty() {
            report.describe("left out", left_out);
        }
    }
}

/// Some loggers leave out the empty cells at the end of a row, where their events are.
fn least_width(sample: &Sample, fields: &[Field]) -> usize {
    let has_numbers = |field: &&Field| sample.mostly(field.column, spelling::is_number);
    let last_number = fields.iter().filter(has_numbers).map(|field| field.column + 1).max();
    let usual = sample.rows.iter().map(|row| row.width()).sorted().nth(sample.rows.len() / 4);
    usual.min(last_number).unwrap_or(0)
}

/// Whether the table is as `GET /v1/readings` writes it, with quotes around text values only.
pub fn is_export(header: &Row, rows: &[Row]) -> bool {
    let first_value = if is_long_export(header) { 4 } else { 3 };
    let is_exported = |row: &Row| {
        let is_value = |at| row.is_quoted(at) || row.raw(at).is_empty() || spelling::is_plain(row.raw(at));
        let is_instant = row.raw(2).parse::<jiff::Timestamp>().is_ok() && !row.is_quoted(2);
        is_instant && (first_value..row.width()).all(is_value)
    };
    // Only the last row of an export can be cut short.
    let mut whole = rows.iter().take(rows.len().max(2) - 1);
    header.line == 1
        && (0..3).map(|at| header.raw(at)).eq(["sensor", "location", "time"])
        && whole.all(is_exported)
}

/// A wide export quotes the name of a field that is called `field`.
fn is_long_export(header: &Row) -> bool {
    (3..header.width()).map(|column| header.raw(column)).eq(["field", "value"]) && !header.is_quoted(3)
}

/// Undoes the apostrophe that keeps a spreadsheet from taking text for a formula or a number.
pub fn unescape(cell: &str) -> &str {
    cell.strip_prefix('\'').unwrap_or(cell)
}
