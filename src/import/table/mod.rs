//! CSV and its relatives. A file may hold several tables, each with a preamble and a header.

mod aligned;
mod columns;
mod footer;
mod header;
mod roles;
pub mod rows;
mod sample;
pub mod stream;
mod time_cells;
mod time_columns;
mod time_layout;
mod title;
mod values;

use std::cmp::Reverse;
use std::io::Read;

use anyhow::{Context, anyhow, bail, ensure};

use super::outbox::Head;
use super::series::SeriesNamer;
use super::source::NOT_UTF8;
use super::time::When;
use super::{Options, Pass, Trouble, names};
use columns::Columns;
use header::{Evidence, Start};
use rows::{Row, RowParser};
use stream::RowStream;
use values::{add_exported, add_value, marked_text};

const SEPARATORS: [(u8, &str); 5] =
    [(b',', "commas"), (b';', "semicolons"), (b'\t', "tabs"), (b'|', "bars"), (b' ', "spaces")];
/// How many rows may lie between one table and the next one's header.
const MAX_UNDECIDED_ROWS: usize = 500;
const OTHER_TABLE: &str = "left out by --table";
const SKIPPED: &str = "skipped as titles, comments, units or totals";

pub const NO_READINGS: &str = "found no readings: no row has a date and a value; --time-column, --time-format and \
                               --separator can say where to look";

/// The separator with which the start of a file makes the most convincing table.
pub fn separator(head: &[u8], options: &Options) -> Option<u8> {
    let candidates = options.separator.map_or(SEPARATORS.map(|(byte, _)| byte).to_vec(), |byte| vec![byte]);
    let ranked = candidates.into_iter().filter_map(|separator| {
        let start = start(&RowParser::new(head, separator).parse_first_rows().ok()?, options)?;
        Some(((separator == b' ', start.evidence, start.header.is_none(), Reverse(start.width)), separator))
    });
    ranked.min().map(|(_, separator)| separator)
}

/// Whether this is a table that weir wrote, whose cells may look like any other format.
pub fn is_export(head: &[u8]) -> bool {
    RowParser::new(head, b',').parse_first_rows().is_ok_and(|rows| starts_export(&rows))
}

fn starts_export(rows: &[Row]) -> bool {
    matches!(rows, [header, data @ ..] if !data.is_empty() && columns::is_export(header, data))
}

fn start(rows: &[Row], options: &Options) -> Option<Start> {
    if starts_export(rows) {
        return Some(Start {
            evidence: Evidence::Named,
            header: Some(0),
            data: 1,
            width: rows[0].width(),
            time_column: 2,
        });
    }
    header::find_first(rows, options.naming.time_column.first().map(String::as_str)).or_else(|| {
        // Without a header or a date, as with a year and a day in columns of their own, only --columns shows the table.
        let width = options.columns.len();
        let data =
            rows.iter().position(|row| width > 1 && row.width() == width && 2 * row.numbers() > width)?;
        Some(Start { evidence: Evidence::Unnamed, header: None, data, width, time_column: 0 })
    })
}

pub fn has_table(rows: &[Row], options: &Options) -> bool {
    start(rows, options).is_some()
}

pub fn stream_rows(input: Box<dyn Read + Send>, separator: u8) -> RowStream {
    RowStream::spawn(move |sink| {
        let (mut parser, mut row) = (RowParser::new(input, separator), Row::default());
        while parser.parse_row(&mut row)? && sink.push(&row) {}
        Ok(())
    })
}

pub fn read_text(input: Box<dyn Read + Send>, separator: u8, pass: &mut Pass) -> anyhow::Result<()> {
    let known = SEPARATORS.iter().find(|(byte, _)| *byte == separator);
    let name = known.map_or(format!("{:?}", char::from(separator)), |(_, name)| (*name).into());
    pass.out.report.describe("format", format!("a table, separated by {name}"));
    pass.numbers.separator = separator;
    read_rows(stream_rows(input, separator), pass)
}

