//! What users of other systems have reported in public, each staged against weir. The fault tests go
//! deeper into crashes, outages and cardinality.

mod support;

use std::fs;
use std::io::Write;
use std::net::UdpSocket;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use support::Site;
use weir_load_tests::mongodb::bson::doc;
use weir_load_tests::{Signal, Weir, eventually};

/// 2023-11-14T22:00:00Z, in seconds.
const HOUR: i64 = 1_699_999_200;

fn reading(sensor: &str, second: i64, value: impl Into<Value>) -> Value {
    json!({ "sensor": sensor, "time": HOUR + second, "v": value.into() })
}

/// One numeric column of a query's rows.
fn column(site: &Site, path: &str, name: &str) -> Result<Vec<f64>> {
    site.rows(path)?
        .iter()
        .map(|row| row[name].as_f64().with_context(|| format!("{name} in {row}")))
        .collect()
}

fn values(site: &Site, sensor: &str) -> Result<Vec<f64>> {
    column(site, &format!("/v1/readings?sensor={sensor}"), "value")
}

/// As MongoDB holds it after a flush, for a sensor with one bucket.
fn stored(site: &Site, sensor: &str, statistic: &str) -> Result<f64> {
    site.flush()?;
    let bucket = site.buckets().find_one(doc! { "sensor": sensor }).run()?.context("no bucket")?;
    serde_json::to_value(bucket)?["stats"]["v"][statistic].as_f64().context("no such statistic")
}

#[test]
fn reports_about_values_and_times() -> Result<()> {
    let site = Site::start()?;
    let reports: [fn(&Site) -> Result<()>; 10] = [
        a_resent_reading_counts_once,
        a_correction_replaces_the_value_and_its_statistics,
        integers_and_decimals_never_conflict,
        seconds_are_not_taken_for_nanoseconds,
        wrong_clocks_are_refused_with_the_cause,
        an_old_write_never_vanishes,
        a_nan_costs_only_itself,
        latest_goes_by_measurement_time,
        rollups_follow_backfill_and_summer_time,
        colliding_writers_are_merged,
    ];
    reports.iter().try_for_each(|report| report(&site))
}

/// MongoDB SERVER-122027
fn a_resent_reading_counts_once(site: &Site) -> Result<()> {
    for _ in 0..2 {
        site.send(json!([reading("resent", 0, 1), reading("resent", 0, 1)]))?;
        assert_eq!(stored(site, "resent", "count")?, 1.0);
    }
    Ok(())
}

/// VictoriaMetrics#2473
fn a_correction_replaces_the_value_and_its_statistics(site: &Site) -> Result<()> {
    site.send(json!([reading("corrected", 0, 99), reading("corrected", 1, 2)]))?;
    assert_eq!(stored(site, "corrected", "max")?, 99.0);
    site.send(reading("corrected", 0, 1))?;
    assert_eq!(values(site, "corrected")?, [1.0, 2.0]);
    assert_eq!(stored(site, "corrected", "max")?, 2.0);
    Ok(())
}

/// node-red-contrib-influxdb#71
fn integers_and_decimals_never_conflict(site: &Site) -> Result<()> {
    for (second, value) in [(0, "20i"), (1, "20.1")] {
        site.post("/write", format!("mixed value={value} {}", HOUR + second))?.success()?;
        site.flush()?;
    }
    assert_eq!(values(site, "mixed")?, [20.0, 20.1]);
    Ok(())
}

/// influxdata/influxdb#7213
fn seconds_are_not_taken_for_nanoseconds(site: &Site) -> Result<()> {
    site.post("/write", format!("seconds value=1 {HOUR}"))?.success()?;
    assert_eq!(site.rows("/v1/readings?sensor=seconds")?[0]["time"], "2023-11-14T22:00:00Z");
    Ok(())
}

