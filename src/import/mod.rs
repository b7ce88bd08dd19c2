//! Files to readings, for `weir import`.
//!
//! 1. A survey reads the start of each input for what only the rows can tell: the order of day and month,
//!    and the decimal mark.
//! 2. The same code then reads all of it into [`staging`], and stops at anything that needs a flag, or where
//!    two rows conflict.
//! 3. The server makes a [`comparison`] with stored data. Only then is anything written.

pub mod comparison;
pub mod conflict;
mod influx_csv;
mod json;
mod line_protocol;
mod markers;
mod missing;
mod names;
mod number;
mod options;
mod outbox;
mod overlap;
mod parquet;
pub mod protocol;
pub mod record;
mod record_writer;
mod report;
mod roles;
mod series;
mod source;
pub mod staging;
mod table;
pub mod time;
mod workbook;

use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, anyhow, bail, ensure};
use indicatif::ProgressBar;

use crate::reading::Fault;
use conflict::{SourceCell, SourceRow};
use number::Numbers;
pub use options::{Naming, Options};
use outbox::{ChunkSink, Outbox};
use protocol::DecodeSettings;
pub use report::Report;
use source::Source;
use time::Times;

/// The survey reads this many rows, and more only while a question is open.
const SURVEY_ROWS: u64 = 100_000;

/// Why a row can't be stored.
#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    /// It may not be a row of data at all.
    #[error("{0}")]
    NotATime(String),
    #[error("{0}")]
    Refuse(String),
    /// A flag must say how to read it. This stops the import.
    #[error("{0}")]
    Ask(String),
}

impl Trouble {
    fn untimed() -> Self {
        Self::Refuse("the reading has no time, and the time of the import would be a wrong one".into())
    }
}

impl From<Fault> for Trouble {
    fn from(fault: Fault) -> Self {
        Self::Refuse(fault.to_string())
    }
}

enum Format {
    Json,
    LineProtocol,
    InfluxCsv(influx_csv::Dialect),
    Table { separator: u8 },
    Sheet { name: String },
    Parquet,
}

/// One input: a file, or a sheet of a workbook.
pub struct Import<'a> {
    /// For messages.
    pub name: String,
    /// The server's, if [`Import::needs_server_settings`].
    pub settings: Rc<DecodeSettings>,
    options: &'a Options,
    source: Rc<Source>,
    format: Format,
    sensor: Option<String>,
    times: Times,
    numbers: Numbers,
}

impl<'a> Import<'a> {
    /// Returns the file's inputs.
    pub fn open(path: &Path, options: &'a Options) -> anyhow::Result<Vec<Self>> {
        let source = Rc::new(Source::new(path, options.encoding)?);
        let from_name = options.sensor_from_filename.then(|| stem(path)).transpose()?;
        let create_import = |format| Self {
            name: match &format {
                Format::Sheet { name } => format!("{}, sheet {name:?}", path.display()),
                _ => path.display().to_string(),
            },
            settings: Rc::default(),
            options,
            source: source.clone(),
            format,
            sensor: from_name.clone().or_else(|| options.naming.sensor.clone()),
            times: Times::new(&options.naming.time),
            numbers: Numbers::new(options.decimal),
        };
        Ok(detect_formats(&source, options)?.into_iter().map(create_import).collect())
    }

    pub fn needs_server_settings(&self) -> bool {
        matches!(self.format, Format::LineProtocol | Format::InfluxCsv(_)) || self.options.mapping.is_some()
    }

    fn survey(&mut self) -> anyhow::Result<()> {
        // The other formats leave no doubt about dates and numbers.
        if !self.needs_server_settings() {
            self.run_pass(Purpose::Survey, &ProgressBar::hidden(), Outbox::new(0, &mut |_| Ok(())))?;
        }
        self.times.settle().and(self.numbers.settle()).map_err(|question| anyhow!(question))
    }

    /// Hands `sink` the input's readings, in order.
    fn stage(
        &mut self,
        input_index: usize,
        progress: &ProgressBar,
        sink: ChunkSink,
    ) -> anyhow::Result<Report> {
        self.survey()?;
        let (mut report, _) = self.run_pass(Purpose::Stage, progress, Outbox::new(input_index, sink))?;
        if let Some(times) = self.times.describe() {
            report.describe("dates", times);
        }
        if self.numbers.has_commas() {
            report.describe("numbers", "with a decimal comma");
        }
        Ok(report)
    }

    /// Reads the input again for the rows on these lines, in the formats that have named cells.
    fn inspect_lines(&mut self, lines: [u64; 2]) -> anyhow::Result<Vec<SourceRow>> {
        if matches!(self.format, Format::LineProtocol) || self.options.mapping.is_some() {
            return Ok(Vec::new());
        }
        Ok(self.run_pass(Purpose::Inspect(lines), &ProgressBar::hidden(), Outbox::new(0, &mut |_| Ok(())))?.1)
    }

