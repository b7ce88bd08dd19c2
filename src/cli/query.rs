//! `weir query`: asks a running weir, and shows or saves the answer.

use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use unicode_width::UnicodeWidthStr;

use super::client::{self, Client, Extent, Server};
use super::hints::UnconfirmedNames;
use crate::query::Route;

/// A table's columns are sized to this many rows, so that a long answer starts at once.
const SIZING_ROWS: usize = 1000;
const PROGRESS_TICK: Duration = Duration::from_millis(200);
const CUT_SHORT: &str = "the answer was cut short; weir's log says why";

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, default_value = "buckets")]
    what: Route,
    /// Only this sensor; repeatable
    #[arg(long, value_name = "ID")]
    sensor: Vec<String>,
    /// Only this location; repeatable
    #[arg(long, value_name = "NAME")]
    location: Vec<String>,
    #[command(flatten)]
    extent: Extent,
    /// buckets: 15m, 6h, 1d, 1w, 1mo, 1y [default: 1h]
    #[arg(long)]
    step: Option<String>,
    /// buckets: "location" combines each location's sensors
    #[arg(long)]
    by: Option<String>,
    /// buckets: show gaps, as null, previous or linear
    #[arg(long)]
    fill: Option<String>,
    /// buckets, with --fill previous: how long values hold after their sensor's last reading [default: 24h]
    #[arg(long, value_name = "DURATION")]
    max_gap: Option<String>,
    /// buckets: more columns, such as stddev,increase,resets,change,p95
    #[arg(long, value_name = "LIST")]
    stats: Vec<String>,
    /// Keep the rows that meet a condition, such as 'max>5' or 'value<0'; repeatable
    #[arg(long = "where", value_name = "CONDITION")]
    conditions: Vec<String>,
    /// "wide" gives a column for each field
    #[arg(long)]
    layout: Option<String>,
    /// sensors: part of a name
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// sensors: only those from which nothing has arrived for this long, such as 1h
    #[arg(long, value_name = "DURATION")]
    silent: Option<String>,
    /// sensors: only those whose newest measurement is older than this
    #[arg(long, value_name = "DURATION")]
    stale: Option<String>,
    /// [default: by the output's extension; else table on a terminal, and csv elsewhere]
    #[arg(long, value_parser = ["table", "csv", "json", "ndjson", "parquet", "prometheus"])]
    format: Option<String>,
    /// Save the answer here. The file appears only once it is whole
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    server: Server,
}

impl Args {
    fn format(&self) -> &str {
        let extension =
            self.output.as_deref().and_then(Path::extension).and_then(|extension| extension.to_str());
        self.format.as_deref().unwrap_or(match extension {
            Some(known @ ("json" | "ndjson" | "parquet")) => known,
            Some("jsonl") => "ndjson",
            _ if self.output.is_none() && io::stdout().is_terminal() => "table",
            _ => "csv",
        })
    }

    fn path(&self) -> String {
        let format = if self.format() == "table" { "ndjson" } else { self.format() };
        let query = self.extent.query_string(&[
            ("sensor", self.sensor.as_slice()),
            ("location", &self.location),
            ("stats", &self.stats),
            ("where", &self.conditions),
            ("step", self.step.as_slice()),
            ("by", self.by.as_slice()),
            ("fill", self.fill.as_slice()),
            ("max_gap", self.max_gap.as_slice()),
            ("layout", self.layout.as_slice()),
            ("search", self.search.as_slice()),
            ("silent", self.silent.as_slice()),
            ("stale", self.stale.as_slice()),
            ("format", &[format.into()]),
        ]);
        format!("{}?{query}", self.what.path())
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let to_terminal = args.output.is_none() && io::stdout().is_terminal();
    if to_terminal && args.format() == "parquet" {
        bail!("Parquet isn't text; save it with --output FILE");
    }
    let progress = if to_terminal { ProgressBar::hidden() } else { ProgressBar::new_spinner() };
    progress.set_style(ProgressStyle::with_template("{spinner} {bytes} in {elapsed} ({bytes_per_sec})")?);
    progress.enable_steady_tick(PROGRESS_TICK);
    let _clear = scopeguard::guard(&progress, ProgressBar::finish_and_clear);

    let client = Client::new(&args.server);
    let response = client.send(client.request("GET", &args.path()), ())?;
    if !response.status().is_success() {
        return Err(client::refusal(response));
    }
    let mut names = UnconfirmedNames::new(&args.sensor, &args.extent.field);
    let answer = progress.wrap_read(names.watch_response(response.into_body().into_reader()));
    let write = |out: &mut dyn Write| match args.format() {
        "table" => write_table(answer, out),
        _ => copy(answer, out),
    };
    let written = match &args.output {
        Some(path) => save(path, write).with_context(|| format!("{} is not saved", path.display())),
        None => write(&mut io::stdout().lock()),
    };
    if written.is_ok() {
        progress.finish_and_clear();
        names.print_hints(&client, &args.sensor, &args.extent.format_range_query());
    }
    // As with `| head`.
    let is_unwanted =
        |error: &anyhow::Error| error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe);
    written.or_else(|error| if is_unwanted(&error) { Ok(()) } else { Err(error) })
}

