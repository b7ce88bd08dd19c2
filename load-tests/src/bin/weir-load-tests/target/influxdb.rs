//! InfluxDB 1.x.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;
use weir_load_tests::{Fleet, Http, MEASUREMENT, Process, Total, free_address};

use super::answer::{Rollup, Scope, Timed, columns, list, number, text};
use super::{Target, install_hint, stdout_of, with_query};
use crate::workload::Workload;

const PROGRAM: &str = "influxd";

pub fn version() -> Result<String> {
    let line = stdout_of(Command::new(PROGRAM).arg("version")).with_context(|| install_hint("influxdb"))?;
    Ok(line.split(' ').nth(1).unwrap_or_default().trim_start_matches('v').to_owned())
}

pub struct Influxdb {
    process: Process,
    http: Http,
    _dir: TempDir,
}

impl Influxdb {
    pub fn start() -> Result<Self> {
        let dir = TempDir::with_prefix("influxdb-")?;
        let http = Http::new(free_address()?);
        let (http_address, backup_address) = (http.address(), free_address()?);
        // Debian renamed the reporting key, so both spellings are here. The rest spares it work
        // that the others don't do, and lifts limits that a large fleet would meet. It compacts
        // once writes have stopped for seconds, not hours, so that queries find it at its best.
        let config = format!(
            r#"
            reporting-disabled = true
            reporting-enabled = false
            bind-address = "{backup_address}"
            [meta]
            dir = "meta"
            [data]
            dir = "data"
            wal-dir = "wal"
            cache-snapshot-write-cold-duration = "10s"
            compact-full-write-cold-duration = "10s"
            cache-max-memory-size = 0
            max-series-per-database = 0
            max-values-per-tag = 0
            [coordinator]
            write-timeout = "5m"
            [monitor]
            store-enabled = false
            [http]
            bind-address = "{http_address}"
            log-enabled = false
            "#
        );
        fs::write(dir.path().join("influxdb.conf"), config)?;
        let mut command = Command::new(PROGRAM);
        command.args(["run", "-config", "influxdb.conf"]).current_dir(&dir);
        let mut process = Process::spawn(command, dir.path())?;
        process.wait_until_ready(|_| http.get("/ping").ok()?.success().ok())?;
        let influxdb = Self { process, http, _dir: dir };
        influxdb.query("CREATE DATABASE weir")?;
        Ok(influxdb)
    }

    fn query(&self, statement: &str) -> Result<Value> {
        let path = with_query("/query", &[("db", "weir"), ("q", statement)]);
        self.http.post(&path, [])?.success()?.json()
    }
}

impl Target for Influxdb {
    fn describe(&self, workload: Workload) -> Result<String> {
        if workload == Workload::Queries {
            return Ok(format!(
                "InfluxDB {}, fully compacted: one `SELECT` with `GROUP BY time(1h), sensor`, as JSON.",
                version()?
            ));
        }
        Ok(format!(
            "InfluxDB {}, without its request log and self-monitoring. Acknowledged and stored \
             are one: synced to its log, and seen by queries. Later compaction isn't timed.",
            version()?
        ))
    }

    fn process(&self) -> &Process {
        &self.process
    }

    fn http(&self) -> Result<&Http> {
        Ok(&self.http)
    }

    fn total(&self, _: &Fleet, field: &str) -> Result<Total> {
        let answer = self.query(&format!("SELECT count({field}), sum({field}) FROM {MEASUREMENT}"))?;
        let row = &answer["results"][0]["series"][0]["values"][0];
        let (count, sum) =
            row[1].as_u64().zip(row[2].as_f64()).with_context(|| format!("no total in {answer}"))?;
        Ok(Total { count, sum })
    }

    fn hourly(&self, fleet: &Fleet, scope: Scope) -> Result<Timed<Rollup>> {
        let calls: Vec<_> = columns(fleet.fields()).map(|(field, call)| format!("{call}({field})")).collect();
        let ((tag, name), from_ms, to_ms) = (scope.tag(), fleet.start_ms(), fleet.end_ms());
        let statement = format!(
            "SELECT {} FROM {MEASUREMENT} WHERE {tag} = '{name}' AND time >= {from_ms}ms AND time < {to_ms}ms \
             GROUP BY time(1h), sensor",
            calls.join(", ")
        );
        let path = with_query("/query", &[("db", "weir"), ("epoch", "ms"), ("q", &statement)]);
        Timed::get(&self.http, &path)?.decode(|response| {
            let (answer, mut rollup) = (response.json()?, Rollup::default());
            for series in list(&answer["results"][0]["series"]).with_context(|| answer.to_string())? {
                let sensor = text(&series["tags"]["sensor"])?;
                for row in list(&series["values"])? {
                    for (column, (field, statistic)) in (1..).zip(columns(fleet.fields())) {
                        rollup.set(
                            sensor,
                            field,
                            number(&row[0])? as i64,
                            statistic,
                            number(&row[column])?,
                        )?;
                    }
                }
            }
            Ok(rollup)
        })
    }
}
