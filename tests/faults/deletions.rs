//! Deletions that meet a crash, a late write, a full disk or another weir.

use std::thread;

use anyhow::Result;
use serde_json::{Value, json};
use weir_load_tests::faults::Rig;
use weir_load_tests::ledger::flush;
use weir_load_tests::mongodb::bson::{Document, doc};
use weir_load_tests::{Http, Response, eventually, now_ms};

use crate::shim::Shim;
use crate::{READING, files, rig, weir};

fn send(weir: &Http, level: u8) -> Result<()> {
    weir.post("/v1/readings", READING.replace("1}", &format!("{level}}}")))?.success().map(drop)
}

fn delete(weir: &Http) -> Result<Response> {
    weir.request("DELETE", "/v1/readings?sensor=extra&to=2025-01-01T00:00:00Z", &[], [])
}

/// What MongoDB has after a flush.
fn level(rig: &Rig) -> Result<Option<f64>> {
    flush(&rig.http)?;
    let answer = rig.http.get("/v1/readings?sensor=extra&from=2020-01-01T00:00:00Z")?.success()?.json()?;
    Ok(answer["rows"][0]["value"].as_f64())
}

/// More than a handful of buckets, which aren't flushed unasked and so keep the log from being released.
pub fn hold_log(rig: &Rig) -> Result<()> {
    let crowd = (0..40).map(|n| json!({ "sensor": format!("c{n}"), "time": now_ms(), "v": 1 }));
    rig.http.post("/v1/readings", Value::from_iter(crowd).to_string())?.success().map(drop)
}

#[test]
fn a_replay_neither_brings_values_back_nor_removes_those_of_another_weir() -> Result<()> {
    let mut rig = rig(weir())?;
    let other = weir().mongodb_uri(rig.mongod.uri()).start()?;
    for later in [None, Some(2)] {
        hold_log(&rig)?;
        send(&rig.http, 1)?;
        assert_eq!(delete(&rig.http)?.status, 200);
        rig.weir.kill()?;
        later.into_iter().try_for_each(|level| send(other.http(), level))?;
        flush(other.http())?;
        assert!(!files(&rig.weir, "wal", ".wal")?.is_empty());
        rig.restart()?;
        assert_eq!(level(&rig)?, later.map(f64::from));
    }
    Ok(())
}

#[test]
fn an_emptied_log_does_not_pass_new_readings_for_deleted_ones() -> Result<()> {
    let mut rig = rig(weir())?;
    hold_log(&rig)?;
    send(&rig.http, 1)?;
    delete(&rig.http)?.success()?;
    assert!(rig.weir.terminate()?.success());
    rig.restart()?;
    rig.mongod.freeze()?;
    // These take the places in the log that the deletion covered, and go beyond them.
    send(&rig.http, 2)?;
    rig.send(5)?;
    rig.restart()?;
    rig.mongod.thaw()?;
    assert_eq!(level(&rig)?, Some(2.0));
    Ok(())
}

#[test]
fn a_deletion_cut_short_by_a_kill_is_finished_and_its_late_write_removes_nothing_newer() -> Result<()> {
    let mut rig = rig(weir())?;
    for later in [None, Some(1)] {
        send(&rig.http, 1)?;
        flush(&rig.http)?;
        let trap = rig.proxy.trap();
        let late = thread::scope(|scope| {
            scope.spawn(|| delete(&rig.http));
            let late = trap.wait()?;
            later.into_iter().try_for_each(|level| send(&rig.http, level))?;
            rig.weir.kill().map(|()| late)
        })?;
        rig.restart()?;
        assert_eq!(level(&rig)?, later.map(f64::from));
        late.deliver()?;
        assert_eq!(level(&rig)?, later.map(f64::from));
    }
    Ok(())
}

#[test]
fn a_write_that_lands_after_a_deletion_brings_nothing_back() -> Result<()> {
    let mut rig = rig(weir().env("WEIR_FLUSH_MAX_STALENESS", "200ms"))?;
    // An insert, and then a replacement.
    for _ in 0..2 {
        let trap = rig.proxy.trap();
        send(&rig.http, 1)?;
        let late = trap.wait()?;
        rig.restart()?;
        assert_eq!(delete(&rig.http)?.status, 200);
        late.deliver()?;
        assert_eq!(level(&rig)?, None);
    }
    Ok(())
}

