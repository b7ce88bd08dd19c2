//! An export that ends early is a failed transfer, over HTTP/1.0 and through nginx too.

use std::io::Read;
use std::net::TcpStream;
use std::ops::Range;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use tempfile::TempDir;
use weir_load_tests::mongodb::bson::doc;
use weir_load_tests::{Http, Process, free_address};

use crate::http::open;
use crate::mongo_operations::{DOCUMENT_READS, block_commands, start_with_fail_points};
use crate::support::{PROGRAM, Site};

const FORMATS: [&str; 4] = ["csv", "json", "ndjson", "parquet"];

/// Stores 24 MB, which is more than socket buffers or two cursor batches hold.
pub fn store_large_history(http: &Http) -> Result<()> {
    store_random_text(http, 0..600, 40_000)
}

/// Stores `length` bytes that don't compress in each of `hours`.
fn store_random_text(http: &Http, hours: Range<usize>, length: usize) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    let text: String = (0..hours.end + length).map(|_| random.alphanumeric()).collect();
    let lines = hours.map(|hour| format!("s v=\"{}\" {}\n", &text[hour..][..length], 480_000 + hour));
    http.post("/write?precision=h", lines.collect::<String>())?.success()?;
    http.post("/v1/flush", "")?.success().map(drop)
}

fn make_last_document_unreadable(site: &Site) -> Result<()> {
    let last = site.buckets().find_one(doc! {}).sort(doc! { "_id": -1 }).run()?.context("no documents")?;
    site.buckets()
        .update_one(doc! { "_id": last.get_str("_id")? }, doc! { "$set": { "schema": 99 } })
        .run()?;
    Ok(())
}

fn export_over_http_1_0(site: &Site) -> Result<std::io::Result<(String, Vec<u8>)>> {
    let (mut stream, mut bytes) =
        (open(site, "GET /v1/readings?sensor=s&format=csv HTTP/1.0\r\n\r\n")?, Vec::new());
    Ok(stream.read_to_end(&mut bytes).map(|_| {
        let head_length =
            bytes.windows(4).position(|window| window == b"\r\n\r\n").map_or(0, |index| index + 4);
        let body = bytes.split_off(head_length);
        (String::from_utf8_lossy(&bytes).into_owned(), body)
    }))
}

#[test]
fn http_1_0_gets_a_content_length_or_else_a_reset_on_failure() -> Result<()> {
    let mut site = Site::start()?;
    store_random_text(site.weir.http(), 0..2500, 400)?;
    let expected = site.get("/v1/readings?sensor=s&format=csv")?.success()?.body;
    for (max_spool, has_length) in [("100 MiB", true), ("512 KiB", false), ("0 B", false)] {
        site.weir.restart_with(|weir| weir.env("WEIR_LIMITS_MAX_SPOOL", max_spool))?;
        let (head, body) = export_over_http_1_0(&site)??;
        assert!(body == expected, "{max_spool}: {} of {} bytes", body.len(), expected.len());
        assert_eq!(head.contains(&format!("content-length: {}\r", body.len())), has_length, "{head}");
    }

    make_last_document_unreadable(&site)?;
    let error = export_over_http_1_0(&site)?.err().context("the stream ended with a FIN")?;
    assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    site.weir.restart_with(|weir| weir.env("WEIR_LIMITS_MAX_SPOOL", "100 MiB"))?;
    let (head, body) = export_over_http_1_0(&site)??;
    assert!(
        head.starts_with("HTTP/1.0 500") && head.contains(&format!("content-length: {}\r", body.len() + 1)),
        "{head}"
    );
    assert!(String::from_utf8(body)?.contains("schema is 99"));
    Ok(())
}

/// nginx with a bare `proxy_pass`.
struct Nginx {
    _process: Process,
    url: String,
    _directory: TempDir,
}

impl Nginx {
    fn start(upstream_url: &str) -> Result<Self> {
        let (directory, address) = (TempDir::with_prefix("nginx-")?, free_address()?);
        let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|name| format!("{name}_temp_path {name};"));
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
             http {{ access_log off; {} server {{ listen {address}; location / {{ proxy_pass {upstream_url}; }} }} }}",
            temp_paths.concat()
        );
        std::fs::write(directory.path().join("nginx.conf"), config)?;
        let mut command = Command::new("nginx");
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(directory.path());
        let mut process = Process::spawn(command, directory.path())?;
        process.wait_until_ready(|_| TcpStream::connect(address).ok())?;
        Ok(Self { _process: process, url: format!("http://{address}"), _directory: directory })
    }
}

/// A client that writes an export to a pipe, and so pauses in mid-stream until the test reads that.
struct Download {
    description: String,
    format: &'static str,
    child: Child,
}

