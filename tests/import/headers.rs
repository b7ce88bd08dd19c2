//! Each value is stored under the name of its own column, or the import asks.

use anyhow::Result;

use crate::support::Site;

/// Imports each file as a sensor of its own, and checks its `field=value` pairs in order of time and name.
fn check_fields(site: &Site, cases: &[(&str, &str, &str)]) -> Result<()> {
    for (index, (file, flags, expected)) in cases.iter().enumerate() {
        let outcome = site.import(file, &format!("--sensor {index} --tz UTC {flags}"))?;
        let values = site.values(&index.to_string())?;
        let pairs: Vec<&str> = values.iter().filter_map(|value| Some(value.split_once(' ')?.1)).collect();
        assert_eq!((outcome.succeeded, &*pairs.join("; ")), (true, *expected), "{file}\n{}", outcome.text);
    }
    Ok(())
}

#[test]
fn words_of_an_aligned_header_pair_by_position() -> Result<()> {
    let two_lines = concat!(
        "Orchard station\n",
        "                      Soil    Soil          Leaf\n",
        "      Date    Time    Temp   Moist   Rain    Wet\n",
        "------------------------------------------------\n",
        "2024-05-02   06:00    11.5      31    0.2     15\n",
    );
    let second_line_below = concat!(
        "Date        Time   Temp   Temp   Hum\n",
        "                   In     Out\n",
        "2024-05-02  06:00  20.5   4.5    80\n",
    );
    let names_with_spaces = concat!(
        "Logger at the north gate\n",
        "Timestamp            Air Temp   Wind Speed\n",
        "2024-05-02 06:00:00       4.5          3.1\n",
        "2024-05-02 07:00:00                    2.9\n",
    );
    let half_day = concat!(
        "                     Hi    Low\n",
        "  Date    Time     Temp   Temp\n",
        "5/22/24  6:00 a     5.5    4.5\n",
    );
    check_fields(
        &Site::start()?,
        &[
            (two_lines, "", "Leaf Wet=15; Rain=0.2; Soil Moist=31; Soil Temp=11.5"),
            (second_line_below, "", "Hum=80; Temp In=20.5; Temp Out=4.5"),
            (names_with_spaces, "", "Air Temp=4.5; Wind Speed=3.1; Wind Speed=2.9"),
            ("Station     North\nDate        Temp   Hum\n2024-05-02  4.5    80\n", "", "Hum=80; Temp=4.5"),
            (half_day, "", "Hi Temp=5.5; Low Temp=4.5"),
            ("date time temperature rh\n2024-05-02 06:00 4.5 80\n", "", "rh=80; temperature=4.5"),
        ],
    )
}

#[test]
fn names_in_doubt_are_a_question() -> Result<()> {
    let site = Site::start()?;
    let spanning = concat!(
        "                   Temperature    Humidity\n",
        "Date        Time    Min    Max    Min  Max\n",
        "2024-05-02  06:00   1.5    9.5     40   90\n",
    );
    let sections = "[Sensor 1 in well]\n Unit =m\n[Values]\n2\n2024-05-02 06:00:00   4.5   9.1\n2024-05-02 07:00:00   4.6   9.2\nEND OF FILE\n";
    for (file, flag) in [
        (spanning, "--columns"),
        ("time,a,b\n1700000000,1,2\n\nsampled,10,20\n1700000060,3,4\n", "line 4 could be the header"),
        (sections, "--columns"),
        ("North gate logger\n2024-05-02 06:00:00   4.5\n", "--columns"),
        ("time air temp rh\n1700000000 4.5 80\n", "--columns"),
        ("Site,North\n2024-05-02 06:00,4.5\n", "--columns"),
        ("time,a\n1700000000,1\nsampled,b\n1700000060,2\n", "line 3 could be the header"),
    ] {
        site.import(file, "--sensor s --tz UTC")?.says(false, &[flag, "Nothing was written"]);
    }
    let expected = "level=4.5; t=9.1; level=4.6; t=9.2";
    check_fields(
        &site,
        &[
            (sections, "--columns time,level,t", expected),
            (sections, "--columns date,time,level,t", expected),
        ],
    )
}