/// InfluxDB-Client-for-Arduino#154, eclipse-kura/kura#2563
fn wrong_clocks_are_refused_with_the_cause(site: &Site) -> Result<()> {
    let in_nine_years = weir_load_tests::now_ms() / 1000 + 9 * 365 * 86_400;
    for (time, cause) in [(28, "clock is probably not set"), (in_nine_years, "clock is probably wrong")] {
        let response = site.post("/write?precision=s", format!("clock value=1 {time}"))?;
        assert!(response.status == 400 && response.text().contains(cause), "{}", response.text());
    }
    assert!(values(site, "clock")?.is_empty());
    Ok(())
}

/// VictoriaMetrics#167. What is acknowledged is kept however old, and what is too old is refused.
fn an_old_write_never_vanishes(site: &Site) -> Result<()> {
    let at = |time| json!({ "sensor": "old", "time": time, "v": 1 });
    let answer = site
        .post("/v1/readings", json!([at("1901-01-01T00:00:00Z"), at("1701-01-01T00:00:00Z")]).to_string())?;
    assert_eq!((answer.status, &answer.json()?["rejected"][0]["index"]), (207, &json!(1)));
    assert_eq!(stored(site, "old", "count")?, 1.0);
    Ok(())
}

/// sensebox/openSenseMap-API#190, influxdata/influxdb#4104
fn a_nan_costs_only_itself(site: &Site) -> Result<()> {
    site.send(format!(r#"[{{"sensor":"nan","time":{HOUR},"v":NaN,"w":5}},{}]"#, reading("nan", 1, 3)))?;
    assert_eq!(stored(site, "nan", "mean")?, 3.0);
    assert_eq!(column(site, "/v1/buckets?sensor=nan", "mean")?, [3.0, 5.0]);
    Ok(())
}

/// thingsboard/thingsboard#3119
fn latest_goes_by_measurement_time(site: &Site) -> Result<()> {
    for (second, value) in [(3700, 1), (3650, 2), (0, 3)] {
        site.send(reading("late", second, value))?;
        assert_eq!(column(site, "/v1/latest?sensor=late", "value")?, [1.0]);
        site.flush()?;
    }
    Ok(())
}

/// timescale/timescaledb#7960, #8998
fn rollups_follow_backfill_and_summer_time(site: &Site) -> Result<()> {
    // Midnight in Berlin on 26 March and 29 October 2023.
    for (sensor, midnight, hours) in [("spring", 1_679_785_200, 23), ("autumn", 1_698_530_400, 25)] {
        let hourly = |hour: i64| reading(sensor, midnight - HOUR + hour * 3600, 1);
        let days = format!("/v1/buckets?sensor={sensor}&step=1d&tz=Europe/Berlin");
        site.send(Value::from_iter((1..=hours).map(hourly)))?;
        site.flush()?;
        assert_eq!(column(site, &days, "sum")?, [(hours - 1) as f64, 1.0]);
        site.send(hourly(0))?;
        assert_eq!(column(site, &days, "sum")?, [hours as f64, 1.0]);
    }
    Ok(())
}

/// NodeBB/NodeBB#4467
fn colliding_writers_are_merged(site: &Site) -> Result<()> {
    let other = Weir::builder(support::PROGRAM).mongodb_uri(site.mongod.uri()).start()?;
    std::thread::scope(|scope| {
        let writers = [(site.weir.http(), 0), (other.http(), 10)].map(|(http, first)| {
            scope.spawn(move || {
                (first..first + 10).try_for_each(|second| {
                    http.post("/v1/readings", reading("shared", second, 1).to_string())?.success()?;
                    http.post("/v1/flush", "")?.success().map(drop)
                })
            })
        });
        writers.into_iter().try_for_each(|writer| writer.join().unwrap())
    })?;
    assert_eq!(stored(site, "shared", "count")?, 20.0);
    Ok(())
}

#[test]
fn reports_about_crashes_and_overload() -> Result<()> {
    let mut site = Site::start_with(|weir| {
        let weir = weir.env("WEIR_WAL_MAX_SIZE", "1 MiB").env("WEIR_BUFFER_MAX_MEMORY", "1 MiB");
        weir.env("WEIR_LIMITS_UDP_RECEIVE_BUFFER", "16 KiB")
    })?;
    a_torn_log_takes_readings_again(&mut site)?;
    a_full_buffer_drops_nothing_acknowledged(&mut site)?;
    many_sensors_leave_the_buffer_bounded(&mut site)?;
    if cfg!(target_os = "linux") {
        kernel_drops_are_seen(&mut site)?;
    }
    a_refused_bucket_blocks_no_other(&mut site)
}

/// questdb/questdb#4705
fn a_torn_log_takes_readings_again(site: &mut Site) -> Result<()> {
    site.mongod.freeze()?;
    site.send(reading("torn", 0, 1))?;
    site.weir.kill()?;
    let files = fs::read_dir(site.weir.data_dir().join("wal"))?.filter_map(|entry| Some(entry.ok()?.path()));
    let last = files.filter(|path| path.extension().is_some_and(|it| it == "wal")).max().context("no log")?;
    fs::File::options().append(true).open(last)?.write_all(b"\xffwr1 half a record")?;
    site.mongod.thaw()?;
    site.weir.restart()?;
    site.get("/ready")?.success()?;
    site.send(reading("torn", 1, 2))?;
    assert_eq!(stored(site, "torn", "sum")?, 3.0);
    Ok(())
}

/// influxdata/telegraf#17200, and `/ready` from questdb/questdb#4705
fn a_full_buffer_drops_nothing_acknowledged(site: &mut Site) -> Result<()> {
    site.mongod.freeze()?;
    let mut acknowledged = 0;
    let refusal = loop {
        let response =
            site.post("/v1/readings", reading("full", acknowledged, "x".repeat(50_000)).to_string())?;
        if response.status != 200 || acknowledged > 100 {
            break response;
        }
        acknowledged += 1;
    };
    assert!(refusal.status == 503 && refusal.header("Retry-After").is_some(), "{}", refusal.text());
    assert_eq!(site.get("/ready")?.status, 503);
    site.mongod.thaw()?;
    site.flush()?;
    assert_eq!(site.rows("/v1/readings?sensor=full")?.len() as i64, acknowledged);
    Ok(())
}

/// influxdata/influxdb#7146
fn many_sensors_leave_the_buffer_bounded(site: &mut Site) -> Result<()> {
    site.mongod.freeze()?;
    for first in (0..10_000).step_by(500) {
        site.send(Value::from_iter((first..first + 500).map(|id| reading(&format!("id-{id}"), 0, 1))))?;
    }
    eventually("the buffer is full", || {
        Ok(site.metric("weir_buffer_bytes")? >= site.metric("weir_buffer_limit_bytes")? * 0.9)
    })?;
    assert!((500.0..10_000.0).contains(&site.metric("weir_buffer_sensors")?));
    assert!(site.metric("weir_buffer_bytes")? < 1.5 * site.metric("weir_buffer_limit_bytes")?);
    site.mongod.thaw()?;
    site.flush()?;
    assert_eq!(site.buckets().count_documents(doc! { "_id": { "$regex": "^id-" } }).run()?, 10_000);
    Ok(())
}

/// jumptrading/influx-spout#13
fn kernel_drops_are_seen(site: &mut Site) -> Result<()> {
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    site.weir.signal(Signal::SIGSTOP)?;
    (0..1000).try_for_each(|_| socket.send_to(b"burst v=1", site.weir.udp_address()).map(drop))?;
    site.weir.signal(Signal::SIGCONT)?;
    eventually("drops show", || Ok(site.metric("weir_udp_datagrams_dropped_total{cause=\"kernel\"}")? > 0.0))
}

/// influxdata/telegraf#16314
fn a_refused_bucket_blocks_no_other(site: &mut Site) -> Result<()> {
    site.database
        .run_command(doc! { "collMod": "buckets", "validator": { "sensor": { "$ne": "bad" } } })
        .run()?;
    for second in 0..2 {
        site.send(json!([reading("bad", second, 1), reading("good", second, 1)]))?;
        assert_eq!(site.post("/v1/flush", "")?.status, 503);
        let good = doc! { "sensor": "good", "count": second + 1 };
        assert_eq!(site.buckets().count_documents(good).run()?, 1);
        site.weir.restart()?;
    }
    assert_eq!(values(site, "bad")?, [1.0, 1.0]);
    Ok(())
}
