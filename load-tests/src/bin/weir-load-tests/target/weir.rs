//! weir, with a `mongod` to itself.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;
use weir_load_tests::{Fleet, Http, Mongod, Process, Total, Usage, Weir, WeirBuilder};

use super::answer::{Rollup, STATISTICS, Scope, Timed, bare_field, list, number, rfc3339_ms, text};
use super::export::{Export, Shape};
use super::{
    Access, Buckets, HISTORY_CACHE_GIB, IMPORT_TIMEOUT, SAMPLE_EVERY, Target, mongo, stdout_of, with_query,
};
use crate::options::Options;
use crate::workload::Workload;

const SECRET_VARIABLE: &str = "WEIR_AUTH_SECRET";

#[derive(Clone)]
pub struct Program {
    path: PathBuf,
    builder: WeirBuilder,
    /// Its version and settings.
    label: String,
}

impl Program {
    pub fn token(&self, secret: &str, role: &str) -> Result<String> {
        let mut command = Command::new(&self.path);
        command.args(["token", "--role", role]).env_clear().env(SECRET_VARIABLE, secret);
        let token = stdout_of(command.stderr(Stdio::inherit()))?;
        ensure!(!token.is_empty(), "weir made no token");
        Ok(token)
    }

    fn with(self, name: &str, value: &str) -> Self {
        Self {
            builder: self.builder.env(name, value),
            label: format!("{}, `{name}={value}`", self.label),
            ..self
        }
    }
}

pub fn prepare(options: &Options) -> Result<Program> {
    let path = options.weir.clone().map_or_else(build, Ok)?;
    let label = stdout_of(Command::new(&path).arg("--version"))?;
    let program = Program { builder: Weir::builder(&path), path, label };
    Ok(options.weir_env.iter().fold(program, |program, (name, value)| program.with(name, value)))
}

fn build() -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--package", "weir-ingest", "--bin", "weir"]);
    cargo.arg("--message-format=json-render-diagnostics");
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).stderr(Stdio::inherit());
    // `cargo run` sets these, and build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    stdout_of(&mut cargo)?
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("weir didn't build")
}

pub struct WeirAndMongod {
    weir: Weir,
    http: Http,
    pub buckets: Buckets,
    program: Program,
    is_packed: bool,
}

impl WeirAndMongod {
    pub fn start(mut program: Program, is_packed: bool, workload: Workload, access: &Access) -> Result<Self> {
        let mongod = match workload {
            Workload::History => {
                Mongod::start_with(&["--wiredTigerCacheSizeGB", &HISTORY_CACHE_GIB.to_string()])
            }
            _ => Mongod::start(),
        }?;
        if is_packed {
            program = program.with("WEIR_STORE_SAMPLES", "packed");
        }
        let mut builder = program.builder.clone().mongodb_uri(mongod.uri());
        if let Some(certificate) = &access.certificate {
            builder = builder.env("WEIR_TLS_CERTIFICATE", certificate.certificate_file());
            builder = builder.env("WEIR_TLS_KEY", certificate.key_file());
        }
        if let Some(tokens) = &access.tokens {
            builder = builder.env(SECRET_VARIABLE, &tokens.secret);
        }
        let weir = builder.start()?;
        Ok(Self {
            http: access.client(weir.http()),
            weir,
            buckets: Buckets::new(mongod)?,
            program,
            is_packed,
        })
    }

    /// `group` is the column that says whose statistics a row holds.
    fn rollup(&self, path: &str, group: &str) -> Result<Timed<Rollup>> {
        Timed::get(&self.http, path)?.decode(|response| {
            let (answer, mut rollup) = (response.json()?, Rollup::default());
            for row in list(&answer["rows"])? {
                let name = text(&row[group])?;
                let name = name.split_once("sensor=").map_or(name, |(_, tag)| tag);
                let (field, time_ms) = (bare_field(text(&row["field"])?), rfc3339_ms(&row["time"])?);
                for statistic in STATISTICS {
                    rollup.set(name, field, time_ms, statistic, number(&row[statistic])?)?;
                }
            }
            Ok(rollup)
        })
    }
}