#[test]
fn each_table_has_its_own_header() -> Result<()> {
    let after_info = "Pond,Date dug,Area\nP,2020-06-01,900\n\nPond,Sampled,pH,Oxygen\nP,2024-05-02,7.1,9\nP,2024-05-03,7.2,8\n";
    let same_shape = "Date,Depth\n2024-05-02,4\n\nSampled,pH\n2024-05-03,7\n";
    let unnamed_first = "Sampled,pH\n2024-05-02,7\n2024-05-03,8\n\nDate,Depth\n2024-05-04,4\n";
    check_fields(
        &Site::start()?,
        &[
            (after_info, "--ignore Pond", "Area=900; Oxygen=9; pH=7.1; Oxygen=8; pH=7.2"),
            (
                after_info,
                "--ignore Pond --table 2 --time-column Sampled",
                "Oxygen=9; pH=7.1; Oxygen=8; pH=7.2",
            ),
            (
                "# Date,Depth\n2024-05-02,4\n# dry, windy\n2024-05-03,5\n\n# Sampled,pH\n2024-05-04,7\n",
                "",
                "Depth=4; Depth=5; pH=7",
            ),
            (same_shape, "", "Depth=4; pH=7"),
            (unnamed_first, "", "pH=7; pH=8; Depth=4"),
            ("time,a\n1700000000,1\ntime,b\n1700000060,2\n", "", "a=1; b=2"),
        ],
    )
}

#[test]
fn row_counts_and_footers_are_no_errors_but_a_truncated_row_is() -> Result<()> {
    let site = Site::start()?;
    let rows = "2024-05-02 06:00,1\n2024-05-02 07:00,2\n";
    let footers = [
        "2",
        "(2 rows)",
        "Total rows,2",
        "Exported 2024-05-03 10:00",
        "Provisional data, subject to revision",
        "-----",
    ];
    let files = footers.map(|footer| format!("time,v\n2\n{rows}{footer}\n"));
    check_fields(&site, &files.each_ref().map(|file| (&**file, "", "v=1; v=2")))?;
    for truncated in ["2024", "2024-05-0", "soon,3\n"] {
        site.import(format!("time,v\n{rows}{truncated}"), "--sensor cut --tz UTC")?
            .says(false, &["line 4:", "1 refused"]);
    }
    Ok(())
}

#[test]
fn names_that_differ_in_the_kind_of_space_are_one() -> Result<()> {
    let site = Site::start()?;
    let long =
        "sensor,time,field,value\nwell 4,1700000000,air temp,1\nwell\u{a0}4,1700000060,air\u{202f}temp,2\n";
    site.import(long, "")?.says(true, &[]);
    site.import("{\"sensor\":\"well\u{2009}4\",\"time\":1700000120,\"air\u{a0}temp\":3}", "")?
        .says(true, &[]);
    let wide = "sensor,time,air\u{a0}temp,x y\nwell 4,1700000180,4,5\n";
    let mut command = std::process::Command::new(crate::PROGRAM);
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, wide)?;
    assert!(
        command
            .args(["import", "--url", &site.url(), "--ignore", "x\u{a0}y"])
            .arg(file.path())
            .output()?
            .status
            .success()
    );
    let expected: Vec<String> =
        (1..=4).map(|value| format!("2023-11-14T22:{}:20 air temp={value}", 12 + value)).collect();
    assert_eq!(site.values("well 4")?, expected);
    Ok(())
}

