//! What it takes to run weir for others: access, removing data, monitoring, restarts and backups.

mod activation;
mod arrival;
mod backup;
mod browsers;
#[path = "../support/clock.rs"]
mod clock;
mod completions;
mod databases;
mod deletion;
mod exposure;
mod local_password;
mod monitoring;
mod retention;
mod secured_mongodb;
#[path = "../support/mod.rs"]
mod support;
mod tokens;
mod watching;

use std::process::{Command, Output};

use anyhow::{Result, ensure};

const SECRET: &str = "an example secret, long enough to sign with";

/// Runs a command of weir's with no settings but `variables`.
fn run(args: &[&str], variables: &[(&str, &str)]) -> Result<Output> {
    Ok(Command::new(support::PROGRAM).args(args).env_clear().envs(variables.iter().copied()).output()?)
}

fn stdout(output: Output) -> Result<String> {
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

/// Standard output and standard error, whatever the exit status.
fn read_output(output: Output) -> String {
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

fn token_from(secret: &str, flags: &str) -> Result<String> {
    let args: Vec<_> = ["token"].into_iter().chain(flags.split(' ')).collect();
    stdout(run(&args, &[("WEIR_AUTH_SECRET", secret)])?)
}

fn token(flags: &str) -> Result<String> {
    token_from(SECRET, flags)
}
