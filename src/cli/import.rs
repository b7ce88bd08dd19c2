//! `weir import`: stages every file, has the server compare it with stored data, and then writes it.

mod responses;
mod uploader;

use std::io::Write;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, anyhow, bail, ensure};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use itertools::Itertools;

use super::client::Server;
use super::config;
use crate::decode::json::mapping::Mapping;
use crate::import::conflict::ConflictPolicy;
use crate::import::protocol::{
    COMPARE_PATH, DecodeSettings, MAX_PROBE_SENSORS, ProbeRequest, VALIDATE_PATH, WRITE_PATH,
};
use crate::import::staging::spool::SpoolWriter;
use crate::import::staging::{StagedReadings, TimeRanges};
use crate::import::{Import, Options};
use uploader::{RequestError, Uploader};

const NO_SERVER: &str = "no server answers at --url";

#[derive(clap::Args)]
pub struct Args {
    /// CSV and its relatives, JSON, JSON Lines or line protocol, gzipped or not; a workbook; weir's Parquet; - is
    /// standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    options: Options,
    /// What to do where two rows, or a row and stored data, differ for one sensor, field and time
    #[arg(long, value_name = "ACTION", value_enum, default_value_t)]
    on_conflict: ConflictPolicy,
    /// Report what the import would do, and write nothing
    #[arg(long)]
    dry_run: bool,
}

/// What is known about the stored data that an import would meet.
#[derive(Clone, Copy, PartialEq)]
enum Comparison {
    /// There is none, so every value is new.
    EmptyRange,
    /// The reports have the counts, and the spool only what is to be written.
    Done,
    Skipped {
        reason: &'static str,
    },
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {percent}%, {eta} left {msg}")?;
    let progress = ProgressBar::new(0).with_style(style);
    let uploader = Uploader::new(&args.server, progress.clone());
    let prepared = prepare_import(args, &uploader, &progress);
    progress.finish_and_clear();
    let (names, mut staged, comparison) =
        prepared.map_err(|error| anyhow!("{error:#}. Nothing was written."))?;

    let changed_count: u64 = staged.reports.iter().map(|report| report.values.changed).sum();
    let is_stopped = args.on_conflict == ConflictPolicy::Stop && changed_count > 0;
    let path = match comparison {
        _ if !args.dry_run => (!is_stopped).then_some(WRITE_PATH),
        Comparison::Done | Comparison::Skipped { reason: NO_SERVER } => None,
        _ => Some(VALIDATE_PATH),
    };
    if let Some(path) = path {
        let StagedReadings { spool, reports, .. } = &mut staged;
        let sent = uploader.send_spool(path, "writing", spool, |chunk, response| {
            let report = &mut reports[chunk.input_index];
            let accepted_count = responses::record_write(&chunk, response, report)?;
            report.values.new += if comparison == Comparison::EmptyRange { accepted_count } else { 0 };
            Ok(())
        });
        progress.finish_and_clear();
        sent.context("the import did not reach its end; it is safe to import again")?;
    }

    let uncompared_reason = if let Comparison::Skipped { reason } = comparison { Some(reason) } else { None };
    for (name, report) in names.iter().zip(&staged.reports) {
        let dry_run = if args.dry_run { " (dry run: nothing was written)" } else { "" };
        // The import is complete whether or not anyone reads the report.
        _ = write!(
            std::io::stdout(),
            "{name}{dry_run}\n{}",
            report.format(args.on_conflict, is_stopped, uncompared_reason)
        );
    }
    ensure!(
        !is_stopped,
        "{} of the values would overwrite a stored value or undo a deletion; pass --on-conflict keep to add only the \
         new ones, or --on-conflict replace to write them all. Nothing was written.",
        HumanCount(changed_count)
    );
    let refused: u64 = staged.reports.iter().map(|report| report.refusals.lines.count).sum();
    ensure!(refused == 0, "{refused} {} refused", if refused == 1 { "row was" } else { "rows were" });
    Ok(())
}