pub fn read_rows(mut rows: RowStream, pass: &mut Pass) -> anyhow::Result<()> {
    let ahead = rows.look_ahead()?;
    let start = start(ahead, pass.options).context(NO_READINGS)?;
    let mut table = Table::default();
    table.begin(ahead, &start, pass)?;
    skip_to_data(&mut rows, &start, pass);

    let mut row = Row::default();
    while rows.read_row(&mut row)? {
        if !pass.goes_on()? {
            return Ok(());
        }
        match table.add(&row, pass) {
            Err(Trouble::NotATime(cause)) => table.set_aside(&row, cause, &mut rows, pass)?,
            outcome => {
                if !table.undecided.is_empty() {
                    table.decide(|_| false, pass)?;
                }
                (table.row_count, table.last_data_line) = (table.row_count + 1, row.line);
                outcome.or_else(|trouble| pass.refuse(row.line, trouble))?;
            }
        }
    }
    let selected = pass.options.table.map_or(0, usize::from);
    ensure!(selected <= table.number, "--table is {selected}, but the last table is number {}", table.number);
    table.decide(footer::is_prose, pass)
}

fn skip_to_data(rows: &mut RowStream, start: &Start, pass: &mut Pass) {
    for (index, row) in rows.ahead.drain(..start.data).enumerate() {
        if Some(index) != start.header {
            pass.out.report.note(SKIPPED, row.line);
        }
    }
}

/// The table that is being read.
#[derive(Default)]
struct Table {
    /// Counts the file's tables from 1.
    number: usize,
    /// As the file has it.
    header: Row,
    /// The labels and values of the lines above the header that name a sensor.
    sensor_labels: Vec<(String, String)>,
    time_column: usize,
    /// `None` in a table that `--table` leaves out.
    columns: Option<Columns>,
    row_count: u64,
    last_data_line: u64,
    /// Rows without a time, and why: the next table's preamble if a header follows, and else damage.
    undecided: Vec<(Row, String)>,
    joined: String,
    namer: SeriesNamer,
}

impl Table {
    fn begin(&mut self, rows: &[Row], start: &Start, pass: &mut Pass) -> anyhow::Result<()> {
        let (number, first_row) = (self.number + 1, &rows[start.data]);
        let is_selected = pass.options.table.is_none_or(|selected| selected.get() == number);
        let columns = is_selected.then(|| Columns::find(rows, start, pass)).transpose();
        let has_other_table =
            number > 1 || start.data + header::list_table_rows(rows, start).len() < rows.len();
        self.columns = columns.map_err(|error| match has_other_table && pass.options.table.is_none() {
            true => anyhow!(
                "table {number} (line {}): {error:#}; --table N imports one table alone",
                first_row.line
            ),
            false => error,
        })?;
        let header = start.header.map(|index| rows[index].clone()).unwrap_or_default();
        let preamble = &rows[..start.header.unwrap_or(start.data)];
        let sensor_labels = preamble.iter().filter_map(title::parse_sensor_label).collect::<Vec<_>>();
        if pass.options.table.is_none() && (start.header.is_none() || header.cells().eq(self.header.cells()))
        {
            self.check_same_sensor(&sensor_labels, pass)?;
        }
        (self.header, self.sensor_labels) = (header, sensor_labels);
        self.time_column = self.columns.as_ref().map_or(start.time_column, |columns| columns.time.main);
        (self.number, self.row_count, self.last_data_line) = (number, 0, first_row.line.saturating_sub(1));
        Ok(())
    }

    /// Fails if the next table's `labels` name another sensor, though both tables would be stored under one.
    fn check_same_sensor(&self, labels: &[(String, String)], pass: &Pass) -> anyhow::Result<()> {
        for (label, value) in
            labels.iter().filter(|it| pass.sensor.is_some() && !self.sensor_labels.contains(it))
        {
            if let Some((_, previous)) = self.sensor_labels.iter().find(|(known, _)| known == label) {
                bail!(
                    "table {} is of {label} {previous:?} and table {} of {value:?}; import each with --table N and \
                     its own --sensor",
                    self.number,
                    self.number + 1
                );
            }
        }
        Ok(())
    }

