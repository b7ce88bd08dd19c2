//! The write or deletion that was acknowledged last wins, whichever instance flushes last.

use std::net::UdpSocket;
use std::process::Command;

use anyhow::Result;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use weir_load_tests::faults::Rig;
use weir_load_tests::ledger::flush;
use weir_load_tests::mongodb::bson::doc;
use weir_load_tests::{HOUR_MS, Http, Weir, eventually};

use crate::clock::FakeClock;
use crate::deletions::hold_log;
use crate::support::{PROGRAM, Site};
use crate::{files, rig, weir};

const START_MS: i64 = 1_704_067_200_000;

fn send(weir: &Http, offset_ms: i64, location: &str, level: f64) -> Result<()> {
    let reading =
        json!({ "sensor": "s", "location": location, "time": START_MS + offset_ms, "level": level });
    weir.post("/v1/readings", reading.to_string())?.success().map(drop)
}

fn delete(weir: &Http, offset_ms: i64) -> Result<()> {
    let path = format!("/v1/readings?sensor=s&from={}&to={}", START_MS + offset_ms, START_MS + offset_ms + 1);
    assert_eq!(weir.request("DELETE", &path, &[], [])?.status, 200);
    Ok(())
}

/// Each value with its location, by time.
fn read_values(weir: &Http) -> Result<Value> {
    let response = weir.get("/v1/readings?sensor=s")?.success()?.json()?;
    let rows = response["rows"].as_array().into_iter().flatten();
    Ok(rows.map(|row| json!([row["location"], row["value"]])).collect())
}

/// Before and after each instance flushes.
fn assert_values(weirs: [&Http; 2], expected: &Value) -> Result<()> {
    for weir in weirs {
        assert_eq!(read_values(weir)?, *expected);
        flush(weir)?;
        assert_eq!(read_values(weir)?, *expected);
    }
    Ok(())
}

fn start_two_instances() -> Result<(Rig, Weir)> {
    let rig = rig(weir())?;
    let other = weir().mongodb_uri(rig.mongod.uri()).start()?;
    Ok((rig, other))
}

#[test]
fn a_replay_undoes_no_correction_or_deletion_by_another_instance() -> Result<()> {
    let (mut rig, other) = start_two_instances()?;
    (0..3).try_for_each(|offset_ms| send(&rig.http, offset_ms, "dam", 1.0))?;
    // A copy of the log stands for a segment that was flushed, but not yet released, at the kill.
    let segment = files(&rig.weir, "wal", ".wal")?.remove(0);
    let log = std::fs::read(&segment)?;
    flush(&rig.http)?;
    send(other.http(), 2, "mill", 2.0)?;
    delete(other.http(), 1)?;
    rig.weir.kill()?;
    std::fs::write(segment, log)?;
    rig.restart()?;
    assert!(rig.weir.process().output().contains("replaying the log"));
    assert_values([&rig.http, other.http()], &json!([["mill", 1.0], ["mill", 2.0]]))?;

    send(&rig.http, 1, "mill", 3.0)?;
    assert_values([&rig.http, other.http()], &json!([["mill", 1.0], ["mill", 3.0], ["mill", 2.0]]))
}

#[test]
fn a_deletion_reaches_unflushed_values_of_a_stored_hour_but_not_later_ones() -> Result<()> {
    let (rig, other) = start_two_instances()?;
    send(&rig.http, 0, "dam", 1.0)?;
    flush(&rig.http)?;
    hold_log(&rig)?;
    send(&rig.http, 1, "dam", 2.0)?;
    delete(other.http(), 1)?;
    delete(other.http(), 2)?;
    send(&rig.http, 2, "dam", 3.0)?;
    assert_values([&rig.http, other.http()], &json!([["dam", 1.0], ["dam", 3.0]]))
}

#[test]
fn resending_the_stored_value_beats_an_earlier_correction() -> Result<()> {
    let (rig, other) = start_two_instances()?;
    send(other.http(), 0, "dam", 1.0)?;
    flush(other.http())?;
    hold_log(&rig)?;
    send(&rig.http, 0, "mill", 2.0)?;
    send(other.http(), 0, "dam", 1.0)?;
    flush(other.http())?;
    assert_values([&rig.http, other.http()], &json!([["dam", 1.0]]))
}

#[test]
fn a_timed_out_write_that_lands_after_another_instances_deletion_brings_nothing_back() -> Result<()> {
    let (mut rig, other) = start_two_instances()?;
    send(&rig.http, 0, "dam", 1.0)?;
    flush(&rig.http)?;
    let trap = rig.proxy.trap();
    send(&rig.http, 1, "dam", 2.0)?;
    let late = trap.wait()?;
    rig.weir.kill()?;
    // The document has no value in this range yet.
    delete(other.http(), 1)?;
    late.deliver()?;
    assert_eq!(read_values(other.http())?, json!([["dam", 1.0]]));
    rig.restart()?;
    assert_values([&rig.http, other.http()], &json!([["dam", 1.0]]))
}