fn save(path: &Path, write: impl FnOnce(&mut dyn Write) -> anyhow::Result<()>) -> anyhow::Result<()> {
    // A device or a pipe must be written to, not replaced.
    if path.exists() && !path.is_file() {
        return write(&mut std::fs::File::create(path)?);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let create = |partial: &Path| std::fs::File::create_new(partial);
    let mut file =
        tempfile::Builder::new().suffix(".partial").make_in(path.parent().unwrap_or(&path), create)?;
    write(file.as_file_mut())?;
    Ok(file.persist(path).map(drop).map_err(|failed| failed.error)?)
}

fn copy(mut answer: impl Read, out: &mut dyn Write) -> anyhow::Result<()> {
    let mut chunk = vec![0; 256 << 10];
    loop {
        match answer.read(&mut chunk).context(CUT_SHORT)? {
            0 => return Ok(out.flush()?),
            length => out.write_all(&chunk[..length])?,
        }
    }
}

type Row = indexmap::IndexMap<String, serde_json::Value>;

fn write_table(answer: impl Read, out: &mut dyn Write) -> anyhow::Result<()> {
    let mut rows = serde_json::Deserializer::from_reader(io::BufReader::new(answer)).into_iter::<Row>();
    let first: Vec<Row> = rows.by_ref().take(SIZING_ROWS).try_collect().context(CUT_SHORT)?;
    let Some(names) = first.first().map(|row| row.keys().map(|name| printable(name)).collect_vec()) else {
        eprintln!("No rows.");
        return Ok(());
    };
    let column = |(index, name): (usize, &String)| {
        let cells = first.iter().filter_map(|row| row.get_index(index)).map(|(_, value)| value);
        let width = cells.clone().map(|value| show(value).width()).fold(name.width(), usize::max);
        (width, cells.clone().any(serde_json::Value::is_number))
    };
    let columns = names.iter().enumerate().map(column).collect_vec();
    let mut out = BufWriter::new(out);
    let mut line = |cells: Vec<String>| {
        let mut padded = cells.iter().zip(&columns).map(|(cell, &(width, is_number))| {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            if is_number { padding + cell } else { format!("{cell}{padding}") }
        });
        writeln!(out, "{}", padded.join("  ").trim_end())
    };
    line(names)?;
    for row in first.into_iter().map(Ok).chain(rows) {
        line(row.context(CUT_SHORT)?.values().map(show).collect())?;
    }
    Ok(out.flush()?)
}

fn show(value: &serde_json::Value) -> String {
    match value {
        serde_json::Value::Null => "-".into(),
        serde_json::Value::String(text) => printable(text),
        // Seven significant digits, and every digit before the point.
        _ => match value.as_f64().filter(|number| (1e-4..1e15).contains(&number.abs())) {
            Some(number) => {
                let decimals = (6.0 - number.abs().log10().floor()).max(1.0) as usize;
                format!("{number:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
            }
            None => value.to_string().trim_end_matches(".0").to_owned(),
        },
    }
}

/// A device's text must not be able to drive the terminal.
fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}
