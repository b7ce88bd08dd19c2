//! What the import does when the server can't take a request.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use anyhow::Result;

use crate::import;
use crate::support::Site;

/// Gives each status and body to one request, and returns the requests' bodies. An empty status hangs up.
fn serve(listener: TcpListener, responses: &[(&str, &str)]) -> Result<Vec<Vec<u8>>> {
    let mut bodies = Vec::new();
    for (status, json) in responses {
        let mut stream = BufReader::new(listener.accept()?.0);
        let head: Vec<String> =
            (&mut stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
        assert!(head.iter().any(|line| line.ends_with("Bearer secret")), "{head:?}");
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = Vec::new();
        (&mut stream).take(length.unwrap_or(0)).read_to_end(&mut body)?;
        bodies.push(body);
        if !status.is_empty() {
            write!(
                stream.get_mut(),
                "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{json}",
                json.len()
            )?;
        }
    }
    Ok(bodies)
}

#[test]
fn a_request_is_sent_again_until_it_is_accepted() -> Result<()> {
    const EMPTY_RANGE: (&str, &str) = ("200 OK", r#"{"is_empty":true}"#);
    const ACCEPTED: (&str, &str) = ("200 OK", r#"{"accepted":1,"rejected":[]}"#);
    const BUSY: (&str, &str) = ("503 Busy\r\nretry-after: 0", "");
    let run = |flags: &str, responses: &'static [(&str, &str)]| {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let url = format!("http://{}", listener.local_addr()?);
        let server = std::thread::spawn(move || serve(listener, responses));
        let outcome = import(
            &url,
            &[("file", b"sensor,time,v\ns,1700000000,1\n")],
            &format!("--token secret {flags}"),
        )?;
        anyhow::Ok((outcome, server.join().expect("the server's checks hold")?))
    };

    let (outcome, bodies) = run("", &[BUSY, EMPTY_RANGE, BUSY, ("", ""), ACCEPTED])?;
    outcome.says(true, &["1 stored", "1 new"]);
    assert!(bodies[0] == bodies[1] && bodies[2] == bodies[3] && bodies[3] == bodies[4]);

    run("--on-conflict replace", &[BUSY, ACCEPTED])?.0.says(true, &["1 stored", "not compared"]);
    run("", &[("401 Unauthorized", "")])?.0.says(false, &["401", "Nothing was written"]);
    run("", &[("404 Not Found", "")])?.0.says(false, &["older than this command"]);
    run("", &[EMPTY_RANGE, ("500 Error", "")])?.0.says(false, &["500", "safe to import again"]);
    Ok(())
}

#[test]
fn a_dry_run_needs_no_server() -> Result<()> {
    // It is bound, so that no other test takes the port, but it doesn't listen.
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None)?;
    socket.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into())?;
    let url = format!("http://{}", socket.local_addr()?.as_socket().expect("it is IPv4"));
    let uplink = r#"{"time":"2024-03-14T09:00:00Z","deviceInfo":{"devEui":"aa"},"object":{"v":1}}"#;
    for (file, flags) in [
        ("sensor,time,v\ns,1700000000,1\n", ""),
        ("m v=1 1700000000\n", ""),
        (uplink, "--mapping chirpstack"),
    ] {
        let files = [("file", file.as_bytes())];
        import(&url, &files, &format!("{flags} --dry-run"))?.says(true, &["1 stored", "not compared"]);
        import(&url, &files, flags)?.says(false, &["can't reach weir", "Nothing was written"]);
    }
    Ok(())
}

#[test]
fn a_damaged_batch_is_rejected_and_rules_replace_no_imported_time() -> Result<()> {
    let site =
        Site::start_with_config("[[sensors]]\nmatch = 'old'\nlocation = 'shed'\nreplace_bad_time = true")?;
    site.check("old", "sensor,time,v\nold,1999-01-01T00:00:00Z,1\n", "", &["1999-01-01T00:00:00 v=1 @shed"])?;
    for (path, body) in
        itertools::iproduct!(["write", "validate", "compare"], [&b"{}"[..], b"\x01\x0f\xff", b"\x01\x00"])
    {
        let response = site.post(&format!("/v1/import/{path}"), body)?.json()?;
        assert_eq!(
            (&response["accepted"], &response["rejected"][0]["index"]),
            (&0.into(), &0.into()),
            "{path}: {response}"
        );
    }
    Ok(())
}

#[test]
fn corrections_and_refusals_far_apart_keep_their_order_and_lines() -> Result<()> {
    let site = Site::start()?;
    let row = |index: u32| match index {
        25_000 => "b\0d,1700000000,1\n".into(),
        _ if index % 10_000 == 9_999 || index == 30_000 => format!("fixed,1700000000,{index}\n"),
        _ => format!("s{},{},1\n", index % 7, 1_700_000_000 + index),
    };
    let file = format!("sensor,time,v\n{}", (0..35_000).map(row).collect::<String>());
    site.import(file, "--on-conflict replace")?
        .says(false, &["line 25002: the sensor name", "34,996 stored, 3 repeated, 1 refused"]);
    assert_eq!(site.values("fixed")?, ["2023-11-14T22:13:20 v=30000"]);
    Ok(())
}
