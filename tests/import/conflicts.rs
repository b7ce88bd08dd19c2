//! Nothing is overwritten silently: neither by a later row, nor in what is stored.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::Result;

use crate::import;
use crate::support::{PROGRAM, Site};

/// `row_count` minutes of one kind of reading, without a header.
fn format_meter_rows(kind: &str, row_count: u64, value: f64) -> String {
    (0..row_count).map(|minute| format!("{},{kind},{value}\n", 1_700_000_000 + 60 * minute)).collect()
}

#[test]
fn rows_that_a_column_tells_apart_stop_the_import_wherever_they_are() -> Result<()> {
    let site = Site::start()?;
    let file = format!(
        "time,utility,used\n{}{}",
        format_meter_rows("water", 12_000, 0.5),
        format_meter_rows("heat", 1, 2.0)
    );
    let phrases = ["lines 2 and 12002", "--field-column \"utility\"", "Nothing was written"];
    site.import(&file, "--sensor s")?.says(false, &phrases);

    let mut child = Command::new(PROGRAM)
        .args(["import", "-", "--sensor", "s", "--url", &site.url()])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    child.stdin.take().expect("it is piped").write_all(file.as_bytes())?;
    let output = child.wait_with_output()?;
    assert!(!output.status.success() && String::from_utf8(output.stderr)?.contains(phrases[0]));

    // A script that always passes --on-conflict must not lose a whole series either.
    let halves = format!(
        "time,utility,used\n{}{}",
        format_meter_rows("water", 1100, 0.5),
        format_meter_rows("heat", 1100, 2.0)
    );
    site.import(&halves, "--sensor s --on-conflict replace")?.says(false, &["--field-column \"utility\""]);
    assert_eq!(site.values("s")?, [""; 0]);

    site.import(&halves, "--sensor s --field-column utility")?.says(true, &["2,200 new"]);
    assert_eq!(site.values("s")?[..2], ["2023-11-14T22:13:20 heat=2", "2023-11-14T22:13:20 water=0.5"]);
    Ok(())
}

#[test]
fn a_conflict_names_the_flag_that_separates_its_rows() -> Result<()> {
    let site = Site::start()?;
    let filler: String = (1..1100).map(|index| format!("s,{},t,1,1\n", 1_700_000_000 + index)).collect();
    let long = format!("sensor,time,field,value,depth\ns,1700000000,t,5,1\n{filler}s,1700000000,t,6,2\n");
    let json_line = |well: &str, time: u32| {
        format!("{{\"sensor\":\"s\",\"ts\":{time},\"well\":\"{well}\",\"v\":{}}}\n", well.len())
    };
    let json = (0..1100).map(|index| json_line("a", 1_700_000_000 + index)).collect::<String>()
        + &json_line("bb", 1_700_000_000);
    let tables = "In\nsensor,time,kWh\ns,1700000000,1\n\nOut\nsensor,time,kWh\ns,1700000000,2\n";
    let cases: [(&str, &[&str]); 5] = [
        (&long, &["--sensor-column \"sensor\" --sensor-column \"depth\""]),
        (&json, &["lines 1 and 1101", "--sensor-column \"well\""]),
        (tables, &["lines 3 and 7", "--table 1 and --table 2"]),
        ("sensor,time,v\ns,1700000000.0001,1\ns,1700000000.0002,2\n", &["the same millisecond"]),
        ("m,sensor=s v=1 1700000000\nm,sensor=s v=2 1700000000\n", &["lines 1 and 2", "--on-conflict"]),
    ];
    for (file, phrases) in cases {
        site.import(file, "")?.says(false, phrases);
    }
    let files: [(&str, &[u8]); 2] =
        [("a.csv", b"time,v\n1700000000,1\n"), ("b.csv", b"time,v\n1700000000,2\n")];
    import(&site.url(), &files, "--sensor s")?
        .says(false, &["a.csv, line 2 and b.csv, line 2", "--sensor-from-filename"]);
    assert_eq!(site.values("s")?, [""; 0]);

    site.check("out", tables, "--sensor out --table 2", &["2023-11-14T22:13:20 kWh=2"])?;
    site.import(tables, "--table 3")?.says(false, &["number 2"]);
    let flags = "--sensor-column sensor --sensor-column depth";
    site.check("depth=2,sensor=s", long, flags, &["2023-11-14T22:13:20 t=6"])?;
    Ok(())
}

#[test]
fn a_clock_that_stepped_back_needs_a_policy_and_equal_rows_need_none() -> Result<()> {
    let site = Site::start()?;
    let file = "time,a,b\n1700000000,1,\n1700000060,2,7\n1700000000,3,8\n1700000060,2.0,7\n1700000000,4,\n";
    site.import(file, "--sensor stop")?.says(false, &["lines 2 and 4", "1 and 3", "--on-conflict keep"]);
    for (policy, winner) in [("keep", 1), ("replace", 4)] {
        let first = format!("2023-11-14T22:13:20 a={winner}");
        let expected =
            [&*first, "2023-11-14T22:13:20 b=8", "2023-11-14T22:14:20 a=2", "2023-11-14T22:14:20 b=7"];
        site.check(policy, file, &format!("--sensor {policy} --on-conflict {policy}"), &expected)?
            .says(true, &["conflict  lines 4, 6", "2 stored, 3 repeated", "4 new"]);
    }
    let equal = "time,a\n1700000000,1\n1700000060,0\n1700000000,1.0\n1700000060,-0.0\n";
    site.check("equal", equal, "--sensor equal", &["2023-11-14T22:13:20 a=1", "2023-11-14T22:14:20 a=0"])?;
    Ok(())
}

