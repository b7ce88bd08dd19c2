//! The promises that other tests lean on when they stage a fault.

use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use tempfile::TempDir;
use weir_load_tests::mongodb::bson::{Document, doc};
use weir_load_tests::{Mongod, Process, Signal};

fn shell(script: &str, dir: &TempDir) -> Result<Process> {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    Process::spawn(command, dir.path())
}

#[test]
fn a_process_outlives_the_thread_that_started_it_but_not_its_guard() -> Result<()> {
    let dir = TempDir::new()?;
    let mut process = thread::scope(|scope| scope.spawn(|| shell("exec sleep 60", &dir)).join().unwrap())?;
    thread::sleep(Duration::from_millis(100));
    process.signal(Signal::SIGCONT)?;
    let pid = Pid::from_raw(process.pid().try_into()?);
    drop(process);
    assert!(kill(pid, None).is_err());
    Ok(())
}

#[test]
fn an_early_exit_is_reported_with_the_output_of_that_run() -> Result<()> {
    let dir = TempDir::new()?;
    shell("echo earlier", &dir)?.wait()?;
    let mut process = shell("echo no such setting >&2; exit 2", &dir)?;
    let error = process.wait_until_ready(|_| None::<()>).unwrap_err().to_string();
    assert!(error.contains("no such setting") && !error.contains("earlier"), "{error}");
    Ok(())
}

#[test]
fn mongod_answers_only_once_thawed_and_keeps_its_data_when_killed() -> Result<()> {
    let mut mongod = Mongod::start()?;
    let database = mongod.client()?.database("test");
    mongod.freeze()?;
    let insert = doc! { "insert": "kept", "documents": [{}], "writeConcern": { "j": true } };
    let writer = thread::spawn(move || database.run_command(insert).run());
    thread::sleep(Duration::from_millis(500));
    assert!(!writer.is_finished());
    mongod.thaw()?;
    writer.join().unwrap()?;

    mongod.restart()?;
    let kept = mongod.client()?.database("test").collection::<Document>("kept");
    assert_eq!(kept.count_documents(doc! {}).run()?, 1);
    Ok(())
}