    /// Goes on to the next table if the undecided rows have a title, and data follows them without a header.
    fn start_headerless_table(&mut self, rows: &mut RowStream, pass: &mut Pass) -> anyhow::Result<()> {
        let is_export = self.columns.as_ref().is_some_and(|columns| columns.is_export);
        if is_export
            || self.row_count == 0
            || !self.undecided.iter().any(|(row, _)| title::is_title(row, true))
        {
            return Ok(());
        }
        let time_column = self.time_column;
        let Some(next) = rows.look_ahead()?.first().filter(|row| header::has_time(row, time_column)) else {
            return Ok(());
        };
        let (width, preamble_length) = (next.width(), self.undecided.len());
        let has_empty_line = next.line > self.last_data_line + 1 + preamble_length as u64;
        let Some((title, _)) = self.undecided.iter().find(|(row, _)| title::is_title(row, has_empty_line))
        else {
            return Ok(());
        };
        ensure!(
            !pass.options.columns.is_empty() || pass.options.table.is_some(),
            "line {} could be the title of table {}, which has no header; pass --columns time,NAME,... if all \
             tables have the same columns, and otherwise import each with --table N, and --columns where it has no \
             header",
            title.line,
            self.number + 1
        );
        self.undecided.iter().rev().for_each(|(row, _)| rows.ahead.push_front(row.clone()));
        self.decide(|row| title::is_title(row, true), pass)?;
        let start =
            Start { evidence: Evidence::Unnamed, header: None, data: preamble_length, width, time_column };
        self.begin(rows.look_ahead()?, &start, pass)?;
        rows.ahead.drain(..preamble_length);
        Ok(())
    }

    fn set_aside(
        &mut self,
        row: &Row,
        cause: String,
        rows: &mut RowStream,
        pass: &mut Pass,
    ) -> anyhow::Result<()> {
        if self.start_next_table(row, rows, pass)? {
            return Ok(());
        }
        self.undecided.push((row.clone(), cause));
        self.start_headerless_table(rows, pass)?;
        if self.undecided.len() == MAX_UNDECIDED_ROWS {
            self.decide(|_| false, pass)?;
        }
        Ok(())
    }

    /// Goes on to the table that `row` is the header of, if it is one.
    fn start_next_table(&mut self, row: &Row, rows: &mut RowStream, pass: &mut Pass) -> anyhow::Result<bool> {
        let (time_column, is_same) = (self.time_column, row.cells().eq(self.header.cells()));
        let heading = Some(self.header.cell(time_column)).filter(|it| !it.is_empty()).unwrap_or("\0");
        let is_named = header::may_be_header(row, heading);
        // Other commented lines may have commas too.
        let is_plain_comment = row.is_comment() && !self.header.is_comment();
        if !is_named && (is_plain_comment || !header::has_only_names(row)) {
            return self.check_not_header(row, rows).map(|()| false);
        }
        // The rows above come along: they may hold its zone, or the first halves of its names.
        let above = self.undecided.len();
        let before = self.undecided.iter().map(|(row, _)| row).chain([row]);
        before.rev().for_each(|row| rows.ahead.push_front(row.clone()));
        let ahead = rows.look_ahead()?;
        let is_here = |start: &Start| {
            let names_time =
                names::says_time(row.cell(start.time_column)) || row.cell(start.time_column) == heading;
            start.header == Some(0) && (is_same || start.evidence != Evidence::Unnamed || names_time)
        };
        let named = is_named.then(|| header::find(&ahead[above..], Some(heading)).filter(is_here)).flatten();
        let found = match named {
            None => self.find_unnamed_table(&ahead[above..])?,
            named => named,
        };
        let Some(start) = found else {
            rows.ahead.drain(..=above);
            return Ok(is_same);
        };
        let width = self.header.width();
        let is_damaged = |row: &Row| {
            row.numbers() > 0 && row.width() == width
                || row.width() > 1 && row.cell(time_column).starts_with(char::is_numeric)
        };
        self.decide(|row| !is_damaged(row), pass)?;
        // A header that only repeats, as at the top of each page, continues its table.
        let is_continued = is_same && above == 0 && row.line == self.last_data_line + 1;
        if !is_continued {
            self.begin(ahead, &Start { header: Some(above), data: above + start.data, ..start }, pass)?;
        }
        rows.ahead.drain(..above);
        skip_to_data(rows, &start, pass);
        Ok(true)
    }

