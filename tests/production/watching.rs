//! Silent sensors, latest values for Prometheus, and the log under a flood.

use anyhow::Result;
use serde_json::{Value, json};
use weir_load_tests::mongodb::bson::{DateTime, doc};
use weir_load_tests::{HOUR_MS, eventually, now_ms};

use crate::support::Site;

#[test]
fn silence_is_judged_by_arrival() -> Result<()> {
    let site = Site::start()?;
    let gauges =
        || Ok::<_, anyhow::Error>((site.metric("weir_sensors")?, site.metric("weir_silent_sensors")?));
    let becomes = |expected| eventually("the gauges follow", || Ok(gauges().is_ok_and(|it| it == expected)));
    site.send(json!([
        {"sensor": "slow-clock", "time": 1_700_000_000, "v": 1},
        {"sensor": "moved", "location": "old", "time": 1_700_000_000, "v": 1},
        {"sensor": "moved", "location": "new", "v": 1},
        {"sensor": "dark", "v": 1},
    ]))?;
    site.flush()?;
    becomes((3.0, 0.0))?;

    let long_ago = doc! { "$set": { "heard_at": DateTime::from_millis(now_ms() - HOUR_MS) } };
    site.buckets()
        .update_many(doc! { "$or": [{ "sensor": "dark" }, { "location": "old" }] }, long_ago)
        .run()?;
    becomes((3.0, 1.0))?;
    assert_eq!(site.rows("/v1/sensors?silent=15m")?[0]["sensor"], "dark");
    site.send(json!({"sensor": "dark", "v": 2}))?;
    becomes((3.0, 0.0))
}

#[test]
fn latest_values_can_be_scraped() -> Result<()> {
    let site = Site::start()?;
    let (name, time) = ("a\"} 1\n\\", now_ms() - HOUR_MS);
    site.send(json!([
        {"sensor": name, "location": "l", "time": time, "level": -1.5, "state": "ok"},
        {"sensor": "other", "level": 2},
    ]))?;
    let page = site.get("/v1/latest?format=prometheus&location=l")?.success()?.text().into_owned();
    let samples: Vec<_> =
        page.lines().filter(|it| !it.starts_with('#')).filter_map(|it| it.rsplit_once(' ')).collect();
    let series = |metric, field| format!(r#"{metric}{{sensor="a\"}} 1\n\\",location="l",field="{field}"}}"#);
    let [value, level_age, state_age] = samples[..] else { panic!("{page}") };
    assert_eq!(value, (&*series("weir_value", "level"), "-1.5"));
    assert_eq!(
        (level_age.0, state_age.0),
        (&*series("weir_value_age_seconds", "level"), &*series("weir_value_age_seconds", "state"))
    );
    assert!((3600.0..7200.0).contains(&level_age.1.parse::<f64>()?));
    assert_eq!(site.get("/v1/buckets?format=prometheus")?.status, 400);
    Ok(())
}

#[test]
fn a_flood_of_bad_input_makes_few_log_lines_and_all_are_json() -> Result<()> {
    let site = Site::start_with(|weir| weir.env("WEIR_LOG_FORMAT", "json"))?;
    for _ in 0..300 {
        site.post("/write", "bad\nworse x=\"\u{1b}")?;
        site.weir.http().request("POST", "/write", &[("origin", "null")], "")?;
    }
    let output = site.weir.process().output();
    let logged: Vec<_> = output.lines().filter(|line| line.contains("refused input")).collect();
    assert!((1..20).contains(&logged.len()) && output.lines().count() < 40, "{output}");
    assert_eq!(serde_json::from_str::<Value>(logged[0])?["level"], "WARN");
    Ok(())
}
