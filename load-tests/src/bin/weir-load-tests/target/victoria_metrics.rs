//! Single-node VictoriaMetrics.

use std::fs::File;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;
use ureq::Agent;
use weir_load_tests::{Fleet, HOUR_MS, Http, MEASUREMENT, Process, Total, Usage, free_address};

use super::answer::{Rollup, STATISTICS, Scope, Timed, bare_field, list, mean_as_avg, number, text};
use super::export::{Export, Shape};
use super::{Access, IMPORT_TIMEOUT, Target, install_hint, stdout_of, with_query};
use crate::workload::Workload;

const PROGRAM: &str = "victoria-metrics";

pub fn version() -> Result<String> {
    let version = stdout_of(Command::new(PROGRAM).arg("-version")).with_context(|| install_hint(PROGRAM))?;
    if !version.is_empty() {
        return Ok(version);
    }
    // Debian's build doesn't know its own version.
    let packaged = stdout_of(Command::new("dpkg-query").args(["-Wf", "${Version}", PROGRAM]));
    Ok(packaged.unwrap_or_default())
}

pub struct VictoriaMetrics {
    process: Process,
    http: Http,
    udp_address: SocketAddr,
    _dir: TempDir,
}

impl VictoriaMetrics {
    pub fn start(workload: Workload, access: &Access) -> Result<Self> {
        let dir = TempDir::with_prefix("victoria-metrics-")?;
        let http = access.client(&Http::new(free_address()?));
        let mut command = Command::new(PROGRAM);
        command.arg("-storageDataPath").arg(dir.path().join("data"));
        command.arg(format!("-httpListenAddr={}", http.address()));
        // These only lift limits on how old the readings are and on reading them all back.
        command.args([
            "-retentionPeriod=30y",
            "-search.maxUniqueTimeseries=100000000",
            "-search.maxQueryDuration=5m",
            "-search.latencyOffset=0s",
        ]);
        if let Some(certificate) = &access.certificate {
            command.args(["-tls", "-tlsCertFile", &certificate.certificate_file()]);
            command.args(["-tlsKeyFile", &certificate.key_file()]);
        }
        let udp_address = free_address()?;
        if workload == Workload::Udp {
            command.arg(format!("-influxListenAddr={udp_address}"));
        }
        let mut process = Process::spawn(command, dir.path())?;
        process.wait_until_ready(|_| http.get("/health").ok()?.success().ok())?;
        Ok(Self { process, http, udp_address, _dir: dir })
    }

    fn over_all_time(&self, function: &str, fleet: &Fleet, field: &str) -> Result<f64> {
        // A window leaves out its start.
        let window_s = (fleet.end_ms() - fleet.start_ms()) / 1000 + 1;
        let query = format!("sum({function}({MEASUREMENT}_{field}[{window_s}s]))");
        let time = (fleet.end_ms() / 1000).to_string();
        let pairs = [("query", &*query), ("time", &time), ("nocache", "1")];
        let answer = self.http.get(&with_query("/api/v1/query", &pairs))?.success()?.json()?;
        Ok(answer["data"]["result"][0]["value"][1].as_str().unwrap_or("0").parse()?)
    }
}

impl Target for VictoriaMetrics {
    fn describe(&self, workload: Workload) -> Result<String> {
        if workload == Workload::Queries {
            return Ok(format!(
                "VictoriaMetrics {}, after a forced merge: one `aggr_over_time` with `nocache=1`, as JSON. \
                 Its ndjson has an array of values on each line, where weir's has one value.",
                version()?
            ));
        }
        Ok(format!(
            "VictoriaMetrics {}. Acknowledged: in memory. Stored: `/internal/force_flush` has \
             answered, so queries see everything; it reaches the disk later, which isn't timed.",
            version()?
        ))
    }

    fn process(&self) -> &Process {
        &self.process
    }

    fn http(&self) -> Result<&Http> {
        Ok(&self.http)
    }

