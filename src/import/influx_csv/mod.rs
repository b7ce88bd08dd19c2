//! CSV from InfluxDB 2's queries and from InfluxDB 1's shell, named as the same line protocol would be.

mod schema;
mod tags;

use std::borrow::Cow;
use std::io::Read;

use anyhow::{Context, bail};

use super::outbox::Head;
use super::series::SeriesNamer;
use super::source::NOT_UTF8;
use super::table::rows::{Row, RowParser};
use super::{Options, Pass, Trouble, table};
use crate::reading::time::Clock;
use crate::spelling;
use schema::{Annotations, Schema, ValueType};

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// InfluxDB 2, with or without its annotation rows.
    Annotated,
    /// InfluxDB 1: `name`, perhaps `tags`, and `time`.
    Shell,
}

impl Dialect {
    fn is_header(self, row: &Row) -> bool {
        let has_cell = |name| row.cells().any(|cell| cell == name);
        match self {
            Self::Annotated => {
                row.cells().take(3).eq(["", "result", "table"])
                    || has_cell("_time")
                        && (has_cell("_measurement") || has_cell("_field") && has_cell("_value"))
            }
            Self::Shell => {
                row.cells().take(2).eq(["name", "time"]) || row.cells().take(3).eq(["name", "tags", "time"])
            }
        }
    }
}

pub fn detect_dialect(head: &[u8], options: &Options) -> Option<Dialect> {
    let naming = &options.naming;
    let has_table_flags =
        !options.columns.is_empty() || !naming.time_column.is_empty() || naming.field_column.is_some();
    let rows = RowParser::new(head, b',').parse_first_rows().ok().filter(|_| !has_table_flags)?;
    let mut rows = rows.iter().skip_while(|row| row.is_comment());
    let header = rows.next()?;
    if Dialect::Annotated.is_header(header) {
        return Some(Dialect::Annotated);
    }
    // Any table may start with `name,time`. InfluxDB's has nanoseconds, or UTC times and sorted columns.
    let time = rows.next()?.cell(1);
    let is_unix = time.len() >= 10 && time.bytes().all(|byte| byte.is_ascii_digit());
    let is_shell_output =
        is_unix && time.len() >= 18 || (is_unix || time.ends_with('Z')) && header.cells().skip(2).is_sorted();
    let names_sensor = naming.sensor.is_some()
        || options.sensor_from_filename
        || naming.sensor_column.iter().any(|name| name == "name" || name == "1");
    let is_shell = header.cell(1) == "tags" || is_shell_output && !names_sensor;
    (Dialect::Shell.is_header(header) && is_shell).then_some(Dialect::Shell)
}

pub fn read(input: Box<dyn Read + Send>, dialect: Dialect, pass: &mut Pass) -> anyhow::Result<()> {
    let name = if dialect == Dialect::Annotated { "CSV from InfluxDB 2" } else { "CSV from InfluxDB 1" };
    pass.out.report.describe("format", format!("{name}, named as line protocol is"));
    let (mut rows, mut row) = (table::stream_rows(input, b','), Row::default());
    let (mut annotations, mut schema) = (Annotations::default(), None::<Schema>);
    let mut converter =
        RowConverter { clock: pass.options.naming.time.clock(), namer: SeriesNamer::default() };
    while rows.read_row(&mut row)? && pass.goes_on()? {
        if row.is_comment() && (dialect == Dialect::Annotated || schema.is_none()) {
            annotations.add_row(&row);
        } else if row.filled().eq(["error", "reference"]) {
            let cause = rows.look_ahead()?.first().and_then(|row| row.filled().next()).unwrap_or_default();
            bail!("line {}: InfluxDB's query failed, so the export is incomplete: {cause:?}", row.line);
        } else if dialect.is_header(&row) {
            // Each series repeats the header, and keeps what was learned of its columns.
            if !annotations.is_empty() || !schema.as_ref().is_some_and(|schema| schema.has_header(&row)) {
                let found =
                    Schema::find(dialect, &row, std::mem::take(&mut annotations), rows.look_ahead()?, pass);
                schema = Some(found.with_context(|| format!("line {}", row.line))?);
            }
        } else {
            let schema = schema.as_ref().context("the file changed while it was read")?;
            converter.add_row(schema, &row, pass).or_else(|trouble| pass.refuse(row.line, trouble))?;
        }
    }
    Ok(())
}

struct RowConverter {
    clock: Clock,
    namer: SeriesNamer,
}

impl RowConverter {
    fn add_row(&mut self, schema: &Schema, row: &Row, pass: &mut Pass) -> Result<(), Trouble> {
        if !row.is_utf8 {
            return Err(Trouble::Ask(NOT_UTF8.into()));
        }
        if row.width() != schema.names.len() || row.has_open_quote {
            return Err(Trouble::Refuse(format!(
                "the row has {} cells, and the header {}",
                row.width(),
                schema.names.len()
            )));
        }
        let get_cell = |column: usize| schema.get_cell(row, column);
        let time = schema.time.map(get_cell).filter(|text| !text.is_empty()).ok_or_else(Trouble::untimed)?;
        let (time_ms, measurement) = (self.clock.parse(time)?, schema.measurement.map_or("", get_cell));
        if pass.is_inspected(row.line) {
            pass.record_source_row(row.line, 0, schema.list_source_cells(row));
        }

        pass.out.start_row(row.line);
        for &(column, value_type) in &schema.values {
            let (field, cell) =
                (schema.field.map_or(schema.names[column].as_str(), get_cell), get_cell(column));
            let name =
                if measurement.is_empty() { field } else { self.namer.name_field(measurement, field)? };
            if cell.is_empty() || schema.missing.holds(name, cell) || schema.missing.holds(field, cell) {
                continue;
            }
            match (value_type, cell) {
                (ValueType::Text, _) => pass.out.text(name, cell)?,
                (_, "true") => pass.out.number(name, "1")?,
                (_, "false") => pass.out.number(name, "0")?,
                (_, "NaN" | "+Inf" | "-Inf") => {}
                // A double is printed without an exponent, but is no integer whose digits must be kept.
                (ValueType::Double, _)
                    if cell.len() > 15 && !cell.contains(['.', 'e', 'E']) && spelling::is_plain(cell) =>
                {
                    pass.out.number(name, &format!("{cell}.0"))?
                }
                _ if spelling::is_plain(cell) => pass.out.number(name, cell)?,
                (ValueType::Unknown, _) => pass.out.text(name, cell)?,
                _ => {
                    return Err(Trouble::Refuse(format!(
                        "\"{cell:.40}\" is not of the #datatype of its column"
                    )));
                }
            }
        }

        let joined_tags = tags::split_tags(schema.joined_tags.map_or("", get_cell));
        let column_tags =
            schema.tags.iter().map(|&column| (schema.names[column].as_str(), Cow::from(get_cell(column))));
        let database_tag =
            pass.options.db.as_deref().filter(|name| *name != "weir").map(|name| ("db", Cow::from(name)));
        let tags = joined_tags
            .iter()
            .map(|(key, value)| (key.as_str(), Cow::from(value)))
            .chain(column_tags)
            .chain(database_tag);
        let sensor_tags = schema.sensor_tags.as_ref().unwrap_or(&pass.settings.sensor_tags);
        let (sensor, location) = self.namer.name_sensor(measurement, tags, sensor_tags)?;
        let location = schema.location.map_or(location, get_cell);
        let location = pass.options.naming.location.as_deref().unwrap_or(location);
        pass.out.finish_row(Head { sensor: pass.sensor.unwrap_or(sensor), location, time_ms })
    }
}