#[test]
fn a_cumulative_file_undoes_no_correction_or_deletion() -> Result<()> {
    let site = Site::start()?;
    for is_flushed in [false, true] {
        let sensor = format!("flushed-{is_flushed}");
        let import = |file: &str, flags: &str| site.import(file, &format!("--sensor {sensor} {flags}"));
        let list_values = || {
            anyhow::Ok(
                site.values(&sensor)?.iter().map(|it| it[it.len() - 1..].to_owned()).collect::<String>(),
            )
        };
        let first = "time,v\n2024-03-14T09:00:00Z,1\n2024-03-14T09:10:00Z,2\n2024-03-14T10:00:00Z,3\n";
        import(first, "")?.says(true, &["3 new, 0 identical, 0 changed"]);
        let deletion =
            format!("/v1/readings?sensor={sensor}&from=2024-03-14T10:00:00Z&to=2024-03-14T10:05:00Z");
        site.weir.http().request("DELETE", &deletion, &[], "")?.success()?;
        site.send(serde_json::json!({ "sensor": sensor, "time": "2024-03-14T09:10:00Z", "v": 9 }))?;
        if is_flushed {
            site.flush()?;
        }

        let longer = format!("{first}2024-03-14T10:10:00Z,4\n");
        let counts = "1 new, 1 identical, 2 changed (1 by deletion)";
        for flags in ["--dry-run", ""] {
            import(&longer, flags)?.says(
                false,
                &[counts, "line 3", "but 9 is stored", "line 4", "was deleted", "--on-conflict keep"],
            );
        }
        import(&longer, "--on-conflict replace --dry-run")?.says(true, &[counts]);
        assert_eq!(list_values()?, "19");
        import(&longer, "--on-conflict keep")?.says(true, &[counts]);
        assert_eq!(list_values()?, "194");
        import(&longer, "--on-conflict replace")?.says(true, &["0 new, 2 identical, 2 changed"]);
        assert_eq!(list_values()?, "1234");
        import(&longer, "")?.says(true, &["0 new, 4 identical, 0 changed"]);
    }
    Ok(())
}

#[test]
fn an_hour_that_version_0_1_0_emptied_counts_as_deleted() -> Result<()> {
    let site = Site::start()?;
    let file = "sensor,time,v\ns,1700000000,1\n";
    site.import(file, "")?.says(true, &[]);
    site.flush()?;
    site.weir
        .http()
        .request("DELETE", "/v1/readings?sensor=s&from=1600000000&to=1700100000", &[], "")?
        .success()?;
    let without_records = mongodb::bson::doc! { "$unset": { "deleted_ranges": 1 } };
    assert_eq!(site.buckets().update_many(mongodb::bson::doc! {}, without_records).run()?.modified_count, 1);
    site.import(file, "")?.says(false, &["1 changed (1 by deletion)"]);
    Ok(())
}

#[test]
fn a_location_is_added_freely_and_replaced_only_on_request() -> Result<()> {
    let site = Site::start()?;
    let file = "sensor,time,v\ns,1700000000,1\n";
    site.check("s", file, "", &["2023-11-14T22:13:20 v=1"])?;
    site.check("s", file, "--location pier", &["2023-11-14T22:13:20 v=1 @pier"])?;
    site.import(file, "--location bay")?.says(false, &["location \"pier\""]);
    site.check("s", file, "--location bay --on-conflict replace", &["2023-11-14T22:13:20 v=1 @bay"])?;
    Ok(())
}

#[test]
fn a_comparison_over_many_requests_counts_each_value_once() -> Result<()> {
    let site = Site::start()?;
    let format_file = |row_count: u32, changed_index: u32| {
        let format_row = |index: u32| {
            format!("s{},{},{}\n", index % 7, 1_700_000_000 + index, u8::from(index == changed_index))
        };
        format!("sensor,time,v\n{}", (0..row_count).map(format_row).collect::<String>())
    };
    site.import(format_file(21_000, u32::MAX), "")?.says(true, &["21,000 new"]);
    site.flush()?;
    let phrases = ["4,000 new, 20,999 identical, 1 changed", "line 15002: \"v\" of \"s6\""];
    site.import(format_file(25_000, 15_000), "")?.says(false, &phrases);
    site.import(format_file(25_000, 15_000), "--on-conflict keep")?.says(true, &phrases);
    site.import(format_file(25_000, u32::MAX), "")?.says(true, &["0 new, 25,000 identical, 0 changed"]);
    Ok(())
}

#[test]
fn times_that_differ_only_below_the_millisecond_conflict() -> Result<()> {
    let site = Site::start()?;
    for file in [
        "sensor,time,v\ns,2024-01-01T00:00:00.0001Z,1\ns,2024-01-01T00:00:00.0002Z,2\n",
        "{\"sensor\":\"s\",\"time\":1704067200000100,\"v\":1}\n{\"sensor\":\"s\",\"time\":1704067200000200,\"v\":2}\n",
        "m,sensor=s v=1 1704067200000100000\nm,sensor=s v=2 1704067200000200000\n",
    ] {
        site.import(file, "")?.says(false, &["the same millisecond", "Nothing was written"]);
    }
    Ok(())
}