/// Does all that comes before the first write. Returns the inputs' names first.
fn prepare_import(
    args: &Args,
    uploader: &Uploader,
    progress: &ProgressBar,
) -> anyhow::Result<(Vec<String>, StagedReadings, Comparison)> {
    let open_file =
        |path: &PathBuf| Import::open(path, &args.options).with_context(|| path.display().to_string());
    let mut imports: Vec<Import> = args.files.iter().map(open_file).flatten_ok().try_collect()?;
    if imports.iter().any(Import::needs_server_settings) {
        let settings = Rc::new(fetch_settings(args, uploader)?);
        imports.iter_mut().for_each(|import| import.settings = settings.clone());
    }
    let mut staged = StagedReadings::read(&mut imports, args.on_conflict, progress)?;
    args.options.naming.missing.iter().try_for_each(|rule| rule.check_matched())?;
    let names = imports.into_iter().map(|import| import.name).collect();
    let comparison = compare_with_stored(args, uploader, &mut staged)?;
    Ok((names, staged, comparison))
}

/// A dry run without a server assumes the default configuration.
fn fetch_settings(args: &Args, uploader: &Uploader) -> anyhow::Result<DecodeSettings> {
    let mapping_name = args.options.mapping.as_deref();
    match uploader.fetch_settings(mapping_name) {
        Err(RequestError::Unreachable(error)) if args.dry_run => {
            let configured_name = mapping_name.filter(|name| *name != "senml");
            let mapping = configured_name.map(|name| find_default_mapping(name).ok_or(error)).transpose()?;
            Ok(DecodeSettings { mapping, ..DecodeSettings::default() })
        }
        fetched => Ok(fetched?),
    }
}

fn find_default_mapping(name: &str) -> Option<Mapping> {
    toml::from_str::<toml::Value>(config::DEFAULTS).ok()?.get("mappings")?.get(name)?.clone().try_into().ok()
}

fn compare_with_stored(
    args: &Args,
    uploader: &Uploader,
    staged: &mut StagedReadings,
) -> anyhow::Result<Comparison> {
    // With `replace` the comparison only informs, so a write to the log doesn't wait for MongoDB.
    let is_required = args.on_conflict != ConflictPolicy::Replace;
    match probe_range(uploader, &staged.ranges, is_required) {
        Ok(true) if !args.dry_run => return Ok(Comparison::EmptyRange),
        Ok(_) => {}
        Err(RequestError::Unreachable(_)) if args.dry_run => {
            return Ok(Comparison::Skipped { reason: NO_SERVER });
        }
        Err(RequestError::Forbidden(error)) if is_required => bail!(
            "the import can't be compared with stored data: {error}; pass --on-conflict replace to write without \
             comparing, or use a token with the admin role"
        ),
        Err(RequestError::Forbidden(_)) => return Ok(Comparison::Skipped { reason: "the token can't read" }),
        Err(RequestError::Busy(_)) if !is_required => {
            return Ok(Comparison::Skipped { reason: "the server can't query now" });
        }
        Err(error) => return Err(error.into()),
    }
    let (mut spool, mut to_write) =
        (std::mem::take(&mut staged.spool).partition_by_sensor()?, SpoolWriter::new(1));
    uploader.send_spool(COMPARE_PATH, "comparing", &mut spool, |chunk, response| {
        let report = &mut staged.reports[chunk.input_index];
        responses::record_comparison(
            &chunk,
            response,
            args.on_conflict,
            report,
            (!args.dry_run).then_some(&mut to_write),
        )
    })?;
    staged.spool = to_write.finish()?;
    Ok(Comparison::Done)
}

/// Returns true if the server has nothing for the import's sensors in its time range.
fn probe_range(uploader: &Uploader, ranges: &TimeRanges, waits_if_busy: bool) -> Result<bool, RequestError> {
    let probe_sensors = |sensors: &[&str]| {
        let (first_ms, last_ms) = (ranges.overall.first_ms, ranges.overall.last_ms);
        uploader.probe(
            &ProbeRequest { sensors: sensors.iter().map(|&name| name.into()).collect(), first_ms, last_ms },
            waits_if_busy,
        )
    };
    // With too many sensors to list, the request only shows whether the token can read.
    let Some(sensors) = ranges.list_sensors() else { return probe_sensors(&[]).map(|_| false) };
    sensors
        .chunks(MAX_PROBE_SENSORS)
        .map(probe_sensors)
        .process_results(|mut results| results.all(|is_empty| is_empty))
}