    fn udp_address(&self) -> Result<SocketAddr> {
        Ok(self.udp_address)
    }

    /// It can't be told of a header row, but passes over it as a bad one.
    fn import(&self, fleet: &Fleet, file: &Path) -> Result<Option<Usage>> {
        let mut format = "1:label:sensor,2:label:location,3:time:rfc3339".to_owned();
        for (column, field) in (4..).zip(fleet.fields()) {
            format += &format!(",{column}:metric:{MEASUREMENT}_{field}");
        }
        let path = with_query("/api/v1/import/csv", &[("format", &format)]);
        // `Http` would hold the whole file in memory.
        let agent =
            Agent::config_builder().proxy(None).timeout_global(Some(IMPORT_TIMEOUT)).build().new_agent();
        agent.post(format!("http://{}{path}", self.http.address())).send(File::open(file)?)?;
        Ok(None)
    }

    fn flush(&self) -> Result<()> {
        self.http.get("/internal/force_flush")?.success().map(drop)
    }

    fn total(&self, fleet: &Fleet, field: &str) -> Result<Total> {
        Ok(Total {
            count: self.over_all_time("count_over_time", fleet, field)? as u64,
            sum: self.over_all_time("sum_over_time", fleet, field)?,
        })
    }

    fn prepare_for_queries(&self) -> Result<()> {
        self.http.get("/internal/force_merge")?.success().map(drop)
    }

    fn hourly(&self, fleet: &Fleet, scope: Scope) -> Result<Timed<Rollup>> {
        let functions = STATISTICS.map(|statistic| format!("{}_over_time", mean_as_avg(statistic)));
        // This reads the samples once for all the functions. A window has its end and not its start,
        // which the offset turns round.
        let query = format!(
            r#"aggr_over_time(("{}"), {}[1h] offset 1ms) keep_metric_names"#,
            functions.join(r#"", ""#),
            selector(scope)
        );
        let [start, end] = [fleet.start_ms() + HOUR_MS, fleet.end_ms()].map(|ms| (ms / 1000).to_string());
        let pairs = [("query", &*query), ("start", &start), ("end", &end), ("step", "1h"), ("nocache", "1")];
        Timed::get(&self.http, &with_query("/api/v1/query_range", &pairs))?.decode(|response| {
            let (answer, mut rollup) = (response.json()?, Rollup::default());
            for series in list(&answer["data"]["result"])? {
                let label = |name| text(&series["metric"][name]);
                let (sensor, field, function) =
                    (label("sensor")?, bare_field(label("__name__")?), label("rollup")?);
                let asked = functions.iter().position(|asked| asked == function);
                let statistic = asked.map_or(function, |index| STATISTICS[index]);
                for point in list(&series["values"])? {
                    let time_ms = (number(&point[0])? * 1e3).round() as i64 - HOUR_MS;
                    rollup.set(sensor, field, time_ms, statistic, text(&point[1])?.parse()?)?;
                }
            }
            Ok(rollup)
        })
    }

    fn exports(&self, fleet: &Fleet, scope: Scope) -> Vec<Export> {
        let selector = selector(scope);
        let [start, end] = [fleet.start_ms(), fleet.end_ms()].map(|ms| (ms / 1000).to_string());
        let pairs = [("match[]", &*selector), ("start", &start), ("end", &end)];
        let columns = "&format=sensor,location,__timestamp__:rfc3339,__name__,__value__";
        vec![
            Export { format: "ndjson", path: with_query("/api/v1/export", &pairs), shape: Shape::JsonSeries },
            Export {
                format: "csv",
                path: with_query("/api/v1/export/csv", &pairs) + columns,
                shape: Shape::Csv,
            },
        ]
    }
}

fn selector(scope: Scope) -> String {
    let (tag, name) = scope.tag();
    format!(r#"{{{tag}="{name}"}}"#)
}
