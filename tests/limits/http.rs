//! Each limit on input: what is just inside is taken, and what is past it is refused by name, in
//! bounded memory.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use weir_load_tests::Response;
use weir_load_tests::mongodb::bson::doc;

use crate::capped;
use crate::support::Site;
use weir_load_tests::eventually;

const MIB: usize = 1 << 20;
const JSON: &str = "/v1/readings";
const LINES: &str = "/write";

#[track_caller]
fn assert_refused(response: &Response, status: u16, cause: &str) {
    let text = response.text();
    assert!(response.status == status && text.contains(cause), "{cause}: {} {text:.400}", response.status);
}

fn assert_peak_below(site: &Site, mib: usize) -> Result<()> {
    let peak = site.weir.process().usage()?.peak_resident_bytes as usize / MIB;
    assert!(peak < mib, "the peak was {peak} MiB");
    Ok(())
}

fn gzip(plain: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(plain)?;
    Ok(encoder.finish()?)
}

pub fn open(site: &Site, start: &str) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(site.weir.http().address())?;
    stream.set_read_timeout(Some(Duration::from_secs(60)))?;
    stream.write_all(start.as_bytes())?;
    Ok(stream)
}

/// What weir says, up to the end of a JSON body or of the connection.
pub fn answer(stream: &mut TcpStream) -> Result<String> {
    let (mut text, mut chunk) = (String::new(), [0; 1024]);
    while !text.ends_with('}') {
        match stream.read(&mut chunk)? {
            0 => break,
            length => text.push_str(&String::from_utf8_lossy(&chunk[..length])),
        }
    }
    Ok(text)
}

fn x(bytes: usize) -> String {
    "x".repeat(bytes)
}

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(",")
}

