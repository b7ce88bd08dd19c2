//! Where a guess could store wrong data, the import stops before it writes anything.

use anyhow::Result;

use crate::import;
use crate::support::Site;

#[test]
fn an_open_question_names_its_flag_and_nothing_is_written() -> Result<()> {
    let site = Site::start()?;
    let good: &[u8] = b"sensor,time,v\ngood,2024-01-31T09:00:00Z,1\n";
    #[rustfmt::skip]
    let cases: &[(&[u8], &str, &[&str])] = &[
        (b"time,v\n2024-01-31T09:00:00Z,1\n", "", &["--sensor ID", "--sensor-from-filename"]),
        (b"sensor,time,v\ns,2024-01-31T09:00:00Z,1\ns,2024-01-31 10:00,1\n", "", &["line 3", "no time zone", "--tz"]),
        (b"sensor,time,v\ns,2024-01-31 10:00 IST,1\n", "", &["several zones", "--tz"]),
        (b"sensor,Date-Time (EST/EDT),v\ns,2024-01-31 10:00,1\n", "", &["--tz"]),
        (b"{\"sensor\":\"s\",\"time\":\"2024-01-31 10:00\",\"v\":1}", "", &["--tz"]),
        (b"sensor,time,v\ns,01/01/2024,1\ns,01/02/2024,1\n", "--tz UTC", &["01/02/2024", "line 3", "--date-order"]),
        (b"sensor,time,v\ns,15/06/17 10:00,1\n", "--tz UTC", &["--date-order ymd"]),
        (b"sensor,time,v\ns,13/01/2024,1\ns,01/14/2024,1\n", "--tz UTC", &["different orders"]),
        (b"sensor,time,v\ns,01/12/2024,1\ns,01/13/2024,1\n", "--tz UTC --date-order dmy", &["01/13/2024"]),
        (b"sensor;time;v\ns;2024-01-31T09:00:00Z;1.234\n", "", &["1.234", "--decimal"]),
        (b"sensor,time,t \xb0C\ns,2024-01-31T09:00:00Z,1\n", "", &["--encoding"]),
        (b"sensor,time,v,note\ns,1700000000,1,\"open\ns,1700000001,2,x\n", "", &["line 2", "quote"]),
        (b"s,2024-01-31T09:00:00Z,1\n", "", &["--columns"]),
        (b"sensor,time,well,v\ns,1700000000,A,1\ns,1700000000,B,2\n", "", &["lines 2 and 3", "--sensor-column \"well\""]),
        (b"sensor,time,v\na,1700000000,1\nb,1700000000,2\n", "--sensor s", &["overwrite"]),
        (b"sensor,location,time,field,count,min,max,mean,sum\ns,,2024-01-31T09:00:00Z,v,1,1,1,1,1\n", "", &["statistics"]),
        (b"sensor,time,depth,v\ns,1700000000,1,5\ns,1700000000,2,6\ns,1700000060,1,7\ns,1700000060,2,8\n", "", &["\"depth\""]),
        (b"{\"sensor\":\"s\",\"ts\":1700000000,\"well\":\"A\",\"v\":1}\n{\"sensor\":\"s\",\"ts\":1700000000,\"well\":\"B\",\"v\":2}", "", &["lines 1 and 2", "\"well\""]),
        (b"time,v,Serial Number\n1700000000,1,0123\n1700000060,1\n1700000120,1\n", "", &["--sensor ID"]),
        (b"sensor,date,time,v\ns,2024-01-31,13.25,1\ns,2024-01-31,13.75,2\n", "--tz UTC", &["13.75", "--time-format"]),
        (b"PAR1\x15\x04", "", &["Parquet"]),
        (b"PK\x03\x04", "", &["CSV"]),
        (b"", "", &["empty"]),
    ];
    for (file, flags, phrases) in cases {
        let outcome = import(&site.url(), &[("good.csv", good), ("open.csv", file)], flags)?;
        outcome.says(false, phrases);
        outcome.says(false, &["open.csv", "Nothing was written"]);
    }
    site.flush()?;
    assert_eq!(site.documents()?, []);

    let dates = "sensor,time,v\ndmy,01/02/2024,1\n";
    site.check("dmy", dates, "--tz UTC --date-order dmy", &["2024-02-01T00:00:00 v=1"])?;
    let grouped = "sensor;time;v\nkilo;2024-01-31T09:00:00Z;1.234\n";
    site.check("kilo", grouped, "--decimal comma", &["2024-01-31T09:00:00 v=1234"])?;
    Ok(())
}

#[test]
fn a_date_far_down_the_file_settles_the_order() -> Result<()> {
    let site = Site::start()?;
    let filler = "filler,01/02/2024,1\n".repeat(110_000);
    let file = format!("sensor,time,v\ns,01/02/2024,1\n{filler}s,01/13/2024,2\n");
    site.check("s", file, "--tz UTC", &["2024-01-02T00:00:00 v=1", "2024-01-13T00:00:00 v=2"])?;
    Ok(())
}
