//! Buckets that MongoDB won't take.

use std::fs;

use anyhow::Result;
use weir_load_tests::eventually;
use weir_load_tests::faults::Rig;
use weir_load_tests::ledger::{Finding, Shape};
use weir_load_tests::mongodb::bson::{Document, doc};

use crate::shim::Shim;
use crate::{assert_unavailable, await_output, files, rig, shaped_rig, weir};

fn validate(rig: &Rig, validator: Document) -> Result<()> {
    Ok(rig.database.run_command(doc! { "collMod": "buckets", "validator": validator }).run().map(drop)?)
}

/// Has MongoDB refuse what fails `validator`, and sends readings of which some do.
fn refuse(rig: &mut Rig, validator: Document, requests: usize) -> Result<()> {
    rig.send(1)?;
    rig.verify()?;
    validate(rig, validator)?;
    rig.send(requests)?;
    assert_unavailable(&rig.http.post("/v1/flush", "")?, "set aside");
    Ok(())
}

fn all_but_one_sensor() -> Document {
    doc! { "sensor": { "$ne": "s-0" } }
}

#[test]
fn a_bucket_that_fails_a_validator_holds_up_nothing_and_is_retried() -> Result<()> {
    let mut rig = rig(weir())?;
    refuse(&mut rig, all_but_one_sensor(), 10)?;
    await_output(&rig, "Document failed validation")?;
    eventually("the log is released", || Ok(files(&rig.weir, "wal", ".wal")?.is_empty()))?;
    let report = rig.ledger.audit(&rig.buckets())?;
    assert!(
        report.count(Finding::Lost) > 0 && report.count(Finding::Lost) < report.values / 10,
        "{report:?}"
    );

    // Corrections meet the set-aside values in the buffer, in a replay and on disk.
    for _ in 0..2 {
        rig.send(10)?;
        rig.ledger.audit_query(&rig.http)?.clean()?;
        rig.restart()?;
        assert_unavailable(&rig.http.post("/v1/flush", "")?, "s-0@");
        rig.ledger.audit_query(&rig.http)?.clean()?;
    }
    validate(&rig, doc! {})?;
    eventually("they are retried unasked", || Ok(rig.http.metric("weir_set_aside_buckets")? == 0.0))?;
    assert!(files(&rig.weir, "aside", "")?.is_empty());
    rig.ledger.audit(&rig.buckets())?.clean().map(drop)
}

#[test]
fn the_log_keeps_a_refused_bucket_until_its_file_is_synced() -> Result<()> {
    let shim = Shim::build()?;
    let mut rig = rig(shim.preload(weir()))?;
    rig.send(1)?;
    rig.verify()?;
    validate(&rig, all_but_one_sensor())?;
    rig.mongod.freeze()?;
    rig.send(10)?;
    shim.begin("fail-sync")?;
    rig.mongod.thaw()?;
    await_output(&rig, "setting buckets aside")?;
    // A power cut, which takes whatever wasn't synced.
    rig.weir.kill()?;
    fs::remove_dir_all(rig.weir.data_dir().join("aside"))?;
    shim.end("fail-sync")?;
    validate(&rig, doc! {})?;
    rig.restart()?;
    rig.verify().map(drop)
}

#[test]
fn a_document_that_weir_cannot_read_is_never_overwritten() -> Result<()> {
    let mut rig = shaped_rig(weir(), Shape { sensors: 2, step_ms: 10, ..Shape::default() })?;
    let id = doc! { "_id": "s-0@2024-01-01T00" };
    for (edit, cause) in
        [(doc! { "schema": 99 }, "schema is 99"), (doc! { "values.flow": "x" }, "values.flow")]
    {
        rig.send(2)?;
        rig.verify()?;
        let original = rig.buckets().find_one(id.clone()).run()?.unwrap();
        rig.buckets().update_one(id.clone(), doc! { "$set": edit }).run()?;
        let edited = rig.buckets().find_one(id.clone()).run()?;

        rig.send(2)?;
        assert_unavailable(&rig.http.post("/v1/flush", "")?, cause);
        assert_eq!(rig.buckets().find_one(id.clone()).run()?, edited);
        assert!(rig.ledger.audit_query(&rig.http).is_err());
        rig.buckets().replace_one(id.clone(), original).run()?;
    }
    rig.verify().map(drop)
}

#[test]
fn retrying_more_than_fits_in_memory_leaves_room_for_new_readings() -> Result<()> {
    let weir = weir().env("WEIR_BUFFER_MAX_MEMORY", "1 MiB");
    let mut rig = shaped_rig(weir, Shape { text_bytes: 4000, ..Shape::default() })?;
    refuse(&mut rig, doc! { "count": 0 }, 10)?;
    // Retries now stay in the buffer, where they can be counted.
    rig.mongod.freeze()?;
    rig.restart()?;
    eventually("a retry has begun", || Ok(rig.http.metric("weir_buffer_bytes")? > 0.0))?;
    assert!(rig.http.metric("weir_buffer_bytes")? < f64::from(1 << 19));
    rig.mongod.thaw()?;
    validate(&rig, doc! {})?;
    rig.http.post("/v1/flush", "")?.success()?;
    rig.verify().map(drop)
}

#[test]
fn a_damaged_file_is_reported_and_kept_and_stops_nothing() -> Result<()> {
    for is_found_at_start in [false, true] {
        let mut rig = rig(weir())?;
        refuse(&mut rig, all_but_one_sensor(), 10)?;
        let file = files(&rig.weir, "aside", ".bucket")?.remove(0);
        fs::write(&file, "damaged")?;
        if is_found_at_start {
            rig.restart()?;
        }
        validate(&rig, doc! {})?;
        rig.send(5)?;
        rig.http.post("/v1/flush", "")?.success()?;
        await_output(&rig, &format!("file={}", file.display()))?;
        assert_eq!(fs::read(&files(&rig.weir, "aside", ".damaged")?[0])?, b"damaged");
        for (_, example) in rig.ledger.audit(&rig.buckets())?.findings.into_values() {
            assert!(example.starts_with("s-0 "), "{example}");
        }
    }
    Ok(())
}
