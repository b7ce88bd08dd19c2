//! The Prometheus and Grafana files in config/, against a real weir. Needs `prometheus` and `promtool`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{PROGRAM, Site};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use weir_load_tests::{Http, Process, eventually, free_address, now_ms};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn run(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("running {command:?}"))?;
    let said = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(output.status.success(), "{command:?}: {said}");
    Ok(())
}

/// Something of each kind that weir counts only once it has happened.
fn exercise(weir: &Http) -> Result<()> {
    let readings = json!([
        { "sensor": "pawnee-07", "location": "Pawnee", "turbidity": 80, "state": "ok" },
        { "sensor": "a \"quoted\\ one", "location": "Cimarron", "time": now_ms() - 7_200_000, "turbidity": 90 },
        { "sensor": "stopped-clock", "time": 5, "turbidity": 1 },
    ]);
    assert_eq!(weir.post("/v1/readings", readings.to_string())?.status, 207);
    assert_eq!(weir.post("/write?precision=fortnights", "a value=1")?.status, 400);
    weir.post("/v1/flush", "")?.success()?;
    weir.get("/v1/buckets?sensor=pawnee-07")?.success().map(drop)
}

struct Prometheus {
    http: Http,
    _process: Process,
}

impl Prometheus {
    /// Runs a shipped configuration, hurried, and with each of `replacements` made in it.
    fn start(dir: &Path, configuration: &str, replacements: &[(&str, &str)]) -> Result<Self> {
        let hurry = [(": 15s", ": 1s"), (": 1m", ": 2s"), (": 30s", ": 2s")];
        let text = fs::read_to_string(in_repository(configuration))?;
        let text = hurry.iter().chain(replacements).fold(text, |text, (from, to)| text.replace(from, to));
        let file = dir.join("prometheus.yml");
        fs::write(&file, text)?;
        fs::copy(in_repository("config/prometheus/alerts.yml"), dir.join("alerts.yml"))?;
        run(Command::new("promtool").args(["check", "config"]).arg(&file))?;

        let (address, mut command) = (free_address()?, Command::new("prometheus"));
        command.current_dir(dir).args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address={address}"));
        let (mut process, http) = (Process::spawn(command, dir)?, Http::new(address));
        process.wait_until_ready(|_| http.get("/-/ready").and_then(|it| it.success()).ok())?;
        Ok(Self { http, _process: process })
    }

    fn api(&self, path: &str) -> Result<Value> {
        Ok(self.http.get(&format!("/api/v1/{path}"))?.success()?.json()?["data"].take())
    }

