//! What the commands share: the syntax of zones, durations and times, and hints for unknown names.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::support::{PROGRAM, Site};

/// Returns the standard output and the standard error of a command that succeeds.
fn run_command(site: &Site, arguments: &str) -> Result<(String, String)> {
    let output = Command::new(PROGRAM).args(arguments.split(' ')).args(["--url", &site.url()]).output()?;
    let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    ensure!(output.status.success(), "{arguments}: {stderr}");
    Ok((stdout, stderr))
}

#[test]
fn a_name_that_matches_nothing_gets_a_hint_with_the_nearest() -> Result<()> {
    let site = Site::start()?;
    for sensor in ["pawnee-07", "laramie-02"] {
        site.send(json!({ "sensor": sensor, "time": 1_700_000_000, "water:temp": 5, "turbidity": 3 }))?;
    }
    let unknown_sensor = "hint: no sensor is named \"pawnee-7\"; the nearest name is \"pawnee-07\"\n";
    let unknown_field = "hint: found no field named \"temp\"; the nearest name is \"water:temp\"\n";
    for (arguments, expected) in [
        ("query --sensor pawnee-7", unknown_sensor),
        ("query readings --sensor laramie-02 --sensor pawnee-7 --format json", unknown_sensor),
        ("delete --sensor pawnee-7 --to now --dry-run", unknown_sensor),
        ("query --field temp", unknown_field),
        ("query readings --sensor pawnee-07 --field turbidity --field temp --layout wide", unknown_field),
        ("delete --sensor pawnee-07 --field temp --to now", unknown_field),
        ("query --sensor pawnee-07 --field turbidity", ""),
        ("query --sensor pawnee-07 --field turbidity --from 2025-01-01", ""),
        ("query --sensor pawnee-07 --field turbidity --by location --layout wide", ""),
    ] {
        assert_eq!(run_command(&site, arguments)?.1, expected, "{arguments}");
    }
    Ok(())
}

#[test]
fn offsets_months_years_and_named_days_work_in_every_flag() -> Result<()> {
    let site = Site::start()?;
    for time in ["2024-01-01T05:00:00Z", "2024-01-01T07:00:00Z", "2024-05-01T00:00:00Z"] {
        site.send(json!({ "sensor": "s", "time": time, "v": 1 }))?;
    }
    site.send(json!({ "sensor": "live", "v": 1 }))?;
    let list_cells = |arguments: &str, columns: std::ops::Range<usize>| {
        let (csv, _) = run_command(&site, arguments)?;
        anyhow::Ok(
            csv.lines()
                .skip(1)
                .map(|line| line.split(',').collect::<Vec<_>>()[columns.clone()].join(" "))
                .collect::<Vec<_>>(),
        )
    };
    let years = ["2023-01-01T00:00:00-06:00 v 1", "2024-01-01T00:00:00-06:00 v 2"];
    assert_eq!(list_cells("query --sensor s --tz -06:00 --step 1y --to today", 2..5)?, years);
    let quarters = ["2024-01-01T00:00:00-06:00 v 1", "2024-04-01T00:00:00-06:00 v 1"];
    assert_eq!(list_cells("query --sensor s --tz -06:00 --step 3mo --from 2024-01", 2..5)?, quarters);
    assert_eq!(list_cells("query readings --from yesterday", 0..1)?, ["live"]);
    assert_eq!(list_cells("query readings --from -3mo", 0..1)?, ["live"]);
    assert_eq!(list_cells("query sensors --stale 1y", 0..1)?, ["s"]);
    let (deleted, _) =
        run_command(&site, "delete --sensor s --tz -06:00 --from 2024-01 --to 2024-02 --dry-run")?;
    assert!(deleted.contains("1 value"), "{deleted}");
    Ok(())
}

#[test]
fn the_times_of_a_csv_column_have_one_precision() -> Result<()> {
    let site = Site::start()?;
    // Far more than one chunk of whole seconds comes before the first fraction.
    let lines: String =
        (0..6000).map(|index| format!("m,sensor=s v=1 {}\n", 1_700_000_000 + 60 * index)).collect();
    site.post("/write", lines + "m,sensor=s v=1 1700360000250\n")?.success()?;
    for (query, expected) in [
        ("readings?", "2023-11-14T22:13:20.000Z"),
        ("readings?from=1700359900", "2023-11-19T02:12:20.000Z"),
        ("readings?to=1700000100&layout=wide&tz=-06:00", "2023-11-14T16:13:20-06:00"),
        ("buckets?step=1m", "2023-11-14T22:13:00Z"),
    ] {
        let response = site.get(&format!("/v1/{query}&format=csv"))?.success()?;
        let csv = response.text();
        let times: Vec<&str> = csv.lines().skip(1).filter_map(|line| line.split(',').nth(2)).collect();
        assert!(times.len() > 1 && times.iter().all(|time| time.len() == expected.len()), "{query}");
        assert_eq!(times[0], expected, "{query}");
    }
    Ok(())
}
