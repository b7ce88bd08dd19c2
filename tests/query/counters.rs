//! `increase`, `resets` and `change`.

use anyhow::Result;
use serde_json::{Value, json};

use crate::fleet::table;
use crate::model::{HOUR_MS, START_MS};
use crate::support::Site;

const COLUMNS: [&str; 3] = ["increase", "resets", "change"];

fn send_series(site: &Site, sensor: &str, interval_ms: i64, values: &[f64]) -> Result<()> {
    let to_reading =
        |(index, value)| json!({ "sensor": sensor, "time": START_MS + index * interval_ms, "kwh": value });
    site.send((0_i64..).zip(values).map(to_reading).collect::<Value>())
}

#[test]
fn dips_and_glitches_are_not_resets() -> Result<()> {
    let site = Site::start()?;
    send_series(&site, "dip", 60_000, &[50_000.0, 49_999.5, 50_001.0])?;
    send_series(&site, "glitch", 60_000, &[700.0, 0.0, 0.0, 0.0, 702.0])?;
    send_series(&site, "negative", 60_000, &[-20.0, -21.0, -40.0])?;
    send_series(&site, "reset", 60_000, &[700.0, 2.0, 3.0, 4.0, 5.0])?;
    let expected = json!([[1.0, 0, 1.0], [2.0, 0, 2.0], [-20.0, 0, -20.0], [5.0, 1, -695.0]]);
    assert_eq!(table(&site, "/v1/buckets?stats=increase,resets,change", &COLUMNS)?, expected);
    assert_eq!(table(&site, "/v1/buckets?where=resets%3E0", &["sensor"])?, json!([["reset"]]));
    Ok(())
}

#[test]
fn a_step_has_the_same_totals_in_any_range_however_far_apart_the_values_are() -> Result<()> {
    let site = Site::start()?;
    let interval_ms = 400 * 24 * HOUR_MS;
    let values = [100.0, 0.0, 1.0, 95.0, 101.0, 7.0, 8.0, 9.0, 10.0, 200.0];
    let to_reading =
        |(index, value)| json!({ "sensor": "s", "time": START_MS - (9 - index) * interval_ms, "kwh": value });
    site.send((0_i64..).zip(values).map(to_reading).collect::<Value>())?;
    site.flush()?;
    let all = table(&site, "/v1/buckets?stats=increase,resets,change", &COLUMNS)?;
    let increases: Value = all.as_array().unwrap().iter().map(|row| row[0].clone()).collect();
    assert_eq!(increases, json!([0.0, 0.0, 0.0, 0.0, 1.0, 7.0, 1.0, 1.0, 1.0, 190.0]));
    for index in 0..values.len() {
        let from_ms = START_MS - (9 - index as i64) * interval_ms;
        let path = format!("/v1/buckets?stats=increase,resets,change&from={from_ms}&to={}", from_ms + 1);
        assert_eq!(table(&site, &path, &COLUMNS)?, json!([all[index]]), "{path}");
    }
    Ok(())
}
