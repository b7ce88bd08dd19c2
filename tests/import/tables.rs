//! Tables as loggers and spreadsheets write them.

use anyhow::Result;

use crate::support::Site;

#[test]
fn loggers_files_are_read_as_they_come() -> Result<()> {
    let site = Site::start()?;

    let hobo = "\u{feff}\"Plot Title: 1023\"\r\n\
        \"#\",\"Date Time, GMT-05:00\",\"Temp, °F\",\"Coupler Attached\",\"End Of File\"\r\n\
        1,06/15/17 12:00:00 AM,72.3,Logged,\r\n2,06/15/17 12:30:00 PM,73\r\n3,06/15/17 01:00:07 PM,,,Logged\r\n";
    let expected = [
        "2017-06-15T05:00:00 Coupler Attached=\"Logged\"",
        "2017-06-15T05:00:00 Temp, °F=72.3",
        "2017-06-15T17:30:00 Temp, °F=73",
        "2017-06-15T18:00:07 End Of File=\"Logged\"",
    ];
    site.check("hobo", hobo, "--sensor hobo --tz America/New_York", &expected)?
        .says(true, &["from the header"]);

    let solinst = b"Serial_number:\n2012345\nLocation:\nWell 4\nLEVEL\nUNIT: m\nTEMPERATURE\nUNIT: \xb0C\n\
        Date,Time,ms,LEVEL\n2016/05/12,01:00:00 pm,0,9.8120\n2016/05/12,01:00:00 pm,500,9.8\n";
    let expected = ["2016-05-12T13:00:00 LEVEL=9.812", "2016-05-12T13:00:00.500 LEVEL=9.8"];
    site.check("solinst", solinst, "--sensor solinst --tz UTC", &expected)?;

    let in_situ = "Report Date:,5/20/2015 9:00:00\nTime Zone,Eastern Standard Time\nStart,5/1/2015 10:00:00\n\n\
        Log Notes:\nDate and Time,Note\n5/1/2015 10:00:00,Manual Start\n\nLog Data:\nRecord Count,1\n\
        ,Elapsed Time,SN#: 1234\nDate and Time,Seconds     ,Depth (ft)     \n5/13/2015 10:00:00,   0.000,   4.210\n";
    let expected = ["2015-05-13T15:00:00 Depth (ft)=4.21", "2015-05-13T15:00:00 Seconds=0"];
    site.check("in-situ", in_situ, "--sensor in-situ --tz -05:00", &expected)?;

    let davis =
        "\t\tTemp\tHi\tLow\tWind\nDate\tTime\tOut\tTemp\tTemp\tDir\n1/13/20\t12:30 a\t3.1\t3.4\t---\tNNW\n";
    let expected = [
        "2020-01-13T00:30:00 Hi Temp=3.4",
        "2020-01-13T00:30:00 Temp Out=3.1",
        "2020-01-13T00:30:00 Wind Dir=\"NNW\"",
    ];
    site.check("davis", davis, "--sensor davis --tz UTC", &expected)?;

    let toa5 = "\"TOA5\",\"Weir\",\"CR1000\",\"631\"\n\"TIMESTAMP\",\"RECORD\",\"Air\",\"Net\"\n\
        \"TS\",\"RN\",\"Deg C\",\"W/m^2\"\n\"\",\"\",\"Avg\",\"Tot\"\n\
        \"2014-11-02 24:00:00\",0,\"NAN\",5\n\"2014-11-03 01:00:00\",1,-2.042,-7999\n";
    site.check(
        "toa5",
        toa5,
        "--sensor toa5 --tz UTC",
        &["2014-11-03T00:00:00 Net=5", "2014-11-03T01:00:00 Air=-2.042"],
    )?;

    let rdb = "# retrieved: 2014-03-13 17:56:35 EDT\n#\nsite_no\tdatetime\ttz_cd\tgage\n15s\t20d\t6s\t14n\n\
        0340\t2014-03-09 01:45\tCST\t0.63\n0340\t2014-03-09 03:00\tCDT\tIce\n";
    let expected = ["2014-03-09T07:45:00 gage=0.63", "2014-03-09T08:00:00 gage=\"Ice\""];
    site.check("0340", rdb, "", &expected)?.says(true, &["stored as text", "line 6"]);

    let sonde = "sep=,\r\nFILE CREATED:,10/20/2017 5:30:54 PM\r\n\r\n,,MEAN VALUE:,1\r\n\
        Date (MM/DD/YYYY),Time (HH:MM:SS),Site Name,Temp °C\r\n9/4/2016,22:03:09,Dock,23.8\r\n\r\n\
        ,,MEAN VALUE:,1,2\r\nDate (MM/DD/YYYY),Time (HH:MM:SS),Site Name,Sal,Sal\r\n9/6/2016,00:30:00,Bay,1,2\r\n";
    let utf16: Vec<u8> = format!("\u{feff}{sonde}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let expected = [
        "2016-09-04T22:03:09 Temp °C=23.8 @dock",
        "2016-09-06T00:30:00 Sal=1 @bay",
        "2016-09-06T00:30:00 Sal (2)=2 @bay",
    ];
    site.check("sonde", utf16, "--sensor sonde --tz UTC", &expected)?;

    let buoy = "#YY  MM DD hh mm WDIR  WVHT\n#yr  mo dy hr mn degT     m\n2023 01 02 03 40  045    MM\n";
    site.check("buoy", buoy, "--sensor buoy --tz UTC --missing MM", &["2023-01-02T03:40:00 WDIR=45"])?;

    let dwd = "STATIONS_ID;MESS_DATUM;TT_TU;eor\n   44;2023013110;  -999;eor\n   44;2023013111;   4.5;eor\n";
    site.check("44", dwd, "--tz UTC --missing -999 --ignore eor", &["2023-01-31T11:00:00 TT_TU=4.5"])?;

    let bare = "1700000000,7,1.5\n1700000060,7,2\n";
    let expected = ["2023-11-14T22:13:20 level=1.5", "2023-11-14T22:14:20 level=2"];
    site.check("7", bare, "--columns time,sensor,level", &expected)?;
    Ok(())
}

