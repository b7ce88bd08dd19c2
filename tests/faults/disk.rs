//! Power cuts, damage, and a disk that fails or fills.

use std::{fs, thread};

use anyhow::Result;
use fastrand::Rng;
use weir_load_tests::ledger::Shape;

use crate::shim::Shim;
use crate::{READING, assert_unavailable, await_ready, files, rig, shaped_rig, weir};

#[test]
fn an_acknowledgement_waits_for_fdatasync() -> Result<()> {
    let shim = Shim::build()?;
    let mut rig = rig(shim.preload(weir()))?;
    shim.begin("hold-sync")?;
    let answer = thread::scope(|scope| {
        let request = scope.spawn(|| rig.http.post("/v1/readings", READING));
        shim.await_holding()?;
        // Others are answered meanwhile, and see nothing of the reading.
        assert_eq!(
            rig.http.get("/v1/readings?sensor=extra&from=2020-01-01T00:00:00Z&format=ndjson")?.text(),
            ""
        );
        rig.weir.kill()?;
        anyhow::Ok(request.join().unwrap())
    })?;
    assert!(answer.is_err(), "answered before the sync: {answer:?}");
    Ok(())
}

#[test]
fn power_cuts_take_only_what_was_never_acknowledged() -> Result<()> {
    let (shim, mut rng) = (Shim::build()?, Rng::with_seed(1));
    let mut rig = rig(shim.preload(weir()))?;
    let unsynced = rig.ledger.load_during(&[&rig.http], |load| {
        let cut = |_| {
            load.await_acknowledged(rng.u64(1..30))?;
            let unsynced = shim.cut_power(&mut rig.weir, &mut rng)?;
            rig.starts.restart(&mut rig.weir).map(|()| unsynced)
        };
        (0..15).map(cut).sum::<Result<usize>>()
    })?;
    assert!(unsynced > 0);
    rig.verify().map(drop)
}

#[test]
fn failed_writes_and_syncs_are_refused_until_the_disk_recovers() -> Result<()> {
    let shim = Shim::build()?;
    let mut rig = rig(shim.preload(weir()))?;
    // So that the log has to keep everything, across the segments that failures leave.
    rig.mongod.freeze()?;
    for faults in [&["full"][..], &["fail-sync"], &["full", "fail-truncate"], &["fail-sync", "fail-truncate"]]
    {
        rig.send(3)?;
        faults.iter().try_for_each(|fault| shim.begin(fault))?;
        assert_eq!(rig.ledger.send(&[&rig.http], 3).acknowledged, 0, "{faults:?}");
        assert_unavailable(&rig.http.post("/v1/readings", READING)?, "the log can't be written");
        assert_unavailable(&rig.http.get("/ready")?, "os error");
        faults.iter().try_for_each(|fault| shim.end(fault))?;
        await_ready(&rig)?;
    }
    rig.send(3)?;
    rig.restart()?;
    rig.mongod.thaw()?;
    rig.verify()?;
    assert!(files(&rig.weir, "wal", ".damaged")?.is_empty());
    Ok(())
}

#[test]
fn weir_starts_on_a_full_disk_and_frees_its_log() -> Result<()> {
    let shim = Shim::build()?;
    let mut rig = rig(shim.preload(weir()))?;
    rig.send(10)?;
    shim.begin("full")?;
    rig.restart()?;
    rig.verify()?;
    assert!(files(&rig.weir, "wal", ".wal")?.is_empty());
    Ok(())
}

#[test]
fn damage_is_reported_and_kept_and_later_records_are_recovered() -> Result<()> {
    let mut rig = shaped_rig(weir(), Shape { senders: 1, readings_per_request: 1, ..Shape::default() })?;
    rig.mongod.freeze()?;
    rig.send(1)?;
    let offset = rig.http.metric("weir_log_bytes")? as usize;
    rig.http.post("/v1/readings", READING)?.success()?;
    rig.send(20)?;
    rig.weir.kill()?;
    let segment = files(&rig.weir, "wal", ".wal")?.remove(0);
    let mut bytes = fs::read(&segment)?;
    bytes[offset + 20] ^= 1;
    fs::write(&segment, &bytes)?;

    rig.mongod.thaw()?;
    rig.restart()?;
    // The damaged reading is the one that the ledger doesn't know.
    rig.verify()?;
    let output = rig.weir.process().output();
    assert!(output.contains(&format!("file={} offset={offset}", segment.display())), "{output}");
    assert!(rig.http.metric("weir_log_damaged_bytes_total")? > 0.0);
    assert_eq!(fs::read(&files(&rig.weir, "wal", ".damaged")?[0])?, bytes);
    Ok(())
}
