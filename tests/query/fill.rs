//! `fill`, and the rows of a sensor that moves.

use anyhow::Result;
use serde_json::{Value, json};

use crate::fleet::table;
use crate::support::Site;

fn list_means(site: &Site, query: &str) -> Result<Value> {
    Ok(site.rows(&format!("/v1/buckets?{query}"))?.iter().map(|row| row["mean"].clone()).collect())
}

#[test]
fn previous_carries_the_value_that_holds() -> Result<()> {
    let site = Site::start()?;
    site.send(json!([
        { "sensor": "heater", "location": "hall", "time": "2026-02-01T08:00:00Z", "watts": 2000 },
        { "sensor": "heater", "location": "hall", "time": "2026-02-01T08:30:00Z", "watts": 0 },
        { "sensor": "heater", "location": "hall", "time": "2026-02-01T11:10:00Z", "watts": 500 },
        { "sensor": "heater", "location": "hall", "time": "2026-02-01T13:10:00Z", "watts": "unavailable" },
        { "sensor": "lamp", "location": "hall", "time": "2026-02-01T07:00:00Z", "watts": 60 },
    ]))?;
    let range = "fill=previous&from=2026-02-01T09:00Z&to=2026-02-01T15:00Z";
    for _ in 0..2 {
        for (query, expected) in [
            ("sensor=heater&fill=previous".into(), json!([1000.0, 0.0, 0.0, 500.0])),
            (format!("sensor=heater&{range}"), json!([0.0, 0.0, 500.0, 500.0, 500.0, null])),
            (format!("sensor=heater&{range}&max_gap=1h"), json!([0.0, null, 500.0, 500.0, null, null])),
            (format!("by=location&{range}"), json!([30.0, 30.0, 500.0, 280.0, 280.0, 60.0])),
            ("fill=previous&from=2026-02-02T06:00Z&to=2026-02-02T08:00Z".into(), json!([60.0, null])),
            ("fill=previous&location=hall&from=2026-02-02T05:00Z".into(), json!([60.0, 60.0])),
            ("fill=previous&from=2026-02-02T07:00Z&to=2026-02-02T08:00Z".into(), json!([])),
        ] {
            assert_eq!(list_means(&site, &query)?, expected, "{query}");
        }
        let path = format!("/v1/buckets?{range}&step=1d&sensor=lamp&stats=median,increase");
        let columns = ["location", "count", "min", "max", "first", "last", "sum", "median", "increase"];
        assert_eq!(
            table(&site, &path, &columns)?,
            json!([["hall", 0, 60.0, 60.0, 60.0, 60.0, null, null, null]])
        );
        site.flush()?;
    }
    Ok(())
}

#[test]
fn a_value_holds_while_other_fields_are_sent_and_stops_at_now() -> Result<()> {
    let site = Site::start()?;
    let now_ms = jiff::Timestamp::now().as_millisecond();
    let days_ago = |days: i64| now_ms - days * 86_400_000;
    let heartbeats = (0..100).map(|days| json!({ "sensor": "door", "time": days_ago(days), "battery": 3 }));
    site.send(
        heartbeats.chain([json!({ "sensor": "door", "time": days_ago(99), "open": 1 })]).collect::<Value>(),
    )?;
    site.flush()?;
    let query = "/v1/buckets?fill=previous&from=-2m&step=1m&layout=wide";
    let rows = table(&site, query, &["open"])?;
    assert!(
        rows.as_array().is_some_and(|rows| rows.len() >= 3 && rows.iter().all(|row| row[0] == 1.0)),
        "{rows}"
    );
    assert_eq!(list_means(&site, "field=open&fill=previous&from=-2m&max_gap=23h")?, json!([]));
    let means = list_means(&site, "field=open&fill=previous&from=-1h&to=%2B3h")?;
    assert_eq!([&means[0], &means[1], &means[3]], [&json!(1.0), &json!(1.0), &Value::Null]);
    Ok(())
}

