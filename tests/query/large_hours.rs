//! Hours of many documents, and buffers and groups that exceed what a query keeps in memory.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use serde_json::json;

use crate::fleet::table;
use crate::model::{HOUR_MS, START_MS};
use crate::support::Site;

/// With the least budget, a query's buffers are 4 MiB each.
fn start_with_least_memory() -> Result<Site> {
    Site::start_with(|weir| weir.env("WEIR_LIMITS_MAX_QUERY_MEMORY", "64 MiB"))
}

fn read_csv_rows(site: &Site, path: &str) -> Result<Vec<String>> {
    let response = site.get(&format!("{path}&format=csv"))?.success()?;
    Ok(response.text().lines().skip(1).map(String::from).collect())
}

#[test]
fn overlapping_documents_and_a_large_buffer_give_each_value_once() -> Result<()> {
    const ROW_COUNT: i64 = 24_000;
    let site = start_with_least_memory()?;
    let mut expected = BTreeMap::new();
    let mut send_rows = |shift_ms: i64, fields: &str, value: i64| {
        let lines = (0..ROW_COUNT).map(|row| {
            let time_ms = START_MS + row * 150 + shift_ms;
            expected.extend(fields.chars().map(|field| ((time_ms, field), value + row % 7)));
            let values = fields.chars().map(|field| format!("{field}={}", value + row % 7)).join(",");
            format!("m,sensor=s {values} {time_ms}\n")
        });
        site.post("/write?precision=ms", lines.collect::<String>())?.success()
    };
    // Each batch spans the hour, so its documents overlap those of the others.
    for (shift_ms, fields) in [(0, "abc"), (1, "d"), (2, "e"), (3, "f"), (4, "g"), (5, "h"), (6, "ad")] {
        send_rows(shift_ms, fields, 0)?;
        site.flush()?;
    }
    assert!(site.buckets().estimated_document_count().run()? >= 4);
    // Corrections and new values. They are usually still in the buffer for the first query.
    send_rows(0, "abijklmno", 10)?;

    let found = read_csv_rows(&site, "/v1/readings?sensor=s")?;
    let parse_row = |row: &String| {
        let (_, _, time, field, value) = row.split(',').collect_tuple().unwrap();
        let time_ms = time.parse::<jiff::Timestamp>().unwrap().as_millisecond();
        ((time_ms, field.chars().last().unwrap()), value.parse::<f64>().unwrap() as i64)
    };
    assert!(found.iter().map(parse_row).eq(expected.clone()), "{} of {} rows", found.len(), expected.len());

    for times in [START_MS..START_MS + HOUR_MS, START_MS + 1_000_003..START_MS + 1_001_003] {
        let selected =
            expected.iter().filter(|((time_ms, field), _)| times.contains(time_ms) && *field == 'a');
        let values = selected.map(|(_, &value)| value as f64).collect_vec();
        let path = format!("/v1/buckets?field=m:a&from={}&to={}", times.start, times.end);
        let row = json!([values.len(), values.iter().sum::<f64>(), values[0], values.last()]);
        assert_eq!(table(&site, &path, &["count", "sum", "first", "last"])?, json!([row]));
    }
    site.flush()?;
    let wide = site.rows("/v1/buckets?layout=wide&stats=count")?;
    assert_eq!((wide.len(), &wide[0]["m:d"], &wide[0]["m:o"]), (1, &json!(2 * ROW_COUNT), &json!(ROW_COUNT)));
    let response =
        site.weir.http().request("DELETE", "/v1/readings?sensor=s&to=now&field=m:d&dry_run=true", &[], [])?;
    let extent = response.success()?.json()?;
    assert_eq!((&extent["values"], &extent["hours"]), (&json!(2 * ROW_COUNT), &json!(1)));
    Ok(())
}

#[test]
fn last_time_is_not_that_of_a_deleted_reading() -> Result<()> {
    let site = Site::start()?;
    // Each field has its own milliseconds, so the hour is split by field.
    let lines = (0..20_000).map(|row| format!("m,sensor=s f{}=1 {}\n", row % 40, START_MS + row * 100));
    site.post("/write?precision=ms", lines.collect::<String>())?.success()?;
    site.flush()?;
    assert!(site.buckets().estimated_document_count().run()? >= 3);
    // The second deletion empties the last documents.
    for end_ms in [START_MS + 1_000_000, START_MS + 1500] {
        let path = format!("/v1/readings?sensor=s&from={end_ms}&to={}", START_MS + HOUR_MS);
        site.weir.http().request("DELETE", &path, &[], [])?.success()?;
        for path in ["/v1/sensors", "/v1/sensors?sensor=s", "/v1/locations"] {
            let rows = site.rows(path)?;
            let last_time: jiff::Timestamp = rows[0]["last_time"].as_str().unwrap().parse()?;
            assert_eq!((rows.len(), last_time.as_millisecond()), (1, end_ms - 100), "{path}");
        }
    }
    Ok(())
}

#[test]
fn locations_that_take_several_passes_match_their_sensors() -> Result<()> {
    let site = start_with_least_memory()?;
    // A location's only sensor sorts in the opposite order, and each large location exceeds a pass by itself.
    for (index, minutes) in [15_000, 50, 15_000, 3000, 3000, 3000, 3000, 3000, 50].into_iter().enumerate() {
        let readings = (0..minutes).map(|minute| {
            let (sensor, location) = (format!("s{index}"), format!("l{}", 9 - index));
            let time_ms = START_MS - 2 * 60_000 * (minutes - minute);
            json!({ "sensor": sensor, "location": location, "time": time_ms, "level": minute % 100 })
        });
        site.send(readings.collect::<serde_json::Value>())?;
    }
    for query in ["step=1m&stats=increase,resets", "step=1m&fill=previous"] {
        let by_sensor = read_csv_rows(&site, &format!("/v1/buckets?{query}"))?;
        let by_sensor = by_sensor.iter().map(|row| &row["s0,".len()..]).sorted();
        let by_location = read_csv_rows(&site, &format!("/v1/buckets?{query}&by=location"))?;
        assert!(
            by_location.len() >= 45_100 && by_sensor.eq(&by_location),
            "{query}: {} rows",
            by_location.len()
        );
    }
    Ok(())
}

#[test]
fn a_reset_that_is_never_decided_does_not_keep_every_bin_open() -> Result<()> {
    const MINUTES: i64 = 90_000;
    let site = start_with_least_memory()?;
    let start_minute = START_MS / 60_000 - MINUTES;
    let mut lines = format!("m,sensor=s old=50 {start_minute}\nm,sensor=s old=4 {}\n", start_minute + 1);
    lines.extend((0..MINUTES).map(|minute| format!("m,sensor=s new={minute} {}\n", start_minute + minute)));
    site.post("/write?precision=m", lines)?.success()?;
    let path = "/v1/buckets?step=1m&stats=increase,resets&where=increase%3E1";
    assert_eq!(table(&site, path, &["field", "increase", "resets"])?, json!([["m:old", 4.0, 1]]));
    Ok(())
}
