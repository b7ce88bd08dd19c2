//! Untimed readings never overwrite each other, whatever the clock does and however many arrive at once.

use std::net::UdpSocket;

use anyhow::{Context, Result};
use itertools::Itertools;
use serde_json::Value;
use weir_load_tests::{Signal, eventually, now_ms};

use crate::clock::FakeClock;
use crate::support::Site;

const MAX_LEAD_MS: i64 = 60_000;

fn parse_time_ms(row: &Value) -> Result<i64> {
    Ok(row["time"].as_str().context("no time")?.parse::<jiff::Timestamp>()?.as_millisecond())
}

fn read_values(site: &Site, sensor: &str) -> Result<Vec<f64>> {
    let rows = site.rows(&format!("/v1/readings?sensor={sensor}"))?;
    Ok(rows.iter().filter_map(|row| row["value"].as_f64()).collect())
}

#[test]
fn values_keep_their_order_when_the_clock_steps_back() -> Result<()> {
    let clock = FakeClock::build()?;
    let mut site = Site::start_with(|weir| clock.preload(weir))?;
    let mut sent_count = 0;
    for round in 1..=4 {
        for _ in 0..50 {
            site.post("/write", format!("s v={sent_count}"))?.success()?;
            sent_count += 1;
        }
        clock.set_offset_ms(round * -3000)?;
        match round {
            2 => site.weir.restart()?,
            3 => site.weir.terminate().and_then(|_| site.weir.restart())?,
            _ => {}
        }
    }
    assert_eq!(read_values(&site, "s")?, (0..sent_count).map(f64::from).collect_vec());
    Ok(())
}

#[test]
fn a_step_far_back_into_used_times_is_rejected_with_its_cause() -> Result<()> {
    let clock = FakeClock::build()?;
    let site = Site::start_with(|weir| clock.preload(weir))?;
    for step in 0..20 {
        clock.set_offset_ms(step * 10_000)?;
        site.post("/write", "s v=1")?.success()?;
    }
    clock.set_offset_ms(10_000)?;
    let response = site.post("/write", "s v=2\ns v=3 1700000000")?;
    assert!(response.status == 400 && response.text().contains("stepped back"), "{}", response.text());
    assert_eq!(read_values(&site, "s")?, [[3.0].as_slice(), &[1.0; 20]].concat());
    Ok(())
}

#[test]
fn a_burst_is_rejected_past_the_lead_limit_and_other_sensors_are_unaffected() -> Result<()> {
    const BURST_SIZE: usize = 61_000;
    let clock = FakeClock::build()?;
    let mut site = Site::start_with(|weir| clock.preload(weir))?;
    let burst = "{\"sensor\": \"burst\", \"location\": \"a\", \"v\": 1}\n".repeat(BURST_SIZE);
    let response = site.post("/v1/readings", burst + r#"{"sensor": "other", "location": "a", "v": 2}"#)?;
    let body = response.json()?;
    assert_eq!((response.status, &body["accepted"]), (207, &60_002.into()));
    let rejected = body["rejected"].as_array().context("no rejections")?;
    assert_eq!(
        (rejected.len(), &rejected[0]["index"], &rejected[0]["line"]),
        (999, &60_001.into(), &60_002.into())
    );
    assert!(site.rows("/v1/rejects")?[0]["cause"].to_string().contains("ahead of the clock"));
    let other = site.rows("/v1/readings?sensor=other")?.remove(0);
    assert!(other["location"] == "a" && parse_time_ms(&other)? <= now_ms(), "{other}");

    site.flush()?;
    let counts = site.documents()?.into_iter().filter(|it| it.get_str("sensor").ok() == Some("burst"));
    assert_eq!(counts.map(|it| it.get_i32("count")).sum::<Result<i32, _>>()?, 60_001);
    let late = site.rows(&format!("/v1/readings?sensor=burst&from={}", now_ms() + MAX_LEAD_MS + 1))?;
    assert_eq!(late.len(), 0);

    // With the clock set back to the burst, and weir paused so that all the datagrams are in one batch.
    clock.set_offset_ms(parse_time_ms(&other)? - now_ms() - 20_000)?;
    site.weir.signal(Signal::SIGSTOP)?;
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    for datagram in
        ["udp v=1", "m,sensor=burst,location=b v=1\nudp v=2", r#"{"sensor": "burst", "v": 1}"#, "udp v=3"]
    {
        socket.send_to(datagram.as_bytes(), site.weir.udp_address())?;
    }
    site.weir.signal(Signal::SIGCONT)?;
    eventually("the other sensor's readings are stored", || {
        Ok(read_values(&site, "udp")? == [1.0, 2.0, 3.0])
    })?;
    assert_eq!(site.metric(r#"weir_readings_rejected_total{protocol="udp",cause="time"}"#)?, 1.0);
    assert_eq!(site.rows("/v1/rejects")?[0]["protocol"], "udp");
    assert!(site.rows("/v1/readings?sensor=udp")?.iter().all(|row| row["location"].is_null()));
    Ok(())
}

#[test]
fn retries_against_a_full_log_use_up_no_lead() -> Result<()> {
    let mut site = Site::start_with(|weir| weir.env("WEIR_WAL_MAX_SIZE", "256 KiB"))?;
    site.mongod.freeze()?;
    let burst = "s v=1\n".repeat(12_000);
    site.post("/write", &burst)?.success()?;
    for _retry in 0..10 {
        assert_eq!(site.post("/write", &burst)?.status, 503);
    }
    site.mongod.thaw()?;
    site.flush()?;
    assert_eq!(site.post("/write", &burst)?.status, 204);
    Ok(())
}
