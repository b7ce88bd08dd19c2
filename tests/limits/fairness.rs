//! A client that holds all it can, or stalls, doesn't lock out the others.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use anyhow::Result;
use socket2::{Domain, Socket, Type};
use weir_load_tests::eventually;

use crate::exports::store_large_history;
use crate::http::{answer, open};
use crate::mongo_operations::{
    SENSOR_LISTING, block_commands, count_open_cursors, list_commands, start_with_fail_points,
};
use crate::support::{PROGRAM, Site};

const SECRET: &str = "an example secret, long enough to sign with";
const MIB: usize = 1 << 20;

fn create_admin_token() -> Result<String> {
    let output = Command::new(PROGRAM)
        .args(["token", "--role", "admin"])
        .env_clear()
        .env("WEIR_AUTH_SECRET", SECRET)
        .output()?;
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

fn start_stalled_download(site: &Site) -> Result<TcpStream> {
    open(site, "GET /v1/readings?sensor=s&format=csv HTTP/1.1\r\n\r\n")
}

#[test]
fn long_queries_of_one_token_lock_out_neither_other_tokens_nor_its_own_short_queries() -> Result<()> {
    let site =
        start_with_fail_points("", &[("WEIR_AUTH_SECRET", SECRET), ("WEIR_LIMITS_QUERY_TIMEOUT", "10m")])?;
    let (greedy_token, other) = (create_admin_token()?, site.weir.http().with_token(&create_admin_token()?));
    other.post("/write", "s v=1 1700000000")?.success()?;
    block_commands(&site, SENSOR_LISTING)?;
    let request = format!("GET /v1/readings?token={greedy_token} HTTP/1.1\r\n\r\n");
    let mut queries = (0..40).map(|_| open(&site, &request)).collect::<Result<Vec<_>>>()?;
    eventually("12 queries run", || Ok(list_commands(&site, SENSOR_LISTING)?.len() >= 12))?;

    assert!(other.get("/v1/readings?sensor=s")?.success()?.text().contains("\"value\":1"));
    let deletion = other.request("DELETE", "/v1/readings?sensor=s&to=now", &[], [])?;
    assert_eq!(deletion.success()?.json()?["values"], 1);
    let same = site.weir.http().with_token(&greedy_token);
    eventually(
        "a short query passes the long ones",
        || Ok(same.get("/v1/readings?sensor=s")?.status == 200),
    )?;
    // None of the running ones was interrupted for that.
    let is_pending =
        |stream: &mut TcpStream| stream.set_nonblocking(true).is_ok() && stream.read(&mut [0]).is_err();
    assert!(queries.iter_mut().map(is_pending).filter(|&is_pending| is_pending).count() >= 12);
    Ok(())
}

#[test]
fn a_stalled_download_yields_its_slot_to_a_query_from_the_same_address() -> Result<()> {
    let site = Site::start_with(|weir| {
        weir.env("WEIR_LIMITS_MAX_QUERIES", "1").env("WEIR_LIMITS_READ_TIMEOUT", "10m")
    })?;
    store_large_history(site.weir.http())?;
    let mut running = start_stalled_download(&site)?;
    running.read_exact(&mut [0])?;
    let _backlog = (0..20).map(|_| start_stalled_download(&site)).collect::<Result<Vec<_>>>()?;
    site.weir.http().request("DELETE", "/v1/readings?sensor=other&to=now", &[], [])?.success()?;
    assert!(site.rows("/v1/readings?sensor=other")?.is_empty());
    let mut body = Vec::new();
    _ = running.read_to_end(&mut body);
    assert!(!body.ends_with(b"\r\n0\r\n\r\n"), "the stalled download has its final chunk");
    Ok(())
}

#[test]
fn a_stalled_download_is_dropped_after_the_read_timeout() -> Result<()> {
    let site = Site::start_with(|weir| weir.env("WEIR_LIMITS_READ_TIMEOUT", "3s"))?;
    store_large_history(site.weir.http())?;
    let _download = start_stalled_download(&site)?;
    eventually("it is dropped", || Ok(site.weir.process().output().contains("stopped reading for 3s")))?;
    eventually("its cursor is closed", || Ok(count_open_cursors(&site)? == 0))
}

#[test]
fn stalled_uploads_yield_their_memory_to_a_batch_of_any_client() -> Result<()> {
    let site = Site::start_with(|weir| {
        weir.env("WEIR_AUTH_SECRET", SECRET)
            .env("WEIR_LIMITS_MAX_BODY", "1 MiB")
            .env("WEIR_LIMITS_READ_TIMEOUT", "10m")
    })?;
    let tokens = [create_admin_token()?, create_admin_token()?];
    let head = format!("POST /write?token={} HTTP/1.1\r\nContent-Length: {MIB}\r\n\r\n", tokens[0]);
    let _uploads =
        (0..4).map(|_| open(&site, &(head.clone() + &"#".repeat(MIB - 1)))).collect::<Result<Vec<_>>>()?;
    for token in tokens.iter().rev() {
        let batch = format!("s v=1\n{}", "#".repeat(MIB - 6));
        site.weir.http().with_token(token).post("/write", batch)?.success()?;
    }
    Ok(())
}

#[test]
fn one_address_cannot_hold_every_connection() -> Result<()> {
    let site = Site::start_with(|weir| {
        weir.env("WEIR_LIMITS_MAX_CONNECTIONS", "8").env("WEIR_LIMITS_READ_TIMEOUT", "10m")
    })?;
    let request = "GET /health HTTP/1.1\r\n\r\n";
    let mut held = Vec::new();
    for _ in 0..8 {
        assert!(answer(held.push_mut(open(&site, request)?))?.starts_with("HTTP/1.1 200"));
    }
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.bind(&SocketAddr::from(([127, 0, 0, 2], 0)).into())?;
    socket.connect(&site.weir.http().address().into())?;
    let mut other = TcpStream::from(socket);
    other.write_all(request.as_bytes())?;
    assert!(answer(&mut other)?.starts_with("HTTP/1.1 200"));

    eventually("an idle connection yields to one from its own address", || {
        Ok(answer(&mut open(&site, request)?).is_ok_and(|text| text.starts_with("HTTP/1.1 200")))
    })
}