impl Download {
    /// Starts `curl --http1.0` on weir, and curl and `weir query -o` on nginx.
    fn start_all(site: &Site, nginx: &Nginx) -> Result<Vec<Self>> {
        let mut downloads = Vec::new();
        for format in FORMATS {
            let path = format!("/v1/readings?sensor=s&format={format}");
            for (program, arguments) in [
                ("curl", format!("-s --noproxy * --http1.0 {}{path}", site.url())),
                ("curl", format!("-s --noproxy * {}{path}", nginx.url)),
                (PROGRAM, format!("query readings --sensor s --format {format} --url {}", nginx.url)),
            ] {
                let mut command = Command::new(program);
                command.args(arguments.split(' ')).args(["-o", "/dev/stdout"]);
                let child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
                downloads.push(Self { description: format!("{program} {arguments}"), format, child });
            }
        }
        Ok(downloads)
    }

    fn wait_for_first_byte(&mut self) -> Result<()> {
        let read = self.child.stdout.as_mut().context("stdout is a pipe")?.read_exact(&mut [0]);
        read.with_context(|| self.description.clone())
    }

    fn assert_all_fail(downloads: Vec<Self>, cause: &str) {
        std::thread::scope(|threads| {
            for Self { description, child, .. } in downloads {
                threads.spawn(move || {
                    let status = child.wait_with_output().unwrap().status;
                    assert!(!status.success(), "{cause}: {description} succeeded");
                });
            }
        });
    }
}

#[test]
#[ignore = "needs nginx and curl"]
fn through_nginx_a_complete_export_succeeds_and_a_failed_one_fails() -> Result<()> {
    let mut site = Site::start_with(|weir| weir.env("WEIR_LIMITS_READ_TIMEOUT", "10m"))?;
    let (nginx, spool_sizes) = (Nginx::start(&site.url())?, ["512 MiB", "0 B"]);
    store_random_text(site.weir.http(), 0..20, 40_000)?;
    for max_spool in spool_sizes {
        site.weir.restart_with(|weir| weir.env("WEIR_LIMITS_MAX_SPOOL", max_spool))?;
        for Download { description, format, child } in Download::start_all(&site, &nginx)? {
            let output = child.wait_with_output()?;
            let expected = site.get(&format!("/v1/readings?sensor=s&format={format}"))?.body;
            assert!(output.status.success() && output.stdout == expected, "{max_spool}: {description}");
        }
    }
    store_large_history(site.weir.http())?;
    make_last_document_unreadable(&site)?;
    for max_spool in spool_sizes {
        site.weir.restart_with(|weir| weir.env("WEIR_LIMITS_MAX_SPOOL", max_spool))?;
        Download::assert_all_fail(Download::start_all(&site, &nginx)?, max_spool);
    }
    Ok(())
}

#[test]
#[ignore = "needs nginx and curl"]
fn through_nginx_an_interrupted_export_fails() -> Result<()> {
    let mut site =
        start_with_fail_points("", &[("WEIR_LIMITS_MAX_SPOOL", "0 B"), ("WEIR_LIMITS_READ_TIMEOUT", "10m")])?;
    let nginx = Nginx::start(&site.url())?;
    // More than a paused query reads ahead, in Parquet's row groups too.
    (0..3).try_for_each(|part| store_random_text(site.weir.http(), 800 * part..800 * (part + 1), 40_000))?;

    type Interruption = fn(&mut Site) -> Result<()>;
    let cases: [(&str, &str, Interruption); 4] = [
        ("weir is killed", "10m", |site| site.weir.kill()),
        ("weir shuts down", "10m", |site| site.weir.terminate().map(drop)),
        ("MongoDB is killed", "10m", |site| site.mongod.kill()),
        ("the time limit is reached", "20s", |site| block_commands(site, DOCUMENT_READS)),
    ];
    for (cause, query_timeout, interrupt) in cases {
        site.mongod.restart()?;
        site.weir.restart_with(|weir| weir.env("WEIR_LIMITS_QUERY_TIMEOUT", query_timeout))?;
        let mut downloads = Download::start_all(&site, &nginx)?;
        downloads.iter_mut().try_for_each(Download::wait_for_first_byte)?;
        interrupt(&mut site)?;
        Download::assert_all_fail(downloads, cause);
    }
    assert!(site.weir.process().output().contains("limits.query_timeout"));
    Ok(())
}

#[test]
#[ignore = "needs nginx"]
fn through_nginx_anonymous_deletion_is_forbidden() -> Result<()> {
    let site = Site::start()?;
    let nginx = Nginx::start(&site.url())?;
    site.post("/write", "s v=1 1700000000")?.success()?;
    let output = Command::new(PROGRAM)
        .args(["delete", "--sensor", "s", "--to", "now", "--url", &nginx.url])
        .output()?;
    assert!(String::from_utf8(output.stderr)?.contains("HTTP 403"));
    assert_eq!(site.rows("/v1/readings")?.len(), 1);
    Ok(())
}
