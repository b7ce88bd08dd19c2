//! Removing values, and what a replay does afterwards.

use anyhow::Result;
use serde_json::{Value, json};
use weir_load_tests::mongodb::bson::doc;
use weir_load_tests::{Response, Weir};

use crate::support::{PROGRAM, Site};
use crate::{run, stdout};

/// 2026-01-01T00:00:00Z
const START: i64 = 1_767_225_600;

fn minutes(sensor: &str, minutes: std::ops::Range<i64>) -> Value {
    let reading =
        |minute| json!({"sensor": sensor, "location": "l", "time": START + 60 * minute, "a": minute, "b": 1});
    minutes.map(reading).collect()
}

fn delete(site: &Site, query: &str) -> Result<Response> {
    site.weir.http().request("DELETE", &format!("/v1/readings?{query}"), &[], "")
}

fn values(site: &Site, query: &str) -> Result<Vec<f64>> {
    Ok(site.rows(&format!("/v1/readings?{query}"))?.iter().filter_map(|row| row["value"].as_f64()).collect())
}

/// Keeps the log from being released, by leaving more than a handful of buckets unflushed.
fn pin_the_log(site: &Site) -> Result<()> {
    site.send((0..100).map(|number| json!({"sensor": format!("pin-{number}"), "v": 1})).collect::<Value>())
}

#[test]
fn values_go_by_range_and_field_and_statistics_follow() -> Result<()> {
    for samples in ["arrays", "packed"] {
        let site = Site::start_with(|weir| weir.env("WEIR_STORE_SAMPLES", samples))?;
        site.send(minutes("s", 0..100))?;
        site.send(minutes("s-1", 0..100))?;
        site.flush()?;
        site.send(minutes("s", 100..180))?;

        let url = site.url();
        let command = ["delete", "--url", &url, "--sensor", "s", "--field", "a", "--tz", "Europe/Paris"];
        let command =
            [&command[..], &["--from", "2026-01-01 01:30", "--to", "2026-01-01T02:58:00Z"]].concat();
        let dry_run = stdout(run(&[&command[..], &["--dry-run"]].concat(), &[])?)?;
        assert_eq!(
            (&*dry_run, values(&site, "sensor=s")?.len()),
            ("Would delete 148 values in 3 hours.", 360)
        );
        assert_eq!(stdout(run(&command, &[])?)?, "Deleted 148 values in 3 hours.");

        let kept: Vec<_> = (0..30).chain(178..180).map(f64::from).collect();
        assert_eq!(values(&site, "sensor=s&field=a")?, kept);
        assert_eq!(
            (values(&site, "sensor=s&field=b")?.len(), values(&site, "sensor=s-1")?.len()),
            (180, 200)
        );
        let stats =
            |id: &str| site.buckets().find_one(doc! { "_id": id }).run().unwrap().unwrap()["stats"].clone();
        let first = doc! { "count": 30, "min": 0.0, "max": 29.0, "mean": 14.5, "sum": 435.0, "first": 0.0, "last": 29.0 };
        assert_eq!(stats("s@2026-01-01T00").as_document().unwrap().get_document("a")?, &first);
        assert!(!stats("s@2026-01-01T01").as_document().unwrap().contains_key("a"));
    }
    Ok(())
}

#[test]
fn an_emptied_hour_leaves_every_answer_but_keeps_its_rev() -> Result<()> {
    let site = Site::start()?;
    site.send(minutes("s", 0..120))?;
    site.send(minutes("gone", 0..1))?;
    assert_eq!(delete(&site, "sensor=s&from=2026-01-01T01:00:00Z")?.json()?["values"], 120);
    delete(&site, "sensor=gone&to=now")?.success()?;
    for route in ["sensors", "sensors?sensor=s&sensor=gone", "locations"] {
        let rows = site.rows(&format!("/v1/{route}"))?;
        assert!(rows.len() == 1 && rows[0]["last_time"] == "2026-01-01T00:59:00Z", "{route}: {rows:?}");
    }
    for route in ["latest", "buckets", "buckets?by=location", "buckets?fill=null"] {
        assert_eq!(site.rows(&format!("/v1/{route}"))?.len(), 2, "{route}");
    }

    let rev = || Ok::<_, anyhow::Error>(site.documents()?[2].get_i32("rev")?);
    let emptied = rev()?;
    site.send(minutes("s", 60..61))?;
    site.flush()?;
    assert!(emptied >= 2 && rev()? == emptied + 1);
    Ok(())
}