#[test]
fn every_way_of_saving_a_sheet_gives_the_same_readings() -> Result<()> {
    let site = Site::start()?;
    let expected = ["2024-01-31T09:00:00 flow=1234.5", "2024-02-01T14:30:00 flow=-2"];
    #[rustfmt::skip]
    let sheets = [
        ("time,flow\n2024-01-31T09:00:00Z,1234.5\n2024-02-01T15:30:00+01:00,-2", ""),
        ("time,flow\r2024-01-31 10:00,1234.5\r\r2024-02-01 15:30,-2\r\x1a", ""),
        ("Messung;;\n;;\nDatum;Uhrzeit;flow;\n;;[l/s];\n31.01.2024;10:00;1.234,5;\n;;;\n01.02.2024;15:30;-2;\nSumme;;1.232,5;\n", ""),
        ("Date;Heure;flow\n31/01/24;10h00;1\u{202f}234,5\n01/02/24;15h30;\u{2212}2,0\n", ""),
        (",Timestamp,flow\n0,1/31/2024 10:00 AM,\"1,234.50\"\n1,2/1/2024 3:30 PM,(2)\n", ""),
        ("flow | when\n1.2345E+03 | 31 Jan 2024 10:00\n# checked\n2- | Feb 1, 2024 3:30 p.m.\nEND OF DATA\n", ""),
        ("Время\tflow\n2024/01/31 10:00:00\t1234.5 l/s\n2024/02/01 15:30:00\t-2 l/s\n", ""),
        ("päivä,klo,flow\n31.1.2024,10:00,\"1234,5\"\n1.2.2024,15:30,-2\n", ""),
        ("time (UTC+3), flow\n\"2024-01-31 12:00\", \"1234.5\"\ntime (UTC+3), flow\n2024-02-01 17:30, -2\n", ""),
        ("time,timezone,flow\n2024-01-31 04:00,America/New_York,1234.5\n2024-02-01 20:00,+05:30,-2\n", ""),
        ("time,parameter,value,unit\n1706691600000,flow,1234.5,l/s\n1706797800,flow,-2,l/s\n", ""),
        ("year,month,day,hour,minute,flow\n2024,1,31,10,0,1234.5\n2024,2,1,15,30,-2\n", ""),
        ("time,flow\n45322.41666667,1234.5\n45323.64583333,-2\n", "--time-format excel"),
        ("at,flow\n2024_031_1000,1234.5\n2024_032_1530,-2\n", "--time-format %Y_%j_%H%M"),
        ("a,b,flow\n2020-01-01,2024-01-31 10:00,1234.5\n2020-01-01,2024-02-01 15:30,-2\n", "--time-column b --ignore a"),
    ];
    for (index, (sheet, flags)) in sheets.iter().enumerate() {
        site.check(
            &index.to_string(),
            sheet,
            &format!("--sensor {index} --tz Europe/Berlin {flags}"),
            &expected,
        )?;
    }
    let latin = b"time;t \xb0C\n2024-01-31T09:00:00Z;1,5\n";
    site.check("latin", latin, "--sensor latin --encoding windows-1252", &["2024-01-31T09:00:00 t °C=1.5"])?;
    let codes = "time,lot\n2024-01-31T09:00:00Z,00123\n2024-01-31T10:00:00Z,10123\n";
    let expected = ["2024-01-31T09:00:00 lot=\"00123\" @pier", "2024-01-31T10:00:00 lot=\"10123\" @pier"];
    site.check("file", codes, "--sensor-from-filename --location Pier", &expected)?;
    Ok(())
}