    fn run_pass(
        &mut self,
        purpose: Purpose,
        progress: &ProgressBar,
        out: Outbox,
    ) -> anyhow::Result<(Report, Vec<SourceRow>)> {
        let Self { options, settings, source, times, numbers, .. } = self;
        let (sensor, source_rows) = (self.sensor.as_deref(), Vec::new());
        let mut pass = Pass { options, settings, sensor, times, numbers, out, purpose, source_rows, rows: 0 };
        match &self.format {
            Format::Json => json::read(source.open(progress)?, &mut pass)?,
            Format::LineProtocol => line_protocol::read(source.open(progress)?, &mut pass)?,
            Format::InfluxCsv(dialect) => influx_csv::read(source.open(progress)?, *dialect, &mut pass)?,
            Format::Table { separator } => table::read_text(source.open(progress)?, *separator, &mut pass)?,
            Format::Parquet => parquet::read(&source.path, progress, &mut pass)?,
            Format::Sheet { name } => {
                pass.out.report.describe("format", "a sheet of a workbook; a line is a row");
                // No separator hints at the decimal mark of a number that is stored as text.
                pass.numbers.separator = b'\t';
                table::read_rows(workbook::stream_rows(source.path.clone(), name.clone()), &mut pass)?
            }
        }
        Ok((pass.out.close()?, pass.source_rows))
    }
}

fn detect_formats(source: &Source, options: &Options) -> anyhow::Result<Vec<Format>> {
    let signature = source.read_signature()?;
    let formats = if workbook::SIGNATURES.iter().any(|known| signature.starts_with(known)) {
        workbook::select_sheets(&source.path, options)?
            .into_iter()
            .map(|name| Format::Sheet { name })
            .collect()
    } else if signature.starts_with(parquet::SIGNATURE) {
        vec![Format::Parquet]
    } else {
        vec![detect_text_format(&source.head()?, options)?]
    };
    ensure!(
        options.mapping.is_none() || matches!(formats[..], [Format::Json]),
        "--mapping reads JSON, and this isn't JSON"
    );
    Ok(formats)
}

fn detect_text_format(head: &[u8], options: &Options) -> anyhow::Result<Format> {
    if table::is_export(head) {
        return Ok(Format::Table { separator: b',' });
    }
    if let Some(dialect) = influx_csv::detect_dialect(head, options) {
        return Ok(Format::InfluxCsv(dialect));
    }
    if json::recognises(head) {
        return Ok(Format::Json);
    }
    if line_protocol::recognises(head) {
        return Ok(Format::LineProtocol);
    }
    match table::separator(head, options) {
        Some(separator) => Ok(Format::Table { separator }),
        None if line_protocol::resembles(head) => Ok(Format::LineProtocol),
        None => bail!(table::NO_READINGS),
    }
}

fn stem(path: &Path) -> anyhow::Result<String> {
    let is_gzip = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
    let name = if is_gzip { path.with_extension("") } else { path.into() };
    let stem = name.file_stem().and_then(|stem| stem.to_str()).filter(|stem| *stem != "-");
    Ok(stem.context("the file has no name to give its sensor; pass --sensor ID")?.into())
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Survey,
    Stage,
    /// Collects the rows on these lines.
    Inspect([u64; 2]),
}

/// One reading of a file from its start.
struct Pass<'a, 'sink> {
    options: &'a Options,
    settings: &'a DecodeSettings,
    sensor: Option<&'a str>,
    times: &'a mut Times,
    numbers: &'a mut Numbers,
    out: Outbox<'sink>,
    purpose: Purpose,
    source_rows: Vec<SourceRow>,
    rows: u64,
}

impl Pass<'_, '_> {
    /// Called between rows.
    #[inline]
    fn goes_on(&mut self) -> anyhow::Result<bool> {
        self.out.send_if_full()?;
        self.rows += 1;
        Ok(match self.purpose {
            Purpose::Survey => {
                !self.rows.is_multiple_of(SURVEY_ROWS) || self.times.is_open() || self.numbers.is_open()
            }
            Purpose::Stage => true,
            Purpose::Inspect([_, last_line]) => {
                self.source_rows.last().is_none_or(|row| row.line < last_line)
            }
        })
    }

    #[inline]
    fn is_inspected(&self, line: u64) -> bool {
        matches!(self.purpose, Purpose::Inspect(lines) if lines.contains(&line))
    }

    fn record_source_row(&mut self, line: u64, table_number: usize, cells: Vec<SourceCell>) {
        self.source_rows.push(SourceRow { line, table_number, cells });
    }

    fn refuse(&mut self, line: u64, trouble: Trouble) -> anyhow::Result<()> {
        if matches!(trouble, Trouble::Ask(_)) {
            bail!("line {line}: {trouble}");
        }
        self.out.report.refusals.add(line, trouble.to_string());
        Ok(())
    }
}
