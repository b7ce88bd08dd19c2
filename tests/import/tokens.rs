//! What an import can compare and write with each token.

use std::process::Command;

use anyhow::Result;

use crate::support::{PROGRAM, Site};

const SECRET: &str = "a secret that is long enough for signing tokens";

/// Returns `--token` with a new token.
fn create_token_flag(flags: &str) -> Result<String> {
    let output =
        Command::new(PROGRAM).arg("token").args(flags.split(' ')).env("WEIR_AUTH_SECRET", SECRET).output()?;
    Ok(format!("--token {}", String::from_utf8(output.stdout)?.trim()))
}

#[test]
fn a_token_that_cannot_read_is_told_which_flag_to_pass() -> Result<()> {
    let site = Site::start_with(|weir| weir.env("WEIR_AUTH_SECRET", SECRET))?;
    let (writer, reader) =
        (create_token_flag("--role write --sensor own")?, create_token_flag("--role read")?);
    let file = "m,sensor=own v=1 1700000000\nm,sensor=other v=1 1700000000\n";
    for flags in ["", "--dry-run", "--on-conflict keep"] {
        site.import(file, &format!("{writer} {flags}"))?
            .says(false, &["--on-conflict replace", "Nothing was written"]);
    }
    for flags in ["--dry-run", ""] {
        let phrases =
            ["line 2: the token may not write", "1 stored, 0 repeated, 1 refused", "the token can't read"];
        site.import(file, &format!("{writer} --on-conflict replace {flags}"))?.says(false, &phrases);
    }
    let table = "sensor,time,m:v\nown,1700000000,1\nother,1700000000,1\n";
    site.import(table, &format!("{reader} --dry-run"))?.says(true, &["1 new, 1 identical"]);
    site.import(table, &reader)?.says(false, &["write role"]);
    Ok(())
}

#[test]
fn a_comparison_shows_nothing_outside_the_scope() -> Result<()> {
    let site = Site::start_with(|weir| weir.env("WEIR_AUTH_SECRET", SECRET))?;
    let stored = "sensor,location,time,v\ns,vault,1700000000,4242\n";
    site.import(stored, &create_token_flag("--role admin")?)?.says(true, &[]);
    for (scope, phrase) in [("--sensor s --location yard", "2 changed"), ("--sensor t", "2 refused")] {
        let guesses = "sensor,time,v\ns,1700000000,1\ns,1700000001,1\n";
        let outcome = site.import(guesses, &create_token_flag(&format!("--role admin {scope}"))?)?;
        outcome.says(false, &[phrase]);
        assert!(!outcome.text.contains("4242") && !outcome.text.contains("vault"), "{}", outcome.text);
    }
    // A read token can't tell an hour at another location from an empty one.
    for (location, phrase) in [("yard", "1 new, 0 identical, 0 changed"), ("vault", "0 new, 1 identical")] {
        let token = create_token_flag(&format!("--role read --location {location}"))?;
        site.import("sensor,time,v\ns,1700000000,4242\n", &format!("{token} --dry-run"))?
            .says(true, &[phrase]);
    }
    Ok(())
}

#[test]
fn an_expiry_is_a_duration_or_a_future_time() -> Result<()> {
    let site = Site::start_with(|weir| weir.env("WEIR_AUTH_SECRET", SECRET))?;
    for expiry in ["1y", "3mo", "2099-12"] {
        let token = create_token_flag(&format!("--role admin --expires {expiry}"))?;
        site.import("sensor,time,v\ns,1700000000,1\n", &token)?.says(true, &[]);
    }
    let output = Command::new(PROGRAM).args(["token", "--role", "read", "--expires", "2020-12"]).output()?;
    assert!(String::from_utf8(output.stderr)?.contains("2020-12-01T00:00:00Z is in the past"));
    Ok(())
}
