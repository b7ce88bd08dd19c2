//! Files in the shapes of particular loggers and services, each of which invites a misreading.

use anyhow::Result;

use crate::support::Site;

#[test]
fn a_time_is_put_together_from_the_right_columns() -> Result<()> {
    let site = Site::start()?;
    let expected = ["2024-03-05T00:30:00 v=1", "2024-03-05T13:00:00 v=2"];
    #[rustfmt::skip]
    let files = [
        ("Date,Time,AM/PM,v\n2024-03-05,12:30:00,AM,1\n2024-03-05,1:00:00,PM,2\n", ""),
        ("time,half,v\n2024-03-05 12:30,a.m.,1\n2024-03-05 1:00,p.m.,2\n", ""),
        ("Date Local,Time Local,Date GMT,Time GMT,v\n2024-03-04,18:30,2024-03-05,00:30,1\n2024-03-05,07:00,2024-03-05,13:00,2\n", "--ignore 1"),
        ("Date,Klo,v\n2024-03-05,00:30,1\n2024-03-05,13:00,2\n", ""),
        ("time,v\n2024-03-05 12:30\u{202f}AM,1\n2024年3月5日\u{a0}1:00\u{a0}p.\u{a0}m.,2\n", ""),
        ("date,time,v\n2024-03-05,30,1\n2024-03-05,1300,2\n", ""),
        ("Year,DOY,Hour,v\n2024,65,30,1\n2024,65,1300,2\n", ""),
        ("# YYYYMMDD,HH,MM,v\n20240305,0,30,1\n20240305,13,0,2\n", ""),
        ("time,UTC offset,v\n2024-03-05 06:00,5.5,1\n2024-03-05 08:00,-5.0,2\n", ""),
        ("Zeit;v\nDi, 5. März 2024 00:30;1\nDienstag, 5. März 2024 13:00 Uhr;2\n", ""),
        ("Date;v\nmar. 5 mars 2024 00:30;1\nMar 5 2024 13:00;2\n", ""),
        ("timestamp            v\n2024-03-05 00:30:00  1\n2024-03-05 13:00:00  2\n", ""),
        ("\"time\",\"v\"\n\"1\",\"2024-03-05 00:30:00\",1\n\"7\",\"2024-03-05 13:00:00\",2\n", ""),
        ("TOA5,St,CR6\nTMSTAMP,RECNBR,v\nTS,RN,degC\n,,Avg\n2024-03-05 00:30:00,8,1\n2024-03-05 13:00:00,9,2\n", ""),
        ("created_at,entry_id,v\n2024-03-05 00:30:00 UTC,101,1\n2024-03-05 13:00:00 UTC,105,2\n", ""),
        (r#"{"channel":{"id":9},"feeds":[{"created_at":"2024-03-05T00:30:00Z","v":"1"},{"created_at":"2024-03-05T13:00:00Z","v":"2"}]}"#, ""),
        ("{\"_id\":{\"$oid\":\"65e6\"},\"time\":{\"$date\":\"2024-03-05T00:30:00Z\"},\"v\":{\"$numberLong\":\"1\"}}\n\
          {\"time\":{\"$date\":{\"$numberLong\":\"1709643600000\"}},\"v\":{\"$numberDouble\":\"2.0\"},\"__v\":0}", ""),
    ];
    for (index, (file, flags)) in files.iter().enumerate() {
        site.import(file, &format!("--sensor {index} --tz UTC {flags}"))?.says(true, &["2 stored"]);
        let mut values = site.values(&index.to_string())?;
        values.retain(|value| !value.contains("Time Local"));
        assert_eq!(values, expected, "{file}");
    }
    Ok(())
}

#[test]
fn a_daily_table_keeps_its_other_times_as_values() -> Result<()> {
    let site = Site::start()?;
    let columns =
        [("Elapsed Time", "24:00:00"), ("Time of Max", "14:10"), ("response_time", "1200"), ("hr", "105")];
    for (name, cell) in columns {
        let sensor = name.replace(' ', "");
        let shown = if cell.contains(':') { format!("{cell:?}") } else { cell.into() };
        let expected = [&*format!("2024-01-05T00:00:00 {name}={shown}"), "2024-01-05T00:00:00 v=1"];
        let file = format!("Date,{name},v\n2024-01-05,{cell},1\n");
        site.check(&sensor, file, &format!("--sensor {sensor} --tz UTC"), &expected)?;
    }
    site.import("time,v\n2024-07-05 10:00,1\n", "--sensor s --tz CET")?.says(false, &["summer time"]);
    Ok(())
}

#[test]
fn numbers_stay_numbers_beside_words_and_codes_stay_text() -> Result<()> {
    let site = Site::start()?;
    let history = "entity_id,state,last_changed\nsensor.attic,21.5,2024-03-01T10:00:00.000Z\n\
        sensor.attic,unavailable,2024-03-01T10:05:00.123Z\nsensor.cellar,9,2024-03-01T10:01:00.000Z\n";
    site.check("sensor.attic", history, "", &["2024-03-01T10:00:00 state=21.5"])?;
    site.import(history, "--sensor one --dry-run")?
        .says(true, &["replaces the several in column \"entity_id\""]);

    let panel = "Time,t,alarm\n1700000000,21.5 °C,none\n1700000060,undefined,\n";
    let expected = ["2023-11-14T22:13:20 alarm=\"none\"", "2023-11-14T22:13:20 t=21.5"];
    site.check("panel", panel, "--sensor panel", &expected)?;

    let lab =
        "time;no3\n1700000000;<0,05\n1700000001;<0,05\n1700000002;trace\n1700000003;0,07\n1700000004;12e4\n";
    site.import(lab, "--sensor lab")?.says(true, &[]);
    assert_eq!(
        site.values("lab")?[3..],
        ["2023-11-14T22:13:23 no3=0.07", "2023-11-14T22:13:24 no3=\"12e4\""]
    );

    let analogue = "time,sensor\n1700000000,512\n1700000060,514\n";
    let expected = ["2023-11-14T22:13:20 sensor=512", "2023-11-14T22:14:20 sensor=514"];
    site.check("adc", analogue, "--sensor adc", &expected)?;

    let like_export = r#"{"sensor":"own","location":null,"time":"2024-03-01T10:00:00Z","t":"21.5"}"#;
    site.check("own", like_export, "", &["2024-03-01T10:00:00 t=\"21.5\""])?.says(true, &["--decimal"]);
    site.check("own", like_export, "--decimal point --on-conflict replace", &["2024-03-01T10:00:00 t=21.5"])?;
    Ok(())
}

#[test]
fn a_year_a_day_of_the_year_and_a_clock_are_one_time() -> Result<()> {
    let site = Site::start()?;
    let expected = ["2024-03-05T00:00:00 v=1", "2024-03-05T02:00:00 v=2"];
    #[rustfmt::skip]
    let files = [
        ("Year,DOY,EST,v\n2024,64,1900,1\n2024,64,2100,2\n", ""),
        ("Year,Day,LST,v\n2024,64,2400,1\n2024,65,200,2\n", ""),
        ("2024,65,0,1\n2024,65,200,2\n", "--columns year,day,hhmm,v"),
        ("yr,jday,hour,v\n24,65,0,1\n24,65,2,2\n", ""),
        ("Year,DOY,Clock,v\n2024,65,00:00,1\n2024,65,02:00,2\n", ""),
        ("Year,Month,Day,Time,v\n2024,3,5,00:00,1\n2024,3,5,02:00,2\n", ""),
        ("v,a,b,c\n1,2024,65,0\n2,2024,65,200\n", "--time-column a --time-column b --time-column c"),
        ("a,b,c,d,v\n2024,65,0,0,1\n2024,65,2,0,2\n", "--time-column a --time-column b --time-column c --time-column d"),
        ("day,h,m,v\n2024-03-05,0,0,1\n2024-03-05,2,0,2\n", "--time-column day --time-column h --time-column m"),
    ];
    for (index, (file, flags)) in files.iter().enumerate() {
        site.check(&index.to_string(), file, &format!("--sensor {index} --tz UTC {flags}"), &expected)?;
    }
    site.import("Year,DOY,MST,v\n2024,65,1,1\n2024,65,2,2\n", "--sensor s")?
        .says(false, &["hours or minutes"]);
    site.import("Year,DOY,Hour,v\n2023,365,100,1\n2023,366,100,2\n", "--sensor s --tz UTC")?
        .says(false, &["line 3", "1 refused"]);
    Ok(())
}

#[test]
fn a_range_is_stored_at_its_start_and_an_offset_is_no_range() -> Result<()> {
    let site = Site::start()?;
    let expected = ["2024-03-15T11:00:00 v=1", "2024-03-15T12:00:00 v=2"];
    #[rustfmt::skip]
    let files = [
        "time,v\n2024-03-15 11:00 - 12:00,1\n2024-03-15 12:00 - 13:00,2\n",
        "time,v\n2024-03-15 11:00-12:00,1\n2024-03-15 12:00-13:00,2\n",
        "MTU,v\n15.03.2024 12:00 - 15.03.2024 13:00 (CET),1\n15.03.2024 13:00 - 15.03.2024 14:00 (CET),2\n",
        "time,v\n2024-03-15T12:00:00+01:00/2024-03-15T13:00:00+01:00,1\n2024-03-15T12:00Z/2024-03-15T13:00Z,2\n",
        "date,time,v\n2024-03-15,11:00-12:00,1\n2024-03-15,12:00\u{2013}13:00,2\n",
        "time,v\n3/15/2024 11:00 to 12:00 PM,1\n3/15/2024 12:00 to 1:00 PM,2\n",
        "time,v\n2024-03-15 06:00-05:00,1\n2024-03-15 07:00-05:00,2\n",
        "date,hour,v\n2024-03-15,11-12,1\n2024-03-15,12 - 13,2\n",
        "{\"time\":\"2024-03-15 11:00:00-12:00:00\",\"v\":1}\n{\"time\":\"2024-03-15 12:00:00-13:00:00\",\"v\":2}",
        "time,v\n2024-03-15 - 11:00,1\n2024-03-15 - 12:00,2\n",
    ];
    for (index, file) in files.iter().enumerate() {
        site.check(&index.to_string(), file, &format!("--sensor {index} --tz UTC"), &expected)?;
    }
    site.check(
        "one",
        "time,v\n2024-03-15 09:00-10:00,1\n",
        "--sensor one --tz UTC",
        &["2024-03-15T09:00:00 v=1"],
    )?;
    site.check(
        "days",
        "date,v\n2024-03-15 - 2024-03-21,1\n",
        "--sensor days --tz UTC",
        &["2024-03-15T00:00:00 v=1"],
    )?;
    Ok(())
}

#[test]
fn likely_markers_are_pointed_out_and_left_out_by_column() -> Result<()> {
    let site = Site::start()?;
    let wide =
        "time,rh,wave,hpa\n1700000000,99,99.00,999\n1700000060,95,1.5,1004\n1700000120,-999,2,9999.9\n";
    let outcome = site.import(wide, "--sensor s --dry-run")?;
    outcome.says(
        true,
        &["--missing \"wave=99.00\" leaves it out: line 2", "-999 in \"rh\"", "9999.9 in \"hpa\""],
    );
    assert_eq!(outcome.text.matches("--missing").count(), 3, "{}", outcome.text);
    site.import(wide, "--sensor s --missing waves=99")?.says(false, &["\"waves\"", "Nothing was written"]);

    let expected = ["2023-11-14T22:13:20 rh=99"];
    for (index, file) in [
        "time,rh,wave\n1700000000,99,99.00\n",
        "time,field,value\n1700000000,rh,99\n1700000000,wave,99.00\n",
        "{\"time\":1700000000,\"rh\":99,\"wave\":99.0}",
    ]
    .iter()
    .enumerate()
    {
        site.check(&index.to_string(), file, &format!("--sensor {index} --missing wave=99"), &expected)?;
    }
    Ok(())
}