    /// The labels of each result that has a value. A quantile of nothing is NaN.
    fn query(&self, expression: &str) -> Result<Vec<Value>> {
        let encoded: String = form_urlencoded::byte_serialize(expression.as_bytes()).collect();
        let answer = self.api(&format!("query?query={encoded}")).with_context(|| expression.to_owned())?;
        let results = items(&answer["result"]).filter(|it| it["value"][1] != "NaN");
        Ok(results.map(|it| it["metric"].clone()).collect())
    }
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

#[test]
#[ignore = "needs prometheus and promtool"]
fn every_alert_passes_its_test_and_has_advice() -> Result<()> {
    let tests = in_repository("config/prometheus/alerts.test.yml");
    run(Command::new("promtool").args(["test", "rules"]).arg(&tests))?;
    let (tests, advice) =
        (fs::read_to_string(tests)?, fs::read_to_string(in_repository("docs/operations.md"))?);
    let rules = fs::read_to_string(in_repository("config/prometheus/alerts.yml"))?;
    let alerts: Vec<_> = rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    assert!(!alerts.is_empty());
    for alert in alerts {
        assert!(tests.contains(&format!("alertname: {alert}\n")), "{alert} has no test");
        assert!(advice.contains(&format!("`{alert}`")), "docs/operations.md lacks {alert}");
    }
    Ok(())
}

#[test]
#[ignore = "needs prometheus and promtool"]
fn both_pages_of_metrics_pass_promtool() -> Result<()> {
    let (site, dir) = (Site::start()?, TempDir::new()?);
    exercise(site.weir.http())?;
    for path in ["/metrics", "/v1/latest?format=prometheus"] {
        let page = dir.path().join("page");
        fs::write(&page, site.get(path)?.success()?.body)?;
        run(Command::new("promtool").args(["check", "metrics"]).stdin(File::open(page)?))?;
    }
    Ok(())
}

#[test]
#[ignore = "needs prometheus and promtool"]
fn every_dashboard_query_returns_data_and_the_example_alerts_notice() -> Result<()> {
    let (site, dir) = (Site::start()?, TempDir::new()?);
    let target = site.weir.http().address().to_string();
    let prometheus =
        Prometheus::start(dir.path(), "config/prometheus/prometheus.yml", &[("127.0.0.1:8086", &target)])?;

    let dashboard = fs::read_to_string(in_repository("config/grafana/dashboards/weir.json"))?;
    let dashboard: Value = serde_json::from_str(&dashboard)?;
    let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let mut queries: BTreeSet<_> = targets.map(|it| it["expr"].as_str().unwrap().to_owned()).collect();
    assert!(queries.len() > 30);
    for variable in items(&dashboard["templating"]["list"]).filter(|it| it["type"] == "query") {
        let arguments = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
        let (metric, label) = arguments.trim_end_matches(')').split_once(", ").unwrap();
        queries.insert(format!("{metric}{{{label}!=\"\"}}"));
    }
    // A misspelt metric would keep an alert quiet for ever, and its own test wouldn't show it.
    let rules = prometheus.api("rules")?;
    for rule in items(&rules["groups"]).flat_map(|group| items(&group["rules"])) {
        let words = rule["query"].as_str().unwrap().split(|it: char| !it.is_alphanumeric() && it != '_');
        queries.extend(words.filter(|word| word.starts_with("weir_")).map(str::to_owned));
    }

    let variables = [("$instance", ".*"), ("$field", "turbidity"), ("$__rate_interval", "1m")];
    let answered = eventually("every query has data", || {
        exercise(site.weir.http())?;
        for query in queries.clone() {
            let filled =
                variables.iter().fold(query.clone(), |query, (name, value)| query.replace(name, value));
            if !prometheus.query(&filled)?.is_empty() {
                queries.remove(&query);
            }
        }
        std::thread::sleep(std::time::Duration::from_millis(500));
        Ok(queries.is_empty())
    });
    answered.with_context(|| format!("{queries:#?}"))?;

    let pending = |alert| prometheus.query(&format!("ALERTS{{alertname=\"{alert}\"}}"));
    eventually("both alerts are pending", || {
        Ok(!pending("SiteSilent")?.is_empty() && !pending("ValuePastLimit")?.is_empty())
    })?;
    let labels =
        |alert, name| pending(alert).map(|all| Value::from_iter(all.iter().map(|it| it[name].clone())));
    assert_eq!(labels("SiteSilent", "location")?, json!(["cimarron"]));
    assert_eq!(labels("ValuePastLimit", "sensor")?, json!(["pawnee-07"]));
    Ok(())
}

#[test]
#[ignore = "needs prometheus and promtool"]
fn the_compose_files_secrets_let_prometheus_in_and_nobody_else() -> Result<()> {
    let dir = TempDir::new()?;
    let secrets = dir.path().join("secrets");
    ["weir", "prometheus", "grafana"].iter().try_for_each(|it| fs::create_dir_all(secrets.join(it)))?;
    let path = format!("{}:{}", Path::new(PROGRAM).parent().unwrap().display(), std::env::var("PATH")?);
    let make = || {
        run(Command::new("sh")
            .arg(in_repository("config/docker/secrets.sh"))
            .arg(&secrets)
            .env("PATH", &path))?;
        anyhow::Ok([fs::read(secrets.join("weir/secret"))?, fs::read(secrets.join("grafana/password"))?])
    };
    let first = make()?;
    assert_ne!(first[0], first[1]);
    assert_eq!(make()?, first, "a second `up` must keep them");

    let secret_file = secrets.join("weir/secret").display().to_string();
    let site = Site::start_with(|weir| {
        weir.env("WEIR_AUTH_SECRET_FILE", secret_file).env("WEIR_AUTH_UDP_SIGNED", "true")
    })?;
    assert_eq!(site.get("/metrics")?.status, 401);
    let (target, mounted) = (site.weir.http().address().to_string(), format!("{}/", secrets.display()));
    let replacements = [("weir:8086", &*target), ("/secrets/", &*mounted)];
    let prometheus = Prometheus::start(dir.path(), "config/docker/prometheus.yml", &replacements)?;
    eventually("both jobs are up", || Ok(prometheus.query("up == 1")?.len() == 2))
}
