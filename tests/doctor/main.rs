//! `weir doctor`, against a real `mongod` with each mistake staged.

#[path = "../support/clock.rs"]
mod clock;
mod installation;
mod mistakes;
mod server;
#[path = "../support/mod.rs"]
mod support;

use std::process::Command;

use anyhow::Result;
use serde_json::Value;
use tempfile::TempDir;

/// What one run printed.
struct Diagnosis {
    text: String,
    succeeded: bool,
}

/// Runs in an empty directory, and leaves it empty.
fn doctor(arguments: &[&str]) -> Result<Diagnosis> {
    run_doctor(Command::new(support::PROGRAM).arg("doctor").args(arguments))
}

fn run_doctor(command: &mut Command) -> Result<Diagnosis> {
    let dir = TempDir::new()?;
    let output = command.current_dir(&dir).output()?;
    assert_eq!(dir.path().read_dir()?.count(), 0);
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    Ok(Diagnosis { text, succeeded: output.status.success() })
}

fn diagnose(uri: &str, arguments: &[&str]) -> Result<Diagnosis> {
    doctor(&[&["--json", "--mongodb-uri", uri], arguments].concat())
}

impl Diagnosis {
    fn findings(&self) -> Vec<Value> {
        let report = serde_json::Deserializer::from_str(&self.text).into_iter::<Value>().next();
        let report = report.and_then(Result::ok).unwrap_or_else(|| panic!("{}", self.text));
        report["findings"].as_array().unwrap().clone()
    }

    /// The text and remedy of each finding of a check and level.
    fn of(&self, check: &str, level: &str) -> Vec<String> {
        let found = self.findings().into_iter().filter(|it| it["check"] == check && it["level"] == level);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        found.map(|it| text(&it["text"]) + "\n" + &text(&it["remedy"])).collect()
    }

    /// Some finding of this check and level has all of `phrases`.
    #[track_caller]
    fn has(&self, check: &str, level: &str, phrases: &[&str]) {
        let found = self.of(check, level).iter().any(|it| phrases.iter().all(|phrase| it.contains(phrase)));
        assert!(found, "no {level} of {check} with {phrases:?} in {}", self.text);
    }

    /// These are the checks of all the errors and warnings, and the exit status agrees.
    #[track_caller]
    fn faults(&self, checks: &[&str]) {
        let faults =
            self.findings().into_iter().filter(|it| it["level"] == "error" || it["level"] == "warning");
        // The machine's disk may really be nearly full.
        let (disk, faults): (Vec<_>, Vec<_>) =
            faults.partition(|it| it.to_string().contains("disk would fill"));
        assert_eq!(Vec::from_iter(faults.iter().map(|it| &it["check"])), checks, "{}", self.text);
        assert_eq!(self.succeeded, checks.is_empty() && disk.is_empty(), "{}", self.text);
    }
}
