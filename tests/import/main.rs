//! `weir import` against a real server.

mod conflicts;
mod delivery;
mod formats;
mod headers;
mod influx;
mod loggers;
mod questions;
#[path = "../support/mod.rs"]
mod support;
mod tables;
mod tokens;
mod workbooks;

use std::process::Command;

use anyhow::{Result, ensure};
use support::{PROGRAM, Site};

struct Outcome {
    succeeded: bool,
    /// Standard output, and then standard error.
    text: String,
}

impl Outcome {
    #[track_caller]
    fn says(&self, succeeded: bool, phrases: &[&str]) {
        assert_eq!(self.succeeded, succeeded, "{}", self.text);
        for phrase in phrases {
            assert!(self.text.contains(phrase), "no {phrase:?} in:\n{}", self.text);
        }
    }
}

/// Imports files of these names and contents. `flags` are separated by spaces.
fn import(url: &str, files: &[(&str, &[u8])], flags: &str) -> Result<Outcome> {
    let dir = tempfile::tempdir()?;
    let mut command = Command::new(PROGRAM);
    command.current_dir(&dir).args(["import", "--url", url]).args(flags.split_whitespace());
    for (name, contents) in files {
        std::fs::write(dir.path().join(name), contents)?;
        command.arg(name);
    }
    let output = command.output()?;
    Ok(Outcome {
        succeeded: output.status.success(),
        text: String::from_utf8([output.stdout, output.stderr].concat())?,
    })
}

impl Site {
    fn start_with_config(toml: &str) -> Result<Self> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, toml)?;
        Self::start_with(|weir| weir.arg("--config").arg(file.path().display().to_string()))
    }

    fn import(&self, contents: impl AsRef<[u8]>, flags: &str) -> Result<Outcome> {
        import(&self.url(), &[("file", contents.as_ref())], flags)
    }

    /// A sensor's values, each as `time field=value`, with `@location` if it has one.
    fn values(&self, sensor: &str) -> Result<Vec<String>> {
        let sensor: String = form_urlencoded::byte_serialize(sensor.as_bytes()).collect();
        let rows = self.rows(&format!("/v1/readings?sensor={sensor}&from=1980-01-01T00:00:00Z"))?;
        let show = |row: &serde_json::Value| {
            let text = |key: &str| row[key].as_str().unwrap_or_default();
            let value = row["value"].as_f64().map_or(row["value"].to_string(), |number| number.to_string());
            let at = if text("location").is_empty() { "" } else { " @" };
            format!(
                "{} {}={value}{at}{}",
                text("time").trim_end_matches('Z'),
                text("field"),
                text("location")
            )
        };
        Ok(rows.iter().map(show).collect())
    }

    /// Imports a file without refusals, and checks all that its sensor then has.
    fn check(
        &self,
        sensor: &str,
        contents: impl AsRef<[u8]>,
        flags: &str,
        expected: &[&str],
    ) -> Result<Outcome> {
        let outcome = self.import(contents, flags)?;
        let values = self.values(sensor)?;
        ensure!(outcome.succeeded && values == expected, "{sensor} has {values:#?} after:\n{}", outcome.text);
        Ok(outcome)
    }
}