    /// Fails if `row`, which has numbers or units for names, stands where a header would. The rows below would be
    /// stored under the names of the table above.
    fn check_not_header(&self, row: &Row, rows: &mut RowStream) -> anyhow::Result<()> {
        let time_cell = row.cell(self.time_column);
        let is_candidate = row.line > self.last_data_line + 1
            && self.row_count > 0
            && time_cell.starts_with(char::is_alphabetic)
            && !(time_cell.contains(char::is_numeric) || row.is_comment() || footer::is_labelled(row));
        let is_data = |next: &Row| {
            next.line == row.line + 1
                && next.filled().count() == row.filled().count()
                && header::has_time(next, self.time_column)
        };
        ensure!(
            !is_candidate || !rows.look_ahead()?.first().is_some_and(is_data),
            "line {} could be the header of another table; head its column of times \"time\" if it is, and otherwise \
             start it with \"# \"",
            row.line
        );
        Ok(())
    }

    /// The table whose header is `rows[0]`, though no heading in it names a time.
    fn find_unnamed_table(&self, rows: &[Row]) -> anyhow::Result<Option<Start>> {
        let Some(start) = header::find_unnamed_at(rows, 0) else { return Ok(None) };
        let (row, first_row) = (&rows[0], &rows[start.data]);
        let has_same_shape = start.time_column == self.time_column
            && self.columns.as_ref().is_some_and(|columns| columns.names.len() == start.width);
        if has_same_shape && row.filled().count() < first_row.filled().count() {
            return Ok(None);
        }
        if row.is_comment() && row.line == self.last_data_line + 1 {
            return Ok(None);
        }
        let shares_name = row.filled().any(|name| self.header.filled().any(|known| known == name));
        if has_same_shape && !shares_name && row.line == self.last_data_line + 1 {
            bail!(
                "line {} could be the header of another table, or a message among the rows; put an empty line \
                 above it if it is a header, and otherwise start it with \"# \"",
                row.line
            );
        }
        Ok(Some(start))
    }

    /// Skips the undecided rows that are plainly not data or that `is_harmless`, and refuses the others.
    fn decide(&mut self, is_harmless: impl Fn(&Row) -> bool, pass: &mut Pass) -> anyhow::Result<()> {
        for (row, cause) in self.undecided.drain(..) {
            let Some(columns) = &self.columns else {
                pass.out.report.note(OTHER_TABLE, row.line);
                continue;
            };
            let has_no_time = !row.cell(self.time_column).contains(char::is_numeric);
            let is_note = row.is_comment()
                || footer::is_labelled(&row) && has_no_time
                || footer::is_footer(&row, self.row_count, self.time_column)
                || is_harmless(&row);
            // In an export, a sensor may have any name, so only a row without a time can be a footer.
            if is_note
                && (!columns.is_export || row.is_terminated && row.cell(2).is_empty())
                && !row.has_open_quote
            {
                pass.out.report.note(SKIPPED, row.line);
            } else {
                pass.refuse(row.line, Trouble::Refuse(cause))?;
            }
        }
        Ok(())
    }