#[test]
fn the_repeated_hour_follows_the_order_of_rows() -> Result<()> {
    let site = Site::start()?;
    let check = |sensor: &str, rows: &[(&str, u8)], expected: &[&str]| {
        let row = |(clock, value): &(&str, u8)| {
            format!("{sensor},2023-11-05 {clock},{value}\nother,2023-11-05 {clock},0\n")
        };
        let file = format!("sensor,time,v\n{}", rows.iter().map(row).collect::<String>());
        let expected: Vec<String> = expected.iter().map(|rest| format!("2023-11-05T{rest}")).collect();
        site.check(
            sensor,
            file,
            "--tz America/New_York",
            &expected.iter().map(String::as_str).collect::<Vec<_>>(),
        )
    };
    let mut rows = [("00:30", 1), ("01:00", 2), ("01:30", 3), ("01:00", 4), ("01:30", 5), ("02:00", 6)];
    let expected =
        ["04:30:00 v=1", "05:00:00 v=2", "05:30:00 v=3", "06:00:00 v=4", "06:30:00 v=5", "07:00:00 v=6"];
    check("oldest-first", &rows, &expected)?.says(true, &["12 stored, 0 repeated", "row order"]);
    rows.reverse();
    check("newest-first", &rows, &expected)?;
    let hourly = [("00:00", 1), ("01:00", 2), ("01:00", 3), ("02:00", 4)];
    check("hourly", &hourly, &["04:00:00 v=1", "05:00:00 v=2", "06:00:00 v=3", "07:00:00 v=4"])?;

    let skipped = "time,v\n2023-03-12 01:30,1\n2023-03-12 02:30,2\n";
    site.import(skipped, "--sensor gap --tz America/New_York")?.says(false, &["line 3", "--tz -05"]);
    Ok(())
}

#[test]
fn damaged_rows_are_refused_by_line_and_the_rest_are_stored() -> Result<()> {
    let site = Site::start()?;
    let file = "time,a,b\r\nsoon,1,1\r\n2024-01-31T09:00:00Z,1,\"x\r\ny\"\r\n\r\n,2,z\r\n2024-01-31T09:00:00Z,3,\r\n\
        1970-01-01T00:00:09Z,4,z\r\n2024-01-31T09:01:00Z,5,5,z\r\n2024-02-30T09:00:00Z,6,z\r\n\
        2024-01-31T09:02:00Z,NaN,\r\n2024-01-31T09:0";
    let lines = [
        "line 2:",
        "line 6:",
        "line 7: the sensor, field and time",
        "line 8:",
        "line 9:",
        "line 10:",
        "values: line 11",
        "line 12:",
    ];
    for flags in ["--sensor s --on-conflict replace --dry-run", "--sensor s --on-conflict replace"] {
        assert_eq!(site.values("s")?, [""; 0]);
        let outcome = site.import(file, flags)?;
        outcome.says(false, &lines);
        outcome.says(false, &["1 stored, 1 repeated, 6 refused"]);
    }
    assert_eq!(site.values("s")?, ["2024-01-31T09:00:00 a=3", "2024-01-31T09:00:00 b=\"x\\r\\ny\""]);

    let with_nul = "sensor,time,a\nok,2024-01-31T09:00:00Z,1\n\nb\0d,2024-01-31T09:00:00Z,1\n";
    site.import(with_nul, "")?
        .says(false, &["line 4: the sensor name contains a NUL", "1 stored, 0 repeated, 1 refused"]);
    Ok(())
}