#[test]
fn a_reading_is_taken_at_each_limit_and_refused_past_it() -> Result<()> {
    type Body = fn(usize) -> String;
    let cases: [(&str, &str, usize, Body); 15] = [
        (JSON, "sensor name", 4096, |n| format!(r#"{{"sensor":"{}","v":1}}"#, x(n))),
        (JSON, "location", 1024, |n| format!(r#"{{"sensor":"a","location":"{}","v":1}}"#, x(n))),
        (JSON, "field name", 1024, |n| format!(r#"{{"sensor":"b","{}":1}}"#, x(n))),
        (JSON, "text value", 65536, |n| format!(r#"{{"sensor":"c","v":"{}"}}"#, x(n))),
        (JSON, "fields", 10_000, |n| format!(r#"{{"sensor":"d",{}}}"#, list(n, |i| format!("\"f{i}\":1")))),
        (JSON, "reading", 4 * MIB, |n| format!(r#"{{"sensor":"e","v":1{}}}"#, " ".repeat(n - 20))),
        (JSON, "nesting", 64, |n| {
            format!(r#"{{"sensor":"f","values":{{"v":1}},"x":{}{}}}"#, "[".repeat(n - 1), "]".repeat(n - 1))
        }),
        (LINES, "sensor name", 4096, |n| format!("m,a=1,b={} v=1", x(n - 6))),
        (LINES, "tag", 4096, |n| format!("m,sensor={} v=1", x(n - 6))),
        (LINES, "measurement", 1024, |n| format!("{},sensor=g value=1", x(n))),
        (LINES, "field name", 1024, |n| format!("h {}=1", x(n - 2))),
        (LINES, "text value", 65536, |n| format!("i v=\"{}\"", x(n))),
        (LINES, "fields", 10_000, |n| format!("j {}", list(n, |i| format!("f{i}=1")))),
        (LINES, "tags", 256, |n| format!("k,{} v=1", list(n, |i| format!("t{i}=1")))),
        (LINES, "reading", 4 * MIB, |n| format!("l{}v=1", " ".repeat(n - 4))),
    ];
    let site = capped(&[])?;
    for (path, what, limit, body) in cases {
        site.post(path, body(limit))?.success()?;
        let (response, status) = (site.post(path, body(limit + 1))?, if path == JSON { 422 } else { 400 });
        assert_refused(&response, status, what);
        assert_refused(&response, status, &limit.to_string());
    }
    site.flush()?;
    assert_eq!(site.buckets().distinct("sensor", doc! {}).run()?.len(), cases.len());
    assert_eq!(site.metric("weir_readings_rejected_total")?, cases.len() as f64);

    assert_refused(&site.post(JSON, "[".repeat(MIB))?, 422, "64 levels of nesting");
    assert_refused(&site.post(&format!("/write?db={}", x(256)), "m v=1")?, 400, "the limit is 255");
    assert_peak_below(&site, 200)
}

#[test]
fn bodies_are_limited_as_sent_decompressed_and_decoded() -> Result<()> {
    let site = capped(&[("WEIR_LIMITS_MAX_BODY", "2 MiB"), ("WEIR_LIMITS_MAX_DECOMPRESSED", "4 MiB")])?;
    let padded = |bytes: usize| format!("m v=1\n#{}", x(bytes - 7));
    let post_gzip =
        |body: &[u8]| site.weir.http().request("POST", LINES, &[("Content-Encoding", "gzip")], body);

    site.post(LINES, padded(2 * MIB))?.success()?;
    for path in [JSON, LINES, "/api/v2/write"] {
        assert_refused(&site.post(path, padded(2 * MIB + 1))?, 413, "2.0 MiB (limits.max_body)");
    }
    let mut declared = open(&site, "POST /write HTTP/1.1\r\nContent-Length: 1000000000000\r\n\r\n")?;
    assert!(answer(&mut declared)?.contains("limits.max_body"));
    let mut chunked = open(&site, "POST /write HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n")?;
    write!(chunked, "{:x}\r\n{}\r\n0\r\n\r\n", 2 * MIB + 1, padded(2 * MIB + 1))?;
    assert!(answer(&mut chunked)?.contains("limits.max_body"));

    let full = gzip(padded(4 * MIB).as_bytes())?;
    post_gzip(&full)?.success()?;
    site.post(LINES, &full)?.success()?;
    assert_refused(&post_gzip(&gzip(padded(4 * MIB + 1).as_bytes())?)?, 413, "limits.max_decompressed");
    assert_refused(&post_gzip(&full.repeat(250))?, 413, "limits.max_decompressed");
    assert_refused(&post_gzip(&full[..full.len() / 2])?, 400, "not valid gzip");

    // Each field's name repeats the measurement, so this is 200 MB once decoded.
    let wide = |line| format!("{} {}\n", x(1000), list(1000, |_| format!("{}=1", line % 2)));
    assert_refused(&site.post(LINES, String::from_iter((0..200).map(wide)))?, 413, "once decoded");

    assert_eq!(site.metric("weir_readings_accepted_total")?, 3.0);
    assert_peak_below(&site, 150)
}

#[test]
fn the_head_of_a_request_is_limited() -> Result<()> {
    let site = capped(&[])?;
    let status = |bytes: usize| {
        let start = "GET /health HTTP/1.1\r\nPadding: ";
        // Unfinished at the limit, so that weir has read every byte when it hangs up.
        let end = if bytes < 64 << 10 { "\r\n\r\n" } else { "" };
        let head = format!("{start}{}{end}", x(bytes - start.len() - end.len()));
        anyhow::Ok(format!("{:.12}", answer(&mut open(&site, &head)?)?))
    };
    assert_eq!([status((64 << 10) - 1)?, status(64 << 10)?], ["HTTP/1.1 200", "HTTP/1.1 431"]);
    assert_peak_below(&site, 150)
}

#[test]
fn slow_senders_are_cut_off() -> Result<()> {
    let site = capped(&[("WEIR_LIMITS_READ_TIMEOUT", "2s")])?;
    let head = "POST /write HTTP/1.1\r\nContent-Length: 100000\r\n\r\nm v=1\n";
    let (mut silent, mut in_head) = (open(&site, "")?, open(&site, "POST /write HTTP/1.1\r\nHo")?);
    let (mut paused, mut dripping) = (open(&site, head)?, open(&site, head)?);
    // At 1 KiB a second, these bytes would pay for over an hour.
    let fast_start = format!("POST /write HTTP/1.1\r\nContent-Length: {}\r\n\r\n{}", 5 * MIB, x(4 * MIB));
    let mut slowed_down = open(&site, &fast_start)?;
    let mut senders = [dripping.try_clone()?, slowed_down.try_clone()?];
    std::thread::spawn(move || {
        while senders.iter_mut().filter_map(|sender| sender.write_all(b"\n").ok()).count() > 0 {
            std::thread::sleep(Duration::from_millis(300));
        }
    });
    for stream in [&mut paused, &mut dripping, &mut slowed_down] {
        let text = answer(stream)?;
        assert!(text.starts_with("HTTP/1.1 408") && text.contains("limits.read_timeout"), "{text}");
    }
    for stream in [&mut silent, &mut in_head] {
        assert!(!answer(stream)?.starts_with("HTTP/1.1 2"));
    }
    assert_eq!(site.metric("weir_readings_accepted_total")?, 0.0);
    assert_peak_below(&site, 150)
}

#[test]
fn connections_and_the_memory_for_their_bodies_are_limited() -> Result<()> {
    const CONNECTIONS: usize = 200;
    let site = capped(&[
        ("WEIR_LIMITS_MAX_CONNECTIONS", &CONNECTIONS.to_string()),
        ("WEIR_LIMITS_MAX_BODY", "1 MiB"),
        ("WEIR_LIMITS_READ_TIMEOUT", "10m"),
    ])?;
    // The client's own connection stays open, and is the first.
    site.get("/health")?.success()?;
    let unfinished = format!("POST /write HTTP/1.1\r\nContent-Length: {MIB}\r\n\r\n{}", x(MIB - 1));
    let uploads = (1..CONNECTIONS).map(|_| open(&site, &unfinished)).collect::<Result<Vec<_>>>()?;
    eventually("uploads are turned away", || {
        Ok(site.get("/v1/rejects")?.text().contains("4 times limits.max_body"))
    })?;
    site.post(LINES, "small v=1")?.success()?;
    drop(uploads);

    eventually("the uploads are gone", || Ok(site.metric("weir_connections ")? == 1.0))?;
    let mut idle = (1..CONNECTIONS).map(|_| open(&site, "")).collect::<Result<Vec<_>>>()?;
    eventually("one more is told why not", || {
        let mut extra = open(&site, "GET /health HTTP/1.1\r\n\r\n")?;
        // On a busy machine weir may close it before it has said so, or admit it in place of a stalled one.
        let text = answer(&mut extra).unwrap_or_default();
        idle.push(extra);
        Ok(text.starts_with("HTTP/1.1 503")
            && text.contains("200 connections is reached (limits.max_connections)"))
    })?;
    drop(idle);
    eventually("there is room again", || Ok(site.metric("weir_connections ")? == 1.0))?;
    assert!(answer(&mut open(&site, "GET /health HTTP/1.1\r\n\r\n")?)?.starts_with("HTTP/1.1 200"));
    assert_peak_below(&site, 150)
}