impl Target for WeirAndMongod {
    fn describe(&self, workload: Workload) -> Result<String> {
        if workload == Workload::Queries {
            return Ok(format!(
                "{}, on MongoDB {}: `/v1/buckets` as JSON, which has `first` and `last` too. It is restarted \
                 before each export, and extra memory leaves out `mongod`. Of Parquet, only the number of \
                 rows is checked.",
                self.program.label,
                self.buckets.version()?
            ));
        }
        Ok(format!(
            "{}, on MongoDB {}. Acknowledged: synced to its log. Stored: `/v1/flush` has answered, \
             so everything is in MongoDB's journal. CPU and memory include `mongod`.",
            self.program.label,
            self.buckets.version()?
        ))
    }

    fn process(&self) -> &Process {
        self.weir.process()
    }

    fn http(&self) -> Result<&Http> {
        Ok(&self.http)
    }

    fn udp_address(&self) -> Result<SocketAddr> {
        Ok(self.weir.udp_address())
    }

    fn import(&self, _: &Fleet, file: &Path) -> Result<Option<Usage>> {
        let mut command = Command::new(&self.program.path);
        command.arg("import").arg(file).arg("--url").arg(format!("http://{}", self.http.address()));
        let dir = TempDir::with_prefix("weir-import-")?;
        let mut importer = Process::spawn(command, dir.path())?;
        let (start, mut used) = (Instant::now(), None);
        // Its usage can be read only until it exits.
        while let Ok(usage) = importer.usage() {
            ensure!(start.elapsed() < IMPORT_TIMEOUT, "the import took over {IMPORT_TIMEOUT:?}");
            used = Some(usage);
            thread::sleep(SAMPLE_EVERY);
        }
        let status = importer.wait()?;
        ensure!(status.success(), "the import ended with {status}\n{}", importer.tail());
        Ok(used)
    }

    fn flush(&self) -> Result<()> {
        self.http.post("/v1/flush", [])?.success().map(drop)
    }

    fn total(&self, _: &Fleet, field: &str) -> Result<Total> {
        ensure!(!self.is_packed || self.buckets.are_packed()?, "this weir didn't pack its buckets");
        self.buckets.total(field)
    }

    fn buckets(&self) -> Option<&Buckets> {
        Some(&self.buckets)
    }

    fn servers(&mut self) -> Option<(&mut Weir, &mut Mongod)> {
        Some((&mut self.weir, &mut self.buckets.mongod))
    }

    fn prepare_for_queries(&self) -> Result<()> {
        mongo::checkpoint(&self.buckets.mongod)
    }

    fn hourly(&self, fleet: &Fleet, scope: Scope) -> Result<Timed<Rollup>> {
        self.rollup(&selecting("/v1/buckets", fleet, scope), "sensor")
    }

    fn daily(&self, fleet: &Fleet, scope: Scope) -> Result<Option<Timed<Rollup>>> {
        self.rollup(&(selecting("/v1/buckets", fleet, scope) + "&step=1d&by=location"), "location").map(Some)
    }

    fn exports(&self, fleet: &Fleet, scope: Scope) -> Vec<Export> {
        let path = selecting("/v1/readings", fleet, scope);
        let formats = [
            ("json", Shape::JsonRows),
            ("ndjson", Shape::JsonRows),
            ("csv", Shape::Csv),
            ("parquet", Shape::Parquet),
        ];
        formats
            .map(|(format, shape)| Export { format, path: format!("{path}&format={format}"), shape })
            .into()
    }

    fn restart(&mut self) -> Result<bool> {
        self.weir.terminate()?;
        self.weir.restart().map(|()| true)
    }
}

fn selecting(path: &str, fleet: &Fleet, scope: Scope) -> String {
    let (key, name) = match scope {
        Scope::Sensor(reading) => ("sensor", Buckets::sensor_name(&reading)),
        Scope::Location(reading) => ("location", reading.location().to_owned()),
    };
    let [from, to] = [fleet.start_ms(), fleet.end_ms()].map(|ms| ms.to_string());
    with_query(path, &[(key, &name), ("from", &from), ("to", &to)])
}
