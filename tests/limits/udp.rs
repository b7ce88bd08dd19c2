//! Readings over UDP. Nothing answers the sender, so every loss must show in a metric.

use std::net::UdpSocket;

use anyhow::Result;
use serde_json::json;
use weir_load_tests::Signal;

use crate::capped;
use crate::support::Site;
use weir_load_tests::eventually;

const ACCEPTED: &str = "weir_readings_accepted_total{protocol=\"udp\"}";

fn socket(site: &Site) -> Result<UdpSocket> {
    eventually("weir is receiving", || Ok(dropped(site, "kernel").is_ok()))?;
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    socket.connect(site.weir.udp_address())?;
    Ok(socket)
}

fn dropped(site: &Site, cause: &str) -> Result<f64> {
    site.metric(&format!("weir_udp_datagrams_dropped_total{{cause=\"{cause}\"}}"))
}

/// Datagrams of one reading each that were stored, or lost for any cause.
fn accounted(site: &Site) -> Result<f64> {
    Ok(site.metric(ACCEPTED)? + site.metric("weir_udp_datagrams_dropped_total")?)
}

fn numbered(index: u32, padding: usize) -> String {
    format!("m,sensor=s value=\"{}\" {}", "x".repeat(padding), 1_700_000_000 + index)
}

fn stored(site: &Site) -> Result<f64> {
    site.flush()?;
    let counts = site.documents()?.into_iter().map(|document| document.get_array("offset_ms").map(Vec::len));
    Ok(counts.sum::<Result<usize, _>>()? as f64)
}

#[test]
fn datagrams_hold_json_or_line_protocol_and_bad_ones_are_listed() -> Result<()> {
    let site = capped(&[("WEIR_LIMITS_MAX_DATAGRAM", "200 B")])?;
    let socket = socket(&site)?;
    let fits = format!("{:200}", "v,sensor=s value=6 1700000006");
    for datagram in [
        r#"{"sensor":"s","time":1700000001,"v":1}"#,
        "{\"sensor\":\"s\",\"time\":1700000002,\"v\":2}\n{\"sensor\":\"s\",\"time\":1700000003,\"v\":3}\0",
        r#"[{"sensor":"s","time":1700000004,"v":4}]"#,
        "v,sensor=s value=5 1700000005\nv,sensor=s value=oops",
        "",
        &fits,
        &format!("{:>201}", "v,sensor=s value=77"),
    ] {
        socket.send(datagram.as_bytes())?;
    }
    eventually("all have arrived", || {
        Ok(site.metric("weir_udp_datagrams_total")? == 7.0 && site.metric(ACCEPTED)? == 6.0)
    })?;
    let values: Vec<_> =
        site.rows("/v1/readings?sensor=s")?.iter().map(|row| row["value"].as_f64()).collect();
    assert_eq!(values, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0].map(Some));
    assert_eq!(dropped(&site, "truncated")?, 1.0);
    assert_eq!(site.metric("weir_readings_rejected_total{protocol=\"udp\"")?, 1.0);

    let rejects = site.rows("/v1/rejects")?;
    assert!(rejects[0]["cause"].to_string().contains("limits.max_datagram"), "{rejects:?}");
    assert_eq!(rejects[1]["excerpt"], "v,sensor=s value=oops");
    assert_eq!(rejects[1]["sender"], json!(socket.local_addr()?));
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
fn what_the_kernel_drops_is_counted() -> Result<()> {
    let mut site = capped(&[("WEIR_LIMITS_UDP_RECEIVE_BUFFER", "16 KiB")])?;
    let socket = socket(&site)?;
    site.weir.signal(Signal::SIGSTOP)?;
    for index in 0..2000 {
        socket.send(numbered(index, 1).as_bytes())?;
    }
    site.weir.signal(Signal::SIGCONT)?;
    eventually("each is stored or counted", || Ok(accounted(&site)? == 2000.0))?;
    let lost = dropped(&site, "kernel")?;
    assert!(lost > 0.0);
    assert_eq!(stored(&site)? + lost, 2000.0);
    Ok(())
}

#[test]
fn what_a_full_log_turns_away_is_counted() -> Result<()> {
    let mut site = capped(&[("WEIR_WAL_MAX_SIZE", "64 KiB")])?;
    let socket = socket(&site)?;
    site.mongod.freeze()?;
    for round in 0..10 {
        for index in 0..20 {
            socket.send(numbered(round * 20 + index, 1000).as_bytes())?;
        }
        eventually("each is stored or counted", || Ok(accounted(&site)? == f64::from(round * 20 + 20)))?;
    }
    site.mongod.thaw()?;
    let lost = dropped(&site, "overload")?;
    assert!(lost > 0.0);
    assert_eq!(site.metric("weir_udp_readings_dropped_total")?, lost);
    assert_eq!(stored(&site)? + lost + dropped(&site, "kernel")?, 200.0);
    Ok(())
}