    #[inline]
    fn add(&mut self, row: &Row, pass: &mut Pass) -> Result<(), Trouble> {
        let Some(columns) = &self.columns else {
            if !header::has_time(row, self.time_column) {
                return Err(Trouble::NotATime(String::new()));
            }
            pass.out.report.note(OTHER_TABLE, row.line);
            return Ok(());
        };
        let layout = columns.layout.as_ref().filter(|_| header::has_time(row, self.time_column));
        let widened = layout.and_then(|layout| layout.insert_blank_cells(row));
        let row = widened.as_ref().unwrap_or(row);
        if pass.is_inspected(row.line) {
            pass.record_source_row(
                row.line,
                self.number,
                columns.list_source_cells(row, pass.sensor.is_some()),
            );
        }
        let name = |column: Option<usize>| match column {
            None => "".into(),
            Some(column) if columns.is_export => columns::unescape(row.raw(column)).into(),
            Some(column) => {
                names::normalize_spaces(marked_text(row.cell(column)).unwrap_or(row.cell(column)))
            }
        };
        let (sensor, mut location) = match (pass.sensor, columns.sensor.as_slice()) {
            (Some(sensor), _) => (sensor.into(), ""),
            (None, &[column]) => (name(Some(column)), ""),
            (None, parts) => {
                let tags = parts.iter().map(|&column| (columns.names[column].as_str(), name(Some(column))));
                let (sensor, location) = self.namer.join_columns(tags)?;
                (std::borrow::Cow::from(sensor), location)
            }
        };
        let (location_cell, field_name) = (name(columns.location), name(columns.field_name));
        if columns.location.is_some() {
            location = &location_cell;
        }
        let location = pass.options.naming.location.as_deref().unwrap_or(location);
        if !columns.is_export && row.cell(0).starts_with("# ") {
            return Err(Trouble::NotATime(String::new()));
        }
        let when = When { series: (&sensor, &field_name), ..columns.time.when(row, &mut self.joined) };
        let time_ms = match (pass.times.read(&when), check_shape(columns, row)) {
            (Err(trouble @ Trouble::NotATime(_)), _) if !row.has_open_quote => return Err(trouble),
            (_, Err(trouble)) | (Err(trouble), _) => return Err(trouble),
            (Ok(time_ms), Ok(())) => time_ms + columns.time.fraction_ms(row)?,
        };
        for (field, clock) in
            columns.clock_fields.iter().filter(|(field, _)| !row.cell(field.column).is_empty())
        {
            let mut add_cell = || {
                let time_ms = pass.times.read(&When { clock: Some(clock), ..when })?;
                pass.out.start_row(row.line);
                add_value(row, field, time_layout::CLOCK_COLUMN_FIELD, columns, pass)?;
                pass.out.finish_row(Head { sensor: &sensor, location, time_ms })
            };
            // A cell in the hour that summer time skips must not cost the rest of the day.
            match add_cell() {
                Err(Trouble::Refuse(cause) | Trouble::NotATime(cause)) => {
                    pass.out.report.refusals.add(row.line, cause)
                }
                outcome => outcome?,
            }
        }
        if columns.fields.is_empty() {
            return Ok(());
        }
        pass.out.start_row(row.line);
        for field in &columns.fields {
            let name = if columns.field_name.is_some() { &*field_name } else { &columns.names[field.column] };
            if columns.is_export && row.is_quoted(field.column) {
                add_exported(row, field.column, name, columns, pass)?;
            } else {
                add_value(row, field, name, columns, pass)?;
            }
        }
        pass.out.finish_row(Head { sensor: &sensor, location, time_ms })
    }
}

#[inline]
fn check_shape(columns: &Columns, row: &Row) -> Result<(), Trouble> {
    let (cells, names) = (row.width(), columns.names.len());
    if !row.is_utf8 {
        Err(Trouble::Ask(NOT_UTF8.into()))
    } else if row.has_open_quote {
        Err(Trouble::Ask("a quote is never closed, and takes in the lines below it; remove it".into()))
    } else if cells < columns.min_width || (names..cells).any(|column| !row.cell(column).is_empty()) {
        Err(Trouble::Refuse(format!("the row has {cells} cells, and the header {names}")))
    } else {
        Ok(())
    }
}