#[test]
fn a_named_sensor_gets_null_rows() -> Result<()> {
    let site = Site::start()?;
    site.send(
        json!({ "sensor": "s", "location": "roof", "time": "2025-06-01T00:00:00Z", "rain": 1, "wind": 2 }),
    )?;
    let range = "/v1/buckets?fill=null&from=2026-01-01&to=2026-01-01T01:00Z";
    for (query, expected) in [
        ("sensor=s", json!([["s", "roof", "rain", 0], ["s", "roof", "wind", 0]])),
        (
            "sensor=s&sensor=unknown&field=rain",
            json!([["s", "roof", "rain", 0], ["unknown", null, "rain", 0]]),
        ),
        ("sensor=s&field=rain&by=location", json!([[null, "roof", "rain", 0]])),
        ("sensor=s&location=cellar", json!([])),
        ("field=rain", json!([])),
    ] {
        let path = format!("{range}&{query}");
        assert_eq!(table(&site, &path, &["sensor", "location", "field", "count"])?, expected, "{query}");
    }
    let csv = site.get(&format!("{range}&sensor=s&layout=wide&format=csv"))?.success()?;
    assert_eq!(csv.text(), "sensor,location,time,rain,wind\ns,roof,2026-01-01T00:00:00Z,,\n");
    Ok(())
}

#[test]
fn a_sensor_that_moves_within_a_step_gets_a_row_for_each_location() -> Result<()> {
    let site = Site::start()?;
    site.send(json!([
        { "sensor": "s", "location": "van", "time": "2026-02-01T08:00:00Z", "a": 1, "b": 10 },
        { "sensor": "s", "location": "depot", "time": "2026-02-01T12:00:00Z", "a": 2 },
        { "sensor": "s", "location": "van", "time": "2026-02-01T16:00:00Z", "a": 3 },
        { "sensor": "s", "location": "depot", "time": "2026-02-03T06:00:00Z", "a": 4 },
    ]))?;
    let first_day = "van,2026-02-01T00:00:00Z,2.0,10.0 depot,2026-02-01T00:00:00Z,2.0,";
    for (query, between) in [
        ("", ""),
        ("&fill=null", "van,2026-02-02T00:00:00Z,, "),
        ("&fill=previous", "van,2026-02-02T00:00:00Z,3.0, "),
        ("&fill=previous&max_gap=2d", "van,2026-02-02T00:00:00Z,3.0, van,2026-02-03T00:00:00Z,3.0, "),
    ] {
        let csv = site.get(&format!("/v1/buckets?step=1d&layout=wide&format=csv{query}"))?.success()?;
        let rows: Vec<_> = csv.text().lines().skip(1).map(|line| line.replacen("s,", "", 1)).collect();
        assert_eq!(
            rows.join(" "),
            format!("{first_day} {between}depot,2026-02-03T00:00:00Z,4.0,"),
            "{query}"
        );
    }
    Ok(())
}

#[test]
fn steps_that_cannot_meet_a_condition_are_skipped() -> Result<()> {
    let site = Site::start()?;
    let readings = (0..1000).flat_map(|index| {
        [("2026-01-01T00:00:00Z", 0), ("2026-01-01T01:40:00Z", 100)]
            .map(|(time, level)| json!({ "sensor": format!("s{index}"), "time": time, "level": level }))
    });
    site.send(readings.collect::<Value>())?;
    // Each query has over three billion steps, so it only ends if they are skipped.
    let query = "step=1m&from=2020-01-01&to=2026-02-01";
    for fill in ["null", "previous", "linear"] {
        assert_eq!(list_means(&site, &format!("{query}&fill={fill}&where=max%3E100"))?, json!([]), "{fill}");
    }
    let means = list_means(&site, &format!("{query}&fill=linear&where=max%3E=50&where=max%3C52"))?;
    assert_eq!(means, json!([50.0, 51.0].repeat(1000)));
    Ok(())
}
