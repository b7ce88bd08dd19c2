//! MongoDB killed, frozen, absent or late.

use anyhow::Result;
use weir_load_tests::faults::Rig;
use weir_load_tests::ledger::{self, Shape};
use weir_load_tests::{WeirBuilder, eventually};

use crate::{READING, assert_unavailable, await_output, await_ready, rig, shaped_rig, weir};

fn impatient() -> WeirBuilder {
    weir().env("WEIR_STORE_TIMEOUT", "2s").env("WEIR_FLUSH_MAX_STALENESS", "200ms")
}

fn await_empty_log(rig: &Rig) -> Result<()> {
    eventually("weir has caught up unaided", || Ok(rig.http.metric("weir_log_bytes")? == 0.0))
}

#[test]
fn senders_notice_nothing_while_mongodb_is_killed_or_frozen() -> Result<()> {
    let mut rig = rig(impatient())?;
    rig.ledger.load_during(&[&rig.http], |load| {
        let await_up =
            |up| eventually("weir notices", || Ok(rig.http.metric("weir_mongodb_up").ok() == Some(up)));
        load.await_acknowledged(100)?;
        rig.mongod.kill()?;
        await_up(0.0)?;
        rig.mongod.restart()?;
        await_up(1.0)?;
        rig.mongod.freeze()?;
        await_up(0.0)?;
        rig.mongod.thaw()
    })?;
    let tally = rig.ledger.tally();
    assert_eq!(tally.refused + tally.unanswered, 0);
    await_empty_log(&rig)?;
    rig.ledger.audit(&rig.buckets())?.clean().map(drop)
}

#[test]
fn what_a_flush_confirmed_survives_a_kill_of_mongodb() -> Result<()> {
    let mut rig = rig(weir())?;
    rig.send(5)?;
    ledger::flush(&rig.http)?;
    rig.mongod.restart()?;
    rig.verify().map(drop)
}

#[test]
fn a_write_that_lands_after_its_timeout_undoes_nothing() -> Result<()> {
    // An insert, then a replacement. The correction restores what is stored, so it seems to need no write.
    for is_stored in [false, true] {
        let rig = rig(impatient())?;
        let send = |level| rig.http.post("/v1/readings", READING.replace("1}", level))?.success();
        if is_stored {
            send("1}")?;
            ledger::flush(&rig.http)?;
        }
        let trap = rig.proxy.trap();
        send("2}")?;
        let late = trap.wait()?;
        send("1}")?;
        ledger::flush(&rig.http)?;
        late.deliver()?;
        assert_eq!(stored_level(&rig)?, 1.0);
    }
    Ok(())
}

#[test]
fn a_write_that_lands_after_its_sender_died_undoes_nothing() -> Result<()> {
    let mut rig = rig(weir().env("WEIR_FLUSH_MAX_STALENESS", "200ms"))?;
    rig.http.post("/v1/readings", READING)?.success()?;
    ledger::flush(&rig.http)?;
    let trap = rig.proxy.trap();
    rig.http.post("/v1/readings", READING.replace("1}", "2}"))?.success()?;
    let late = trap.wait()?;
    // The replay then adds up to what is stored, and seems to need no write.
    rig.http.post("/v1/readings", READING)?.success()?;
    rig.restart()?;
    ledger::flush(&rig.http)?;
    late.deliver()?;
    assert_eq!(stored_level(&rig)?, 1.0);
    Ok(())
}

fn stored_level(rig: &Rig) -> Result<f64> {
    let stored = rig.buckets().find_one(Default::default()).run()?.unwrap_or_default();
    Ok(stored.get_document("stats")?.get_document("level")?.get_f64("last")?)
}

#[test]
fn without_mongodb_the_buffer_fills_then_the_log_and_only_then_are_senders_refused() -> Result<()> {
    let weir = impatient().env("WEIR_BUFFER_MAX_MEMORY", "1 MiB").env("WEIR_WAL_MAX_SIZE", "4 MiB");
    let mut rig = shaped_rig(weir, Shape { text_bytes: 500, ..Shape::default() })?;
    rig.mongod.kill()?;
    rig.restart()?;
    rig.ledger.load_during(&[&rig.http], |load| load.await_failed(1))?;
    assert!(rig.http.metric("weir_log_bytes")? > 0.95 * f64::from(4 << 20));
    assert!(rig.http.metric("weir_buffer_bytes")? < 1.05 * f64::from(1 << 20));
    assert_unavailable(&rig.http.post("/v1/readings", [READING; 10_000].join("\n"))?, "wal.max_size");
    assert_unavailable(&rig.http.get("/ready")?, "wal.max_size");
    assert_unavailable(&rig.http.get("/v1/readings?sensor=s-0")?, "safe in the log");

    rig.mongod.restart()?;
    await_ready(&rig)?;
    await_empty_log(&rig)?;
    rig.send(1)?;
    rig.verify().map(drop)
}

#[test]
fn queries_and_flushes_fail_while_mongodb_is_frozen() -> Result<()> {
    let mut rig = rig(impatient())?;
    rig.send(5)?;
    rig.verify()?;
    rig.mongod.freeze()?;
    rig.send(5)?;
    // The buffer alone could give a part of each answer.
    for query in ["/v1/readings?sensor=s-0&", "/v1/buckets?"] {
        assert_unavailable(&rig.http.get(&format!("{query}from=2020-01-01T00:00:00Z"))?, "MongoDB");
    }
    assert_unavailable(&rig.http.post("/v1/flush", "")?, "safe in the log");
    rig.mongod.thaw()?;
    eventually("a query is whole", || {
        rig.ledger.audit_query(&rig.http).map_or(Ok(false), |it| it.clean().map(|_| true))
    })?;
    rig.verify().map(drop)
}

#[test]
fn a_stop_during_an_outage_fails_and_leaves_the_backlog_for_the_next_start() -> Result<()> {
    let mut rig = rig(impatient())?;
    rig.mongod.kill()?;
    rig.send(5)?;
    assert!(!rig.weir.terminate()?.success());
    await_output(&rig, "left for the next start")?;
    rig.mongod.restart()?;
    rig.restart()?;
    rig.verify().map(drop)
}