#[test]
fn write_times_are_ignored_once_an_earlier_version_has_changed_the_rows() -> Result<()> {
    let (rig, other) = start_two_instances()?;
    hold_log(&rig)?;
    send(&rig.http, 0, "dam", 1.0)?;
    send(other.http(), 5, "dam", 2.0)?;
    flush(other.http())?;
    // Version 0.1.0 keeps `write_times` as it is, so the time of row 0 would now describe this older value.
    let rows = doc! { "offset_ms": [0, 5], "values.level": [9.0, 2.0], "count": 2 };
    rig.buckets().update_one(doc! { "sensor": "s" }, doc! { "$set": rows, "$inc": { "rev": 1 } }).run()?;
    assert_values([&rig.http, other.http()], &json!([["dam", 1.0], ["dam", 2.0]]))
}

#[test]
fn one_instance_keeps_its_order_whatever_its_clock_does() -> Result<()> {
    let clock = FakeClock::build()?;
    let mut rig = rig(clock.preload(weir()))?;
    for (level, offset_hours) in (0..).map(f64::from).zip([-3, 0, -25, 30_000, -1, 0]) {
        clock.set_offset_ms(offset_hours * HOUR_MS)?;
        rig.restart()?;
        send(&rig.http, 0, "dam", level)?;
        send(&rig.http, 1, "dam", level)?;
        assert_values([&rig.http; 2], &json!([["dam", level], ["dam", level]]))?;
        delete(&rig.http, 1)?;
        assert_values([&rig.http; 2], &json!([["dam", level]]))?;
    }
    Ok(())
}

#[test]
fn a_clock_far_ahead_blocks_no_correction_and_order_returns_once_it_is_set_right() -> Result<()> {
    let clock = FakeClock::build()?;
    let rig = rig(clock.preload(weir()))?;
    let other = weir().mongodb_uri(rig.mongod.uri()).start()?;
    clock.set_offset_ms(30_000 * HOUR_MS)?;
    send(&rig.http, 0, "dam", 1.0)?;
    flush(&rig.http)?;
    send(other.http(), 0, "dam", 2.0)?;
    assert_values([other.http(), &rig.http], &json!([["dam", 2.0]]))?;

    clock.set_offset_ms(0)?;
    hold_log(&rig)?;
    send(&rig.http, 0, "dam", 3.0)?;
    send(other.http(), 0, "dam", 4.0)?;
    assert_values([other.http(), &rig.http], &json!([["dam", 4.0]]))
}

#[test]
fn a_copy_of_a_signed_datagram_undoes_no_correction_or_deletion() -> Result<()> {
    let secret = "an example secret, long enough to sign with";
    let site =
        Site::start_with(|weir| weir.env("WEIR_AUTH_SECRET", secret).env("WEIR_AUTH_UDP_SIGNED", "true"))?;
    let output =
        Command::new(PROGRAM).args(["token", "--role", "admin"]).env("WEIR_AUTH_SECRET", secret).output()?;
    let token = String::from_utf8(output.stdout)?.trim().to_owned();
    let admin = site.weir.http().with_token(&token);

    let readings =
        (0..3).map(|it| json!({ "sensor": "s", "location": "dam", "time": START_MS + it, "level": 1 }));
    let payload = Value::from_iter(readings).to_string();
    let signature = Hmac::<sha2::Sha256>::new_from_slice(token.as_bytes())?.chain_update(&payload).finalize();
    let claims = token.split('.').next().unwrap_or_default();
    let datagram = format!("#weir {claims} {}\n{payload}", hex::encode(signature.into_bytes()));
    let send_datagram = || {
        let count_accepted = || admin.metric("weir_readings_accepted_total{protocol=\"udp\"}");
        let expected = count_accepted()? + 3.0;
        UdpSocket::bind("127.0.0.1:0")?.send_to(datagram.as_bytes(), site.weir.udp_address())?;
        eventually("the datagram is logged", || Ok(count_accepted()? == expected))
    };
    send_datagram()?;
    delete(&admin, 1)?;
    send(&admin, 2, "mill", 2.0)?;
    // The first copy meets the correction in the buffer, and the second in MongoDB.
    for _ in 0..2 {
        send_datagram()?;
        assert_values([&admin; 2], &json!([["mill", 1.0], ["mill", 2.0]]))?;
    }
    Ok(())
}