#[test]
fn a_replay_neither_brings_values_back_nor_removes_later_ones() -> Result<()> {
    let mut site = Site::start()?;
    let other = Weir::builder(PROGRAM).mongodb_uri(site.mongod.uri()).start()?;
    pin_the_log(&site)?;
    site.send(minutes("s", 0..5))?;
    delete(&site, "sensor=s&to=now")?.success()?;
    site.send(minutes("s", 1..2))?;
    other.http().post("/v1/readings", minutes("s", 2..3).to_string())?.success()?;
    other.http().post("/v1/flush", "")?.success()?;
    assert!(site.metric("weir_log_bytes")? > 0.0);
    for _ in 0..2 {
        site.weir.restart()?;
        assert_eq!(values(&site, "sensor=s&field=a")?, [1.0, 2.0]);
    }

    // An emptied log counts from zero again, and what follows isn't mistaken for what was deleted.
    assert!(site.weir.terminate()?.success());
    site.weir.restart()?;
    site.mongod.freeze()?;
    site.send(minutes("s", 3..4))?;
    site.weir.restart()?;
    site.mongod.thaw()?;
    assert_eq!(values(&site, "sensor=s&field=a")?, [1.0, 2.0, 3.0]);
    Ok(())
}

#[test]
fn a_deletion_that_is_vague_or_cannot_be_done_says_so() -> Result<()> {
    let site = Site::start()?;
    site.send(minutes("s", 0..2))?;
    for (query, cause) in [
        ("to=now", "sensor"),
        ("sensor=s", "from"),
        ("sensor=s&to=now&dryrun=true", "dryrun"),
        ("sensor=s&to=now&dry_run", "dry_run"),
        ("sensor=s&to=now&field=", "field"),
        ("sensor=s&to=now&location=l", "location"),
    ] {
        let answer = delete(&site, query)?;
        assert!(answer.status == 400 && answer.text().contains(cause), "{query}: {}", answer.text());
    }
    site.flush()?;
    site.database.run_command(doc! { "collMod": "buckets", "validator": { "count": { "$gt": 0 } } }).run()?;
    let answer = delete(&site, "sensor=s&to=now")?;
    assert!(answer.status == 409 && answer.text().contains("validation"), "{}", answer.text());
    site.send(minutes("s", 2..3))?;
    site.flush()?;
    assert_eq!(values(&site, "field=a")?, [0.0, 1.0, 2.0]);
    Ok(())
}

#[test]
fn values_go_from_set_aside_buckets_and_from_hours_of_many_documents() -> Result<()> {
    let site = Site::start()?;
    let text = "x".repeat(60_000);
    site.send(
        (0..50).map(|n| json!({"sensor": "long", "time": START + n, "t": text, "a": n})).collect::<Value>(),
    )?;
    site.flush()?;
    assert!(site.documents()?.len() > 2);
    delete(&site, &format!("sensor=long&from={}", START + 2))?.success()?;
    assert_eq!(site.rows("/v1/sensors")?[0]["last_time"], "2026-01-01T00:00:01Z");
    site.send(json!({"sensor": "long", "time": START + 3, "a": 33}))?;
    site.flush()?;
    assert_eq!(values(&site, "sensor=long")?, [0.0, 1.0, 33.0]);

    site.database
        .run_command(doc! { "collMod": "buckets", "validator": { "stats.a.max": { "$lt": 5 } } })
        .run()?;
    site.send(minutes("s", 3..7))?;
    assert!(site.flush().is_err());
    delete(&site, &format!("sensor=s&from={}", START + 300))?.success()?;
    site.flush()?;
    assert_eq!(values(&site, "sensor=s&field=a")?, [3.0, 4.0]);
    Ok(())
}
