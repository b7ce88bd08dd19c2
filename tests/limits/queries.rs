//! Queries stop when their client leaves, at their time limit and at shutdown, and never starve flushes.

use std::io::Read;
use std::net::{Shutdown, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use weir_load_tests::{Certificate, Signal, eventually};

use crate::exports::store_large_history;
use crate::http::{answer, open};
use crate::mongo_operations::{
    DOCUMENT_READS, SENSOR_LISTING, block_commands, count_open_cursors, list_commands, start_with_fail_points,
};
use crate::support::Site;

/// Starts with an `aggregate`, which flushes don't use.
const LISTING: &str = "GET /v1/readings HTTP/1.1\r\n\r\n";
const EXPORT: &str = "GET /v1/readings?sensor=s&format=csv HTTP/1.1\r\n\r\n";

fn wait_for_command_count(site: &Site, names: &[&str], expected_count: usize) -> Result<()> {
    eventually(&format!("MongoDB runs {expected_count} of {names:?}"), || {
        Ok(list_commands(site, names)?.len() == expected_count)
    })
}

#[test]
fn a_disconnect_cancels_the_query_in_mongodb() -> Result<()> {
    let site = start_with_fail_points(
        "",
        &[("WEIR_LIMITS_MAX_QUERIES", "1"), ("WEIR_LIMITS_QUERY_TIMEOUT", "10m")],
    )?;
    store_large_history(site.weir.http())?;
    block_commands(&site, SENSOR_LISTING)?;
    for request in [LISTING.to_owned(), LISTING.replace("1.1", "1.0")] {
        let client = open(&site, &request)?;
        wait_for_command_count(&site, SENSOR_LISTING, 1)?;
        assert_eq!(list_commands(&site, SENSOR_LISTING)?[0].get_i32("maxTimeMS")?, 600_000);
        drop(client);
        wait_for_command_count(&site, SENSOR_LISTING, 0)?;
    }

    let mut client = open(&site, EXPORT)?;
    client.read_exact(&mut [0])?;
    block_commands(&site, DOCUMENT_READS)?;
    // With nothing left unread, closing sends a FIN and no reset.
    client.set_read_timeout(Some(Duration::from_secs(1)))?;
    eventually("the export waits for MongoDB", || {
        Ok(client.read_to_end(&mut Vec::new()).is_err() && list_commands(&site, DOCUMENT_READS)?.len() == 1)
    })?;
    drop(client);
    wait_for_command_count(&site, DOCUMENT_READS, 0)?;
    eventually("the cursor is closed", || Ok(count_open_cursors(&site)? == 0))?;
    block_commands(&site, SENSOR_LISTING)?;
    assert!(site.rows("/v1/readings?sensor=other")?.is_empty());
    Ok(())
}

#[test]
#[ignore = "needs curl"]
fn a_disconnect_over_tls_cancels_the_query_in_mongodb() -> Result<()> {
    let certificate = Certificate::new()?;
    let (certificate_file, key_file) = (certificate.certificate_file(), certificate.key_file());
    let settings = [
        ("WEIR_TLS_CERTIFICATE", &*certificate_file),
        ("WEIR_TLS_KEY", &*key_file),
        ("WEIR_LIMITS_QUERY_TIMEOUT", "10m"),
    ];
    let site = start_with_fail_points("", &settings)?;
    block_commands(&site, SENSOR_LISTING)?;
    let url = format!("https://{}/v1/readings", site.weir.http().address());
    let mut curl = Command::new("curl")
        .args(["-s", "--noproxy", "*", "--cacert", &certificate_file, &url])
        .stdout(Stdio::null())
        .spawn()?;
    wait_for_command_count(&site, SENSOR_LISTING, 1)?;
    curl.kill()?;
    curl.wait()?;
    wait_for_command_count(&site, SENSOR_LISTING, 0)
}

#[test]
fn a_client_that_half_closes_gets_its_response() -> Result<()> {
    let mut site = Site::start()?;
    let send_and_half_close = |site: &Site, request: &str| -> Result<TcpStream> {
        let stream = open(site, request)?;
        stream.shutdown(Shutdown::Write)?;
        Ok(stream)
    };
    let mut writer = send_and_half_close(&site, "POST /write HTTP/1.1\r\nContent-Length: 6\r\n\r\ns v=42")?;
    assert!(answer(&mut writer)?.starts_with("HTTP/1.1 204"));

    site.mongod.freeze()?;
    let mut reader = send_and_half_close(&site, LISTING)?;
    // The probe for a disconnect arrives while the query waits.
    reader.peek(&mut [0])?;
    site.mongod.thaw()?;
    let mut text = String::new();
    reader.read_to_string(&mut text)?;
    assert!(
        text.starts_with("HTTP/1.1 200") && text.contains(":42") && text.ends_with("\r\n0\r\n\r\n"),
        "{text}"
    );
    Ok(())
}

#[test]
fn the_time_limit_ends_a_silent_query_but_not_a_slow_export() -> Result<()> {
    let site = start_with_fail_points("", &[("WEIR_LIMITS_QUERY_TIMEOUT", "5s")])?;
    store_large_history(site.weir.http())?;
    let mut export = open(&site, &EXPORT.replace("\r\n\r\n", "\r\nConnection: close\r\n\r\n"))?;
    export.read_exact(&mut [0])?;

    block_commands(&site, SENSOR_LISTING)?;
    let response = site.get("/v1/readings")?;
    assert!(
        response.status == 503 && response.text().contains("5s (limits.query_timeout)"),
        "{}",
        response.text()
    );
    wait_for_command_count(&site, SENSOR_LISTING, 0)?;

    let mut body = Vec::new();
    export.read_to_end(&mut body)?;
    assert!(body.ends_with(b"\r\n0\r\n\r\n"));
    Ok(())
}

#[test]
fn queries_that_hang_in_mongodb_leave_connections_for_flushes() -> Result<()> {
    let mut site = start_with_fail_points("?maxPoolSize=4", &[("WEIR_LIMITS_QUERY_TIMEOUT", "10m")])?;
    block_commands(&site, SENSOR_LISTING)?;
    let mut clients = (0..8).map(|_| open(&site, LISTING)).collect::<Result<Vec<_>>>()?;
    wait_for_command_count(&site, SENSOR_LISTING, 2)?;
    site.post("/write", "s v=1")?.success()?;
    site.flush()?;
    assert_eq!(site.documents()?.len(), 1);

    site.weir.signal(Signal::SIGTERM)?;
    for client in &mut clients {
        let text = answer(client)?;
        assert!(text.starts_with("HTTP/1.1 503") && text.contains("shutting down"), "{text}");
    }
    Ok(())
}

#[test]
fn queries_that_occupy_every_query_thread_block_neither_flushes_nor_metrics_nor_shutdown() -> Result<()> {
    let mut site = Site::start_with(|weir| weir.env("TOKIO_WORKER_THREADS", "2"))?;
    let write_fleet = |site: &Site| {
        site.post("/write", String::from_iter((0..1000).map(|index| format!("s{index} v=1\n"))))
    };
    write_fleet(&site)?.success()?;
    let request = "GET /v1/buckets?step=1m&fill=null&from=2020-01-01&where=max%3E100 HTTP/1.1\r\n\r\n";
    let _clients = (0..4).map(|_| open(&site, request)).collect::<Result<Vec<_>>>()?;
    site.flush()?;
    write_fleet(&site)?.success()?;
    assert_eq!(site.metric("weir_readings_accepted_total")?, 2000.0);
    assert!(site.weir.terminate()?.success());
    assert!(site.weir.process().output().contains("every reading is in MongoDB"));
    Ok(())
}
