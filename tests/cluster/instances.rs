//! Several weirs on one collection.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use anyhow::Result;
use weir_load_tests::ledger::{Ledger, Report, Shape, flush};
use weir_load_tests::mongodb::bson::{Bson, doc};
use weir_load_tests::{Weir, eventually, now_ms};

use crate::support::Site;
use crate::weirs::{self, ALWAYS, level, level_of, note, send};

fn two_weirs() -> Result<(Site, Weir)> {
    let site = Site::start()?;
    let other = weirs::builder(&site.mongod.uri()).start()?;
    Ok((site, other))
}

/// Has three weirs, one of which packs, race for the same hours until they have collided often and made `documents`.
fn race(shape: Shape, documents: u64) -> Result<Report> {
    let (site, second) = two_weirs()?;
    let third = weirs::builder(&site.mongod.uri()).env("WEIR_STORE_SAMPLES", "packed").start()?;
    let all = [&site.weir, &second, &third];
    let (https, mut ledger) = (all.map(Weir::http), Ledger::new(Shape { senders: 3, ..shape }));
    let is_enough = || {
        let conflicts = https.iter().map(|weir| weir.metric("weir_mongodb_conflicts_total"));
        Ok(conflicts.sum::<Result<f64>>()? >= 30.0
            && site.buckets().estimated_document_count().run()? >= documents)
    };
    ledger.load_during(&https, |_| weirs::flushing(&https, || eventually("they have raced", is_enough)))?;
    let report = ledger.verify(&https, &site.buckets())?;
    ledger.audit_query(https[2])?.clean()?;
    assert!(ledger.tally().corrections > 0);
    all.into_iter().for_each(weirs::assert_nothing_was_set_aside);
    Ok(report)
}

#[test]
fn racing_weirs_store_the_union() -> Result<()> {
    race(Shape { step_ms: 20_000, ..Shape::default() }, 60).map(drop)
}

#[test]
fn racing_weirs_store_the_union_of_a_large_hour() -> Result<()> {
    let pause = Duration::from_millis(40);
    let shape = Shape { sensors: 1, step_ms: 5, text_bytes: 4000, pause, ..Shape::default() };
    assert!(race(shape, 6)?.continuations >= 5);
    Ok(())
}

#[test]
fn a_weir_that_appends_does_not_starve_one_that_rewrites_the_hour() -> Result<()> {
    let (site, mover) = two_weirs()?;
    send(site.weir.http(), (0..2000).map(|offset_ms| note("s", "dam", offset_ms)))?;
    site.flush()?;

    let next_ms = AtomicI64::new(weirs::START_MS + 2000);
    let append = |weir: &_| {
        let time = next_ms.fetch_add(1, Ordering::Relaxed);
        send(weir, [serde_json::json!({ "sensor": "s", "time": time, "level": 1 })]).unwrap();
        flush(weir).unwrap();
    };
    weirs::repeating(&[site.weir.http()], append, || {
        send(mover.http(), [note("s", "mill", 3_000_000)])?;
        mover.http().post("/v1/flush", "")?.success()
    })?;
    weirs::assert_nothing_was_set_aside(&mover);
    assert_eq!(site.buckets().distinct("location", doc! {}).run()?, [Bson::from("mill")]);
    let appended = next_ms.into_inner() - weirs::START_MS - 2000;
    assert_eq!(site.rows(&format!("/v1/buckets?location=mill&{ALWAYS}"))?[0]["count"], appended);
    Ok(())
}

#[test]
fn a_correction_that_races_a_move_leaves_no_document_behind() -> Result<()> {
    let (site, mover) = two_weirs()?;
    send(site.weir.http(), (0..600).map(|offset_ms| note("s", "dam", offset_ms)))?;
    site.flush()?;

    let version = AtomicI64::new(0);
    let correct = |weir: &_| {
        let value = version.fetch_add(1, Ordering::Relaxed);
        let time = |part: i64| weirs::START_MS + part * 110;
        let readings =
            (0..5).map(|part| serde_json::json!({ "sensor": "s", "time": time(part), "note": value }));
        send(weir, readings).unwrap();
        flush(weir).unwrap();
    };
    for (offset_ms, location) in (1000..).zip(["mill", "ford", "lock", "pond", "quay"]) {
        weirs::repeating(&[site.weir.http()], correct, || {
            send(mover.http(), [note("s", location, offset_ms)])?;
            flush(mover.http())
        })?;
        assert_eq!(site.buckets().distinct("location", doc! {}).run()?, [Bson::from(location)]);
    }
    Ok(())
}

#[test]
fn the_last_acknowledged_value_wins_whichever_instance_flushes_last() -> Result<()> {
    let (site, mut slow) = two_weirs()?;
    let quick = site.weir.http();
    // More than a handful of buckets, so that `slow` flushes nothing unasked.
    let hold_back = |weir: &Weir, value| {
        let crowd =
            (0..40).map(|n| serde_json::json!({ "sensor": format!("c{n}"), "time": now_ms(), "v": 1 }));
        send(weir.http(), crowd.chain([level("s", value)]))
    };

    hold_back(&slow, 1.0)?;
    assert_eq!(level_of(quick, "s")?, None);
    send(quick, [level("s", 2.0)])?;
    flush(quick)?;
    assert_eq!([level_of(quick, "s")?, level_of(slow.http(), "s")?], [Some(2.0); 2]);
    flush(slow.http())?;
    assert_eq!(level_of(quick, "s")?, Some(2.0));

    hold_back(&slow, 3.0)?;
    slow.kill()?;
    send(quick, [level("s", 4.0)])?;
    flush(quick)?;
    slow.restart()?;
    flush(slow.http())?;
    assert_eq!(level_of(quick, "s")?, Some(4.0));
    Ok(())
}