#[test]
fn weir_starts_on_a_full_disk_after_a_deletion() -> Result<()> {
    let shim = Shim::build()?;
    let mut rig = rig(shim.preload(weir()))?;
    hold_log(&rig)?;
    send(&rig.http, 1)?;
    delete(&rig.http)?.success()?;
    shim.begin("full")?;
    for _ in ["with the deletion in the log", "with an empty log"] {
        rig.restart()?;
        assert_eq!(level(&rig)?, None);
        assert!(files(&rig.weir, "wal", ".wal")?.is_empty());
    }
    Ok(())
}

#[test]
fn a_deletion_holds_up_only_queries_of_its_own_sensor() -> Result<()> {
    let rig = rig(weir())?;
    let send_other =
        |level| rig.http.post("/write", format!("m,sensor=other,location=east v={level} 1704067200"));
    send(&rig.http, 1)?;
    flush(&rig.http)?;
    let trap = rig.proxy.trap();
    thread::scope(|scope| {
        let deletion = scope.spawn(|| delete(&rig.http));
        let held = trap.wait()?;
        send(&rig.http, 2)?;
        send_other(7)?.success()?;
        let own_query = scope.spawn(|| rig.http.get("/v1/readings?sensor=extra"));
        for selector in ["sensor=location%3Deast,sensor%3Dother", "location=east"] {
            let rows = rig.http.get(&format!("/v1/readings?{selector}"))?.success()?.json()?;
            assert_eq!(rows["rows"][0]["value"], 7.0);
        }
        for (path, row_count) in [("/v1/latest?location=east", 1), ("/v1/sensors", 2)] {
            assert_eq!(
                rig.http.get(path)?.success()?.json()?["rows"].as_array().map(Vec::len),
                Some(row_count)
            );
        }
        assert!(!deletion.is_finished() && !own_query.is_finished());
        // The connection closes, and the deletion is retried.
        drop(held);
        assert_eq!(deletion.join().unwrap()?.status, 200);
        assert_eq!(own_query.join().unwrap()?.success()?.json()?["rows"][0]["value"], 2.0);
        anyhow::Ok(())
    })?;
    assert_eq!(level(&rig)?, Some(2.0));
    Ok(())
}

fn set_validator(rig: &Rig, validator: Document) -> Result<()> {
    eventually("the collection exists", || {
        Ok(rig.database.run_command(doc! { "collMod": "buckets", "validator": &validator }).run().is_ok())
    })
}

#[test]
fn a_timed_out_insert_of_a_set_aside_bucket_that_lands_after_its_deletion_brings_nothing_back() -> Result<()>
{
    let rig = rig(weir().env("WEIR_FLUSH_MAX_STALENESS", "200ms").env("WEIR_STORE_TIMEOUT", "2s"))?;
    set_validator(&rig, doc! { "count": 0 })?;
    let trap = rig.proxy.trap();
    send(&rig.http, 1)?;
    let late = trap.wait()?;
    eventually("the retry is set aside", || Ok(rig.http.metric("weir_set_aside_buckets")? == 1.0))?;
    assert_eq!(delete(&rig.http)?.status, 200);
    set_validator(&rig, doc! {})?;
    late.deliver()?;
    assert_eq!(level(&rig)?, None);
    Ok(())
}

#[test]
fn deleting_the_reading_that_named_a_location_keeps_it_until_it_is_corrected() -> Result<()> {
    for is_set_aside in [false, true] {
        let mut rig = rig(weir())?;
        set_validator(
            &rig,
            if is_set_aside {
                doc! { "count": 0 }
            } else {
                doc! {}
            },
        )?;
        let post = |rig: &Rig, minute: u8, location: Value| {
            let time = format!("2024-01-01T00:{minute}:00Z");
            let reading = json!({ "sensor": "s", "location": location, "time": time, "v": 1 });
            rig.http.post("/v1/readings", reading.to_string())?.success().map(drop)
        };
        let get_location = |rig: &Rig| {
            anyhow::Ok(
                rig.http.get("/v1/readings?sensor=s")?.success()?.json()?["rows"][0]["location"].take(),
            )
        };
        post(&rig, 10, Value::Null)?;
        post(&rig, 50, "mill".into())?;
        rig.http.request("DELETE", "/v1/readings?sensor=s&from=2024-01-01T00:30:00Z", &[], [])?.success()?;
        rig.restart()?;
        assert_eq!(get_location(&rig)?, "mill");
        post(&rig, 10, "dam".into())?;
        assert_eq!(get_location(&rig)?, "dam");
        set_validator(&rig, doc! {})?;
        flush(&rig.http)?;
        assert_eq!(rig.buckets().distinct("location", doc! {}).run()?, ["dam".into()]);
    }
    Ok(())
}