#[test]
fn a_title_without_a_header_starts_another_table() -> Result<()> {
    let site = Site::start()?;
    let files = ["\nWind\n", "\nWind readings\n----\n", "Wind\n\n", "Wind:\n", "[Wind]\n", "Station,B\n"]
        .map(|title| format!("time,temp\n1700000000,1\n1700000060,2\n{title}1700000120,7\n"));
    for file in &files {
        site.import(file, "--sensor s")?.says(false, &["title of table 2", "Nothing was written"]);
    }
    check_fields(
        &site,
        &[
            (&files[0], "--table 1", "temp=1; temp=2"),
            (&files[1], "--table 2 --columns time,wind", "wind=7"),
            (&files[0], "--columns time,temp", "temp=1; temp=2; temp=7"),
            (
                "time,v\n1700000000,1\n\nPage 2\n\n1700000060,2\n\n# restart\n1700000120,3\n",
                "",
                "v=1; v=2; v=3",
            ),
        ],
    )
}

#[test]
fn tables_that_are_labelled_with_different_sensors_are_a_question() -> Result<()> {
    let site = Site::start()?;
    let create_file = |second: &str| {
        format!("Station: A\ntime,v\n1700000000,1\n\nStation: {second}\ntime,v\n1700000060,2\n")
    };
    site.import(create_file("B"), "--sensor s")?
        .says(false, &["\"A\" and table 2 of \"B\"", "Nothing was written"]);
    check_fields(&site, &[(&create_file("B"), "--table 2", "v=2"), (&create_file("A"), "", "v=1; v=2")])
}

#[test]
fn intervals_and_months_are_stored_at_their_start() -> Result<()> {
    let site = Site::start()?;
    site.check(
        "meter",
        "Datum;von;bis;kWh\n13.01.2024;23:45;00:00;1,5\n14.01.2024;00:00;00:15;2,5\n",
        "--sensor meter --tz UTC --ignore bis",
        &["2024-01-13T23:45:00 kWh=1.5", "2024-01-14T00:00:00 kWh=2.5"],
    )?;
    site.check(
        "bill",
        "month,kWh\n2024-01,5\n2024-02,6\n",
        "--sensor bill --tz UTC --time-column month --time-format %Y-%m",
        &["2024-01-01T00:00:00 kWh=5", "2024-02-01T00:00:00 kWh=6"],
    )?;
    Ok(())
}

#[test]
fn columns_headed_by_times_of_day_are_readings_at_those_times() -> Result<()> {
    let site = Site::start()?;
    site.check(
        "meter",
        "Date,08:00,16:00,00:00,Total\n2024-01-14,4,,6,10\n2024-01-13,1,2,3,6\n",
        "--sensor meter --tz UTC --ignore Total",
        &[
            "2024-01-13T08:00:00 value=1",
            "2024-01-13T16:00:00 value=2",
            "2024-01-14T00:00:00 value=3",
            "2024-01-14T08:00:00 value=4",
            "2024-01-15T00:00:00 value=6",
        ],
    )?;
    site.import("Date,01:00,02:00,03:00\n2024-03-31,1,2,3\n", "--sensor dst --tz Europe/Berlin")?
        .says(false, &["2 stored", "1 refused"]);
    assert_eq!(site.values("dst")?, ["2024-03-31T00:00:00 value=1", "2024-03-31T01:00:00 value=3"]);
    site.import("Date,18:00,02:00,05:00\n2024-01-13,1,2,3\n", "--sensor gas --tz UTC")?
        .says(false, &["ascending order", "Nothing was written"]);
    Ok(())
}

#[test]
fn tables_side_by_side_with_different_times_are_a_question() -> Result<()> {
    let site = Site::start()?;
    let file = "time,a,time,b\n2024-01-13 01:00,1,2024-01-13 01:07,5\n";
    for file in [file, "Date,Time,a,,Date,Time,b\n2024-01-13,01:00,1,,2024-01-13,01:07,5\n"] {
        site.import(file, "--sensor s --tz UTC")?.says(false, &["side by side", "Nothing was written"]);
    }
    let flags = "--sensor s --tz UTC --time-column 3 --ignore 1 --ignore 2";
    site.check("s", file, flags, &["2024-01-13T01:07:00 b=5"])?;
    Ok(())
}
