//! The stores under test, behind one interface.

mod access;
pub mod answer;
mod buckets;
pub mod empty_handler;
pub mod export;
mod influxdb;
mod mongo;
mod push_upserts;
mod time_series;
mod victoria_metrics;
mod weir;

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fmt, thread};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use weir_load_tests::{Fleet, Http, Mongod, Process, Reading, Total, Usage, Weir};

use crate::options::Options;
use crate::workload::Workload;
pub use access::Access;
use answer::{Rollup, Scope, Timed};
pub use buckets::Buckets;
use export::Export;

/// Where every target that speaks HTTP takes line protocol. To weir, this database is no tag.
pub const WRITE_PATH: &str = "/write?db=weir";

/// How often a working process's memory is looked at.
pub const SAMPLE_EVERY: Duration = Duration::from_millis(5);

/// The smallest that `mongod` allows.
pub const HISTORY_CACHE_GIB: f64 = 0.25;

const IMPORT_TIMEOUT: Duration = Duration::from_secs(3600);

/// A freshly started, empty store.
pub trait Target: Sync {
    /// Its version, and what the workload's terms, such as "acknowledged" and "stored", mean for it.
    fn describe(&self, workload: Workload) -> Result<String>;

    /// The server that takes the readings.
    fn process(&self) -> &Process;

    fn http(&self) -> Result<&Http>;

    /// Where it takes line protocol in datagrams.
    fn udp_address(&self) -> Result<SocketAddr> {
        bail!("it doesn't listen for UDP")
    }

    /// A request for [`write`](Self::write).
    fn encode(&self, readings: &mut dyn Iterator<Item = Reading<'_>>) -> Result<Vec<u8>> {
        Ok(lines(readings))
    }

    /// Returns once the request is acknowledged.
    fn write(&self, request: &[u8]) -> Result<()> {
        self.post(WRITE_PATH, &[], request)
    }

    /// Being told to wait costs time, but is no failure.
    fn post(&self, path: &str, headers: &[(&str, &str)], request: &[u8]) -> Result<()> {
        let send = || self.http()?.request("POST", path, headers, request);
        let mut response = send()?;
        for _ in 0..600 {
            if !matches!(response.status, 429 | 503) {
                break;
            }
            thread::sleep(Duration::from_millis(100));
            response = send()?;
        }
        response.success().map(drop)
    }

    /// Returns once a CSV file of the fleet is acknowledged, with what the importer used if that is a
    /// program of its own.
    fn import(&self, _: &Fleet, _: &Path) -> Result<Option<Usage>> {
        bail!("it has no CSV import")
    }

    /// Returns once all that was acknowledged is stored.
    fn flush(&self) -> Result<()> {
        Ok(())
    }

    fn stores_readings(&self) -> bool {
        true
    }

    /// Reads back one of the fleet's fields.
    fn total(&self, fleet: &Fleet, field: &str) -> Result<Total>;

    /// Does what its manual advises between loading history and querying it.
    fn prepare_for_queries(&self) -> Result<()> {
        Ok(())
    }

    /// Statistics for each of the fleet's hours and fields, for each sensor in `scope`.
    fn hourly(&self, _: &Fleet, _: Scope) -> Result<Timed<Rollup>> {
        bail!("it takes no queries")
    }

    /// The same for each day, of a location's sensors together. Only weir is asked.
    fn daily(&self, _: &Fleet, _: Scope) -> Result<Option<Timed<Rollup>>> {
        Ok(None)
    }

    fn exports(&self, _: &Fleet, _: Scope) -> Vec<Export> {
        Vec::new()
    }

    /// Says whether it did. Only weir does.
    fn restart(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Set for a store too slow to be sent a whole bulk load.
    fn time_limit(&self) -> Option<Duration> {
        None
    }

    /// The MongoDB behind weir.
    fn buckets(&self) -> Option<&Buckets> {
        None
    }

    /// weir and its `mongod`, for a workload that stops them.
    fn servers(&mut self) -> Option<(&mut Weir, &mut Mongod)> {
        None
    }
}

pub fn lines(readings: &mut dyn Iterator<Item = Reading<'_>>) -> Vec<u8> {
    let mut body = Vec::new();
    readings.for_each(|reading| reading.write_line(&mut body));
    body.shrink_to_fit();
    body
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Kind {
    Weir,
    WeirPacked,
    VictoriaMetrics,
    Influxdb,
    TimeSeries,
    PushUpserts,
    EmptyHandler,
}

impl Kind {
    pub fn is_weir(self) -> bool {
        matches!(self, Self::Weir | Self::WeirPacked)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Weir => "weir",
            Self::WeirPacked => "weir, packed",
            Self::VictoriaMetrics => "VictoriaMetrics",
            Self::Influxdb => "InfluxDB",
            Self::TimeSeries => "MongoDB time series",
            Self::PushUpserts => "`$push` upserts",
            Self::EmptyHandler => "empty handler",
        })
    }
}

pub struct Launcher {
    weir: Option<weir::Program>,
    time_series_limit: Duration,
    pub access: Access,
}

impl Launcher {
    /// Finds every program and builds weir, so that nothing is missed halfway through the runs.
    pub fn prepare(options: &Options) -> Result<Self> {
        for kind in &options.targets {
            match kind {
                Kind::EmptyHandler => {}
                Kind::Weir | Kind::WeirPacked | Kind::TimeSeries | Kind::PushUpserts => {
                    drop(::weir::store::local::program()?)
                }
                Kind::VictoriaMetrics => drop(victoria_metrics::version()?),
                Kind::Influxdb => drop(influxdb::version()?),
            }
        }
        let wants_weir = options.targets.iter().any(|&kind| kind.is_weir() || kind == Kind::PushUpserts);
        let weir = wants_weir.then(|| weir::prepare(options)).transpose()?;
        Ok(Self {
            access: Access::new(options, weir.as_ref())?,
            weir,
            time_series_limit: Duration::from_secs(options.time_series_seconds),
        })
    }

    pub fn start(&self, kind: Kind, workload: Workload) -> Result<Box<dyn Target>> {
        let access = if workload == Workload::Posts { &self.access } else { &Access::default() };
        let weir = || {
            let program = self.weir.clone().context("weir wasn't built")?;
            weir::WeirAndMongod::start(program, kind == Kind::WeirPacked, workload, access)
        };
        Ok(match kind {
            Kind::Weir | Kind::WeirPacked => Box::new(weir()?),
            Kind::VictoriaMetrics => Box::new(victoria_metrics::VictoriaMetrics::start(workload, access)?),
            Kind::Influxdb => Box::new(influxdb::Influxdb::start()?),
            Kind::TimeSeries => Box::new(time_series::TimeSeries::start(self.time_series_limit)?),
            Kind::PushUpserts => Box::new(push_upserts::PushUpserts(weir()?)),
            Kind::EmptyHandler => Box::new(empty_handler::EmptyHandler::start()?),
        })
    }
}

/// What a short command prints.
fn stdout_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("can't run {command:?}"))?;
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn install_hint(package: &str) -> String {
    format!("install it (`apt-get install {package}`), or leave it out with --targets")
}

fn with_query(path: &str, pairs: &[(&str, &str)]) -> String {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    format!("{path}?{query}")
}
